"""Pretrained networks get the inputs that their own libraries would give them."""

from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file
from torchvision import models

from ecoc_tune.inputs.blocks import PIXELS
from ecoc_tune.inputs.columns.image import IMAGENET_STATISTICS
from ecoc_tune.interface.functions import load_model
from ecoc_tune.space.loading import load_space
from ecoc_tune.tasks.preparing import prepare_afresh
from tests.support import matrix, pictures, quick_space, write_timm


@pytest.fixture
def photo():
    for index in range(8):
        Path(f"images/{index % 2}").mkdir(parents=True, exist_ok=True)
        coarse = np.random.default_rng(index).integers(0, 256, (12, 16, 3), np.uint8)
        Image.fromarray(coarse).resize((400, 300), Image.Resampling.BICUBIC).save(f"images/{index % 2}/{index}.png")
    return Image.open("images/0/0.png")


def prepared(training, **data):
    return prepare_afresh(load_space({"data": {"source": "images", "folds": 1, **data}, "training": training}))


def first_input(found):
    dataset = found.workload.dataset
    return found.manifest.recipes[0].scaler(dataset.layouts[PIXELS])(torch.tensor(matrix(dataset)[:1]))


def test_timm_gets_the_whole_image_with_its_own_interpolation_and_mean(photo):
    config = {
        "input_size": (3, 96, 96),
        "crop_pct": 0.75,
        "interpolation": "bicubic",
        "mean": (0.1, 0.2, 0.3),
        "std": (0.5,) * 3,
    }
    write_timm("test_resnet", **config)
    expected = timm.data.create_transform(**config | {"crop_pct": 1.0}, crop_mode="squash")(photo)
    assert (first_input(prepared({"network": "net"}))[0] - expected).abs().mean() < 0.05


@pytest.mark.slow
def test_torchvision_gets_its_own_too(photo):
    network = models.googlenet(aux_logits=False, init_weights=False, transform_input=True, num_classes=2).eval()
    save_file(network.state_dict(), "weights.safetensors")
    found = prepared({"network": "googlenet", "weights": "weights.safetensors"})
    expected = models.GoogLeNet_Weights.DEFAULT.transforms(resize_size=224)(photo.resize((224, 224)))
    assert (first_input(found)[0] - expected).abs().mean() < 0.05
    recipe = found.manifest.recipes[0]
    assert recipe.build(2, {}).transform_input
    assert network.state_dict().keys() - found.workload.pretrained[recipe.weights_digest].keys() == {
        "fc.weight",
        "fc.bias",
    }


@pytest.mark.parametrize("freeze", [False, True])
def test_position_embeddings_are_resampled(photo, freeze):
    original = write_timm("test_vit").pos_embed.detach()
    found = prepared({"network": "net", "freeze": freeze}, image_size=64)
    (weights,) = [loaded.weights for loaded in found.loaded_encoders()] + list(found.workload.pretrained.values())
    np.testing.assert_allclose(weights["pos_embed"], timm.layers.resample_abs_pos_embed(original, (4, 4)), atol=1e-6)


@pytest.mark.parametrize("scaling", ["bytes", "fractions", "minus one to one", "imagenet"])
def test_a_pretrained_network_sees_the_same_image_however_it_was_scaled(scaling):
    write_timm("test_resnet", input_size=(3, 16, 16), crop_pct=1.0, mean=(0.1, 0.2, 0.3), std=(0.5,) * 3)
    x, y = pictures()
    x[:, 0, :2] = np.array([0, 255])[:, None]
    mean, deviation = IMAGENET_STATISTICS
    scaled = {
        "bytes": x,
        "fractions": x / 255,
        "minus one to one": x / 127.5 - 1,
        "imagenet": (x / 255 - mean) / deviation,
    }
    np.savez("images.npz", x=scaled[scaling], y=y)
    seen = first_input(prepared({"network": "net"}, source="images.npz"))[0].permute(1, 2, 0)
    np.testing.assert_allclose(seen, (x[0] / 255 - (0.1, 0.2, 0.3)) / 0.5, atol=1e-4)


@pytest.mark.slow
def test_frozen_and_fine_tuned_networks_compete_and_mix(search_here, without_ray):
    write_timm("test_resnet", input_size=(3, 32, 32))
    x, y = pictures(rows=20)
    frozen = {"network": "net", "freeze": True, "options": {"hidden": [8]}, "epochs": 3}
    tuned = {"network": "net", "epochs": 1, "batch_size": 16}
    points = {"n": [4], "learners": [2]}

    competing = search_here(quick_space(training={"network": {"choices": [frozen, tuned]}}, space=points), data=(x, y))
    assert {tried.recipe.get("freeze") for tried in competing._results.recipes} == {True, None}

    mixed = search_here(quick_space(training={"network": [frozen, tuned]}, space=points), data=(x, y), out="mixed")
    mixed.export("out", onnx=True, distil=True, data=(x, y))
    np.testing.assert_allclose(load_model("out").predict_proba(x), mixed.model().predict_proba(x), atol=1e-3)
    assert load_model("out/student").predict_proba(x).shape == (80, 4)
