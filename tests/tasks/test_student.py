import contextlib
import json
from pathlib import Path

import numpy as np
import pytest

from ecoc_tune import InputError, load_model
from ecoc_tune.inputs.blocks import Slot
from ecoc_tune.learners.student import _nearest_neighbours
from ecoc_tune.learners.worker import Worker
from tests.in_process import InProcess
from tests.support import blobs, cli, messages, pictures, quick_space, table

POINT = {"n": [3], "learners": [4]}


@pytest.fixture
def trained(monkeypatch):
    """The methods that distilling trains, in this process. It is interrupted after the first."""
    methods = []

    def train(worker, pack):
        methods.append(pack[0].pool.method)
        if len(methods) == 2:
            raise KeyboardInterrupt
        return Worker.train(worker, pack)

    monkeypatch.setattr("ecoc_tune.cluster.executor.TuneExecutor", lambda _: contextlib.nullcontext(InProcess(train)))
    return methods


@pytest.mark.parametrize("kind", ["array", "text", "images"])
@pytest.mark.slow
def test_a_student_resumes_agrees_with_its_teacher_and_is_reported_truly(search_here, trained, kind):
    make = {"array": blobs, "images": pictures, "text": lambda **k: (messages(**k)[["text"]], messages(**k).kind)}[kind]
    data = {"train": make(), "test": make(rows=15, seed=1)}
    run = search_here(
        quick_space(space=POINT, refit=kind == "array")
        | {"training": {"options": {"hidden": [16]}, "network": "mlp", "steps": 60}},
        data=data,
    )
    with pytest.raises(InputError, match="data="):
        run.export("out", distil=True)
    with pytest.raises(InputError, match="what the run was trained on"):
        run.export("out", distil=True, data=data | {"train": make(seed=2)})
    with pytest.raises(KeyboardInterrupt):
        run.export("out", distil=True, data=data)
    run.export("out", distil=True, data=data)
    run.export("out", distil=True)
    assert trained == ["labels_alone", "student", "student"]

    (x, y), figures = data["test"], json.loads(Path("out/student.json").read_text())
    student, teacher = load_model("out/student"), load_model("out")
    assert figures["student"]["test_accuracy"] == (student.predict(x) == y).mean()
    assert "learners=1" in repr(student)
    assert figures["teacher"]["test_accuracy"] == run.best.test_accuracy
    assert "no better" in figures["sentence"]
    assert np.abs(student.predict_proba(x) - teacher.predict_proba(x)).sum(axis=1).mean() < 0.25
    assert not (run.export("out") / "student").exists()


def test_synthetic_rows_are_made_from_near_rows():
    rng, slots = np.random.default_rng(0), [Slot(), Slot(levels=3)]
    x = np.column_stack([np.arange(50) / 20, np.zeros(50)]).astype(np.float32)
    nearest = _nearest_neighbours(x, slots, np.ones((50, 2)), rng)
    assert set(nearest[25]) == {*range(20, 25), *range(26, 31)}


@pytest.mark.slow
def test_from_a_file_to_a_student_on_ray():
    table().to_csv("rows.csv", index=False)
    quick = [
        word
        for key in ("training.steps=30", "space.n=3", "space.learners=3", "data.folds=1")
        for word in ("--set", key)
    ]
    cli("search", "rows.csv", "--label", "kind", *quick)
    assert "its student" in cli("export", "runs/rows", "--out", "out", "--distil").stdout
    assert json.loads(cli("evaluate", "out/student", "rows.csv", "--json").stdout)["accuracy"] > 0.5
