"""Whole searches on each device, with no Ray. `make gpu-check` runs those for CUDA."""

import contextlib
import math
import subprocess
import sys
import types

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torchvision import models

from ecoc_tune import load_model, plan
from ecoc_tune.errors import is_out_of_memory
from ecoc_tune.interface.functions import search_with
from ecoc_tune.learners.devices import rows_for_an_encoder
from ecoc_tune.learners.gpus import usable_gpus
from ecoc_tune.space.loading import load_space
from ecoc_tune.tasks.recipes import _has_gpu
from tests.in_process import InProcess
from tests.support import DEVICES, ROOT, blobs, messages, pictures, quick_space, table, write_encoder


def rows(seed):
    frame = table(classes=4, rows=30, seed=seed)
    return frame.drop(columns="kind").assign(text=messages(seed=seed).text, colour=["red", "blue"] * 60), frame.kind


def case_of(kind):
    if kind in ("table", "encoder"):
        training = {"network": "tabular", "options": {"hidden": [16]}, "steps": 100}
        return rows, {"training": training, "data": {"encoder": write_encoder()} if kind == "encoder" else {}}
    training = {"network": "small_cnn", "options": {"width": 4}, "steps": 60, "batch_size": 16}
    if kind == "trunk":
        torch.manual_seed(0)
        save_file(models.resnet18().state_dict(), "trunk.safetensors")
        training = {"network": "resnet18", "weights": "trunk.safetensors", "freeze": True, "options": {"hidden": [16]}}
    return lambda seed: pictures(seed=seed), {"training": training, "data": {"image_size": 32}}


@pytest.mark.parametrize("kind", ["table", "encoder", "images", "trunk"])
@pytest.mark.parametrize("device", [pytest.param("cpu", marks=pytest.mark.slow), DEVICES[1]])
def test_a_search_and_its_student_learn_and_predict_as_on_a_cpu(device, kind, monkeypatch):
    (make, keys), executor = case_of(kind), InProcess(gpus=int(device == "cuda"))
    data = {"train": make(0), "test": make(1)}
    run = search_with(executor, quick_space(space={"n": [2], "learners": [3]}, refit=True, **keys), data, "run")
    monkeypatch.setattr("ecoc_tune.cluster.executor.TuneExecutor", lambda _: contextlib.nullcontext(executor))
    export, (x, y) = run.export("out", distil=True, data=data), data["test"]
    for folder in (export / "model", export / "student"):
        model, on_cpu = (load_model(folder, device=name) for name in (device, "cpu"))
        assert (model.predict(x) == y).mean() > 0.7
        np.testing.assert_allclose(model.predict_proba(x), on_cpu.predict_proba(x), atol=0.01)


@pytest.mark.parametrize("device", DEVICES)
def test_running_out_of_memory_is_recognised(device):
    with pytest.raises(RuntimeError) as caught:
        torch.empty(2**48, device=device)
    assert is_out_of_memory(caught.value)


@pytest.mark.slow
def test_the_gpu_paths_run_on_a_stand_in():
    checks = ROOT / "tests/learners/on_a_stand_in_gpu.py"
    done = subprocess.run([sys.executable, "-m", "pytest", "-q", checks], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-5000:]


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU that works")
@pytest.mark.slow
def test_a_gpu_that_torch_cannot_use_counts_for_nothing(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert usable_gpus() == 0
    assert not _has_gpu(load_space({}))
    assert "CPU workers" in plan(quick_space(), data=blobs())


def test_an_encoders_batches_grow_with_the_gpus_memory():
    first_layer = types.SimpleNamespace(output_shape=(3, 224, 224))
    on_a_cpu, small, large = (rows_for_an_encoder(first_layer, room) for room in (math.inf, 4e9, 24e9))
    assert on_a_cpu < small < large
