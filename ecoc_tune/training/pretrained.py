"""Pretrained weights, as safetensors: timm's from the Hugging Face hub or a folder, or a user's file."""

import json
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from ecoc_tune.data.locations import local_path, model_folder
from ecoc_tune.errors import InputError, first_line
from ecoc_tune.spec.recipe import PretrainedInputs


def import_timm() -> ModuleType:
    try:
        import timm
    except ImportError:
        raise InputError("This network needs timm. Install ecoc-tune with its `pretrained` extra.") from None
    return timm


def read_timm_config(network: str) -> tuple[dict[str, Any], PretrainedInputs]:
    try:
        config = json.loads(_timm_file(network, "config.json").read_text(encoding="utf-8-sig"))
        described = config.get("pretrained_cfg", config)  # older models keep everything at the top
        inputs = PretrainedInputs(
            side=described["input_size"][-1],
            crop=described.get("crop_pct") or 0.875,  # timm's own default
            stretches=described.get("crop_mode") == "squash",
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


def torchvision_inputs(network: str) -> PretrainedInputs | None:
    """Those of its default weights, since a file of weights does not say which it holds."""
    from torchvision import models

    if network not in models.list_models(models):
        return None
    known = models.get_model_weights(network)["DEFAULT"].transforms()
    side = known.crop_size[0]
    return PretrainedInputs(
        side=side,
        crop=side / known.resize_size[0],
        interpolation=known.interpolation.value,
        mean=known.mean,
        std=known.std,
    )


def read_weights(network: str, file: str | None) -> dict[str, np.ndarray]:
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    with local_path(file or str(_timm_file(network, "model.safetensors"))) as path:
        try:
            tensors = load_file(path)
        except (SafetensorError, OSError) as error:
            raise InputError(
                f"{path} is not a .safetensors file ({first_line(error)}). Pickled weights are never loaded."
            ) from None
        return {name: (t.float() if t.is_floating_point() else t).numpy().copy() for name, t in tensors.items()}


def _timm_file(network: str, name: str) -> Path:
    import_timm()
    return model_folder(network, "training.network", [name]) / name
