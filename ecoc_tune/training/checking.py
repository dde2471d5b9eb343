"""Trying a network that is not ours before any training, so that a mistake shows at once."""

import hashlib
import logging

import torch
from torch import nn

from ecoc_tune.data.formats import encoded_shape
from ecoc_tune.errors import InputError, first_line, some_of
from ecoc_tune.spec.recipe import Recipe
from ecoc_tune.training.building import build_network, channels_last, load_matching, resampled
from ecoc_tune.training.featurizer import Featurizer
from ecoc_tune.training.scaling import make_scaler
from ecoc_tune.training.tasks import Functions, Weights

log = logging.getLogger(__name__)

_ODD_OUTPUT_COUNT = 7
_MOST_HEAD_TENSORS = 4


def check_network(recipe: Recipe, featurizer: Featurizer, weights: Weights | None, functions: Functions) -> str:
    """Runs two rows through the network, and returns a digest of its layers and their sizes.

    It leaves `weights` ready to be loaded: resampled for the image size, and without the classifier.
    """
    is_trunk = featurizer.trunk is not None
    input_format = featurizer.input_format if is_trunk else featurizer.output_format
    head_names: set[str] = set()
    try:
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            if weights:
                weights.update(resampled(recipe, weights))
            if is_trunk:
                scaler, network = featurizer.module().children()
            else:
                scaler = make_scaler(input_format, recipe)
                network = build_network(recipe, scaler, _ODD_OUTPUT_COUNT, functions)
                if weights:  # the head is whatever changes shape with the number of outputs
                    wider = build_network(recipe, scaler, _ODD_OUTPUT_COUNT + 1, functions).state_dict()
                    head_names = {key for key, value in network.state_dict().items() if value.shape != wider[key].shape}
            learner = channels_last(nn.Sequential(scaler, network), recipe).eval()
            outputs = learner(torch.zeros(2, *encoded_shape(input_format)))
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"training.network: {recipe.network!r} fails on these data ({first_line(error)}). A network of your own "
            "is called as function(input_shape, n_outputs, **options) and returns a torch module."
        ) from error

    shape = tuple(getattr(outputs, "shape", ()))
    if not is_trunk and shape != (2, _ODD_OUTPUT_COUNT):
        raise InputError(
            f"training.network: {recipe.network!r} should return logits [rows, n_outputs]; "
            f"for 2 rows and {_ODD_OUTPUT_COUNT} outputs it returned shape {shape}."
        )
    if weights is not None:
        _fit_pretrained_weights(network, recipe.network, weights, head_names, is_trunk=is_trunk)
    layer_types = [type(layer).__name__ for layer in network.modules()]
    parameter_shapes = [list(parameter.shape) for parameter in network.parameters()]
    return hashlib.sha256(repr((layer_types, parameter_shapes)).encode()).hexdigest()[:16]


def _fit_pretrained_weights(
    network: nn.Module, name: str, weights: Weights, head_names: set[str], *, is_trunk: bool
) -> None:
    """Removes from `weights` what must not be loaded, and refuses them if too little is left."""
    for key in head_names:  # the head was trained for other classes, even if there were as many
        weights.pop(key, None)
    loaded = load_matching(network, weights)
    if is_trunk:
        for key in weights.keys() - loaded:
            del weights[key]
    parameters = dict(network.named_parameters())
    misfits = sorted(parameters.keys() - loaded - head_names)
    if len(misfits) > (0 if is_trunk else _MOST_HEAD_TENSORS):
        raise InputError(
            f"The pretrained weights do not fit {name!r} at this image size: {len(misfits)} of "
            f"{len(parameters)} tensors are missing or differ in shape, such as {misfits[0]!r}."
        )
    if misfits:
        log.warning(f"The pretrained weights have nothing that fits {some_of(misfits)}, which start afresh.")
