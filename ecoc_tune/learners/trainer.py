"""The training loop. CPU and CUDA, one learner and a pack, all take the same path.

Shapes: P learners in the pack, B rows in a batch, N meta-classes, K classes.
"""

import math
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ecoc_tune.encoders.pixels import Scaler
from ecoc_tune.learners.assignment import Assignment, Headway, TrainingData
from ecoc_tune.learners.augment import augment
from ecoc_tune.learners.descent import Descent
from ecoc_tune.learners.devices import rows_in_a_batch, sent_to
from ecoc_tune.learners.hiding import UNKNOWN_LEVEL, hidden_cells, positions_of_subjects
from ecoc_tune.learners.losses import distillation_losses, label_losses
from ecoc_tune.learners.optimizer import make_optimizers, rate_factors

_SECONDS_BETWEEN_REPORTS = 3.0

# From a batch's scaled rows [P·B, ...] and its targets, to the losses [P, B].
LossFunction = Callable[[Tensor, Tensor], Tensor]


class _Batch(NamedTuple):
    x: Tensor  # scaled rows [P·B, ...]
    targets: Tensor  # classes [P, B], or a teacher's probabilities [P, B, K]
    weights: Tensor | None  # [P, B]


def train(
    networks: Any,
    loss_function: LossFunction,
    settings: Descent,
    scaler: Scaler,
    assignments: list[Assignment],
    data: TrainingData,
) -> np.ndarray:
    """Trains the `networks` of a pack, and returns their mean losses [P, epochs]."""
    rows = assignments[0].rows_in_an_epoch
    batch_size, steps = settings.batch_and_steps(rows)
    steps_in_an_epoch = rows // batch_size

    optimizers = make_optimizers(settings, networks.parameter_groups(settings.lr))
    groups = [group for optimizer in optimizers for group in optimizer.param_groups]
    peak_rates = [group["lr"] for group in groups]
    batches = _batches(assignments, data, batch_size, scaler)
    loss_sums = torch.zeros(math.ceil(steps / steps_in_an_epoch), len(assignments), device=data.inputs.device)

    began = reported_at = time.monotonic()
    for step, rate_factor in enumerate(rate_factors(settings.schedule, steps)):
        x, targets, row_weights = next(batches)
        if settings.augment:
            x = augment(x, settings.augment)
        for group, peak_rate in zip(groups, peak_rates, strict=True):
            group["lr"] = peak_rate * rate_factor

        row_losses = loss_function(x, targets)
        if row_weights is not None:
            row_losses = row_losses * row_weights
        losses = row_losses.mean(dim=1)
        losses.sum().backward()  # the sum gives each learner the gradient that it would have alone
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        epoch, step_in_epoch = divmod(step, steps_in_an_epoch)
        loss_sums[epoch] += losses.detach()

        if data.report and time.monotonic() - reported_at > _SECONDS_BETWEEN_REPORTS:
            reported_at = time.monotonic()
            loss = float(loss_sums[epoch].mean()) / (step_in_epoch + 1)
            seconds_left = (reported_at - began) * (steps / (step + 1) - 1)
            data.report(Headway(epoch + 1, len(loss_sums), loss, seconds_left))

    steps_by_epoch = np.bincount(np.arange(steps) // steps_in_an_epoch)  # the last epoch may be cut short
    return (loss_sums.T.cpu().numpy() / steps_by_epoch).astype(np.float32)


def usual_loss(networks: Any, settings: Descent, assignments: list[Assignment], data: TrainingData) -> LossFunction:
    """Returns cross-entropy on the meta-classes, or on a teacher's probabilities."""
    if data.teacher_probabilities:
        return lambda x, probabilities: distillation_losses(networks.logits(x), probabilities)
    columns = np.stack([assignment.column for assignment in assignments])
    on_device = torch.tensor(columns, dtype=torch.long, device=data.inputs.device)
    n = assignments[0].n
    return lambda x, classes: label_losses(networks.logits(x), classes, columns=on_device, n=n, settings=settings)


def _batches(assignments: list[Assignment], data: TrainingData, batch_size: int, scaler: Scaler) -> Iterator[_Batch]:
    """Yields batches without end. Each learner has its own order of the rows."""
    inputs = data.inputs
    device = inputs.device
    labels = torch.tensor(data.labels, device=device)
    row_weights = None
    if data.row_weights is not None:
        row_weights = torch.tensor(data.row_weights, dtype=torch.float32, device=device)

    def targets_of(rows: Tensor) -> Tensor:
        if teacher := data.teacher_probabilities:
            return teacher[rows.flatten()].unflatten(0, rows.shape)
        return labels[sent_to(device, rows)]

    shuffles = [assignment.epochs() for assignment in assignments]
    rows_in_full_batches = assignments[0].rows_in_an_epoch // batch_size * batch_size
    # Scaling the rows of several steps in one call is faster.
    steps_at_once = max(1, rows_in_a_batch(scaler) // (len(assignments) * batch_size))
    subjects = torch.tensor(positions_of_subjects(data.layout), dtype=torch.long, device=device)
    hidings = [hidden_cells(rows_in_full_batches, len(subjects), assignment.seed) for assignment in assignments]

    def by_step(of_each_learner: list[np.ndarray]) -> np.ndarray:
        """Returns [steps, P, B, ...] from each learner's values for the rows of an epoch."""
        steps = rows_in_full_batches // batch_size
        return np.stack([values.reshape(steps, batch_size, *values.shape[1:]) for values in of_each_learner], axis=1)

    while True:
        epoch = inputs.index(by_step([next(shuffle)[:rows_in_full_batches] for shuffle in shuffles]))
        is_hidden = sent_to(device, torch.tensor(by_step([next(hiding) for hiding in hidings])))
        pieces = epoch.split(steps_at_once)
        streamed = inputs.stream(piece.flatten() for piece in pieces)
        for rows, x, hidden in zip(pieces, streamed, is_hidden.split(steps_at_once), strict=True):
            if len(subjects):
                x[:, subjects] = x[:, subjects].masked_fill(hidden.flatten(0, 2), UNKNOWN_LEVEL)
            weights = [None] * len(rows) if row_weights is None else row_weights[sent_to(device, rows)]
            yield from map(_Batch, scaler(x).chunk(len(rows)), targets_of(rows), weights)
