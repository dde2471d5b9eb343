import csv
import io
import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ecoc_tune import EcocTuneError, InputError, load_model
from ecoc_tune.report.predictions import csv_line
from ecoc_tune.space.loading import with_names_for_paths
from tests.seeded import write_trunk
from tests.support import blobs, encoded_matrix, messages, pictures, quick_space, table, write_pictures, write_space

X_TEST, Y_TEST = blobs(rows=15, seed=1)


@pytest.mark.slow
def test_the_export_gives_the_reported_figures_without_ray_or_optuna(finished_run):
    out = finished_run.export("out")
    assert sorted(file.name for file in out.rglob("[!.]*.*")) == [
        "best.yaml",
        "candidates.csv",
        "model.json",
        "weights.safetensors",
    ]
    np.savez("test.npz", x=X_TEST)
    script = (
        "import json, sys, ecoc_tune; p = ecoc_tune.load_model('out/model').predict_proba('test.npz');"
        "print(json.dumps([p.tolist(), [m for m in ('ray', 'optuna') if m in sys.modules]]))"
    )
    probabilities, loaded = json.loads(
        subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
    )
    probabilities = np.array(probabilities)
    assert loaded == []
    assert (probabilities.argmax(axis=1) == Y_TEST).mean() == finished_run.best.test_accuracy
    assert -np.log(probabilities[np.arange(90), Y_TEST]).mean() == pytest.approx(
        finished_run.best.test_log_loss, abs=1e-5
    )


def test_any_candidate_the_front_and_test_scores(finished_run):
    finished_run.export("out/pareto/n5-l9")  # as if from an earlier front
    out = finished_run.export("out", n=3, learners=4, pareto=True, test_scores=True)
    rows = pd.read_csv(out / "candidates.csv").set_index(["n", "learners"])
    assert (load_model(out).predict(X_TEST) == Y_TEST).mean() == pytest.approx(rows.test_accuracy[3, 4])
    front = sorted(f"n{n}-l{size}" for n, size in rows.index[rows.pareto])
    assert sorted(place.name for place in (out / "pareto").iterdir()) == front
    assert all(len(load_model(out / "pareto" / name).classes_) == 6 for name in front)
    assert "test_accuracy" not in pd.read_csv(finished_run.export("plain") / "candidates.csv")
    with pytest.raises(InputError, match=r"Choose from \[4, 6\]"):
        finished_run.export("none", learners=5)


def test_best_yaml_repeats_the_pick(search_here, tmp_path):
    run = search_here(write_space(tmp_path / "project"))
    again = search_here(run.export("out") / "best.yaml", out="again")
    keys = ("n", "learners", "accuracy", "test_accuracy")
    assert [again.best[key] for key in keys] == [run.best[key] for key in keys]
    assert len(again.candidates) == 1


def test_a_damaged_or_later_export_is_refused(finished_run):
    model = finished_run.export("out") / "model"
    (model / "weights.safetensors").write_bytes(b"cut")
    with pytest.raises(InputError, match="damaged"):
        load_model(model)
    (model / "model.json").write_text('{"format_version": 99}')
    with pytest.raises(InputError, match="format version 99"):
        load_model(model)


def test_predictions_keep_labels_as_text(search_here, run_command):
    names = ["=1+1", "<b>x</b>", "007", "NA", "-1", "a,b"]
    frame = table(names=names)
    run = search_here(quick_space(data={"label": "kind"}), data=frame)
    frame.to_csv("rows.csv", index=False)
    status, out, _ = run_command("predict", run.export("out"), "rows.csv", "--top", "2")
    rows = list(csv.DictReader(io.StringIO(out)))
    assert status == 0
    assert list(rows[0]) == ["label", "probability", "label_2", "probability_2"]
    assert [row["label"] for row in rows] == [label.replace("=", "'=") for label in run.model().predict(frame)]
    assert {row["label"] for row in rows} == {"'=1+1", *names[1:]}
    assert all(float(row["probability"]) >= float(row["probability_2"]) for row in rows)


def test_image_predictions_name_their_files(search_here, run_command):
    write_pictures(Path("images"), rows=12)
    run = search_here(quick_space(data={"source": "images"}, space={"n": [2], "learners": [3]}))
    Path("images/a/000.png").rename("=new.png")
    status, out, _ = run_command("predict", run.export("out"), "=new.png")
    label, _, file = out.splitlines()[1].split(",")
    assert (status, out.splitlines()[0], label, file) == (0, "label,probability,file", "a", "'=new.png")


@pytest.mark.parametrize(
    ("kind", "combiner"), [("table", "stacking"), ("table", "majority"), ("images", "log_likelihood")]
)
@pytest.mark.slow
def test_onnx_agrees_with_the_model(search_here, kind, combiner):
    onnxruntime = pytest.importorskip("onnxruntime")
    space = quick_space(space={"n": [3], "learners": [3]}, combiner=combiner)
    if kind == "table":
        inputs = table().assign(colour=["red", "blue", None] * 80)
        inputs.loc[::7, "a"] = np.nan
        run = search_here(space | {"data": {"label": "kind"}}, data=inputs)
    else:
        inputs, labels = pictures()
        training = {"network": "small_cnn", "options": {"width": 4}, "epochs": 3}
        run = search_here(space | {"training": training, "data": {"image_size": 20}}, data=(inputs, labels))
    model = load_model(run.export("out", onnx=True))
    session = onnxruntime.InferenceSession("out/model/model.onnx")
    encoded = encoded_matrix(inputs, model._predictor.description.input_format)
    index, probabilities = session.run(None, {"inputs": encoded})
    classes = [*json.loads(session.get_modelmeta().custom_metadata_map["classes"]), None]
    np.testing.assert_allclose(probabilities, model.predict_proba(inputs), atol=1e-3)
    assert [classes[i] for i in index] == model.predict(inputs).tolist()
    assert session.run(None, {"inputs": encoded[:1]})[0] == index[:1]


@pytest.mark.slow
def test_an_export_shows_no_path_of_the_machine(search_here, tmp_path):
    write_pictures(Path("images"))
    training = {"network": write_trunk(), "freeze": True, "options": {"hidden": [4]}, "epochs": 2}
    run = search_here(quick_space(data={"source": "images"}, training=training, space={"n": 3, "learners": 1}))
    out = run.export("out", onnx=True)
    for file in filter(Path.is_file, out.rglob("*")):
        assert str(tmp_path).encode() not in file.read_bytes(), file
        assert sys.prefix.encode() not in file.read_bytes(), file
    assert search_here(out / "best.yaml", out="again").best.accuracy == run.best.accuracy


@pytest.mark.slow
def test_a_graph_that_answers_otherwise_than_torch_is_not_written(finished_run, monkeypatch):
    from ecoc_tune.learners.ensemble_network import EnsembleNetwork

    forward = EnsembleNetwork.forward  # the graph is traced from this, and torch predicts without it
    monkeypatch.setattr(EnsembleNetwork, "forward", lambda network, x: forward(network, x + 0.5))
    with pytest.raises(EcocTuneError, match="otherwise than torch"):
        finished_run.export("out", onnx=True)
    assert not Path("out").exists()


@pytest.mark.parametrize("cell", ["ok\r=2+2", "ok\n=2+2", 'a,"b'])
def test_a_cell_never_starts_a_new_row(cell):
    assert list(csv.reader(io.StringIO(csv_line([1, cell]), newline=""))) == [["1", cell]]


@pytest.mark.slow
def test_an_export_holds_no_word_of_a_single_row(search_here):
    frame = messages(rows=40).assign(tags=["red, blue", "blue, green"] * 80, shop=["north", "south"] * 80)
    secrets = ["4111111111111111", "hunter2secret", "onlyoneitem", "Jane Roe"]
    frame.loc[:40, "text"] += " and so on"
    rows = {"train": frame, "validation": frame[1:30], "test": frame[30:60]}
    frame.loc[0, ["text", "tags", "shop"]] = [
        f"card {secrets[0]} password {secrets[1]}",
        f"red, {secrets[2]}",
        secrets[3],
    ]
    run = search_here(quick_space(data={"label": "kind"}), data=rows)
    exported = b"".join(file.read_bytes() for file in run.export("out", onnx=True).rglob("*") if file.is_file())
    pickled = pickle.dumps([run, run.model()])
    assert [secret for secret in secrets if secret.encode() in exported + pickled] == []
    assert b"north" in exported  # a common level, which shows that the search for words can find them


def test_test_scores_are_all_from_before_the_refit(search_here):
    data = {"train": blobs(), "test": (X_TEST, Y_TEST)}
    tables = [
        pd.read_csv(search_here(quick_space(refit=refit), data=data).export("out", test_scores=True) / "candidates.csv")
        for refit in (False, True)
    ]
    pd.testing.assert_frame_equal(*(rows.filter(like="test_") for rows in tables))


def test_parts_of_one_name_stay_two_files():
    keys = {"data": {"source": "/home/set/train/data.csv", "test": "/home/set/test/data.csv", "encoder": "/home/bert"}}
    assert with_names_for_paths(keys)["data"] == {
        "source": "./train/data.csv",
        "test": "./test/data.csv",
        "encoder": "./bert",
    }
