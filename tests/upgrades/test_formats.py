"""Files of each released format, written once from made-up data. Never regenerate them."""

import json
import shutil
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest

from ecoc_tune import InputError, load_model, open_run
from tests.seeded import seeded_search
from tests.support import banked, scores
from tests.upgrades.stored_searches import SEARCHES, SEARCHES_OF_FORMAT_4, reset_picture_times

STORED = Path(__file__).with_name("format_1")
FORMAT_2 = Path(__file__).with_name("format_2")
FORMAT_3 = Path(__file__).with_name("format_3")
FORMAT_4 = Path(__file__).with_name("format_4")
EXPECTED = np.load(STORED / "expected.npz")


def fail_to_train(worker, pack):
    pytest.fail(f"{pack[0].learner} was trained")


def test_exports_of_format_1_predict_as_they_did():
    np.testing.assert_allclose(
        load_model(STORED / "table").predict_proba(STORED / "rows.csv"), EXPECTED["table"], atol=1e-4
    )
    np.testing.assert_allclose(
        load_model(STORED / "images").predict_proba(EXPECTED["x"]), EXPECTED["images"], atol=1e-4
    )


def test_a_run_of_format_1_opens_exports_and_extends(search_here):
    run = open_run(shutil.copytree(STORED / "run", "run"))
    assert run.verdict.sentence in str(run)
    assert run.report().exists()
    np.testing.assert_allclose(run.model().predict_proba(STORED / "rows.csv"), EXPECTED["table"], atol=1e-4)
    before = banked("run")
    space = {
        "data": {"label": "kind"},
        "training": {"options": {"hidden": [6]}, "epochs": 12},
        "space": {"n": 2, "learners": 4},
    }
    assert search_here(space, data=pd.read_csv(STORED / "rows.csv")).trainings == 8
    assert before.items() < banked("run").items()


@pytest.mark.parametrize(("kind", "name"), [("trunk", "trunk-run"), ("table", "diverged-run")])
def test_running_a_run_of_format_1_again_trains_nothing(search_here, kind, name):
    old = open_run(shutil.copytree(STORED / name, "run"))
    (space, data), before = seeded_search(kind), banked("run")
    Path("run/splits.safetensors").write_bytes(b"cut")  # this format has no spare

    for _ in range(2):
        run = search_here(space, data=data, train=fail_to_train)
        assert np.allclose(scores(run), scores(old), rtol=1e-9)
        assert banked("run") == before
        assert run.best.test_log_loss == pytest.approx(old.best.test_log_loss, abs=1e-3)
    inputs = data if kind == "table" else data[0]
    np.testing.assert_allclose(load_model(run.export("out")).predict_proba(inputs), old.model().predict_proba(inputs))


def test_exports_and_pickles_of_format_2_predict_as_they_did():
    expected = np.load(FORMAT_2 / "expected.npz")
    rows = pd.read_csv(FORMAT_2 / "rows.csv", dtype=str)
    np.testing.assert_allclose(load_model(FORMAT_2 / "table").predict_proba(rows), expected["table"], atol=1e-4)
    for name, inputs, key in (
        ("estimator", rows.drop(columns="kind"), "estimator"),
        ("image-estimator", expected["x"], "images"),
    ):
        estimator = joblib.load(FORMAT_2 / f"{name}.joblib")
        np.testing.assert_allclose(estimator.predict_proba(inputs), expected[key], atol=1e-4)
        joblib.dump(estimator, "again.joblib")
        np.testing.assert_allclose(joblib.load("again.joblib").predict_proba(inputs), expected[key], atol=1e-4)


def test_a_run_of_format_2_opens_resumes_and_extends(search_here):
    old = open_run(shutil.copytree(FORMAT_2 / "run", "run"))
    rows = pd.read_csv(FORMAT_2 / "rows.csv", dtype=str)
    expected = np.load(FORMAT_2 / "expected.npz")["table"]
    assert old.verdict.sentence in str(old).replace("\n", " ")
    assert old.report().exists()
    np.testing.assert_allclose(old.model().predict_proba(rows), expected, atol=1e-4)

    space = {
        "data": {"label": "kind", "folds": 2},
        "training": {"network": "tabular", "options": {"hidden": [4]}, "epochs": 10, "lr": {"choices": [0.01, 0.03]}},
        "space": {"n": [2, 3], "learners": [2]},
    }
    before = banked("run")
    np.testing.assert_allclose(search_here(space, data=rows).model().predict_proba(rows), expected, atol=1e-4)
    assert banked("run") == before
    search_here(space | {"space": {"n": [2, 3], "learners": [3]}}, data=rows)
    assert before.items() < banked("run").items()


@pytest.fixture
def format_3(monkeypatch):
    """What was expected of each search, in a copy of its files."""
    shutil.copytree(FORMAT_3, ".", dirs_exist_ok=True)
    reset_picture_times()
    monkeypatch.syspath_prepend(".")
    return np.load("expected.npz")


@pytest.mark.parametrize("name", SEARCHES)
def test_a_run_of_format_3_opens_resumes_and_extends(format_3, search_here, name):
    space = SEARCHES[name]
    folder = f"runs/{name}"
    old = open_run(folder)
    before = banked(folder)
    assert old.report().exists()

    for _ in range(2):
        run = search_here(space, out=folder, train=fail_to_train)
        assert np.allclose(scores(run), scores(old), rtol=1e-9)
        assert run.best.test_log_loss == pytest.approx(old.best.test_log_loss)
        np.testing.assert_allclose(run.model().predict_proba(space["data"]["source"]), format_3[name], atol=1e-4)

    search_here(space | {"space": {"n": [2, 3], "learners": [1, 2, 3]}}, out=folder)
    assert before.items() <= banked(folder).items()


@pytest.mark.parametrize("name", ["table", "encoder", "array", "frozen"])
def test_an_export_of_format_3_predicts_as_it_did_and_can_be_exported_over(format_3, name):
    source = SEARCHES[name]["data"]["source"]
    np.testing.assert_allclose(load_model(f"exports/{name}").predict_proba(source), format_3[name], atol=1e-4)
    open_run(f"runs/{name}").export(f"exports/{name}", pareto=True)
    np.testing.assert_allclose(load_model(f"exports/{name}").predict_proba(source), format_3[name], atol=1e-4)


@pytest.mark.parametrize("name", ["estimator", "own-estimator"])
def test_an_estimator_of_format_3_predicts_as_it_did(format_3, name):
    inputs = pd.read_csv("rows.csv") if name == "estimator" else np.load("arrays.npz")["x"]
    estimator = joblib.load(f"{name}.joblib")
    np.testing.assert_allclose(estimator.predict_proba(inputs), format_3[name], atol=1e-4)
    joblib.dump(estimator, "again.joblib")
    np.testing.assert_allclose(joblib.load("again.joblib").predict_proba(inputs), format_3[name], atol=1e-4)


def test_a_run_of_format_3_keeps_its_audit_and_its_student(format_3, search_here, without_ray):
    run = search_here(SEARCHES["table"], out="runs/table", train=fail_to_train)
    trained = sorted(Path("runs/table").rglob("*.outputs.*"))
    expected = load_model("exports/table/student").predict_proba("rows.csv")
    assert run.audit().rows == 72
    run.export("out", distil=True)
    np.testing.assert_allclose(load_model("out/student").predict_proba("rows.csv"), expected, atol=1e-4)
    assert sorted(Path("runs/table").rglob("*.outputs.*")) == trained


@pytest.mark.parametrize("name", ["table", "pictures", "sharded"])
def test_a_run_of_format_3_refuses_changed_data(format_3, search_here, name):
    rows = pd.read_csv("rows.csv", dtype=str)
    rows.loc[3, "a"] = "9.5"
    rows.to_csv("rows.csv", index=False)
    shutil.copy("pictures/b/001.png", "pictures/a/000.png")
    with pytest.raises(InputError, match="what changed: the data"):
        search_here(SEARCHES[name], out=f"runs/{name}")


def test_a_new_export_of_an_old_run_holds_no_terms(format_3):
    old = json.loads(Path("exports/table/model/model.json").read_text())
    (text,) = (column for column in old["input_format"]["columns"] if column["kind"] == "text")
    pair_of_words = next(term for term in text["words"]["terms"] if " " in term)
    assert pair_of_words not in open_run("runs/table").export("out").joinpath("model/model.json").read_text()


def test_a_run_in_a_default_folder_is_found_again(format_3, search_here):
    file = Path(shutil.copytree("runs/array", "runs/search-0123abcd"), "manifest.json")
    manifest = json.loads(file.read_text())
    manifest["given"]["data"]["source"] = str(Path("arrays.npz").absolute())
    file.write_text(json.dumps(manifest))
    assert search_here(SEARCHES["array"], out=None, train=fail_to_train).path == str(Path("runs/search-0123abcd"))


@pytest.fixture
def format_4(monkeypatch):
    """What was expected of each search, in a copy of its files."""
    shutil.copytree(FORMAT_3, ".", dirs_exist_ok=True, ignore=shutil.ignore_patterns("runs", "exports"))
    shutil.copytree(FORMAT_4, ".", dirs_exist_ok=True)
    monkeypatch.syspath_prepend(".")
    return np.load("expected.npz")


@pytest.mark.parametrize("name", SEARCHES_OF_FORMAT_4)
def test_a_run_of_format_4_opens_resumes_and_extends(format_4, search_here, name):
    space = SEARCHES_OF_FORMAT_4[name]
    folder = f"runs/{name}"
    old = open_run(folder)
    before = banked(folder)
    assert old.report().exists()

    for _ in range(2):
        run = search_here(space, out=folder, train=fail_to_train)
        assert np.allclose(scores(run), scores(old), rtol=1e-9)
        assert run.best.test_log_loss == pytest.approx(old.best.test_log_loss)
    model = load_model(run.model(), allow_shift=True)
    np.testing.assert_allclose(model.predict_proba(space["data"]["source"]), format_4[name], atol=1e-4)

    search_here(space | {"space": {"n": [2, 3], "learners": [1, 2, 3]}}, out=folder)
    assert before.items() <= banked(folder).items()


@pytest.mark.parametrize("name", ["table", "encoder", "frozen", "photos", "subjects", "parquet-parts"])
def test_an_export_of_format_4_predicts_as_it_did_and_can_be_exported_over(format_4, name):
    source = SEARCHES_OF_FORMAT_4[name]["data"]["source"]
    np.testing.assert_allclose(load_model(f"exports/{name}").predict_proba(source), format_4[name], atol=1e-4)

    open_run(f"runs/{name}").export(f"exports/{name}")
    np.testing.assert_allclose(load_model(f"exports/{name}").predict_proba(source), format_4[name], atol=1e-4)


def test_an_estimator_of_format_4_predicts_as_it_did(format_4):
    estimator = joblib.load("estimator.joblib")
    np.testing.assert_allclose(estimator.predict_proba(pd.read_csv("rows.csv")), format_4["estimator"], atol=1e-4)
    assert estimator.run_.best.learners == 2
