"""Small seeded searches of each kind of input."""

import json
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file

from tests.support import QUICK, pictures, table


def write_trunk(folder="trunk"):
    """A tiny network, saved as timm saves one for the hub."""
    import timm

    Path(folder).mkdir(exist_ok=True)
    arguments = {"channels": [8, 8, 8, 8], "stem_width": 4}
    torch.manual_seed(0)
    save_file(timm.create_model("test_resnet", **arguments).state_dict(), f"{folder}/model.safetensors")
    described = {
        "input_size": [3, 32, 32],
        "mean": [0.5] * 3,
        "std": [0.25] * 3,
        "crop_pct": 1,
        "interpolation": "bilinear",
    }
    config = {"architecture": "test_resnet", "model_args": arguments, "pretrained_cfg": described}
    Path(folder, "config.json").write_text(json.dumps(config))
    return folder


def seeded_search(kind):
    """A search space and its data."""
    space = {"space": {"n": [2, 4], "learners": [3, 4]}, "tolerance": 0, "data": {"folds": 1}, "refit": False}
    if kind == "table":
        rows = table(4).assign(colour=["red", "blue", None, "red", "green"] * 32)
        rows.loc[::7, "a"] = np.nan
        networks = ["mlp", {"network": "mlp", "options": {"hidden": [5, 5]}}]
        keys = {"data": {"label": "kind", "folds": 1}, "training": QUICK | {"network": networks}}
        return space | keys | {"compare": ["bagging", "boosting", "random_forest"]}, rows
    if kind == "images":
        return space | {"training": {"network": "small_cnn", "options": {"width": 2}, "epochs": 3}}, pictures(rows=20)
    head = {"network": write_trunk(), "freeze": True, "options": {"hidden": [6]}, "epochs": 30, "lr": 0.03}
    x, y = pictures(rows=20)
    return space | {"training": head}, (x // (1 + y[:, None, None, None].astype(np.uint8)), y)
