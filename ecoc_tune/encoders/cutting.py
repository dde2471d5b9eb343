"""Cutting a network in two, at a place where one tensor is all that passes."""

import inspect
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx, nn

from ecoc_tune.encoders.image_networks import ImageNetwork
from ecoc_tune.encoders.pooled import TransformersClassifier, TransformersPart
from ecoc_tune.errors import InputError, first_line


@dataclass(frozen=True)
class Parts:
    stem: nn.Module
    tail: nn.Module
    shape: tuple[int, ...]  # of what the stem gives for one image


def cut_in_two(described: ImageNetwork, n_outputs: int, share: float) -> Parts:
    """The stem gets about that `share` of the blocks. Both parts keep the names of their tensors."""
    side = described.image_side or 224
    image = torch.linspace(-1, 1, side**2).view(side, side).expand(1, len(described.published_statistics()[0]), -1, -1)
    try:
        network = described.build(n_outputs, {}).eval()
        if isinstance(network, TransformersClassifier):
            stem, tail = (TransformersPart(network, share, is_first=is_first) for is_first in (True, False))
            return _checked(stem, tail, network, image)
        return _checked(*_traced_parts(network, share), network, image)
    except Exception as error:  # a network may raise anything on a stand-in for a tensor
        raise InputError(
            f"training.freeze: {described.network} cannot be cut in two ({first_line(error)}). Set it to true or false."
        ) from None


@torch.no_grad()
def _checked(stem: nn.Module, tail: nn.Module, whole: nn.Module, image: torch.Tensor) -> Parts:
    between = stem(image)
    if not torch.allclose(tail(between), whole(image), rtol=1e-3, atol=1e-4):
        raise ValueError("its parts do not give what it gives whole")
    return Parts(stem, tail, tuple(between.shape[1:]))


def _traced_parts(network: nn.Module, share: float) -> tuple[nn.Module, nn.Module]:
    traced = fx.GraphModule(network, _Tracer().trace(network, _usual_arguments(network)))
    traced.graph.eliminate_dead_code(lambda node: node.op == "output" or node is next(iter(traced.graph.nodes)))
    nodes = list(traced.graph.nodes)
    layers_so_far = list(itertools.accumulate(_has_weights(traced, node) for node in nodes))
    places = [place for place in _narrow_places(nodes) if 0 < layers_so_far[place] < layers_so_far[-1]]
    if not places:
        raise ValueError("it has no place where one tensor is all that passes")
    # Of the places after as many layers, the last has the activation behind it.
    cut = min(reversed(places), key=lambda place: abs(layers_so_far[place] / layers_so_far[-1] - share))

    stem = _module_of(traced, nodes[0], nodes[1 : cut + 1], nodes[cut])
    tail = _module_of(traced, nodes[cut], nodes[cut + 1 : -1], nodes[-1].args[0])
    return stem, tail


def _usual_arguments(network: nn.Module) -> dict[str, Any]:
    """Returns the optional arguments of its `forward`, such as a mask, with their defaults."""
    parameters = inspect.signature(network.forward).parameters.values()
    return {parameter.name: parameter.default for parameter in parameters if parameter.default is not parameter.empty}


class _Tracer(fx.Tracer):
    """Blocks and timm's own layers stay whole, since some choose their path as they run."""

    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        is_a_block = (
            name.rpartition(".")[2].isdigit()
            and not isinstance(module, nn.Sequential)
            and not hasattr(module, "blocks")
        )
        return is_a_block or type(module).__module__.startswith("timm.layers") or super().is_leaf_module(module, name)


def _has_weights(traced: fx.GraphModule, node: fx.Node) -> bool:
    if node.op != "call_module":
        return False
    return any(weights.dim() > 1 for weights in traced.get_submodule(str(node.target)).parameters())


def _narrow_places(nodes: list[fx.Node]) -> Iterator[int]:
    """Yields the places of the layers whose output is all that later nodes use."""
    place_of = {node: place for place, node in enumerate(nodes)}
    last_use_so_far = 0
    for place, node in enumerate(nodes):
        if last_use_so_far <= place and node.op == "call_module":
            yield place
        last_use_so_far = max([last_use_so_far, *(place_of[user] for user in node.users)])


def _module_of(traced: fx.GraphModule, first: fx.Node, nodes: list[fx.Node], last: Any) -> nn.Module:
    graph = fx.Graph()
    copies = {first: graph.placeholder("x")}
    for node in nodes:
        copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.output(copies[last])
    return fx.GraphModule(traced, graph)
