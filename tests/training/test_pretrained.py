"""Pretrained networks get the inputs that their own libraries would give them."""

import json
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file
from torchvision import models

from ecoc_tune.api.preparing import prepare_afresh
from ecoc_tune.spec.loading import load_space
from ecoc_tune.training.building import build_network
from ecoc_tune.training.scaling import make_scaler


@pytest.fixture
def photo():
    for index in range(8):
        Path(f"images/{index % 2}").mkdir(parents=True, exist_ok=True)
        coarse = np.random.default_rng(index).integers(0, 256, (12, 16, 3), np.uint8)
        Image.fromarray(coarse).resize((400, 300), Image.Resampling.BICUBIC).save(f"images/{index % 2}/{index}.png")
    return Image.open("images/0/0.png")


def write_timm(name, **config):
    model = timm.create_model(name, num_classes=2)
    Path("net").mkdir()
    Path("net/config.json").write_text(
        json.dumps({"architecture": name, "pretrained_cfg": model.pretrained_cfg | config})
    )
    save_file(model.state_dict(), "net/model.safetensors")
    return model.eval()


def prepared(training, **data):
    return prepare_afresh(load_space({"data": {"source": "images", "folds": 1, **data}, "training": training}))


def first_input(found):
    dataset = found.workload.dataset
    return make_scaler(dataset.input_format, found.manifest.recipes[0])(torch.tensor(dataset.x[:1]))


def test_timm_gets_its_own_crop_interpolation_and_mean(photo):
    config = {
        "input_size": (3, 96, 96),
        "crop_pct": 0.75,
        "interpolation": "bicubic",
        "mean": (0.1, 0.2, 0.3),
        "std": (0.5,) * 3,
    }
    write_timm("test_resnet", **config)
    expected = timm.data.create_transform(**config)(photo)
    assert (first_input(prepared({"network": "net"}))[0] - expected).abs().mean() < 0.05


def test_torchvision_gets_its_own_too(photo):
    network = models.googlenet(aux_logits=False, init_weights=False, transform_input=True, num_classes=2).eval()
    save_file(network.state_dict(), "weights.safetensors")
    found = prepared({"network": "googlenet", "weights": "weights.safetensors"})
    assert (first_input(found)[0] - models.GoogLeNet_Weights.DEFAULT.transforms()(photo)).abs().mean() < 0.05
    recipe = found.manifest.recipes[0]
    assert build_network(recipe, make_scaler(found.workload.dataset.input_format, recipe), 2, {}).transform_input
    assert network.state_dict().keys() - found.workload.pretrained[recipe.weights_digest].keys() == {
        "fc.weight",
        "fc.bias",
    }


@pytest.mark.parametrize("freeze", [False, True])
def test_position_embeddings_are_resampled(photo, freeze):
    original = write_timm("test_vit").pos_embed.detach()
    (weights,) = prepared({"network": "net", "freeze": freeze}, image_size=64).workload.pretrained.values()
    np.testing.assert_allclose(weights["pos_embed"], timm.layers.resample_abs_pos_embed(original, (4, 4)), atol=1e-6)
