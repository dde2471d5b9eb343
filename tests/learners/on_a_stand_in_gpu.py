"""Training, scoring and predicting on a device that is not the CPU. `test_devices.py` runs these in a new process."""

import contextlib
import math

import numpy as np
import pytest
import torch

from ecoc_tune import load_model
from ecoc_tune.interface.functions import search_with
from ecoc_tune.learners import devices, losses, trainer, worker
from ecoc_tune.learners.families import FAMILIES
from ecoc_tune.learners.network_recipe import NetworkRecipe
from tests.in_process import InProcess
from tests.learners.stand_in_gpu import DEVICE, stand_in_gpu
from tests.learners.test_devices import case_of
from tests.learners.test_families import EXAMPLES
from tests.support import QUICK, blobs, messages, pictures, quick_space, write_timm

ONE_ENSEMBLE = {"n": [2], "learners": [3]}


@pytest.fixture(autouse=True)
def waits_in_steps(monkeypatch):
    """Puts all training on the stand-in. Yields a list for each training step but the first, of its waits."""
    monkeypatch.setattr(worker, "_take_device", lambda cpus, gpus: DEVICE)
    for module in (worker, devices):
        monkeypatch.setattr(module, "has_bfloat16", lambda device: False)
    rate_factors = trainer.rate_factors
    of_steps = []

    def watched(schedule, steps):
        for step, factor in enumerate(rate_factors(schedule, steps)):
            waits.clear()
            yield factor
            if step:
                of_steps.append(list(waits))

    monkeypatch.setattr(trainer, "rate_factors", watched)
    with stand_in_gpu() as waits:
        yield of_steps


def search(rows, out="run", **keys):
    return search_with(InProcess(), quick_space(**({"space": ONE_ENSEMBLE} | keys)), rows, out)


def assert_learns_as_on_a_cpu(rows, monkeypatch, **keys):
    on_the_device = search(rows, **keys).best
    monkeypatch.setattr(worker, "_take_device", lambda cpus, gpus: torch.device("cpu"))
    assert on_the_device.log_loss == pytest.approx(search(rows, "on-a-cpu", **keys).best.log_loss, abs=0.01)
    assert on_the_device.test_accuracy > 0.6


def assert_no_waits(waits_in_steps):
    assert waits_in_steps
    assert {wait for of_step in waits_in_steps for wait in of_step} == set()


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)
def test_every_family_learns_without_waiting(family, waits_in_steps, monkeypatch):
    kind, training = EXAMPLES[family.__name__]
    torch.manual_seed(0)
    write_timm("test_resnet", input_size=(3, 32, 32), crop_pct=1.0)
    data = blobs(4, noise=0.3) if kind == "table" else pictures(rows=24)
    assert_learns_as_on_a_cpu(data, monkeypatch, training=training, space={"n": [4], "learners": [1]})
    if issubclass(family, NetworkRecipe):  # the others train on the host
        assert_no_waits(waits_in_steps)


@pytest.mark.parametrize(("kind", "room"), [("table", 0), ("encoder", math.inf), ("images", math.inf)])
def test_a_search_and_its_student_predict_as_on_a_cpu(kind, room, waits_in_steps, monkeypatch):
    """With no room, the rows are sent a batch at a time."""
    monkeypatch.setattr(worker, "room_for_data", lambda device, gpus: room)
    make, keys = case_of(kind)
    keys["training"]["steps"] = 40
    data = {"train": make(0), "test": make(1)}
    run = search(data, refit=True, **keys)
    monkeypatch.setattr("ecoc_tune.cluster.executor.TuneExecutor", lambda _: contextlib.nullcontext(InProcess()))
    export = run.export("out", distil=True, data=data)
    x, y = data["test"]
    for folder in (export / "model", export / "student"):
        model, on_cpu = (load_model(folder, device=name) for name in (str(DEVICE), "cpu"))
        assert (model.predict(x) == y).mean() > 0.7
        np.testing.assert_allclose(model.predict_proba(x), on_cpu.predict_proba(x), atol=1e-4)
    assert_no_waits(waits_in_steps)


def test_a_catalogues_learner_trains_without_waiting(waits_in_steps, monkeypatch):
    monkeypatch.setattr("ecoc_tune.ensemble.scoring.has_many_classes", lambda n_classes: True)
    frame = messages(8, 20)
    keys = {"output": "cosine", "optimizer": "adagrad", "sampled_classes": 2, "batch_size": 4, "epochs": 2}
    rows = frame[["text"]], frame.kind
    assert_learns_as_on_a_cpu(rows, monkeypatch, training=QUICK | keys, space={"n": [8], "learners": [1]})
    assert_no_waits(waits_in_steps)


def test_a_tensor_left_on_the_host_is_caught(monkeypatch):
    def with_columns_on_the_host(*arguments, columns, **keys):
        return losses.label_losses(*arguments, columns=columns.cpu(), **keys)

    monkeypatch.setattr(trainer, "label_losses", with_columns_on_the_host)
    with pytest.raises(RuntimeError, match="on the same device"):
        search(blobs())


def test_a_planted_wait_is_counted(waits_in_steps, monkeypatch):
    def with_a_check(logits, *arguments, **keys):
        assert logits.isfinite().all()
        return losses.label_losses(logits, *arguments, **keys)

    monkeypatch.setattr(trainer, "label_losses", with_a_check)
    search(blobs())
    assert {len(of_step) for of_step in waits_in_steps} == {1}
