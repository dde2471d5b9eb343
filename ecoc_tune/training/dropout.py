"""Dropout masks for MLPs.

A random number for each value would take as long as the matrix products, so each line of a mask is one of many
ready-made lines. Each learner draws from a generator of its own, whatever else is in its pack.
"""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from ecoc_tune.training.networks import WithBags

_READY_MADE_LINES = 2048
_STEPS_DRAWN_AT_ONCE = 64  # so that a GPU does not wait for the host at every step


def dropout_masks(network: nn.Module, seeds: list[int], batch_size: int, dtype: torch.dtype) -> Iterator[list[Tensor]]:
    """Yields each step's masks.

    If the network has terms, their mask [P, B, bag width] is first. Each hidden layer then has one [P, units, B].
    """
    rate = max((layer.p for layer in network.children() if isinstance(layer, nn.Dropout)), default=0)
    while rate == 0:
        yield []

    widths = [layer.out_features for layer in network.children() if isinstance(layer, nn.Linear)][:-1]
    device = next(network.parameters()).device
    ready_made = _ready_made_lines(rate, batch_size).to(device, dtype)
    of_terms = term_masks(network, rate, seeds, batch_size) if isinstance(network, WithBags) else None
    for choices in _line_numbers(seeds, sum(widths), device):
        masks = [nn.functional.embedding(of_layer, ready_made) for of_layer in choices.split(widths, dim=1)]
        yield [next(of_terms), *masks] if of_terms else masks


def term_masks(network: WithBags, rate: float, seeds: list[int], batch_size: int) -> Iterator[Tensor]:
    """Yields each step's mask [P, B, bag width] for the weights of the terms."""
    device = network.terms.device
    ready_made = _ready_made_lines(rate, network.bag_width).to(device)
    for choices in _line_numbers(seeds, batch_size, device):
        yield nn.functional.embedding(choices, ready_made)


def _ready_made_lines(rate: float, length: int) -> Tensor:
    uniform = torch.rand(_READY_MADE_LINES, length, generator=torch.Generator().manual_seed(0))
    return (uniform >= rate) / (1 - rate)


def _line_numbers(seeds: list[int], lines: int, device: torch.device) -> Iterator[Tensor]:
    """Yields [P, lines] numbers of ready-made lines, without end."""
    generators = [torch.Generator().manual_seed(seed) for seed in seeds]
    while True:
        shape = (_STEPS_DRAWN_AT_ONCE, lines)
        draws = [torch.randint(_READY_MADE_LINES, shape, generator=generator) for generator in generators]
        yield from torch.stack(draws, dim=1).to(device)
