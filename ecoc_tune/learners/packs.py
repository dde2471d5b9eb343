"""The networks of a pack, which train together. Each kind maps scaled rows [P·B, ...] to logits [P, outputs, B]."""

from collections.abc import Callable, Collection, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from ecoc_tune.learners.devices import sent_to
from ecoc_tune.learners.mlp_layers import Cosines, WithBags
from ecoc_tune.learners.term_sums import sum_term_vectors

_MOST_COMPILED_SHAPES = 10_000
_NEW_HEAD_RATE = 10  # times the learning rate of a pretrained network's other layers
# Vectorised optimisers round the tail of a tensor differently. Padding keeps every learner out of that tail,
# so that its result is the same wherever it stands in a pack.
_ALIGNMENT = 16
_FEWEST_LARGE_WEIGHTS = 4096
_READY_MADE_LINES = 2048
_STEPS_DRAWN_AT_ONCE = 64


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    # After eight shapes, torch would run further ones uncompiled, and a worker meets many.
    torch.compiler.config.recompile_limit = _MOST_COMPILED_SHAPES
    torch.compiler.config.accumulated_recompile_limit = _MOST_COMPILED_SHAPES
    return torch.compile(function, mode="reduce-overhead")  # on CUDA, this mode replays a graph


def _is_large_and_aligned(weights: Tensor) -> bool:
    return weights.dim() > 1 and weights.numel() >= _FEWEST_LARGE_WEIGHTS and weights.numel() % _ALIGNMENT == 0


class SingleNetwork:
    """A pack of one, for any network."""

    def __init__(self, network: nn.Module, pretrained: Collection[str], dtype: torch.dtype, *, compiles: bool) -> None:
        """`pretrained` names the parameters that were loaded from pretrained weights."""
        self._network = network.train()
        self._pretrained = pretrained
        self._dtype = dtype
        self._forward = compiled(network) if compiles else network

    def logits(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, torch.bfloat16, enabled=self._dtype == torch.bfloat16):
            return self._forward(x).T.unsqueeze(0)

    def parameter_groups(self, lr: float) -> list[dict[str, Any]]:
        trainable = {name: value for name, value in self._network.named_parameters() if value.requires_grad}
        pretrained = [value for name, value in trainable.items() if name in self._pretrained]
        new = [value for name, value in trainable.items() if name not in self._pretrained]
        if not self._pretrained:
            return [{"params": new, "lr": lr}]
        return [{"params": pretrained, "lr": lr}, {"params": new, "lr": _NEW_HEAD_RATE * lr}]

    def state_dicts(self) -> list[dict[str, Tensor]]:
        return [self._network.state_dict()]


class StackedMlps:
    """MLPs of one shape, with each layer as one batched product. Activations are [P, units, B], which is fastest."""

    def __init__(
        self, networks: list[nn.Module], masks: Iterator[list[Tensor]], dtype: torch.dtype, *, compiles: bool
    ) -> None:
        """`masks` gives each step's dropout masks."""
        self._template = networks[0]
        self._pack_size = len(networks)
        self._masks = masks
        self._dtype = dtype
        states = [network.state_dict() for network in networks]
        stacked = {name: torch.stack([state[name] for state in states]) for name in states[0]}

        self._term_vectors = None  # [P, terms, units]
        if "terms" in stacked:
            vectors = stacked.pop("terms")
            self._term_vectors = nn.Parameter(nn.functional.pad(vectors, (0, 0, 0, -vectors.shape[1] % _ALIGNMENT)))

        # Small tensors lie in one, so that the optimiser has few to go through. Large ones would be expensive to copy.
        large = [name for name, tensor in stacked.items() if _is_large_and_aligned(tensor[0])]
        self._large_weights = {name: nn.Parameter(stacked.pop(name)) for name in large}
        self._shapes = {name: tensor.shape for name, tensor in stacked.items()}
        flat = torch.cat([tensor.flatten() for tensor in stacked.values()])
        self._padding = -len(flat) % _ALIGNMENT
        self._flat_weights = nn.Parameter(nn.functional.pad(flat, (0, self._padding)))
        self._forward = compiled(self._through_layers) if compiles else self._through_layers

    def logits(self, x: Tensor) -> Tensor:
        masks = next(self._masks)
        term_sums = None
        if isinstance(self._template, WithBags):
            x, term_indices, term_weights = self._template.split_inputs(x)
            if masks:
                term_weights = term_weights * masks.pop(0).flatten(0, 1)
            term_sums = self._sum_terms(term_indices, term_weights)
        features = x.reshape(self._pack_size, len(x) // self._pack_size, -1).mT
        return self._forward(features, term_sums, masks)

    def parameter_groups(self, lr: float) -> list[dict[str, Any]]:
        parameters = [self._flat_weights, *self._large_weights.values()]
        if self._term_vectors is not None:
            parameters.append(self._term_vectors)
        return [{"params": parameters, "lr": lr}]

    def state_dicts(self) -> list[dict[str, Tensor]]:
        weights = self._weights_by_name()
        if self._term_vectors is not None:
            weights["terms"] = self._term_vectors
        return [{name: tensor[learner] for name, tensor in weights.items()} for learner in range(self._pack_size)]

    def _through_layers(self, hidden: Tensor, term_sums: Tensor | None, masks: list[Tensor]) -> Tensor:
        weights = self._weights_by_name()
        unused_masks = list(masks)
        for name, layer in self._template.named_children():
            if isinstance(layer, nn.Linear):
                weight = weights[f"{name}.weight"].to(self._dtype)
                bias = weights[f"{name}.bias"].to(self._dtype)
                hidden = torch.baddbmm(bias.unsqueeze(2), weight, hidden.to(self._dtype))
                if term_sums is not None:  # they are further inputs of the first linear layer
                    hidden = hidden.add_(term_sums)
                    term_sums = None
            elif isinstance(layer, Cosines):
                frequencies = weights[f"{name}.weight"].unsqueeze(3)
                phases = weights[f"{name}.bias"].unsqueeze(3)
                numbers = hidden[:, None, : frequencies.shape[2]].contiguous()
                waves = torch.addcmul(phases, frequencies, numbers).cos()
                hidden = torch.cat([hidden, waves.flatten(1, 2)], dim=1)
            elif isinstance(layer, nn.Dropout):
                if layer.p > 0:
                    hidden = hidden.mul_(unused_masks.pop(0))
            elif isinstance(layer, nn.ReLU | nn.SiLU):
                hidden = layer(hidden)
            elif not isinstance(layer, nn.Flatten):
                raise TypeError(f"A pack cannot stack {type(layer).__name__} layers.")
        return hidden

    def _weights_by_name(self) -> dict[str, Tensor]:
        """Returns each layer's weights, with the learners on the first axis."""
        sizes = [shape.numel() for shape in self._shapes.values()]
        *pieces, _ = self._flat_weights.split([*sizes, self._padding])
        views = {name: piece.view(shape) for (name, shape), piece in zip(self._shapes.items(), pieces, strict=True)}
        return views | self._large_weights

    def _sum_terms(self, indices: Tensor, weights: Tensor) -> Tensor:
        """Returns [P, units, B]. The learners' tables of term vectors are looked up as one long table."""
        assert self._term_vectors is not None
        batch_size = len(indices) // self._pack_size
        learner_of_row = torch.arange(len(indices), dtype=indices.dtype, device=indices.device) // batch_size
        indices = indices + learner_of_row[:, None] * self._term_vectors.shape[1]
        sums = sum_term_vectors(self._term_vectors.flatten(0, 1), indices, weights)
        return sums.unflatten(0, (self._pack_size, batch_size)).mT


def dropout_masks(network: nn.Module, seeds: list[int], batch_size: int, dtype: torch.dtype) -> Iterator[list[Tensor]]:
    """Yields each step's masks.

    A random number for each value would take as long as the matrix products, so each line of a mask is one of many
    ready-made lines. Each learner draws from a generator of its own, whatever else is in its pack.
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
        yield from sent_to(device, torch.stack(draws, dim=1))
