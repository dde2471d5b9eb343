"""Files of each released format, written once from made-up data. Never regenerate them."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ecoc_tune import load_model, open_run
from tests.seeded import seeded_search
from tests.support import banked, scores

STORED = Path(__file__).with_name("format_1")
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
