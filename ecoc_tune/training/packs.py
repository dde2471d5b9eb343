"""The learners of a pack as one module: [P·B, ...] scaled rows in, [P, outputs, B] logits out."""

from collections.abc import Collection

import torch
from torch import Tensor, nn


class Single(nn.Module):
    """A pack of one, for any network."""

    def __init__(self, network: nn.Module, pretrained: Collection[str]) -> None:
        super().__init__()
        self.network = network
        self._pretrained = pretrained

    def forward(self, x: Tensor) -> Tensor:
        return self.network(x).T[None]

    def parameter_groups(self, lr: float) -> list[dict[str, object]]:
        """A new head on a pretrained network learns ten times as fast as the rest."""
        named = [(name, value) for name, value in self.network.named_parameters() if value.requires_grad]
        return [
            {"params": [value for name, value in named if name in self._pretrained], "lr": lr},
            {"params": [value for name, value in named if name not in self._pretrained]}
            | {"lr": 10 * lr if self._pretrained else lr},
        ]

    def state_dicts(self) -> list[dict[str, Tensor]]:
        return [self.network.state_dict()]


class StackedMlps(nn.Module):
    """MLPs of one shape. Each layer is one batched product, with the rows last because that is faster."""

    # Vectorised optimisers round the tail of a tensor differently. With padded layers no learner has a
    # tail, so its result is the same wherever it stands in a pack.
    _ALIGNMENT = 16

    def __init__(self, networks: list[nn.Module]) -> None:
        super().__init__()
        self._names = [name for name, layer in networks[0].named_children() if isinstance(layer, nn.Linear)]
        states = [network.state_dict() for network in networks]
        self._shapes = [states[0][f"{name}.weight"].shape for name in self._names]
        self._size = len(networks)

        def stacked(key: str) -> nn.Parameter:
            flat = torch.stack([state[key].flatten() for state in states])
            return nn.Parameter(nn.functional.pad(flat, (0, -flat.shape[1] % self._ALIGNMENT)))

        self.tensors = [stacked(f"{name}.{kind}") for name in self._names for kind in ("weight", "bias")]
        self._registered = nn.ParameterList(self.tensors)

    def _layers(self) -> list[tuple[Tensor, Tensor]]:
        def unpadded(tensor: Tensor, *shape: int) -> Tensor:
            size = shape[0] * shape[1]
            return (tensor if tensor.shape[1] == size else tensor[:, :size]).view(self._size, *shape)

        return [
            (unpadded(self.tensors[2 * depth], *shape), unpadded(self.tensors[2 * depth + 1], shape[0], 1))
            for depth, shape in enumerate(self._shapes)
        ]

    def forward(self, x: Tensor) -> Tensor:
        hidden = x.reshape(self._size, len(x) // self._size, -1).mT
        for depth, (weight, bias) in enumerate(self._layers()):
            hidden = torch.baddbmm(bias, weight, hidden.relu_() if depth else hidden)
        return hidden

    def parameter_groups(self, lr: float) -> list[dict[str, object]]:
        return [{"params": self.tensors, "lr": lr}]

    def state_dicts(self) -> list[dict[str, Tensor]]:
        states: list[dict[str, Tensor]] = [{} for _ in range(self._size)]
        for name, (weights, biases) in zip(self._names, self._layers(), strict=True):
            for state, weight, bias in zip(states, weights, biases, strict=True):
                state |= {f"{name}.weight": weight, f"{name}.bias": bias[:, 0]}
        return states
