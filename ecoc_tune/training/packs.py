"""The learners of a pack, which take a step together. [P·B, ...] scaled rows give [P, outputs, B] logits."""

from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import Tensor, nn

from ecoc_tune.training.dropout import DropoutMasks
from ecoc_tune.training.networks import Cosines, WithBags, summed_terms

Errors = Callable[[Tensor, Tensor], Tensor]  # from logits and their answers, the loss's gradient at those logits
ParameterGroups = list[tuple[list[Tensor], float]]  # each with its rate

_MOST_COMPILED_SHAPES = 10_000


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    # After eight, torch would run further shapes uncompiled, and a worker meets many.
    torch.compiler.config.recompile_limit = _MOST_COMPILED_SHAPES
    torch.compiler.config.accumulated_recompile_limit = _MOST_COMPILED_SHAPES
    return torch.compile(function, mode="reduce-overhead")  # on CUDA, this mode replays a graph


class Single:
    """A pack of one, for any network."""

    def __init__(
        self, network: nn.Module, pretrained: Collection[str], errors: Errors, dtype: torch.dtype, *, compiles: bool
    ) -> None:
        self._network, self._pretrained, self._errors, self._dtype = network.train(), pretrained, errors, dtype
        self._forward = compiled(network) if compiles else network

    def find_gradients(self, x: Tensor, answers: Tensor) -> None:
        self._network.zero_grad()
        with torch.autocast(x.device.type, torch.bfloat16, self._dtype == torch.bfloat16):
            logits = self._forward(x).T[None]
        logits.backward(self._errors(logits.detach(), answers))

    def parameter_groups(self, lr: float) -> ParameterGroups:
        """A new head on a pretrained network learns ten times as fast as the rest."""
        named = [(name, value) for name, value in self._network.named_parameters() if value.requires_grad]
        return [
            ([value for name, value in named if name in self._pretrained], lr),
            ([value for name, value in named if name not in self._pretrained], 10 * lr if self._pretrained else lr),
        ]

    def state_dicts(self) -> list[dict[str, Tensor]]:
        return [self._network.state_dict()]


class StackedMlps:
    """MLPs of one shape. Each layer is one batched product, with the rows last because that is faster.

    The backward pass is written out, since at these sizes autograd's bookkeeping takes as long as the products.
    """

    # Vectorised optimisers round the tail of a tensor differently. With padding no learner is in the
    # tail, so its result is the same wherever it stands in a pack.
    _ALIGNMENT = 16

    def __init__(
        self, networks: list[nn.Module], masks: DropoutMasks, errors: Errors, dtype: torch.dtype, *, compiles: bool
    ) -> None:
        self._size, self._masks, self._errors, self._dtype = len(networks), masks, errors, dtype
        self._layers = [(name, layer) for name, layer in networks[0].named_children() if _does_something(layer)]
        self._first_linear = next(name for name, layer in self._layers if isinstance(layer, nn.Linear))
        states = [network.state_dict() for network in networks]
        stacked = {key: torch.stack([state[key] for state in states]) for key in states[0]}
        self._terms = None
        if isinstance(networks[0], WithBags):
            table, self._apart = stacked.pop("terms"), networks[0].apart
            self._terms = nn.Parameter(nn.functional.pad(table, (0, 0, 0, -table.shape[1] % self._ALIGNMENT)))
        # One tensor for the optimiser, and views of it for the layers.
        flat = torch.cat([own.flatten() for own in stacked.values()])
        self._flat = nn.functional.pad(flat, (0, -len(flat) % self._ALIGNMENT))
        self._flat.grad, self._rounded = torch.zeros_like(self._flat), self._flat.to(dtype)
        self._tensors, self._gradients, self._operands = (
            _views(whole, stacked) for whole in (self._flat, self._flat.grad, self._rounded)
        )
        self._through = compiled(self._there_and_back) if compiles else self._there_and_back

    def find_gradients(self, x: Tensor, answers: Tensor) -> None:
        masks, terms = self._masks.draw(), None
        if self._terms is not None:
            x, indices, weights = self._apart(x)
            weights = weights * masks.pop(0).mT.flatten(0, 1) if masks else weights
            starts = torch.arange(self._size, device=x.device).repeat_interleave(len(x) // self._size)
            indices = indices + starts[:, None] * self._terms.shape[1]
            terms = summed_terms(self._terms.flatten(0, 1), indices, weights).unflatten(0, (self._size, -1)).mT
        hidden = x.reshape(self._size, len(x) // self._size, -1).mT
        self._rounded.copy_(self._flat)
        gradients, at_terms = self._through(hidden, None if terms is None else terms.detach(), masks, answers)
        for key, gradient in gradients.items():
            self._gradients[key].copy_(gradient)
        if self._terms is not None and terms is not None:
            (self._terms.grad,) = torch.autograd.grad(terms, self._terms, at_terms)

    def _there_and_back(
        self, hidden: Tensor, terms: Tensor | None, masks: list[Tensor], answers: Tensor
    ) -> tuple[dict[str, Tensor], Tensor]:
        """The gradient of each tensor, and that of the first linear layer's outputs."""
        kept: list[tuple[Tensor, ...]] = []  # by each layer, for the way back
        unused_masks = list(masks)
        for name, layer in self._layers:
            if isinstance(layer, nn.Linear):
                weight, bias = self._operands[f"{name}.weight"], self._operands[f"{name}.bias"]
                hidden = hidden.to(self._dtype)
                kept.append((hidden, weight))
                hidden = torch.baddbmm(bias.unsqueeze(2), weight, hidden)
                hidden = hidden.add_(terms) if terms is not None and name == self._first_linear else hidden
            elif isinstance(layer, Cosines):
                weight, bias = (self._tensors[f"{name}.{kind}"].unsqueeze(3) for kind in ("weight", "bias"))
                numbers = hidden[:, None, : weight.shape[2]].contiguous()
                kept.append((numbers, phases := torch.addcmul(bias, weight, numbers)))
                hidden = torch.cat([hidden, phases.cos().flatten(1, 2)], dim=1)
            elif isinstance(layer, nn.Dropout):
                kept.append((mask := unused_masks.pop(0),))
                hidden = hidden.mul_(mask)
            elif isinstance(layer, nn.ReLU):
                kept.append((bits := _bits(hidden).relu_(),))
                hidden = bits.view(self._dtype)
            else:
                kept.append((hidden,))
                hidden = nn.functional.silu(hidden)

        gradient, found = self._errors(hidden, answers).to(self._dtype), {}
        for name, layer in reversed(self._layers):
            own = kept.pop()
            if isinstance(layer, nn.Linear):
                found[f"{name}.weight"], found[f"{name}.bias"] = torch.bmm(gradient, own[0].mT), gradient.sum(2)
                at_outputs, gradient = gradient, torch.bmm(own[1].mT, gradient) if kept else gradient
            elif isinstance(layer, Cosines):
                numbers, phases = own
                falls = phases.sin_().mul_(gradient[:, -phases.shape[1:3].numel() :].unflatten(1, phases.shape[1:3]))
                found[f"{name}.bias"], found[f"{name}.weight"] = -falls.sum(3), -falls.mul_(numbers).sum(3)
            elif isinstance(layer, nn.Dropout):
                gradient = gradient.mul_(own[0])
            elif isinstance(layer, nn.ReLU):
                gradient = torch.ops.aten.threshold_backward.default(_bits(gradient), own[0], 0).view(self._dtype)
            else:
                gradient = torch.ops.aten.silu_backward.default(gradient, own[0])
        return found, at_outputs

    def parameter_groups(self, lr: float) -> ParameterGroups:
        return [([self._flat] if self._terms is None else [self._flat, self._terms], lr)]

    def state_dicts(self) -> list[dict[str, Tensor]]:
        tensors = self._tensors if self._terms is None else self._tensors | {"terms": self._terms}
        return [{key: value[place] for key, value in tensors.items()} for place in range(self._size)]


def _views(flat: Tensor, like: dict[str, Tensor]) -> dict[str, Tensor]:
    sizes = [own.numel() for own in like.values()]
    return {key: view.view_as(like[key]) for key, view in zip(like, flat[: sum(sizes)].split(sizes), strict=True)}


def _bits(values: Tensor) -> Tensor:
    """Integers with the same signs, which is all that ReLU reads. A CPU would widen each bfloat16 to compare it."""
    if torch.compiler.is_compiling():  # a change of type would keep it from fusing
        return values
    return values.view(torch.int16 if values.dtype == torch.bfloat16 else torch.int32)


def _does_something(layer: nn.Module) -> bool:
    return bool(layer.p) if isinstance(layer, nn.Dropout) else not isinstance(layer, nn.Flatten)
