"""More than 2,000 classes, from a table to predictions."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ecoc_tune import InputError, load_model
from ecoc_tune.space.keys import Data
from tests.support import load_dataset

CLASSES = 2100


def names(rows, seed):
    """Each is its class's name with one letter changed. Some classes have a single row."""
    rng = np.random.default_rng(seed)
    letters = np.random.default_rng(99).choice(list("abcdefghijklmnop"), (CLASSES, 7))
    y = rng.permutation(np.concatenate([np.arange(CLASSES), rng.integers(0, CLASSES, rows)]))[
        : rows + CLASSES * (seed == 0)
    ]
    typed = letters[y]
    typed[np.arange(len(y)), rng.integers(0, 7, len(y))] = rng.choice(list("wxyz"), len(y))
    return pd.DataFrame({"name": ["".join(row) for row in typed], "kind": [f"class {number}" for number in y]})


TRAIN, TEST = names(4000, 0), names(400, 1)


@pytest.mark.slow
def test_a_default_search_scores_codes_and_exports_what_it_reports(search_here, run_command, capsys):
    space = {"data": {"label": "kind", "folds": 1}, "training": {"epochs": 1}, "space": {"learners": [2]}}
    run = search_here(space, data={"train": TRAIN, "test": TEST})
    assert "have no" not in capsys.readouterr().err
    assert len(str(run)) < 3000
    assert run.columns == {"name": "text"}
    assert set(run.candidates.n) == {CLASSES // 2, CLASSES}
    assert run.candidates.pareto.any()
    assert (run.candidates.disagreement > 0).all()
    assert run.verdict
    assert max(file.stat().st_size for file in Path("run").glob("bank/*/*.outputs.*")) < 2e6
    assert run.report().stat().st_size < 6e6

    model = load_model(run.export("out"))
    labels, probabilities = model.predict_top(TEST, 5)
    assert (labels[:, 0] == model.predict(TEST)).all()
    assert (np.diff(probabilities) <= 0).all()
    TEST.to_csv("test.csv", index=False)
    exact = json.loads(run_command("evaluate", "out", "test.csv", "--json")[1])
    assert exact["top_5_accuracy"] == (labels == TEST.kind.to_numpy()[:, None]).any(axis=1).mean() > 0.6
    for figure in ("accuracy", "top_5_accuracy", "log_loss", "calibration_error"):
        assert run.best[f"test_{figure}"] == pytest.approx(exact[figure], rel=0.04, abs=0.02)
    assert len(run_command("evaluate", "out", "test.csv")[1].splitlines()) < 60
    with pytest.raises(InputError, match="too much above 2,000 classes"):
        run.export("student", distil=True)


@pytest.mark.parametrize("keys", [{"combiner": "stacking"}, {"compare": ["linear"]}, {"compare": ["boosting"]}])
def test_what_cannot_work_at_this_size_is_refused_before_training(search_here, keys):
    x = np.random.default_rng(0).normal(size=(3 * CLASSES, 2))
    with pytest.raises(InputError, match="too much above 2,000 classes"):
        search_here(keys, data=(x, np.arange(len(x)) % CLASSES))
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("labels", "message"),
    [(np.arange(200_002) // 2, "the limit is 100,000 classes"), (np.arange(3000) % 2900, "a label of their own")],
)
def test_too_many_classes_and_labels_that_are_ids_are_refused(labels, message):
    with pytest.raises(InputError, match=message):
        load_dataset(Data(), (np.zeros((len(labels), 1)), labels))
