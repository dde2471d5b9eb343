"""One MLP in training, of which a step touches only the terms and the classes that its batch uses."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from ecoc_tune.spec.recipe import Recipe
from ecoc_tune.training.networks import CosineOutput, WithBags
from ecoc_tune.training.term_sums import sum_term_vectors

_FIRST_SPREAD = 0.1  # of each number in a term's or a class's vector


class SparseMlp:
    """A pack of one. Like the others, it maps scaled rows [B, ...] to logits [1, outputs, B]."""

    def __init__(self, network: nn.Sequential, recipe: Recipe, term_masks: Iterator[Tensor] | None = None) -> None:
        """`term_masks` gives each step's dropout mask for the terms."""
        self._network = network.train()
        *self._hidden_layers, self._output = network
        self._has_sparse_gradients = recipe.optimizer == "adagrad"
        self._is_cosine = isinstance(self._output, CosineOutput)
        self._class_vectors = self._output.get_parameter("vectors" if self._is_cosine else "weight")
        self._term_masks = term_masks
        if isinstance(network, WithBags) and self._is_cosine:
            # Random term vectors start out as a random projection of the text, which keeps similar texts close.
            first_layer: Any = network[network.first_linear]
            nn.init.normal_(network.terms, std=_FIRST_SPREAD)
            nn.init.normal_(first_layer.weight, std=_FIRST_SPREAD / first_layer.in_features**0.5)
            nn.init.zeros_(first_layer.bias)

    @torch.no_grad()
    def start_at_class_means(self, batches: Iterable[tuple[Tensor, Tensor]]) -> None:
        """Points each class's vector at its rows, so that even a class of one row is found from the first step."""
        sums = 1e-3 * torch.randn_like(self._class_vectors)  # for a class that has no rows
        self._network.eval()
        for x, classes in batches:
            sums.index_add_(0, classes, nn.functional.normalize(self._embedded(x), dim=1))
        self._network.train()
        length = _FIRST_SPREAD * sums.shape[1] ** 0.5
        self._class_vectors.copy_(length * nn.functional.normalize(sums, dim=1))

    def logits(self, x: Tensor, classes: Tensor | None = None) -> Tensor:
        """With `classes`, it returns their logits alone."""
        hidden = self._embedded(x)
        vectors: Tensor = self._class_vectors
        if classes is not None:
            vectors = nn.functional.embedding(classes, vectors, sparse=self._has_sparse_gradients)
        if self._is_cosine:
            hidden = CosineOutput.SCALE * nn.functional.normalize(hidden, dim=1)
            return (nn.functional.normalize(vectors, dim=1) @ hidden.T).unsqueeze(0)
        bias = self._output.get_parameter("bias")
        return torch.addmm((bias if classes is None else bias[classes])[:, None], vectors, hidden.T).unsqueeze(0)

    def parameter_groups(self, lr: float) -> list[dict[str, Any]]:
        tables = [self._class_vectors]
        if isinstance(self._network, WithBags):
            tables.append(self._network.terms)
        others = [value for value in self._network.parameters() if all(value is not table for table in tables)]
        return [{"params": tables, "lr": lr, "is_table": True}, {"params": others, "lr": lr, "is_table": False}]

    def state_dicts(self) -> list[dict[str, Tensor]]:
        if self._is_cosine:
            with torch.no_grad():
                self._class_vectors.copy_(nn.functional.normalize(self._class_vectors, dim=1))
        return [self._network.state_dict()]

    def _embedded(self, x: Tensor) -> Tensor:
        """Returns [B, units] what the output layer takes."""
        network = self._network
        if not isinstance(network, WithBags):
            return nn.Sequential(*self._hidden_layers)(x)
        x, indices, weights = network.split_inputs(x)
        if network.training and self._term_masks:
            weights = weights * next(self._term_masks)[0]
        term_sums = sum_term_vectors(network.terms, indices, weights, sparse_gradient=self._has_sparse_gradients)
        for index, layer in enumerate(self._hidden_layers):
            x = layer(x)
            if index == network.first_linear:
                x = x + term_sums
        return x
