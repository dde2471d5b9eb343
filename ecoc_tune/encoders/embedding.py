"""A transformer with its pooling, as one torch module."""

from typing import Any

import torch
from torch import Tensor, nn

_TOKENS_AT_ONCE = 2048
_LEAST_SHARE_OF_THE_LONGEST = 0.8  # a shorter text waits for the next batch
_LOWEST = -1e9


class TextEmbedding(nn.Module):
    """From tokens [m, columns × width] to embeddings [m, columns × size], each of length one."""

    def __init__(self, network: nn.Module, pooling: str, columns: int, width: int) -> None:
        super().__init__()
        self.network = network
        self.output_shape = (columns * width,)
        self._pooling = pooling
        self._width = width

    def forward(self, x: Tensor) -> Tensor:
        tokens = x.long().reshape(-1, self._width)
        embedded = self._trimmed(tokens) if torch.compiler.is_exporting() else self._by_length(tokens)
        return embedded.reshape(x.shape[0], -1)

    def _trimmed(self, tokens: Tensor) -> Tensor:
        """For a graph, which cannot loop: all texts are padded to the longest of them."""
        longest: Any = (tokens >= 0).sum(dim=1).max().clamp(min=2).item()
        torch._check(longest >= 2)  # how torch.export documents telling it a size's range
        torch._check(longest <= self._width)
        return self._embedded(tokens.narrow(1, 0, longest))

    def _by_length(self, tokens: Tensor) -> Tensor:
        """Texts of like length go together, so that little work is spent on padding."""
        lengths, order = (tokens >= 0).sum(dim=1).clamp(min=1).sort(descending=True, stable=True)
        lengths = lengths.cpu()  # so that a GPU is waited for once, and not for each batch
        pieces = []
        start = 0
        while start < len(order):
            longest = int(lengths[start])
            first_too_short = int((lengths >= _LEAST_SHARE_OF_THE_LONGEST * longest).sum())
            end = min(start + 1 + _TOKENS_AT_ONCE // longest, first_too_short)
            pieces.append(self._embedded(tokens[order[start:end], :longest]))
            start = end
        return torch.cat(pieces)[order.argsort()]

    def _embedded(self, tokens: Tensor) -> Tensor:
        is_token = tokens >= 0
        states = self.network(input_ids=tokens.clamp(min=0), attention_mask=is_token.long())[0]
        pooling = self._pooling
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
