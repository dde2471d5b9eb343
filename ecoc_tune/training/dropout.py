"""Dropout for stacked MLPs."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from ecoc_tune.training.networks import WithBags

_READY_MADE_MASKS = 2048
_STEPS_DRAWN_AT_ONCE = 64  # so that a GPU does not wait for the host at every step


def dropout_masks(network: nn.Module, seeds: list[int], batch_size: int, dtype: torch.dtype) -> Iterator[list[Tensor]]:
    """Yields, for each step, one mask [P, units, B] for each place where `network` has dropout.

    A random number for each value would take as long as the matrix products, so each unit draws one of many
    ready-made masks. Each learner draws from a generator of its own, whatever else is in its pack.
    """
    rate = max((layer.p for layer in network.children() if isinstance(layer, nn.Dropout)), default=0)
    while rate == 0:
        yield []

    widths = [layer.out_features for layer in network.children() if isinstance(layer, nn.Linear)][:-1]
    if isinstance(network, WithBags):
        widths.insert(0, network.bag_width)
    device = next(network.parameters()).device
    uniform = torch.rand(_READY_MADE_MASKS, batch_size, generator=torch.Generator().manual_seed(0))
    ready_made = ((uniform >= rate) / (1 - rate)).to(device, dtype)
    generators = [torch.Generator().manual_seed(seed) for seed in seeds]
    while True:
        shape = (_STEPS_DRAWN_AT_ONCE, sum(widths))
        draws = [torch.randint(_READY_MADE_MASKS, shape, generator=generator) for generator in generators]
        for choices in torch.stack(draws, dim=1).to(device):
            yield [nn.functional.embedding(of_layer, ready_made) for of_layer in choices.split(widths, dim=1)]
