"""Networks that are not ours, from the search to the export."""

import functools
import shutil

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from safetensors.torch import save_file

from ecoc_tune import InputError, load_model
from tests.seeded import write_trunk
from tests.support import QUICK, blobs, pictures, quick_space

IMAGES = {"train": pictures(), "test": pictures(rows=4, seed=1)}
POINT = {"n": [2], "learners": [3]}


@pytest.fixture
def timm_folder():
    return write_trunk()


def exported_accuracy(model, data=IMAGES):
    return (model.predict(data["test"][0]) == data["test"][1]).mean()


@pytest.mark.slow
def test_a_frozen_trunk_is_exported_once_and_works_offline(search_here, timm_folder):
    run = search_here({"training": {"network": timm_folder, "freeze": True, "epochs": 20}, "space": POINT}, data=IMAGES)
    run.export("out")
    shutil.rmtree(timm_folder)
    shutil.rmtree("run")
    owners = [name.split("/")[0] for name in load_file("out/model/weights.safetensors")]
    assert set(owners) == {"trunk", "0", "1", "2"}
    assert owners.count("0") <= 6 < owners.count("trunk")
    assert exported_accuracy(load_model("out")) == run.best.test_accuracy > 0.5


@pytest.mark.slow
def test_fine_tuning_starts_from_the_pretrained_weights(search_here, timm_folder):
    space = {"training": {"network": timm_folder, "epochs": 1, "lr": 1e-5}, "space": POINT}
    run = search_here(space, data=IMAGES)
    tuned, start = (load_file(run.export("out") / "model/weights.safetensors"), load_file("trunk/model.safetensors"))
    assert 0 < np.abs(tuned["1/conv1.0.weight"] - start["conv1.0.weight"]).max() < 1e-3
    assert exported_accuracy(load_model("out")) == run.best.test_accuracy
    save_file({name: torch.tensor(value) + 1 for name, value in start.items()}, "trunk/model.safetensors")
    with pytest.raises(InputError, match="what changed: the pretrained weights"):
        search_here(space, data=IMAGES)


@pytest.mark.slow
def test_a_torchvision_trunk_takes_safetensors_and_nothing_else(search_here):
    from torchvision.models import get_model

    state = get_model("shufflenet_v2_x0_5").state_dict()
    save_file(state, "w.safetensors")
    torch.save(state, "w.pth")
    training = {"network": "shufflenet_v2_x0_5", "freeze": True, "weights": "w.safetensors", "epochs": 2}
    space = {"data": {"image_size": 32}, "space": POINT}
    run = search_here(space | {"training": training}, data=IMAGES)
    assert exported_accuracy(run.model()) == run.best.test_accuracy
    for change, message in (({"weights": "w.pth"}, "never loaded"), ({"network": "resnet18"}, "do not fit")):
        with pytest.raises(InputError, match=message):
            search_here(space | {"training": training | change}, data=IMAGES, out="other")


def test_a_list_of_networks_takes_turns(search_here):
    networks = [{"network": "mlp", "options": {"hidden": [8]}}, {"network": "small_cnn", "options": {"width": 2}}]
    run = search_here({"training": {"network": networks, "epochs": 2}, "space": POINT}, data=IMAGES)
    weights = load_file(run.export("out") / "model/weights.safetensors")
    assert [any(value.ndim == 4 for name, value in weights.items() if name[0] == j) for j in "012"] == [
        False,
        True,
        False,
    ]
    assert exported_accuracy(load_model("out")) == run.best.test_accuracy
    assert search_here("out/best.yaml", data=IMAGES, out="again").best.accuracy == run.best.accuracy


def test_a_function_that_cannot_be_imported_is_given_to_load_model(search_here):
    def linear(input_shape, n_outputs, bias):
        return torch.nn.Linear(input_shape[0], n_outputs, bias=bias)

    data = {"train": blobs(), "test": blobs(seed=1)}
    run = search_here(quick_space(training={"network": linear, "options": {"bias": False}, "epochs": 2}), data=data)
    with pytest.raises(InputError, match="--network"):
        load_model(run.export("out"))
    assert exported_accuracy(load_model("out", network=linear), data) == run.best.test_accuracy


def wide(input_shape, n_outputs, width):
    return torch.nn.Sequential(torch.nn.Linear(input_shape[0], width), torch.nn.Linear(width, n_outputs))


def closure(width):
    return lambda input_shape, n_outputs: wide(input_shape, n_outputs, width)


@pytest.mark.parametrize("bind", [lambda width: functools.partial(wide, width=width), closure])
@pytest.mark.slow
def test_two_bindings_of_one_function_are_two_networks(search_here, bind):
    networks, data = [bind(3), bind(9)], {"train": blobs(), "test": blobs(seed=1)}
    run = search_here({"training": {"network": networks, "epochs": 2}, "space": POINT}, data=data)
    weights = load_file(run.export("out") / "model/weights.safetensors")
    assert [len(weights[f"{index}/0.bias"]) for index in range(3)] == [3, 9, 3]
    assert exported_accuracy(load_model("out", network=networks), data) == run.best.test_accuracy
    with pytest.raises(InputError, match="takes a list"):
        load_model("out", network=networks[0])
    paths = {
        search_here({"training": {"network": one, "epochs": 1}, "space": POINT}, data=data, out=None).path
        for one in networks
    }
    assert len(paths) == 2


@pytest.mark.parametrize(
    ("training", "message"),
    [
        ({"network": "mpl"}, "Did you mean 'mlp'"),
        ({"network": "lenet"}, "takes images"),
        ({"network": "absent_module:net"}, "Cannot import"),
        ({"options": {"hiden": [3]}}, r"training\.options\.hiden.*'hidden'"),
        ({"options": {"hidden": [0]}}, "whole numbers"),
        (QUICK | {"augment": ["flip"]}, "applies to images"),
        ({"freeze": True}, "takes a pretrained"),
    ],
)
def test_mistakes_are_named_before_any_training(search_here, training, message):
    with pytest.raises(InputError, match=message):
        search_here({"training": training}, data=blobs())


def test_a_network_that_was_edited_is_refused(search_here):
    def network_of(width):
        return lambda shape, n: torch.nn.Sequential(torch.nn.Linear(shape[0], width), torch.nn.Linear(width, n))

    def search(width):
        return search_here(
            {"training": {"network": network_of(width), "epochs": 1}, "space": {"n": 3, "learners": 2}}, data=blobs()
        )

    assert search(4).best == search(4).best
    with pytest.raises(InputError, match="what changed: the layers of"):
        search(5)
