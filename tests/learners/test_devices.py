"""Whole searches on each device, with no Ray. `make gpu-check` runs those for CUDA."""

import contextlib

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torchvision import models

from ecoc_tune import load_model
from ecoc_tune.errors import is_out_of_memory
from ecoc_tune.interface.functions import search_with
from tests.in_process import InProcess
from tests.support import DEVICES, messages, pictures, quick_space, table, write_encoder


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
