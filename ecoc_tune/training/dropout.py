"""Dropout for stacked MLPs."""

import torch
from torch import Tensor, nn

from ecoc_tune.training.networks import WithBags


class DropoutMasks:
    """Drawing a number for each value would take as long as the products, so each unit draws a ready-made mask."""

    _READY = 2048

    def __init__(self, network: nn.Module, seeds: list[int], batch_size: int, dtype: torch.dtype) -> None:
        share = max((layer.p for layer in network.children() if isinstance(layer, nn.Dropout)), default=0)
        widths = [layer.out_features for layer in network.children() if isinstance(layer, nn.Linear)][:-1]
        self._widths = ([network.bag_width] if isinstance(network, WithBags) else []) + widths if share else []
        self._generators = [torch.Generator().manual_seed(seed) for seed in seeds]
        draws = torch.rand(self._READY * bool(share), batch_size, generator=torch.Generator().manual_seed(0))
        self._ready = ((draws >= share) / (1 - share)).to(next(network.parameters()).device, dtype)

    def draw(self) -> list[Tensor]:
        """[P, units, B] for each dropout of one step, from each learner's own generator."""
        if not self._widths:
            return []
        chosen = torch.stack(
            [torch.randint(self._READY, (sum(self._widths),), generator=own) for own in self._generators]
        )
        return [
            nn.functional.embedding(own, self._ready)
            for own in chosen.to(self._ready.device).split(self._widths, dim=1)
        ]
