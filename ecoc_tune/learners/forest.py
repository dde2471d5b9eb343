"""Boosted trees as arrays, and a torch module that walks them all at once. So they run in ONNX as a network does."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ecoc_tune.encoders.hub import Weights


def forest_weights(trees: list[dict[str, Any]]) -> Weights:
    """Returns LightGBM's dumped trees as arrays over their nodes.

    A node's right child follows its left one. A leaf is its own left child, and no value exceeds its threshold.
    """
    nodes = list(trees)
    depths = [0] * len(trees)
    left_children = []
    for number, node in enumerate(nodes):  # the list grows, level by level
        is_leaf = "leaf_value" in node
        left_children.append(number if is_leaf else len(nodes))
        if not is_leaf:
            nodes += [node["left_child"], node["right_child"]]
            depths += [depths[number] + 1] * 2

    return {
        "roots": np.arange(len(trees), dtype=np.int32),
        "left_children": np.array(left_children, np.int32),
        "features": np.array([node.get("split_feature", 0) for node in nodes], np.int32),
        "thresholds": _rounded_down(np.array([node.get("threshold", np.inf) for node in nodes])),
        "values": np.array([node.get("leaf_value", 0) for node in nodes], np.float32),
        "depth": np.array([max(depths)], np.int32),
    }


def largest_forest(trees: int, leaves: int, depth: int) -> Weights:
    """Returns arrays that are as large and as slow as those of any such forest."""
    nodes = trees * (2 * leaves - 1)
    whole_numbers = {name: np.zeros(nodes, np.int32) for name in ("left_children", "features")}
    fractions = {name: np.zeros(nodes, np.float32) for name in ("thresholds", "values")}
    return {"roots": np.arange(trees, dtype=np.int32), "depth": np.array([depth], np.int32)} | whole_numbers | fractions


def _rounded_down(thresholds: np.ndarray) -> np.ndarray:
    """Returns the float32 thresholds that the same float32 values exceed."""
    nearest = thresholds.astype(np.float32)
    return np.where(nearest > thresholds, np.nextafter(nearest, np.float32(-np.inf)), nearest)


class Forest(nn.Module):
    """From features [m, any] to logits [m, n]. The trees take turns over the outputs, but two outputs share one."""

    def __init__(self, weights: Weights, n: int) -> None:
        super().__init__()
        self.roots = nn.Buffer(torch.tensor(weights["roots"]).long())
        self.left_children = nn.Buffer(torch.tensor(weights["left_children"]).long())
        self.features = nn.Buffer(torch.tensor(weights["features"]).long())
        self.thresholds = nn.Buffer(torch.tensor(weights["thresholds"]))
        self.values = nn.Buffer(torch.tensor(weights["values"]))
        self._depth = int(weights["depth"][0])
        self._n = n

    def forward(self, x: Tensor) -> Tensor:
        nodes = self.roots.expand(x.shape[0], -1)
        for _ in range(self._depth):
            goes_right = x.gather(1, _at(self.features, nodes)) > _at(self.thresholds, nodes)
            nodes = _at(self.left_children, nodes) + goes_right.long()

        leaf_values = _at(self.values, nodes)
        if self._n == 2:
            return nn.functional.pad(leaf_values.sum(dim=1, keepdim=True), (1, 0))
        return leaf_values.unflatten(1, (-1, self._n)).sum(dim=1)


def _at(of_nodes: Tensor, nodes: Tensor) -> Tensor:
    """Returns `of_nodes[nodes]`, in a form that is faster both in torch and in ONNX."""
    return of_nodes.index_select(0, nodes.flatten()).view_as(nodes)
