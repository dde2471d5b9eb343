"""From a recipe to a torch module, whoever defined the network."""

import re
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ecoc_tune.data.formats import InputFormat
from ecoc_tune.errors import InputError, nearest_hint
from ecoc_tune.spec.loading import is_user_function
from ecoc_tune.spec.recipe import Recipe
from ecoc_tune.training.defaults import BUILT_IN
from ecoc_tune.training.networks import NETWORKS, WithBags, with_cosine_output
from ecoc_tune.training.pretrained import import_timm
from ecoc_tune.training.scaling import Scaler, make_scaler
from ecoc_tune.training.tasks import Functions, Weights
from ecoc_tune.training.user_code import require_named

# Arguments with which torchvision and timm download or open files.
_LOADING_OPTION = re.compile(
    r"weights(_backbone)?|pretrained(_(backbone|cfg|cfg_overlay|path))?|checkpoint_path|cache_dir"
)


def build_network(recipe: Recipe, scaler: Scaler, n_outputs: int, functions: Functions) -> nn.Module:
    shape = scaler.output_shape
    if recipe.learner_network in NETWORKS:
        numbers = {"numbers": scaler.numbers} if recipe.learner_network == "tabular" else {}
        network: Any = NETWORKS[recipe.learner_network](shape, n_outputs, **recipe.options, **numbers)
        if recipe.output == "cosine":
            network = with_cosine_output(network)
        return WithBags(network, scaler.terms, scaler.bag_width) if scaler.terms else network
    if is_user_function(recipe.network):
        require_named([recipe.network], functions)
        return functions[recipe.network](shape, n_outputs, **recipe.options)
    return _library_model(recipe, n_outputs, recipe.options)


def build_trunk(recipe: Recipe, input_format: InputFormat, weights: Weights) -> nn.Sequential:
    """Returns a module that maps encoded images to the features that a pretrained network gives its classifier."""
    if recipe.timm_config:
        trunk = _library_model(recipe, 0, {})
    else:
        trunk = _library_model(recipe, 1, {})
        layers = [name for name, layer in trunk.named_modules() if isinstance(layer, nn.Linear)]
        if not layers:
            raise InputError(f"training.freeze: {recipe.network} does not end in a linear layer.")
        trunk.set_submodule(layers[-1], nn.Identity())
    load_matching(trunk, weights)
    return channels_last(nn.Sequential(make_scaler(input_format, recipe), trunk), recipe)


def _library_model(recipe: Recipe, n_outputs: int, options: Mapping[str, Any], **timm_keys: Any) -> nn.Module:
    if config := recipe.timm_config:
        timm = import_timm()
        if not timm.is_model(config["architecture"]):  # anything else could be a hub address
            raise InputError(f"timm {timm.__version__} has no architecture {config['architecture']!r}.")
        arguments = config.get("model_args", {}) | dict(options)
        _refuse_options_that_load_files(arguments)
        arguments |= timm_keys
        if config["pretrained_cfg"].get("fixed_input_size"):
            arguments["img_size"] = recipe.image_side
        return timm.create_model(config["architecture"], num_classes=n_outputs, **arguments)

    from torchvision import models

    name = recipe.network
    known = models.list_models(models)
    if name not in known:
        raise InputError(f"training.network: unknown network {name!r}. {nearest_hint(name, [*BUILT_IN, *known])}")
    _refuse_options_that_load_files(options)
    usual: dict[str, Any] = {}
    if name.startswith("vit_") and recipe.inputs:
        usual = {"image_size": recipe.image_side}
    elif name in ("googlenet", "inception_v3"):
        usual = {"aux_logits": False, "init_weights": True, "transform_input": recipe.inputs is not None}
    return models.get_model(name, num_classes=n_outputs, **usual | dict(options))


def _refuse_options_that_load_files(options: Mapping[str, Any]) -> None:
    for key, value in options.items():
        if _LOADING_OPTION.fullmatch(key) and value:
            raise InputError(f"training.options.{key} would load a pickle. Give training.weights a .safetensors file.")
        if isinstance(value, dict):
            _refuse_options_that_load_files(value)


def resampled(recipe: Recipe, weights: Weights) -> Weights:
    """Returns the weights with position embeddings for the recipe's image size."""
    if not recipe.inputs or recipe.image_side == recipe.inputs.side:
        return weights
    tensors = OrderedDict((name, torch.tensor(value)) for name, value in weights.items())
    if recipe.timm_config and recipe.timm_config["pretrained_cfg"]["fixed_input_size"]:
        # timm resamples them as it loads, in each architecture's own way.
        overlay = {"state_dict": tensors, "num_classes": -1}
        changed = _library_model(
            recipe, 0, {}, pretrained=True, pretrained_cfg_overlay=overlay, pretrained_strict=False
        ).state_dict()
    elif recipe.network.startswith("vit_") and recipe.image_side:
        from torchvision.models.vision_transformer import interpolate_embeddings

        changed = interpolate_embeddings(recipe.image_side, tensors["conv_proj.weight"].shape[-1], tensors)
    else:
        return weights
    return weights | {
        name: value.numpy() for name, value in changed.items() if name in weights and value.shape != weights[name].shape
    }


def load_matching(network: nn.Module, weights: Weights) -> set[str]:
    """Loads the pretrained tensors that fit, and returns their names."""
    fitting = {
        name: torch.tensor(weights[name])
        for name, tensor in network.state_dict().items()
        if name in weights and weights[name].shape == tensor.shape
    }
    network.load_state_dict(fitting, strict=False)
    return set(fitting)


def stored_weights(trained: Mapping[str, Tensor], exported: Mapping[str, Tensor], *, is_mlp: bool) -> Weights:
    """Returns a copy of `trained`, cut to the shapes of `exported`. That drops the class head's outputs."""
    weights = {}
    for name, tensor in trained.items():
        tensor = tensor.detach()[tuple(slice(size) for size in exported[name].shape)]
        if name == "terms" or (name.endswith(".vectors") and is_mlp):  # they are most of such a model's bytes
            tensor = tensor.half()
        weights[name] = tensor.cpu().numpy().copy(order="C")
    return weights


def assemble(
    recipe: Recipe, input_format: InputFormat, n_outputs: int, weights: Weights, functions: Functions
) -> nn.Sequential:
    """Returns a trained learner, which maps encoded rows to logits. Scoring and prediction both build it here."""
    scaler = make_scaler(input_format, recipe)
    with torch.random.fork_rng(devices=[]):
        network = build_network(recipe, scaler, n_outputs, functions)
    network.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})
    return channels_last(nn.Sequential(scaler, network), recipe).eval()


def channels_last(module: nn.Sequential, recipe: Recipe) -> nn.Sequential:
    if is_user_function(recipe.network):
        # Users' networks often flatten with `view`, which needs the usual layout.
        module[-1].register_forward_pre_hook(
            lambda _, inputs: (inputs[0].clone(memory_format=torch.contiguous_format), *inputs[1:])
        )
        return module
    return module.to(memory_format=torch.channels_last)
