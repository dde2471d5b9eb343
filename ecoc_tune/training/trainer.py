"""The training loop. CPU and CUDA, one learner and a pack, all take the same path.

Shapes: P learners in the pack, B rows in a batch, N meta-classes, K classes.
"""

import math
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ecoc_tune.ensemble.pools import Failed
from ecoc_tune.training.augment import augment
from ecoc_tune.training.building import build_network, channels_last, load_matching, stored_weights
from ecoc_tune.training.devices import Rows, has_bfloat16, rows_in_a_batch
from ecoc_tune.training.dropout import dropout_masks, term_masks
from ecoc_tune.training.losses import SampledSoftmax, distillation_losses, label_losses
from ecoc_tune.training.networks import WithBags
from ecoc_tune.training.optimizer import make_optimizers
from ecoc_tune.training.outputs import score_learner
from ecoc_tune.training.packs import SingleNetwork, StackedMlps
from ecoc_tune.training.scaling import Scaler, make_scaler
from ecoc_tune.training.schedules import rate_factors
from ecoc_tune.training.sparse_mlp import SparseMlp
from ecoc_tune.training.tasks import TrainedLearner, TrainingTask, Workload

Networks = StackedMlps | SingleNetwork | SparseMlp


class _Batch(NamedTuple):
    x: Tensor  # scaled rows [P·B, ...]
    targets: Tensor  # classes [P, B], or a teacher's probabilities [P, B, K]
    weights: Tensor | None  # [P, B]


class Trainer:
    def __init__(self, workload: Workload, inputs: Rows, teacher_probabilities: Rows | None = None) -> None:
        """With `teacher_probabilities` for each row, the networks learn those in place of the labels."""
        self._workload = workload
        self._dataset = workload.dataset
        self._splits = workload.dataset.splits
        self._inputs = inputs
        self._teacher_probabilities = teacher_probabilities
        self._device = inputs.device
        self._labels = torch.tensor(self._splits.labels, device=self._device)
        self._weights = None
        if (weights := self._splits.weights) is not None:
            relative = weights / weights[self._splits.training(None)].mean()
            self._weights = torch.tensor(relative, dtype=torch.float32, device=self._device)

    def train(self, pack: list[TrainingTask]) -> list[TrainedLearner | Failed]:
        gpus = [self._device] if self._device.type == "cuda" else []
        with torch.random.fork_rng(devices=gpus):
            if pack[0].recipe.stacks:
                return self._train_together(pack)
            return [self._train_together([task])[0] for task in pack]

    def _train_together(self, tasks: list[TrainingTask]) -> list[TrainedLearner | Failed]:
        recipe = tasks[0].recipe
        training_rows = self._splits.rows_in_training(tasks[0].learner.fold)
        batch_size, steps = recipe.batch_and_steps(training_rows)
        steps_in_an_epoch = training_rows // batch_size
        scaler = make_scaler(self._dataset.input_format, recipe).to(self._device)
        networks = self._build_networks(tasks, scaler, batch_size)
        loss_function = self._loss_function(tasks, networks, batch_size)
        optimizers = make_optimizers(recipe, networks.parameter_groups(recipe.lr))
        groups = [group for optimizer in optimizers for group in optimizer.param_groups]
        peak_rates = [group["lr"] for group in groups]
        batches = self._batches(tasks, batch_size, scaler)
        loss_sums = torch.zeros(math.ceil(steps / steps_in_an_epoch), len(tasks), device=self._device)

        began = time.perf_counter()
        for step, rate_factor in enumerate(rate_factors(recipe.schedule, steps)):
            x, targets, row_weights = next(batches)
            if recipe.augment:
                x = augment(x, recipe.augment)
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
            loss_sums[step // steps_in_an_epoch] += losses.detach()

        steps_by_epoch = np.bincount(np.arange(steps) // steps_in_an_epoch)  # the last epoch may be cut short
        loss_by_epoch = (loss_sums.T.cpu().numpy() / steps_by_epoch).astype(np.float32)
        exported_shapes = build_network(recipe, scaler, tasks[0].pool.n, self._workload.functions).state_dict()
        weights = [stored_weights(state, exported_shapes, is_mlp=recipe.is_mlp) for state in networks.state_dicts()]
        seconds = (time.perf_counter() - began) / len(tasks)
        learners = [TrainedLearner({"loss_by_epoch": loss_by_epoch[i]}, weights[i], seconds) for i in range(len(tasks))]
        return [score_learner(*pair, self._workload, self._inputs) for pair in zip(tasks, learners, strict=True)]

    def _build_networks(self, tasks: list[TrainingTask], scaler: Scaler, batch_size: int) -> Networks:
        recipe = tasks[0].recipe
        n_outputs = tasks[0].pool.n
        n_classes = len(self._dataset.classes)
        # The class head is K more outputs, which are cut off after training. At N=K the learner is that head.
        if recipe.class_head and n_outputs < n_classes:
            n_outputs += n_classes

        pretrained = self._workload.pretrained.get(recipe.weights_digest)
        loaded_names: set[str] = set()
        networks: list[Any] = []
        for task in tasks:
            torch.manual_seed(task.seed)  # for the initial weights, and then for dropout and augmentation
            network = build_network(recipe, scaler, n_outputs, self._workload.functions)
            if pretrained:
                loaded_names = load_matching(network, pretrained)
            networks.append(network)
        channels_last(nn.Sequential(*networks), recipe).to(self._device)

        if recipe.has_sparse_steps:
            return self._sparse_mlp(networks[0], tasks[0], scaler, batch_size)
        dtype = torch.bfloat16 if has_bfloat16(self._device) else torch.float32
        if not recipe.stacks:
            return SingleNetwork(networks[0], loaded_names, dtype, compiles=recipe.compile)
        masks = dropout_masks(networks[0], [task.seed for task in tasks], batch_size, dtype)
        return StackedMlps(networks, masks, dtype, compiles=recipe.compile)

    def _sparse_mlp(self, network: nn.Sequential, task: TrainingTask, scaler: Scaler, batch_size: int) -> SparseMlp:
        dropout: Any = task.recipe.options.get("dropout")
        masks = None
        if dropout and isinstance(network, WithBags):
            masks = term_masks(network, dropout, [task.seed], batch_size)
        mlp = SparseMlp(network, task.recipe, masks)
        if task.recipe.output == "cosine":
            column = torch.tensor(task.column, dtype=torch.long, device=self._device)
            training_rows = self._inputs.index(self._splits.training(task.learner.fold))
            batches = training_rows.split(rows_in_a_batch(nn.Sequential(scaler)))
            mlp.start_at_class_means(
                (scaler(self._inputs[rows]), column[self._labels[rows.to(self._device)]]) for rows in batches
            )
        return mlp

    def _loss_function(
        self, tasks: list[TrainingTask], networks: Networks, batch_size: int
    ) -> Callable[[Tensor, Tensor], Tensor]:
        """Returns a function from a batch's rows and targets to the losses [P, B]."""
        if self._teacher_probabilities:
            return lambda x, probabilities: distillation_losses(networks.logits(x), probabilities)
        recipe = tasks[0].recipe
        n = tasks[0].pool.n
        columns = torch.tensor(np.stack([task.column for task in tasks]), dtype=torch.long, device=self._device)
        is_worth_sampling = recipe.sampled_classes is not None and recipe.sampled_classes + batch_size < n
        has_class_head = recipe.class_head > 0 and n < columns.shape[1]
        if isinstance(networks, SparseMlp) and is_worth_sampling and not has_class_head:
            training_classes = self._labels[self._splits.training(tasks[0].learner.fold)]
            softmax = SampledSoftmax(recipe, columns[0], n, training_classes, batch_size)
            return lambda x, classes: softmax.losses(partial(networks.logits, x), classes)
        return lambda x, classes: label_losses(networks.logits(x), classes, columns=columns, n=n, recipe=recipe)

    def _batches(self, tasks: list[TrainingTask], batch_size: int, scaler: Scaler) -> Iterator[_Batch]:
        """Yields batches without end. Each learner has its own order of the rows."""
        shuffles = [_shuffled_epochs(task, self._splits.training(task.learner.fold)) for task in tasks]
        rows_in_an_epoch = self._splits.rows_in_training(tasks[0].learner.fold) // batch_size * batch_size
        # Scaling the rows of several steps in one call is faster.
        steps_at_once = max(1, rows_in_a_batch(nn.Sequential(scaler)) // (len(tasks) * batch_size))
        while True:
            by_learner = [next(shuffle)[:rows_in_an_epoch].reshape(-1, batch_size) for shuffle in shuffles]
            epoch = self._inputs.index(np.stack(by_learner, axis=1))  # [steps, P, B]
            pieces = epoch.split(steps_at_once)
            for rows, x in zip(pieces, self._inputs.stream(piece.flatten() for piece in pieces), strict=True):
                scaled = scaler(x)
                weights = [None] * len(rows) if self._weights is None else self._weights[rows.to(self._device)]
                yield from map(_Batch, scaled.chunk(len(rows)), self._targets(rows), weights)

    def _targets(self, rows: Tensor) -> Tensor:
        if teacher := self._teacher_probabilities:
            return teacher[rows.flatten().to(teacher.storage_device)].unflatten(0, rows.shape)
        return self._labels[rows.to(self._device)]


def _shuffled_epochs(task: TrainingTask, training_rows: np.ndarray) -> Iterator[np.ndarray]:
    """Yields the row numbers of each epoch, without end."""
    rng = np.random.default_rng(task.seed)
    if task.pool.method == "bagging":
        training_rows = rng.choice(training_rows, len(training_rows))
    while True:
        if task.row_weights is None:
            yield rng.permutation(training_rows)
        else:
            yield rng.choice(training_rows, len(training_rows), p=task.row_weights)
