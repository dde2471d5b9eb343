"""A sentence encoder as a frozen trunk."""

import torch
from torch import Tensor, nn

from ecoc_tune.data.formats import TableFormat, encoded_shape
from ecoc_tune.data.tokens import Encoder, encoder_folder
from ecoc_tune.errors import InputError, first_line
from ecoc_tune.training.tasks import Weights

_TOKENS_AT_ONCE = 2048


class SentenceTrunk(nn.Module):
    """Encoded rows, with each text's embedding in place of its tokens."""

    def __init__(self, table: TableFormat, weights: Weights) -> None:
        super().__init__()
        assert table.encoder
        self._encoder, self.output_shape = table.encoder, encoded_shape(table)
        self.network = _untrained(table.encoder)
        self.network.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})

    def forward(self, x: Tensor) -> Tensor:
        width, count = self._encoder.width, len(self._encoder.columns)
        tokens = x[:, -count * width :].long().reshape(-1, width)
        embedded = self._embedded(tokens) if torch.compiler.is_exporting() else self._by_length(tokens)
        return torch.cat([x[:, : -count * width], embedded.reshape(x.shape[0], -1)], dim=1)

    def _by_length(self, tokens: Tensor) -> Tensor:
        """Texts of like length go together, so that little work is spent on padding."""
        lengths, order = (tokens >= 0).sum(dim=1).clamp(min=1).sort(descending=True, stable=True)
        pieces, start = [], 0
        while start < len(order):
            longest = int(lengths[start])
            rows = order[start : (start := start + 1 + _TOKENS_AT_ONCE // longest)]
            pieces.append(self._embedded(tokens[rows, :longest]))
        return torch.cat(pieces)[order.argsort()]

    def _embedded(self, tokens: Tensor) -> Tensor:
        mask = tokens >= 0
        states = self.network(input_ids=tokens.clamp(min=0), attention_mask=mask.long())[0]
        pooled = states[:, 0] if self._encoder.pooling == "first" else (states * mask[..., None]).sum(dim=1)
        return nn.functional.normalize(pooled, dim=1)


def read_encoder_weights(name: str) -> Weights:
    from transformers import AutoModel
    from transformers.utils import logging

    folder, had_bars, verbosity = encoder_folder(name), logging.is_progress_bar_enabled(), logging.get_verbosity()
    logging.disable_progress_bar()
    logging.set_verbosity_error()
    try:
        network = AutoModel.from_pretrained(folder, use_safetensors=True, trust_remote_code=False, dtype=torch.float32)
    except Exception as error:
        raise InputError(f"data.encoder: transformers cannot load {name} ({first_line(error)}).") from None
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()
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
            AutoConfig.for_model(**encoder.config), trust_remote_code=False, dtype=torch.float32
        )
