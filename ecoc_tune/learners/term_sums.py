"""Weighted sums of term vectors, which are most of the work in learning text."""

from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor, nn


def sum_term_vectors(vectors: Tensor, indices: Tensor, weights: Tensor, *, sparse_gradient: bool = False) -> Tensor:
    """Returns each row's weighted sum [B, units] of `vectors` [terms, units].

    `indices` and `weights` are [B, bag width]. A sparse gradient holds only the vectors that were used,
    and is for CPUs.
    """
    if torch.compiler.is_exporting():  # ONNX would turn an embedding bag into a slow loop
        return (weights[:, None] @ nn.functional.embedding(indices, vectors))[:, 0]
    if not weights.is_cpu:  # skipping the padding would make the host wait for the GPU
        indices = _with_padding_spread(indices, weights, len(vectors))
        return nn.functional.embedding_bag(indices, vectors, mode="sum", per_sample_weights=weights)
    bags = _without_padding(indices.numpy(), weights.numpy(), len(vectors))
    return _SparseProduct.apply(bags, vectors, sparse_gradient)


def _with_padding_spread(indices: Tensor, weights: Tensor, terms: int) -> Tensor:
    """Padding weighs nothing, so any index will do. On one index, a GPU would add up its gradients one by one."""
    in_turn = torch.arange(indices.numel(), dtype=indices.dtype, device=indices.device).view_as(indices) % terms
    return torch.where(weights != 0, indices, in_turn)


def _without_padding(indices: np.ndarray, weights: np.ndarray, terms: int) -> csr_array:
    """Returns the weights as a sparse matrix [B, terms]."""
    rows, bag_width = weights.shape
    present = np.flatnonzero(weights != 0)
    row_starts = np.searchsorted(present, np.arange(rows + 1) * bag_width).astype(indices.dtype)
    return csr_array((weights.take(present), indices.take(present), row_starts), shape=(rows, terms))


class _SparseProduct(torch.autograd.Function):
    """A sparse matrix times a table of vectors. The gradient is a product of the same kind, with the transpose.

    torch's own gradient of an embedding bag sorts the terms first, and takes several times as long.
    """

    @staticmethod
    def forward(context: Any, bags: csr_array, vectors: Tensor, sparse_gradient: bool) -> Tensor:
        context.bags = bags
        context.sparse_gradient = sparse_gradient
        return _product(bags, vectors.detach())

    @staticmethod
    def backward(context: Any, gradient_of_sums: Tensor) -> tuple[None, Tensor, None]:
        by_term = context.bags.T.tocsr()
        gradient_of_sums = gradient_of_sums.contiguous()
        if not context.sparse_gradient:
            return None, _product(by_term, gradient_of_sums), None
        used_terms = np.flatnonzero(np.diff(by_term.indptr) > 0)
        gradient = torch.sparse_coo_tensor(
            torch.from_numpy(used_terms)[None],
            _product(by_term[used_terms], gradient_of_sums),
            size=(by_term.shape[0], gradient_of_sums.shape[1]),
            is_coalesced=True,
            check_invariants=False,
        )
        return None, gradient, None


def _product(matrix: csr_array, vectors: Tensor) -> Tensor:
    return nn.functional.embedding_bag(
        torch.from_numpy(matrix.indices),
        vectors,
        offsets=torch.from_numpy(matrix.indptr),
        mode="sum",
        per_sample_weights=torch.from_numpy(matrix.data),
        include_last_offset=True,
    )
