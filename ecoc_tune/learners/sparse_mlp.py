"""One MLP in training, of which a step changes only the terms and the classes that its batch uses."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from ecoc_tune.encoders.pixels import Scaler
from ecoc_tune.learners.assignment import Assignment, TrainingData
from ecoc_tune.learners.descent import Descent
from ecoc_tune.learners.devices import rows_in_a_batch
from ecoc_tune.learners.losses import SampledSoftmax
from ecoc_tune.learners.mlp_layers import CosineOutput, WithBags
from ecoc_tune.learners.packs import term_masks
from ecoc_tune.learners.trainer import LossFunction, usual_loss

_FIRST_SPREAD = 0.1  # of each number in a term's or a class's vector


class SparseMlp:
    """A pack of one. Like the others, it maps scaled rows [B, ...] to logits [1, outputs, B]."""

    def __init__(self, network: nn.Sequential, settings: Descent, term_masks: Iterator[Tensor] | None = None) -> None:
        """`term_masks` gives each step's dropout mask for the terms."""
        self._network = network.train()
        *self._hidden_layers, self._output = network
        self._is_cosine = isinstance(self._output, CosineOutput)
        self._class_vectors = self._output.get_parameter("vectors" if self._is_cosine else "weight")
        # A GPU would have to report how many rows a sparse gradient has, and so stall at every step.
        self._has_sparse_gradients = settings.optimizer == "adagrad" and self._class_vectors.is_cpu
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
        mask = next(self._term_masks)[0] if network.training and self._term_masks else None
        return network.through(self._hidden_layers, x, mask, sparse_gradient=self._has_sparse_gradients)


def sparse_pack(
    network: nn.Sequential,
    settings: Descent,
    dropout: float,
    sampled_classes: int | None,
    scaler: Scaler,
    assignment: Assignment,
    data: TrainingData,
) -> tuple[SparseMlp, LossFunction]:
    """Returns the network ready to train, and its loss."""
    inputs = data.inputs
    batch_size, _ = settings.batch_and_steps(assignment.rows_in_an_epoch)
    masks = None
    if dropout and isinstance(network, WithBags):
        masks = term_masks(network, dropout, [assignment.seed], batch_size)
    mlp = SparseMlp(network, settings, masks)

    column = torch.tensor(assignment.column, dtype=torch.long, device=inputs.device)
    classes = torch.tensor(data.labels[assignment.rows], device=inputs.device)
    if isinstance(network[-1], CosineOutput):
        scaled = map(scaler, inputs.batches(assignment.rows, scaler))
        mlp.start_at_class_means(zip(scaled, column[classes].split(rows_in_a_batch(scaler)), strict=True))

    n = assignment.n
    has_class_head = settings.class_head > 0 and n < len(column)
    if not sampled_classes or sampled_classes + batch_size >= n or has_class_head or data.teacher_probabilities:
        return mlp, usual_loss(mlp, settings, [assignment], data)
    softmax = SampledSoftmax(sampled_classes, settings.label_smoothing, column, n, classes, batch_size)
    return mlp, lambda x, batch_classes: softmax.losses(functools.partial(mlp.logits, x), batch_classes)
