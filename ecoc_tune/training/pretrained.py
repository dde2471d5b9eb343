"""Pretrained weights, as safetensors: timm's from the Hugging Face hub or a folder, or a user's file."""

import json
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from ecoc_tune.data.locations import local_path
from ecoc_tune.errors import InputError, first_line


def import_timm() -> ModuleType:
    try:
        import timm
    except ImportError:
        raise InputError("This network needs timm. Install ecoc-tune with its `pretrained` extra.") from None
    return timm


def read_timm_config(network: str) -> dict[str, Any]:
    path = _timm_file(network, "config.json")
    try:
        config = json.loads(path.read_text(encoding="utf-8-sig"))
        described = config.get("pretrained_cfg", config)  # older models keep everything at the top
        return {
            "architecture": config["architecture"],
            "model_args": config.get("model_args", {}),
            "pretrained_cfg": {key: described[key] for key in ("input_size", "mean", "std")}
            | {"fixed_input_size": described.get("fixed_input_size", False)},
        }
    except (ValueError, KeyError, AttributeError) as error:
        raise InputError(f"training.network: {network} is not a timm model ({first_line(error)}).") from None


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
    folder = Path(network).expanduser()
    if folder.is_dir():
        if not (folder / name).is_file():
            raise InputError(f"training.network: {folder} has no {name}.")
        return folder / name
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(network, name))
    except Exception as error:  # the hub's client passes on those of whichever HTTP library it uses
        raise InputError(
            f"Could not fetch {network} from the Hugging Face hub ({first_line(error)}).\n"
            "Check the name, or put its config.json and model.safetensors in a folder and name that."
        ) from None
