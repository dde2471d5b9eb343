"""Text, lists and large categories, from a table to an export."""

import shutil

import numpy as np
import pandas as pd
import pytest
import torch

from ecoc_tune import InputError, load_model
from ecoc_tune.inputs.blocks import Slot
from ecoc_tune.learners.mlp_layers import WithBags, mlp
from ecoc_tune.learners.row_scaler import RowScaler
from tests.support import banked, encoded_matrix, messages, quick_space, write_encoder

SLOTS = [Slot(1.0, 2.0), Slot(levels=9, width=4, rarity=np.linspace(1, 3, 9).tolist()), Slot(levels=300)]
POINT = {"n": [3], "learners": [3]}


def random_rows(count):
    rng = np.random.default_rng(0)
    bags = [np.where(rng.random(4) < 0.6, rng.permutation(9)[:4], -1) for _ in range(count)]
    return torch.tensor(
        np.column_stack([rng.normal(size=count), bags, rng.integers(-1, 300, count)]), dtype=torch.float32
    )


def space_for(data=(), **keys):
    return {"data": {"label": "kind", "folds": 1, **dict(data)}, "space": POINT, "refit": False} | keys


def test_looking_terms_up_is_a_linear_layer_on_their_weights():
    x, sparse = random_rows(20), RowScaler(SLOTS, robust=False, looks_up=True)
    wide = torch.zeros(20, 309)
    for row, (_, *bag, level) in zip(wide, x.long().tolist(), strict=True):
        for term in filter(lambda term: term >= 0, bag):
            row[term] = SLOTS[1].rarity[term]
        row /= row.norm().clamp(min=1e-9)
        row[9 + level] += level >= 0
    torch.testing.assert_close(RowScaler(SLOTS, robust=False)(x)[:, 1:], wide)
    network = WithBags(mlp((1,), 5, []), sparse.terms, sparse.bag_width)
    torch.nn.init.normal_(network.terms)
    torch.testing.assert_close(network(sparse(x)), network[1]((x[:, :1] - 1) / 2) + wide @ network.terms)


@pytest.mark.parametrize("alphabet", ["abcdefghijklmnop", "कखगघिीुूचछजझेै"])
@pytest.mark.slow
def test_default_recipes_learn_text_and_the_export_takes_it_raw(search_here, alphabet):
    data = {"train": messages(rows=60, alphabet=alphabet), "test": messages(rows=10, seed=1, alphabet=alphabet)}
    run = search_here(space_for(compare=["linear"]), data=data)
    model, test = load_model(run.export("out")), data["test"]
    assert run.columns == {"text": "text"}
    assert run.comparisons[-1].test_accuracy > 0.9
    assert (model.predict(test) == test.kind).mean() == run.best.test_accuracy > 0.9
    assert model.predict([text.upper() for text in test.text]).tolist() == model.predict(test).tolist()


@pytest.mark.parametrize(
    "training", [{"network": "mlp", "options": {"hidden": [16]}}, {"network": "tests.learners.test_terms:own"}]
)
@pytest.mark.slow
def test_every_level_and_item_is_really_used(search_here, training):
    shops = np.tile(np.arange(600), 4)
    frame = pd.DataFrame({"shop": [f"s{shop}" for shop in shops], "kind": 2 * (shops % 2) + np.arange(2400) // 1200})
    frame["tags"] = [f"t{row % 11}, {'ab'[kind % 2]}" for row, kind in enumerate(frame.kind)]
    run = search_here(space_for(training=training | {"epochs": 15, "lr": 0.03}), data=frame)
    assert run.columns == {"shop": "category", "tags": "list"}
    assert run.best.test_accuracy > 0.8


def own(input_shape, n_outputs):
    return torch.nn.Linear(input_shape[0], n_outputs)


@pytest.mark.slow
def test_an_encoder_runs_once_and_its_export_works_without_it(search_here):
    import onnxruntime
    import transformers

    frame, space = (
        messages().assign(size=np.arange(120) % 7),
        space_for({"encoder": write_encoder()}, training=quick_space()["training"]),
    )
    run = search_here(space, data=frame)
    model = load_model(run.export("out", onnx=True) / "model")
    x = encoded_matrix(frame, run._snapshot.manifest.input_format)
    tokens = torch.tensor(x[:1, -512:]).long()
    plain = transformers.AutoModel.from_pretrained("encoder")(tokens[:, :7])[0].mean(dim=1)
    torch.testing.assert_close(
        run.model()._predictor.network("cpu").trunks[0](torch.tensor(x[:1, -512:])), plain / plain.norm()
    )
    shutil.rmtree("encoder")
    graph = onnxruntime.InferenceSession("out/model/model.onnx").run(None, {"inputs": x})[1]
    np.testing.assert_allclose(graph, run.model().predict_proba(frame), atol=1e-4)
    np.testing.assert_allclose(graph, model.predict_proba(frame), atol=1e-4)

    before = banked("run")
    search_here(space | {"space": {"n": [3], "learners": [4]}}, data=frame)
    assert before.items() < banked("run").items()


def test_an_encoder_needs_text_and_its_files(search_here):
    folder = write_encoder()
    with pytest.raises(InputError, match="needs a column of text"):
        search_here(space_for({"encoder": folder}), data=messages().assign(text=np.arange(120) % 7))
    shutil.move("encoder/model.safetensors", "encoder/pytorch_model.bin")
    with pytest.raises(InputError, match=r"has no model\.safetensors"):
        search_here(space_for({"encoder": folder}), data=messages())


def test_a_few_test_rows_of_an_unknown_class_are_mistakes(search_here):
    test = messages(rows=40, seed=1)
    test.loc[0, "kind"] = 9
    run = search_here(
        space_for(training=quick_space()["training"], score="macro_f1"), data={"train": messages(), "test": test}
    )
    assert run.best.test_accuracy == (run.model().predict(test) == test.kind).mean() < 1
    run.export("out", test_scores=True), run.report()
    test.loc[:1, "kind"] = 9
    with pytest.raises(InputError, match="classes that the training part lacks: '9'"):
        search_here(space_for(), data={"train": messages(), "test": test}, out="other")
