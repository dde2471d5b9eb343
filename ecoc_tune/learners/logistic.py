"""Fitting a logistic regression, on any device."""

import torch
from torch import Tensor

_REMEMBERED_STEPS = 10


def fit_logistic(
    *, x: Tensor, targets: Tensor, row_weights: Tensor, blocks: Tensor, n: int, penalty: float, steps: int
) -> tuple[Tensor, Tensor]:
    """Returns the weights [n, features] and the biases [n] for rows like `x`, which it overwrites.

    `blocks` [features] numbers each feature's block. Each block is scaled to a total variance of one before the
    penalty applies, so that one column does not drown beside an encoder's hundreds of features.
    """
    mean = x.mean(dim=0)
    is_in_the_same_block = blocks[:, None] == blocks
    variance_of_its_block = is_in_the_same_block.to(x.dtype) @ x.var(dim=0, correction=0)
    scale = variance_of_its_block.sqrt().clamp(min=1e-6)
    x = x.sub_(mean).div_(scale)

    weight = x.new_zeros(n, x.shape[1], requires_grad=True)
    bias = x.new_zeros(n, requires_grad=True)
    optimizer = torch.optim.LBFGS(
        [weight, bias], max_iter=steps, history_size=_REMEMBERED_STEPS, line_search_fn="strong_wolfe"
    )

    def penalised_loss() -> Tensor:
        optimizer.zero_grad()
        losses = torch.nn.functional.cross_entropy(torch.addmm(bias, x, weight.T), targets, reduction="none")
        loss = (losses @ row_weights + penalty / 2 * weight.square().sum()) / len(x)
        loss.backward()
        return loss

    optimizer.step(penalised_loss)
    unscaled = weight.detach() / scale
    return unscaled, bias.detach() - unscaled @ mean
