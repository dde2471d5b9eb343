import contextlib
import gc
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from sklearn.base import clone
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.inspection import permutation_importance
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from ecoc_tune import EcocTuneClassifier, InputError, open_run
from tests.in_process import InProcess
from tests.support import QUICK, ROOT, blobs, messages, table

SPACE = {
    "training": QUICK | {"epochs": None, "steps": 40, "lr": 0.03},
    "space": {"learners": [2]},
    "data": {"folds": 1},
}
SPACE |= {"budget": {"trainings": 2}}


class Here(EcocTuneClassifier):
    def _executor(self):
        return contextlib.nullcontext(InProcess())


WEIGHTS_ARE_NOT_COPIES = {
    f"check_sample_weight_equivalence_on_{kind}_data": "copies of a row change the split and the batches"
    for kind in ("dense", "sparse")
}


@parametrize_with_checks([Here(SPACE)], expected_failed_checks=lambda _: WEIGHTS_ARE_NOT_COPIES)
@pytest.mark.slow
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("names", [[7, 2, 30], ["b", "007", "a"], [1.0, 2.0, 10.0], ["1", "1.0", ""], [True, False]])
def test_labels_come_back_as_they_were_given(names):
    x, y = blobs(len(names), noise=0.3)
    labels = np.array(names)[y]
    predicted = Here(SPACE).fit(x, labels).predict(x)
    assert predicted.dtype == labels.dtype
    assert (predicted == labels).mean() > 0.95


def test_raw_frames_in_scikit_learns_tools():
    frame = messages(3, 40).assign(noise=np.random.default_rng(0).normal(size=120), id=range(120))
    x, y = frame.drop(columns="kind"), frame.kind
    assert cross_val_score(Here(SPACE, out="run"), x, y, cv=2).min() > 0.6
    assert open_run("run").verdict is None
    assert len(list(Path("run").glob("search-*"))) == 1
    fitted = pickle.loads(pickle.dumps(clone(Here(SPACE)).fit(x, y)))
    assert not os.path.exists(fitted.run_.path)
    text, noise, ids = permutation_importance(fitted, x, y, n_repeats=2).importances_mean
    assert text > 0.4 > noise
    assert ids == 0
    assert fitted.score(x.iloc[:, ::-1], y) == fitted.score(x.to_numpy(), y)
    for model in (make_pipeline(TfidfVectorizer(), Here(SPACE)), Here(SPACE)):
        assert model.fit(frame.text, y).score(list(frame.text), y) > 0.9


def test_the_run_lasts_as_long_as_the_estimator():
    frame = table()
    fitted = Here(SPACE).fit(frame.drop(columns="kind"), frame.kind)
    assert (fitted.run_.export("out") / "model/model.json").exists()


@pytest.mark.slow
def test_many_fits_start_ray_once():
    script = (
        "from sklearn.model_selection import cross_val_score; from tests.tasks.test_estimator import *;"
        "print(cross_val_score(EcocTuneClassifier(SPACE), *blobs(noise=0.3), cv=2).min())"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, env=os.environ | {"PYTHONPATH": str(ROOT)}
    )
    assert float(done.stdout) > 0.9, done.stderr
    assert done.stderr.count("Ray dashboard") == 1, done.stderr


def test_nested_parameters_weights_and_other_frames():
    x, y = blobs(2, 100, noise=50)
    estimator = clone(Here(SPACE)).set_params(space__training__steps=60, space__seed=1)
    assert estimator.get_params()["space__training__steps"] == 60
    assert SPACE["training"]["steps"] == 40
    estimator.fit(x, y, sample_weight=1 + 9 * y)
    assert estimator.run_.best.recipe["steps"] == 60
    assert estimator.predict(x).mean() > 0.9

    frame = table()
    fitted = Here(SPACE).fit(pl.from_pandas(frame.drop(columns="kind")), frame.kind)
    assert list(fitted.feature_names_in_) == list("abcde")
    assert (fitted.predict(pa.Table.from_pandas(frame.iloc[:, ::-1])) == fitted.predict(frame)).all()


def test_a_pickle_says_what_became_of_the_temporary_run(caplog):
    content = pickle.dumps(Here(SPACE).fit(*blobs()))
    assert "not its temporary run folder" in caplog.text
    gc.collect()
    with pytest.raises(InputError, match="is gone"):
        pickle.loads(content).run_.export("out")
