"""The default encoders, with tiny ones in place of the published ones."""

import base64
import io
import logging
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from PIL import Image

import ecoc_tune
from ecoc_tune.encoders import choice
from ecoc_tune.encoders.image_networks import published
from ecoc_tune.inputs.columns.image import DecodedImages
from ecoc_tune.learners.families import image_presets
from ecoc_tune.learners.worker import Worker
from ecoc_tune.runs.snapshot import RunSnapshot
from ecoc_tune.space.keys import Data
from ecoc_tune.space.loading import load_space
from ecoc_tune.tasks import features
from ecoc_tune.tasks.preparing import prepare_afresh
from tests.support import (
    QUICK,
    load_dataset,
    messages,
    pictures,
    quick_space,
    write_encoder,
    write_pictures,
    write_timm,
)

POINT = {"n": "all", "learners": [2]}


def write_transformer():
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 32, "patch_size": 8}
    transformers.Dinov2Model(transformers.Dinov2Config(**sizes)).save_pretrained("vit")
    return str(Path("vit").absolute())


@pytest.fixture(autouse=True)
def _tiny_defaults(monkeypatch):
    torch.manual_seed(0)
    write_timm("test_resnet", input_size=(3, 32, 32))
    monkeypatch.setattr(choice, "_FOR_PHOTOS", (write_transformer(),) * 2)
    monkeypatch.setattr(choice, "_CONVOLUTIONAL", str(Path("net").absolute()))
    monkeypatch.setattr(choice, "_FOR_ENGLISH", (str(Path(write_encoder()).absolute()),) * 2)
    write_pictures(Path("images"), rows=20)
    messages().to_csv("rows.csv", index=False)


def encoders_of(data, **keys):
    manifest = prepare_afresh(load_space({"data": data, **keys})).manifest
    return [Path(encoder.network).name for encoder in manifest.encoders]


TEXT = {"source": "rows.csv", "label": "kind"}


@pytest.mark.parametrize(
    ("data", "keys", "expected"),
    [
        ({"source": "images"}, {}, ["vit", "net"]),
        (TEXT, {}, ["encoder"]),
        ({"source": "images", "encoder": "vit"}, {}, ["vit"]),
        ({"source": "images", "encoder": "none"}, {}, []),
        ({"source": "images"}, {"training": {"network": "small_cnn"}}, []),
        (TEXT, {"training": QUICK}, []),
        (TEXT | {"encoder": "auto"}, {"training": QUICK}, ["encoder"]),
    ],
)
def test_encoders_come_by_default_unless_a_network_is_named(data, keys, expected):
    assert encoders_of(data, **keys) == expected


def test_without_the_encoder_the_search_goes_on_and_says_so(caplog):
    for folder in ("vit", "net", "encoder"):
        shutil.rmtree(folder)
    with caplog.at_level(logging.WARNING):
        assert encoders_of({"source": "images"}) == []
        assert encoders_of(TEXT) == []
    assert caplog.text.count("goes on without a pretrained encoder") == 3


def test_an_encoder_that_cannot_repay_its_cost_is_left_out(monkeypatch):
    monkeypatch.setattr(choice, "_MOST_WORDS", 100)
    assert encoders_of(TEXT) == []


@pytest.mark.parametrize(("foreign_words", "expected"), [(4, "encoder"), (14, "any_language")])
def test_the_column_with_the_longest_texts_decides_the_language(monkeypatch, foreign_words, expected):
    monkeypatch.setattr(choice, "_FOR_ANY_LANGUAGE", str(Path(write_encoder("any_language")).absolute()))
    foreign = [" ".join((text.split() * 2)[:foreign_words]) for text in messages(seed=1, alphabet="бгджзилф").text]
    messages().assign(names=foreign).to_csv("rows.csv", index=False)
    assert encoders_of(TEXT) == [expected]


def with_other_texts():
    rows = messages(rows=60)
    rng = np.random.default_rng(0)
    names = [" ".join(text.split()[:2]) for text in messages(seed=1).text]
    return rows.assign(
        subject=messages(rows=60, seed=2).text,
        cast=[", ".join(rng.choice(names, 4)) for _ in rows.index],
        place=[f"POINT ({x} {y})" for x, y in rng.normal(size=(len(rows), 2))],
    )


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        (["text", "subject"], ["text", "subject"]),
        (["text", "cast", "place"], ["text"]),
        (["cast", "place"], ["cast"]),
        (["place"], None),
    ],
)
def test_the_encoder_reads_sentences_before_lists_and_never_numbers(columns, expected):
    rows = with_other_texts()[[*columns, "kind"]]
    keys = {"label": "kind", "columns": dict.fromkeys(columns, "text")}
    tokenizer = prepare_afresh(load_space({"data": keys}), data=rows).manifest.input_format.tokenizer
    assert (tokenizer and tokenizer.columns) == expected


@pytest.mark.slow
def test_a_retraining_encodes_the_same_columns(search_here, without_ray):
    rows = with_other_texts().drop(columns="cast")
    keys = {"label": "kind", "encoder": "auto", "columns": {"place": "text"}}
    run = search_here({"data": keys, "training": QUICK, "space": POINT}, data=rows)
    again = ecoc_tune.retrain(run, rows, out="again")
    assert RunSnapshot.of(str(again.path)).manifest.input_format.tokenizer.columns == ["text", "subject"]


def test_encoders_that_break_the_limit_are_left_out():
    assert encoders_of({"source": "images"}, limit={"bytes": "1300kB"}) == []


def ways_of(run):
    return [recipe.params["recipe"] for recipe in run._results.recipes]


@pytest.mark.slow
def test_heads_that_are_right_already_spare_the_costlier_ways(search_here):
    run = search_here({"data": {"source": "images", "folds": 1}})
    assert {recipe.recipe["network"] for recipe in run._results.recipes} <= {"linear", "tabular", "neighbours"}
    export = run.export("export", onnx=True)
    shutil.rmtree("vit")
    shutil.rmtree("net")
    x, y = pictures(3, seed=5)
    assert (ecoc_tune.load_model(export).predict(x) == np.array(list("abc"))[y]).mean() > 0.9


@pytest.mark.slow
def test_where_heads_err_pixels_are_tried_and_a_stopped_search_has_a_model(search_here):
    x, y = pictures(3, rows=150)
    y[::4] = (y[::4] + np.arange(len(y[::4])) % 2 + 1) % 3
    space = {"data": {"folds": 1, "group": "none"}, "training": {"epochs": 2}, "refit": False}

    def stop_at_pixels(worker, pack):
        if pack[0].recipe.network not in ("linear", "tabular", "neighbours"):
            raise KeyboardInterrupt
        return Worker.train(worker, pack)

    with pytest.raises(KeyboardInterrupt):
        search_here(space, data=(x, y), train=stop_at_pixels)
    assert len(ecoc_tune.load_model(ecoc_tune.open_run("run").export("early")).predict(x)) == len(x)

    run = search_here(space, data=(x, y))
    assert "probe" in ways_of(run)[:2]
    assert "from_scratch" in ways_of(run)
    page = run.report().read_text()
    assert "holds small copies of your images" in page
    jpeg = page.split('src="data:image/jpeg;base64,')[1].split('"')[0]
    assert Image.open(io.BytesIO(base64.b64decode(jpeg))).size == (16, 16)
    assert not any(b"JFIF" in file.read_bytes() for file in run.export("export").rglob("*.*"))


@pytest.mark.parametrize(
    "training",
    [
        {"network": "vit"},
        {"network": "vit", "freeze": True},
        {"network": "vit", "freeze": 0.5},
        {"network": "net", "freeze": 0.75},
    ],
)
@pytest.mark.slow
def test_a_named_network_trains_and_its_graph_agrees_with_torch(search_here, training):
    run = search_here(quick_space(data={"source": "images"}, training=training | {"epochs": 2}, space=POINT))
    x, _ = pictures(3, seed=5)
    graph = ecoc_tune.load_model(run.export("export", onnx=True))
    np.testing.assert_allclose(graph.predict_proba(x), run.model().predict_proba(x), atol=1e-3)


def test_a_shared_stem_is_stored_once(search_here):
    def model_bytes(freeze):
        training = {"network": "net", "freeze": freeze, "epochs": 1}
        space = quick_space(data={"source": "images"}, training=training, space={"n": "all", "learners": [4]})
        return search_here(space, out=f"run-{freeze}").best.model_bytes

    assert model_bytes(0.75) < model_bytes(False)


def test_shots_that_only_an_encoder_relates_stay_on_one_side(search_here, monkeypatch):
    x, y = pictures(3, rows=30)
    things = np.arange(len(y)) // 9 * 3 + y
    looks = np.random.default_rng(0).normal(size=(things.max() + 1, 64)).astype(np.float32)
    real = features.features_of

    def features_of(*arguments):
        found = real(*arguments)
        return np.resize(looks[things].T, found.shape[::-1]).T + np.float32(0.01) * found / (found.std() + 1e-6)

    monkeypatch.setattr(features, "features_of", features_of)
    with mock.patch.object(DecodedImages, "of", wraps=DecodedImages.of) as decode:
        run = search_here(quick_space(data={"encoder": "vit"}, space=POINT), data=(x, y))
    assert decode.call_count == 1
    splits = run._snapshot.folder.splits()
    assert "shots of one thing" in run.grouped_by
    assert [Path(name).name for name in run.encoders] == ["vit"]
    assert not set(things[splits.test]) & {*things[splits.train], *things[splits.validation]}


@pytest.mark.parametrize("training", [{"augment": ["flip"]}, {"options": {"width": 2}}, {"options": {"hidden": [8]}}])
def test_keys_that_name_no_network_keep_the_encoders_and_go_to_the_ways_that_have_them(training):
    manifest = prepare_afresh(load_space({"data": {"source": "images"}, "training": training})).manifest
    assert len(manifest.encoders) == 2
    heads = [recipe for recipe in manifest.recipes if recipe.network == "tabular"]
    (cnn, *_) = (recipe for recipe in manifest.recipes if recipe.network == "small_cnn")
    assert heads
    assert not any(head.augment for head in heads)
    assert (cnn.augment == ["flip"]) == ("augment" in training)
    assert (cnn.options["width"] == 2) == ("width" in training.get("options", {}))
    assert (heads[0].options["hidden"] == [8]) == ("hidden" in training.get("options", {}))


def test_a_named_mlp_on_photo_features_gets_the_gentle_defaults_of_a_head():
    space = {"data": {"source": "images", "encoder": "net"}, "training": {"network": "tabular"}}
    (recipe,) = prepare_afresh(load_space(space)).manifest.recipes
    assert (recipe.lr, recipe.options["frequencies"]) == (3e-3, 0)


@pytest.mark.parametrize(("foreign_rows", "expected"), [(2, "encoder"), (30, "any_language")])
@pytest.mark.parametrize("alphabet", ["бгджзилф", "qrstuvwx"])
def test_a_minority_of_foreign_texts_decides_the_language(monkeypatch, alphabet, foreign_rows, expected):
    def tokens_in_a_word(name, texts):
        return np.array([2.0 if text[0] in alphabet and name.endswith("encoder") else 1.1 for text in texts])

    monkeypatch.setattr(choice, "_FOR_ANY_LANGUAGE", str(Path(write_encoder("any_language")).absolute()))
    monkeypatch.setattr(choice, "_tokens_in_a_word", tokens_in_a_word)
    pd.concat([messages(alphabet=alphabet)[:foreign_rows], messages()[foreign_rows:]]).to_csv("rows.csv", index=False)
    assert encoders_of(TEXT) == [expected]


def test_a_cache_that_cannot_be_written_does_not_stop_the_search(search_here, monkeypatch):
    Path("file").touch()
    monkeypatch.setenv("ECOC_TUNE_SHARDS", str(Path("file/shards").absolute()))
    search_here(quick_space(data=TEXT | {"encoder": "encoder"}, space=POINT))
    assert "Point ECOC_TUNE_SHARDS at" in Path("run/search.log").read_text()


def test_a_stopped_search_whose_time_is_spent_concludes_with_its_bank(search_here):
    space = {"data": {"folds": 1}, "training": {"epochs": 2}}

    def stop_at_a_code(worker, pack):
        if pack[0].pool.method == "ecoc":
            raise KeyboardInterrupt
        return Worker.train(worker, pack)

    with pytest.raises(KeyboardInterrupt):
        search_here(space, data=pictures(3, rows=30), train=stop_at_a_code)
    run = search_here(
        space | {"budget": {"time": 0.01}}, data=pictures(3, rows=30), train=lambda *_: pytest.fail("it trained")
    )
    assert run.state == "finished"
    assert "since the time budget of 0.01 s is used up" in run.verdict.sentence


@pytest.mark.parametrize(
    "processor",
    [
        lambda: transformers.MobileViTImageProcessor(size={"shortest_edge": 32}, crop_size=32),
        lambda: transformers.ViTImageProcessor(size={"height": 32, "width": 32}, do_normalize=False),
        lambda: transformers.ViTImageProcessor(size={"height": 32, "width": 32}, image_mean=[0.1, 0.2, 0.3]),
    ],
)
def test_a_network_sees_the_pixels_that_its_processor_gives(processor):
    processor().save_pretrained("vit")
    x, y = pictures(3, side=32)
    x[..., 0] //= 3
    scaler = published("./vit", None).scaler(load_dataset(Data(), (x, y)).input_format.images)
    expected = processor()(list(x), return_tensors="np")["pixel_values"]
    np.testing.assert_allclose(scaler(torch.tensor(x)), expected, atol=1e-4)


def test_a_run_is_listed_with_its_progress_while_features_are_computed(search_here, monkeypatch, run_command):
    real = features.features_of
    listed = []

    def interrupted(*arguments):
        real(*arguments)
        listed.append(run_command("runs", "runs")[1])
        raise KeyboardInterrupt

    def search():
        return search_here(quick_space(data={"encoder": "vit"}, space=POINT), data=pictures(3), out="runs/photos")

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(features, "features_of", interrupted)
        search()
    assert "running" in listed[0]
    assert "Features: 36 of 36 rows" in listed[0]
    assert [run.state for run in ecoc_tune.list_runs("runs")] == ["interrupted"]
    assert search().state == "finished"


def test_a_long_training_on_pixels_follows_a_short_one_and_flips_follow_that(monkeypatch):
    monkeypatch.setattr(image_presets, "_FEWEST_SHORT_STEPS", {"from_scratch": 1, "fine_tuned": 1})
    entries = prepare_afresh(load_space({}), data=pictures(3, rows=60)).manifest.portfolio
    for way in ("from_scratch", "fine_tuned"):
        assert (entries[way].follows, entries[f"{way}_flipped"].follows) == (f"{way}_short", way)
        assert entries[f"{way}_short"].seconds < entries[way].seconds / 2


def test_a_column_does_not_drown_beside_many_features(search_here):
    """The class is a scene and a zone. The photo shows the scene, and a column of two values has the zone."""

    def products(rows, seed):
        x, scenes = pictures(3, rows, seed=seed)
        zones = np.random.default_rng(seed).choice(["north", "south"], len(x))
        labels = [f"{scene} {zone}" for scene, zone in zip(scenes, zones, strict=True)]
        return pd.DataFrame({"photo": list(map(Image.fromarray, x)), "zone": zones, "label": labels})

    space = {"data": {"label": "label", "encoder": "none", "folds": 1}, "training": {"network": "linear"}}
    model = search_here(space | {"space": {"n": "all", "learners": 1}}, data=products(40, 0)).model()
    new = products(50, 1)
    assert [label.split()[1] for label in model.predict(new)] == list(new.zone)
