import pytest
import torch

from ecoc_tune.learners.term_sums import _with_padding_spread, sum_term_vectors
from tests.support import DEVICES

TERMS, UNITS = 40, 6


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("sparse_gradient", [False, True])
@pytest.mark.parametrize("share_of_padding", [0.0, 0.7, 1.0])
@pytest.mark.parametrize("seed", range(3))
def test_sums_and_their_gradient_are_those_of_a_dense_product(seed, share_of_padding, sparse_gradient, device):
    """The rows repeat terms, and some are empty."""
    torch.manual_seed(seed)
    rows, bag_width = torch.randint(1, 12, (2,)).tolist()
    indices = torch.randint(TERMS, (rows, bag_width), dtype=torch.int32, device=device)
    weights = torch.randn(rows, bag_width, device=device)
    weights[torch.rand_like(weights) < share_of_padding] = 0
    vectors = torch.randn(TERMS, UNITS, device=device, requires_grad=True)
    gradient_of_sums = torch.randn(UNITS, rows, device=device).T

    sums = sum_term_vectors(vectors, indices, weights, sparse_gradient=sparse_gradient)
    sums.backward(gradient_of_sums)

    weight_of_each_term = torch.zeros(rows, TERMS, device=device).scatter_add(1, indices.long(), weights)
    torch.testing.assert_close(sums, weight_of_each_term @ vectors)
    assert vectors.grad.is_sparse == (sparse_gradient and device == "cpu")
    torch.testing.assert_close(vectors.grad.to_dense(), weight_of_each_term.T @ gradient_of_sums)


def test_padding_is_spread_over_the_terms():
    indices = torch.zeros(50, 8, dtype=torch.int32)
    weights = torch.zeros(50, 8)
    indices[:, 0], weights[:, 0] = torch.arange(50) % TERMS, 1
    spread = _with_padding_spread(indices, weights, TERMS)
    assert spread[:, 0].tolist() == indices[:, 0].tolist()
    assert spread.flatten().bincount().max() <= 12
