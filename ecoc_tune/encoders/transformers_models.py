"""Models of the transformers library, from safetensors and with no remote code."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ecoc_tune.encoders.hub import Weights
from ecoc_tune.errors import InputError, first_line, some_of
from ecoc_tune.temporary import log_level, scratch_folder

if TYPE_CHECKING:
    from torch import nn

_KEY_OF_CODE = re.compile(
    r"^_|_implementation|kernel(s|_config)$|^auto_map$|^custom_|quantization|backbone|^model_args$"
)


@contextmanager
def loading(what: str) -> Iterator[None]:
    """Quietens the library, and turns its many kinds of exception into one message."""
    from transformers.utils import logging

    had_bars = logging.is_progress_bar_enabled()
    verbosity = logging.get_verbosity()
    logging.disable_progress_bar()
    logging.set_verbosity_error()
    try:
        with log_level("sentence_transformers", logging.ERROR):
            yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{what} cannot be loaded ({first_line(error)}).") from None
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()


def transformer_weights(folder: Path, what: str) -> Weights:
    import torch
    from transformers import AutoConfig, AutoModel

    with loading(what):
        config = AutoConfig.for_model(**without_code(json.loads((folder / "config.json").read_bytes())))
        network, report = AutoModel.from_pretrained(
            folder,
            config=config,
            use_safetensors=True,
            trust_remote_code=False,
            dtype=torch.float32,
            output_loading_info=True,
        )
    # BERT's pooler takes no part in an embedding, and many checkpoints leave it out.
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
        raise InputError(f"{what} lacks weights that its model needs: {some_of(missing, 3)}.")
    weights = {key: value.numpy().copy() for key, value in network.state_dict().items()}
    return weights | {key: np.zeros_like(weights[key]) for key in report["missing_keys"]}


def colour_mapping(folder: Path, what: str) -> tuple[list[float], list[float], bool]:
    """Returns the mean and deviation by which a model's processor scales each channel, and whether it reverses them.

    Processors have many keys for this, each with a default of its class. So the processor is shown plain colours.
    """
    from transformers import AutoImageProcessor

    config = json.loads((folder / "config.json").read_bytes())
    settings = json.loads((folder / "preprocessor_config.json").read_bytes())
    channels = config.get("num_channels", 3)
    colours = np.array([[0] * channels, [255] * channels, [255] + [0] * (channels - 1)], np.uint8)
    with loading(what), scratch_folder() as copy:
        (copy / "config.json").write_text(json.dumps(without_code(config)))
        (copy / "preprocessor_config.json").write_text(json.dumps(without_code(settings)))
        processor = AutoImageProcessor.from_pretrained(copy, local_files_only=True, trust_remote_code=False)
        images = [np.tile(colour, (64, 64, 1)) for colour in colours]
        pixels = processor(images, input_data_format="channels_last", return_tensors="np")["pixel_values"]
    black, white, red = pixels[:, :, pixels.shape[2] // 2, pixels.shape[3] // 2].astype(np.float64)

    is_reversed = bool(np.abs(red - black).argmax() > 0)
    if is_reversed:
        black, white = black[::-1], white[::-1]
    deviation = 1 / (white - black)
    mean = -black * deviation
    # The processor works in float32, and the published values have few digits.
    return [float(f"{value:.6g}") for value in mean], [float(f"{value:.6g}") for value in deviation], is_reversed


def untrained_transformer(config: dict[str, Any]) -> "nn.Module":
    import torch
    from transformers import AutoConfig, AutoModel

    described = AutoConfig.for_model(**without_code(config))
    return AutoModel.from_config(described, trust_remote_code=False, dtype=torch.float32)


def transformer_with(config: dict[str, Any], weights: Weights) -> "nn.Module":
    import torch

    with torch.random.fork_rng(devices=[]):
        network = untrained_transformer(config)
    network.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})
    return network


def without_code(config: dict[str, Any]) -> dict[str, Any]:
    """Returns a transformers config without the keys by which that library fetches and runs code or other models."""
    return {
        key: without_code(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if not _KEY_OF_CODE.search(key)
    }
