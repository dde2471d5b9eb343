"""Files of each released format, written once from made-up data. Never regenerate them."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd

from ecoc_tune import load_model, open_run
from tests.support import banked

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
