"""The image networks of timm, transformers and torchvision: what they were trained on, and how they are built."""

import json
import re
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from pydantic import BaseModel

from ecoc_tune.encoders.hub import Weights, model_folder, read_safetensors
from ecoc_tune.encoders.transformers_models import colour_mapping, transformer_weights, without_code
from ecoc_tune.errors import InputError, first_line, nearest_hint, some_of
from ecoc_tune.inputs.blocks import PixelLayout
from ecoc_tune.inputs.columns.image import IMAGENET_STATISTICS, ChannelStatistics
from ecoc_tune.notes import note
from ecoc_tune.space.loading import is_user_function

if TYPE_CHECKING:
    from torch import nn


# Libraries publish a crop of the middle, but what tells the class may lie at an edge.
_WHOLE_IMAGE: dict[str, Any] = {"crop": 1.0, "stretches": True}

# Arguments with which torchvision and timm download or open files.
_LOADING_OPTION = re.compile(
    r"weights(_backbone)?|pretrained(_(backbone|cfg|cfg_overlay|path))?|checkpoint_path|cache_dir"
)


class PretrainedInputs(BaseModel):
    """How a pretrained network is shown an image."""

    side: int
    # The share of the shorter side that is kept, and whether the longer one is squeezed in place of being cut.
    crop: float
    stretches: bool = False
    interpolation: Literal["bilinear", "bicubic"]
    mean: list[float]
    std: list[float]
    flips_channels: bool = False  # to blue, green, red, after the mean and deviation are applied


class ImageNetwork(BaseModel):
    """A network of any of them, at one image size."""

    network: str
    weights: str | None = None  # a file of them
    image_side: int | None = None  # images are resized to this square on the device
    inputs: PretrainedInputs | None = None  # without it, images are stretched and nothing is cut
    timm_config: dict[str, Any] | None = None
    transformers_config: dict[str, Any] | None = None
    weights_digest: str | None = None  # of the pretrained weights

    def build(self, n_outputs: int, options: Mapping[str, Any], **timm_keys: Any) -> "nn.Module":
        """Returns it with random weights."""
        if self.transformers_config:
            from ecoc_tune.encoders.pooled import TransformersClassifier

            if options:
                raise InputError(f"{self.network} takes no training.options.")
            return TransformersClassifier(self.transformers_config, n_outputs, self.image_side or 224)
        if config := self.timm_config:
            import timm

            if not timm.is_model(config["architecture"]):  # anything else could be a hub address
                raise InputError(f"timm {timm.__version__} has no architecture {config['architecture']!r}.")
            arguments = config.get("model_args", {}) | dict(options)
            _refuse_options_that_load_files(arguments)
            arguments |= timm_keys
            if config["pretrained_cfg"].get("fixed_input_size"):
                arguments["img_size"] = self.image_side
            return timm.create_model(config["architecture"], num_classes=n_outputs, **arguments)

        from torchvision import models

        name = self.network
        require_known_to_torchvision(name)
        _refuse_options_that_load_files(options)
        usual: dict[str, Any] = {}
        if name.startswith("vit_") and self.inputs:
            usual = {"image_size": self.image_side}
        elif name in ("googlenet", "inception_v3"):
            usual = {"aux_logits": False, "init_weights": True, "transform_input": self.inputs is not None}
        return models.get_model(name, num_classes=n_outputs, **usual | dict(options))

    def scaler(self, pixels: PixelLayout) -> Any:
        from ecoc_tune.encoders.pixels import ImageScaler

        return ImageScaler(*self.pixel_statistics(pixels), pixels.shape, self.image_side, self.inputs)

    def pixel_statistics(self, pixels: PixelLayout) -> tuple[list[float], list[float]]:
        """Returns the mean and scale of each channel. A pretrained network gets those that it was trained with."""
        mean, scale = pixels.mean, pixels.scale
        if (self.timm_config or self.transformers_config or self.weights) and pixels.black_and_white:
            published_mean, published_deviation = self.published_statistics()
            black, white = np.array(pixels.black_and_white)
            if len(black) in (1, len(published_mean)):
                mean = (black + (white - black) * published_mean).tolist()
                scale = ((white - black) * published_deviation).tolist()
        is_grey = len(mean) == 1 and len(self.published_statistics()[0]) == 3
        return (mean * 3, scale * 3) if is_grey else (mean, scale)

    def published_statistics(self) -> ChannelStatistics:
        if self.inputs:
            return self.inputs.mean, self.inputs.std
        if self.timm_config:
            return self.timm_config["pretrained_cfg"]["mean"], self.timm_config["pretrained_cfg"]["std"]
        return IMAGENET_STATISTICS

    def resampled(self, weights: Weights) -> Weights:
        """Returns the weights with position embeddings for this image size."""
        import torch

        if not self.inputs or self.image_side == self.inputs.side:
            return weights
        tensors = OrderedDict((name, torch.tensor(value)) for name, value in weights.items())
        if self.timm_config and self.timm_config["pretrained_cfg"]["fixed_input_size"]:
            # timm resamples them as it loads, in each architecture's own way.
            overlay = {"state_dict": tensors, "num_classes": -1}
            changed = self.build(
                0, {}, pretrained=True, pretrained_cfg_overlay=overlay, pretrained_strict=False
            ).state_dict()
        elif self.network.startswith("vit_") and self.image_side:
            from torchvision.models.vision_transformer import interpolate_embeddings

            changed = interpolate_embeddings(self.image_side, tensors["conv_proj.weight"].shape[-1], tensors)
        else:
            return weights
        return weights | {
            name: value.numpy()
            for name, value in changed.items()
            if name in weights and value.shape != weights[name].shape
        }


def is_on_the_hub(network: str | None) -> bool:
    return network is not None and not is_user_function(network) and ("/" in network or "\\" in network)


def require_known_to_torchvision(network: str, other_names: Sequence[str] = ()) -> None:
    """The `other_names` may be what the user meant."""
    from torchvision import models

    known = models.list_models(models)
    if network not in known:
        hint = nearest_hint(network, [*other_names, *known])
        raise InputError(f"training.network: unknown network {network!r}. {hint}")


def published(network: str, weights: str | None) -> ImageNetwork:
    """Returns the network with what its library says of it. It has no image size yet."""
    if is_on_the_hub(network) and (config := _transformers_config(network)):
        inputs = _transformers_inputs(network, config)
        return ImageNetwork(network=network, weights=weights, inputs=inputs, transformers_config=config)
    if is_on_the_hub(network):
        timm_config, inputs = _read_timm_config(network)
        return ImageNetwork(network=network, weights=weights, inputs=inputs, timm_config=timm_config)
    return ImageNetwork(network=network, weights=weights, inputs=_torchvision_inputs(network) if weights else None)


def read_weights(network: str, file: str | None) -> Weights:
    if not file and _transformers_config(network):
        folder = model_folder(network, "training.network", ["config.json", "model.safetensors"])
        return {f"body.{name}": value for name, value in transformer_weights(folder, network).items()}
    return read_safetensors(file or str(_timm_file(network, "model.safetensors")))


def takes_images(network: str) -> bool:
    """Whether a model on the hub or in a folder is one for images, and not for text."""
    config = _config_of(network, "data.encoder")
    return "model_type" not in config or not {
        "vision_config",
        "num_channels",
        "patch_size",
        "pretrained_cfg",
    }.isdisjoint(config)


def _config_of(network: str, key: str) -> dict[str, Any]:
    try:
        return dict(json.loads((model_folder(network, key, ["config.json"]) / "config.json").read_bytes()))
    except InputError:
        raise
    except (ValueError, TypeError) as error:
        raise InputError(f"{key}: the config.json of {network} is not readable ({first_line(error)}).") from None


def _transformers_config(network: str) -> dict[str, Any] | None:
    config = _config_of(network, "training.network")
    if "model_type" not in config or "pretrained_cfg" in config:
        return None
    return without_code({key: value for key, value in config.items() if key not in ("id2label", "label2id")})


def _transformers_inputs(network: str, config: dict[str, Any]) -> PretrainedInputs:
    folder = model_folder(network, "training.network", ["config.json"], ["preprocessor_config.json"])
    file = folder / "preprocessor_config.json"
    processor = json.loads(file.read_bytes()) if file.exists() else {}
    size = processor.get("crop_size") or processor.get("size") or config.get("image_size") or 224
    mean, std, flips_channels = colour_mapping(folder, network) if processor else (*IMAGENET_STATISTICS, False)
    return PretrainedInputs(
        side=min(size.values()) if isinstance(size, dict) else size,
        **_WHOLE_IMAGE,
        interpolation="bilinear" if processor.get("resample") == 2 else "bicubic",
        mean=list(mean),
        std=list(std),
        flips_channels=flips_channels,
    )


def matching_names(network: "nn.Module", weights: Weights) -> set[str]:
    """Returns the names of the pretrained tensors that fit."""
    state = network.state_dict()
    return {name for name in weights.keys() & state.keys() if weights[name].shape == state[name].shape}


def load_matching(network: "nn.Module", weights: Weights) -> None:
    import torch

    network.load_state_dict(
        {name: torch.tensor(weights[name]) for name in matching_names(network, weights)}, strict=False
    )


def require_fitting_weights(network: "nn.Module", name: str, accounted_for: set[str], *, most_misfits: int) -> None:
    """Refuses pretrained weights that leave too many of the network's tensors without values."""
    parameters = dict(network.named_parameters())
    misfits = sorted(parameters.keys() - accounted_for)
    if len(misfits) > most_misfits:
        raise InputError(
            f"The pretrained weights do not fit {name!r} at this image size: {len(misfits)} of "
            f"{len(parameters)} tensors are missing or differ in shape, such as {misfits[0]!r}."
        )
    if misfits:
        note(f"The pretrained weights have nothing that fits {some_of(misfits)}, which start afresh.")


def _read_timm_config(network: str) -> tuple[dict[str, Any], PretrainedInputs]:
    try:
        config = json.loads(_timm_file(network, "config.json").read_text(encoding="utf-8-sig"))
        described = config.get("pretrained_cfg", config)  # older models keep everything at the top
        inputs = PretrainedInputs(
            side=described["input_size"][-1],
            **_WHOLE_IMAGE,
            interpolation="bilinear" if described.get("interpolation") == "bilinear" else "bicubic",
            mean=described["mean"],
            std=described["std"],
        )
        return {
            "architecture": config["architecture"],
            "model_args": config.get("model_args", {}),
            "pretrained_cfg": {key: described[key] for key in ("input_size", "mean", "std")}
            | {"fixed_input_size": described.get("fixed_input_size", False)},
        }, inputs
    except InputError:
        raise
    except (ValueError, KeyError, AttributeError) as error:
        raise InputError(f"training.network: {network} is not a timm model ({first_line(error)}).") from None


def _torchvision_inputs(network: str) -> PretrainedInputs | None:
    """Those of its default weights, since a file of weights does not say which it holds."""
    from torchvision import models

    if network not in models.list_models(models):
        return None
    known = models.get_model_weights(network)["DEFAULT"].transforms()
    side = known.crop_size[0]
    return PretrainedInputs(
        side=side,
        **_WHOLE_IMAGE,
        interpolation=known.interpolation.value,
        mean=known.mean,
        std=known.std,
    )


def _timm_file(network: str, name: str) -> Path:
    return model_folder(network, "training.network", [name]) / name


def _refuse_options_that_load_files(options: Mapping[str, Any]) -> None:
    for key, value in options.items():
        if _LOADING_OPTION.fullmatch(key) and value:
            raise InputError(f"training.options.{key} would load a pickle. Give training.weights a .safetensors file.")
        if isinstance(value, dict):
            _refuse_options_that_load_files(value)
