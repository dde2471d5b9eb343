"""Files of each released format, written once from made-up data. Never regenerate them."""

import shutil
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest

from ecoc_tune import load_model, open_run
from tests.seeded import seeded_search
from tests.support import banked, scores

STORED = Path(__file__).with_name("format_1")
FORMAT_2 = Path(__file__).with_name("format_2")
EXPECTED = np.load(STORED / "expected.npz")


def test_exports_of_format_1_predict_as_they_did():
    np.testing.assert_allclose(
        load_model(STORED / "table").predict_proba(STORED / "rows.csv"), EXPECTED["table"], atol=1e-4
    )
    np.testing.assert_allclose(
        load_model(STORED / "images").predict_proba(EXPECTED["x"]), EXPECTED["images"], atol=1e-4
    )


def test_a_run_of_format_1_opens_exports_and_extends(search_here):
    run = open_run(shutil.copytree(STORED / "run", "run"))
    assert run.verdict.sentence in str(run) and run.report().exists()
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

    def train(worker, pack):
        pytest.fail(f"{pack[0].learner} was trained")

    for _ in range(2):
        run = search_here(space, data=data, train=train)
        assert np.allclose(scores(run), scores(old), rtol=1e-9) and banked("run") == before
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
    assert old.verdict.sentence in str(old).replace("\n", " ") and old.report().exists()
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
