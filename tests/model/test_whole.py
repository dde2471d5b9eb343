"""An export is whole, or it does not load."""

import json
import os
import pickle
import pickletools
import shutil
from pathlib import Path

import numpy as np
import pytest

from ecoc_tune import InputError, load_model
from tests.support import blobs, quick_space

pytestmark = pytest.mark.slow  # they share an ONNX export, which is slow to make

X, _ = blobs(rows=3, seed=2)


@pytest.fixture(scope="module")
def exports(finished_run, search_here, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    point = {"n": [finished_run.best.n], "learners": [finished_run.best.learners]}
    other = search_here(quick_space(seed=1, space=point), data=blobs(), out=folder / "run")
    return finished_run.export(folder / "first", onnx=True), other.export(folder / "second", onnx=True)


@pytest.mark.parametrize("name", ["model.json", "weights.safetensors", "model.onnx"])
def test_a_file_of_another_export_is_noticed(exports, name):
    first, second = exports
    shutil.copytree(first / "model", "model")
    shutil.copy(second / "model" / name, "model")
    with pytest.raises(InputError, match="Export"):
        load_model("model")


def test_zeroed_weights_and_an_added_class_are_noticed(exports):
    shutil.copytree(exports[0] / "model", "zeroed")
    content = Path("zeroed/weights.safetensors").read_bytes()
    Path("zeroed/weights.safetensors").write_bytes(content[:-400] + bytes(400))
    shutil.copytree(exports[0] / "model", "added")
    description = json.loads(Path("added/model.json").read_text())
    description["classes"].append(99)
    Path("added/model.json").write_text(json.dumps(description))
    for folder in ("zeroed", "added"):
        with pytest.raises(InputError):
            load_model(folder)


@pytest.mark.parametrize("name", ["weights.safetensors", "model.onnx"])
def test_the_graph_or_the_weights_alone_are_enough(exports, name):
    shutil.copytree(exports[0] / "model", "model")
    Path("model", name).unlink()
    expected = load_model(exports[0]).predict_proba(X)
    np.testing.assert_allclose(load_model("model").predict_proba(X), expected, atol=1e-5)


def test_a_kill_at_any_step_leaves_the_old_model_the_new_one_or_an_error(exports, finished_run, monkeypatch):
    new, old = (load_model(export).predict_proba(X) for export in exports)
    shutil.copytree(exports[1], "out")
    states = []

    def keeping_a_copy(move):
        def moved(*paths):
            move(*paths)
            states.append(shutil.copytree("out", f"state-{len(states)}"))

        return moved

    monkeypatch.setattr(os, "replace", keeping_a_copy(os.replace))
    monkeypatch.setattr(os, "rename", keeping_a_copy(os.rename))
    finished_run.export("out")
    seen = set()
    for state in states:
        try:
            probabilities = load_model(state).predict_proba(X)
        except InputError:
            continue
        is_new = np.allclose(probabilities, new, atol=1e-5)
        assert is_new or np.allclose(probabilities, old, atol=1e-5)
        seen.add(is_new)
    assert seen == {False, True}


def test_a_pickled_model_holds_files_and_names_nothing_private(finished_run):
    content = pickle.dumps(finished_run.model())
    names = {text for _, text, _ in pickletools.genops(content) if isinstance(text, str) and "ecoc_tune" in text}
    assert names == {"ecoc_tune"}
    np.testing.assert_array_equal(pickle.loads(content).predict_proba(X), finished_run.model().predict_proba(X))
