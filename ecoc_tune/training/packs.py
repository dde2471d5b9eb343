"""The learners of a pack as one module: [P·B, ...] scaled rows in, [P, outputs, B] logits out."""

from collections.abc import Collection

import torch
from torch import Tensor, nn

from ecoc_tune.training.networks import Cosines, WithBags, summed_terms


class Single(nn.Module):
    """A pack of one, for any network."""

    def __init__(self, network: nn.Module, pretrained: Collection[str]) -> None:
        super().__init__()
        self.network = network
        self._pretrained = pretrained

    def masks(self) -> list[Tensor]:
        return []

    def forward(self, x: Tensor, masks: list[Tensor]) -> Tensor:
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
    _MASKS = 2048

    def __init__(self, networks: list[nn.Module], seeds: list[int], batch_size: int, dtype: torch.dtype) -> None:
        super().__init__()
        self._layers, self._size = list(networks[0].named_children()), len(networks)
        states = [network.state_dict() for network in networks]
        self._shapes = {key: value.shape for key, value in states[0].items()}

        def stacked(key: str) -> nn.Parameter:
            flat = torch.stack([state[key].flatten() for state in states])
            return nn.Parameter(nn.functional.pad(flat, (0, -flat.shape[1] % self._ALIGNMENT)))

        self.tensors = {key: stacked(key) for key in self._shapes}
        self._registered = nn.ParameterList(self.tensors.values())
        # Drawing a number for each value would take as long as the products. Each unit draws a ready-made mask.
        dropout = max((layer.p for _, layer in self._layers if isinstance(layer, nn.Dropout)), default=0)
        widths = [layer.out_features for _, layer in self._layers if isinstance(layer, nn.Linear)]
        self._dropped_widths = widths[:-1] if dropout else []
        self._bags = networks[0].apart if isinstance(networks[0], WithBags) else None
        if isinstance(networks[0], WithBags) and dropout:
            self._dropped_widths.insert(0, networks[0].bag_width)
        self._generators = [torch.Generator().manual_seed(seed) for seed in seeds]
        draws = torch.rand(self._MASKS * bool(dropout), batch_size, generator=torch.Generator().manual_seed(0))
        self.ready_masks = nn.Buffer(((draws >= dropout) / (1 - dropout)).to(dtype))

    def masks(self) -> list[Tensor]:
        """[P, units, B] for each dropout of one step, from each learner's own generator."""
        if not self._dropped_widths:
            return []
        units = sum(self._dropped_widths)
        chosen = torch.stack([torch.randint(self._MASKS, (units,), generator=own) for own in self._generators])
        return [
            self.ready_masks.index_select(0, own.flatten()).unflatten(0, own.shape)
            for own in chosen.to(self.ready_masks.device).split(self._dropped_widths, dim=1)
        ]

    def forward(self, x: Tensor, masks: list[Tensor]) -> Tensor:
        masks, terms = list(masks), None
        if self._bags:
            x, indices, weights = self._bags(x)
            weights = weights * masks.pop(0).mT.flatten(0, 1) if masks else weights
            table = self._tensor("terms")
            starts = torch.arange(self._size, device=x.device).repeat_interleave(len(x) // self._size) * table.shape[1]
            terms = (
                summed_terms(table.flatten(0, 1), indices + starts[:, None], weights).unflatten(0, (self._size, -1)).mT
            )
        hidden = x.reshape(self._size, len(x) // self._size, -1).mT
        for name, layer in self._layers:
            if isinstance(layer, nn.Linear):
                hidden = torch.baddbmm(self._tensor(f"{name}.bias")[..., None], self._tensor(f"{name}.weight"), hidden)
                hidden, terms = hidden if terms is None else hidden + terms, None
            elif isinstance(layer, Cosines):
                weight, bias = (self._tensor(f"{name}.{kind}")[..., None] for kind in ("weight", "bias"))
                waves = torch.addcmul(bias, weight, hidden[:, None, : weight.shape[2]].contiguous()).cos()
                hidden = torch.cat([hidden, waves.flatten(1, 2)], dim=1)
            elif isinstance(layer, nn.Dropout):
                hidden = hidden * masks.pop(0) if masks else hidden
            elif not isinstance(layer, nn.Flatten):
                hidden = hidden.relu_() if isinstance(layer, nn.ReLU) else layer(hidden)
        return hidden

    def parameter_groups(self, lr: float) -> list[dict[str, object]]:
        return [{"params": list(self.tensors.values()), "lr": lr}]

    def state_dicts(self) -> list[dict[str, Tensor]]:
        return [{key: self._tensor(key)[place] for key in self._shapes} for place in range(self._size)]

    def _tensor(self, key: str) -> Tensor:
        tensor, shape = self.tensors[key], self._shapes[key]
        return (tensor if tensor.shape[1] == shape.numel() else tensor[:, : shape.numel()]).view(self._size, *shape)
