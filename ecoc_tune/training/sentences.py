"""A sentence encoder as a frozen trunk."""

import json
import re
from typing import Any

import torch
from torch import Tensor, nn

from ecoc_tune.data.formats import TableFormat, encoded_shape
from ecoc_tune.data.tokens import Encoder, encoder_folder
from ecoc_tune.errors import InputError, first_line, some_of
from ecoc_tune.training.tasks import Weights

_TOKENS_AT_ONCE = 2048
_LOWEST = -1e9
_KEY_OF_CODE = re.compile(
    r"^_|_implementation|kernel(s|_config)$|^auto_map$|^custom_|quantization|backbone|^model_args$"
)


class SentenceTrunk(nn.Module):
    """Encoded rows, with each text's embedding in place of its tokens."""

    def __init__(self, table: TableFormat, weights: Weights) -> None:
        super().__init__()
        assert table.encoder
        self._encoder = table.encoder
        self.output_shape = encoded_shape(table)
        self.network = _untrained(table.encoder)
        self.network.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})

    def forward(self, x: Tensor) -> Tensor:
        token_values = len(self._encoder.columns) * self._encoder.width
        tokens = x[:, -token_values:].long().reshape(-1, self._encoder.width)
        embedded = self._trimmed(tokens) if torch.compiler.is_exporting() else self._by_length(tokens)
        return torch.cat([x[:, :-token_values], embedded.reshape(x.shape[0], -1)], dim=1)

    def _trimmed(self, tokens: Tensor) -> Tensor:
        """For a graph, which cannot loop: all texts are padded to the longest of them."""
        longest: Any = (tokens >= 0).sum(dim=1).max().clamp(min=2).item()
        torch._check(longest >= 2)  # how torch.export documents telling it a size's range
        torch._check(longest <= self._encoder.width)
        return self._embedded(tokens.narrow(1, 0, longest))

    def _by_length(self, tokens: Tensor) -> Tensor:
        """Texts of like length go together, so that little work is spent on padding."""
        lengths, order = (tokens >= 0).sum(dim=1).clamp(min=1).sort(descending=True, stable=True)
        pieces = []
        start = 0
        while start < len(order):
            longest = int(lengths[start])
            end = start + 1 + _TOKENS_AT_ONCE // longest
            pieces.append(self._embedded(tokens[order[start:end], :longest]))
            start = end
        return torch.cat(pieces)[order.argsort()]

    def _embedded(self, tokens: Tensor) -> Tensor:
        is_token = tokens >= 0
        states = self.network(input_ids=tokens.clamp(min=0), attention_mask=is_token.long())[0]
        pooling = self._encoder.pooling
        if pooling == "first":
            pooled = states[:, 0]
        elif pooling == "max":
            pooled = states.masked_fill(~is_token[..., None], _LOWEST).amax(dim=1)
        elif pooling == "last":
            is_last = is_token & (is_token.cumsum(dim=1) == is_token.sum(dim=1, keepdim=True))
            pooled = (states * is_last[..., None]).sum(dim=1)
        else:
            pooled = (states * is_token[..., None]).sum(dim=1)
        # A text with no tokens at all would otherwise depend on how far it was padded.
        return nn.functional.normalize(pooled, dim=1) * is_token[:, :1]


def read_encoder_weights(name: str) -> Weights:
    from transformers import AutoConfig, AutoModel
    from transformers.utils import logging

    folder = encoder_folder(name)
    had_bars = logging.is_progress_bar_enabled()
    verbosity = logging.get_verbosity()
    logging.disable_progress_bar()
    logging.set_verbosity_error()
    try:
        config = AutoConfig.for_model(**without_code(json.loads((folder / "config.json").read_bytes())))
        network, report = AutoModel.from_pretrained(
            folder,
            config=config,
            use_safetensors=True,
            trust_remote_code=False,
            dtype=torch.float32,
            output_loading_info=True,
        )
    except Exception as error:
        raise InputError(f"data.encoder: transformers cannot load {name} ({first_line(error)}).") from None
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()
    # BERT's pooler takes no part in an embedding, and many checkpoints leave it out.
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
        raise InputError(f"data.encoder: {name} lacks weights that its model needs: {some_of(missing, 3)}.")
    return {key: value.numpy().copy() for key, value in network.state_dict().items()}


def _untrained(encoder: Encoder) -> nn.Module:
    try:
        from transformers import AutoConfig, AutoModel
    except ImportError:
        raise InputError(
            "A sentence encoder needs transformers. Install ecoc-tune with its `pretrained` extra."
        ) from None
    with torch.random.fork_rng(devices=[]):
        return AutoModel.from_config(
            AutoConfig.for_model(**without_code(encoder.config)), trust_remote_code=False, dtype=torch.float32
        )


def without_code(config: dict[str, Any]) -> dict[str, Any]:
    """Returns a transformers config without the keys by which that library fetches and runs code or other models."""
    return {
        key: without_code(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if not _KEY_OF_CODE.search(key)
    }
