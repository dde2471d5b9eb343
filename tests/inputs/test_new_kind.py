"""A kind of input that the package has never heard of is searched, exported and served."""

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient

from ecoc_tune import create_app
from ecoc_tune.inputs import fitting
from ecoc_tune.learners import families
from tests.inputs.sequences import SequenceCnn, Sequences
from tests.support import QUICK


@pytest.fixture(autouse=True)
def _in_the_two_lists(monkeypatch):
    monkeypatch.setattr(fitting, "KINDS", [Sequences, *fitting.KINDS])
    monkeypatch.setattr(families, "FAMILIES", [SequenceCnn, *families.FAMILIES])


def waves(seed):
    rng = np.random.default_rng(seed)
    kinds = np.arange(120) % 3
    values = np.sin(np.outer(0.2 + kinds, np.arange(12)) + rng.uniform(0, 7, (120, 1)))
    signals = [">".join(f"{value:.3f}" for value in row) for row in values]
    return pd.DataFrame({"signal": signals, "age": rng.normal(size=120)}), kinds


def served_accuracy(export, rows, kinds):
    answer = TestClient(create_app(export / "model")).post("/predict", json={"rows": rows.to_dict("records")})
    return np.mean([prediction["label"] for prediction in answer.json()["predictions"]] == kinds)


@pytest.mark.parametrize("onnx", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_alone_it_gets_its_own_recipes(search_here, onnx):
    rows, kinds = waves(0)
    space = {"data": {"folds": 1}, "space": {"n": [3], "learners": [2]}}
    run = search_here(space, data=(rows[["signal"]], kinds))
    assert {"narrow", "wide"} <= set(run._snapshot.manifest.portfolio)
    new_rows, new_kinds = waves(1)
    assert served_accuracy(run.export("out", onnx=onnx), new_rows[["signal"]], new_kinds) > 0.9


def test_beside_other_columns_it_gets_its_encoder(search_here):
    space = {"data": {"folds": 1}, "space": {"n": [3], "learners": [2]}, "training": QUICK | {"epochs": 30}}
    run = search_here(space, data=waves(0))
    assert [encoder.kind for encoder in run._snapshot.manifest.encoders] == ["roughness"]
    assert served_accuracy(run.export("out"), *waves(1)) > 0.9
