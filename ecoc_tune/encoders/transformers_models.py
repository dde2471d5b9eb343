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
from ecoc_tune.temporary import log_level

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
