"""The training loop. CPU and CUDA, one learner and a pack, all take the same path.

Shapes: P learners in the pack, B rows in a batch, N meta-classes, K classes.
"""

import math
import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from ecoc_tune.ensemble.pools import Failed
from ecoc_tune.training.augment import augment
from ecoc_tune.training.building import assemble, build_network, channels_last, load_matching, stored_weights
from ecoc_tune.training.devices import Rows, evaluate, has_bfloat16, rows_in_a_batch
from ecoc_tune.training.dropout import dropout_masks
from ecoc_tune.training.losses import distillation_loss, label_loss
from ecoc_tune.training.optimizer import make_optimizer
from ecoc_tune.training.packs import SingleNetwork, StackedMlps
from ecoc_tune.training.scaling import Scaler, make_scaler
from ecoc_tune.training.schedules import rate_factors
from ecoc_tune.training.tasks import TrainedLearner, TrainingTask, Weights, Workload, rows_to_score

# A finished learner whose loss is this many times that of guessing has diverged, even if the loss is finite.
_DIVERGED_LOSS = 50
_ROWS_TO_CHECK_A_REFIT = 256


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
        loss_function = self._loss_function(tasks)
        optimizer = make_optimizer(recipe, networks.parameter_groups(recipe.lr))
        peak_rates = [group["lr"] for group in optimizer.param_groups]
        batches = self._batches(tasks, batch_size, scaler)
        loss_sums = torch.zeros(math.ceil(steps / steps_in_an_epoch), len(tasks), device=self._device)

        began = time.perf_counter()
        for step, rate_factor in enumerate(rate_factors(recipe.schedule, steps)):
            x, targets = next(batches)
            if recipe.augment:
                x = augment(x, recipe.augment)
            for group, peak_rate in zip(optimizer.param_groups, peak_rates, strict=True):
                group["lr"] = peak_rate * rate_factor

            losses = loss_function(networks.logits(x), targets)
            optimizer.zero_grad()
            losses.sum().backward()  # the sum gives each learner the gradient that it would have alone
            optimizer.step()
            loss_sums[step // steps_in_an_epoch] += losses.detach()

        steps_by_epoch = np.bincount(np.arange(steps) // steps_in_an_epoch)  # the last epoch may be cut short
        loss_by_epoch = (loss_sums.T.cpu().numpy() / steps_by_epoch).astype(np.float32)
        exported_shapes = build_network(recipe, scaler, tasks[0].pool.n, self._workload.functions).state_dict()
        weights = [stored_weights(state, exported_shapes) for state in networks.state_dicts()]
        seconds = (time.perf_counter() - began) / len(tasks)
        return [self._score(task, weights[i], loss_by_epoch[i], seconds) for i, task in enumerate(tasks)]

    def _build_networks(
        self, tasks: list[TrainingTask], scaler: Scaler, batch_size: int
    ) -> StackedMlps | SingleNetwork:
        recipe = tasks[0].recipe
        n_outputs = tasks[0].pool.n
        n_classes = len(self._dataset.classes)
        # The class head is K more outputs, which are cut off after training. At N=K the learner is that head.
        if recipe.class_head and n_outputs < n_classes:
            n_outputs += n_classes

        pretrained = self._workload.pretrained.get(recipe.weights_digest)
        loaded_names: set[str] = set()
        networks = []
        for task in tasks:
            torch.manual_seed(task.seed)  # for the initial weights, and then for dropout and augmentation
            network = build_network(recipe, scaler, n_outputs, self._workload.functions)
            if pretrained:
                loaded_names = load_matching(network, pretrained)
            networks.append(network)
        channels_last(nn.Sequential(*networks), recipe).to(self._device)

        dtype = torch.bfloat16 if has_bfloat16(self._device) else torch.float32
        if not recipe.stacks:
            return SingleNetwork(networks[0], loaded_names, dtype, compiles=recipe.compile)
        masks = dropout_masks(networks[0], [task.seed for task in tasks], batch_size, dtype)
        return StackedMlps(networks, masks, dtype, compiles=recipe.compile)

    def _loss_function(self, tasks: list[TrainingTask]) -> Callable[[Tensor, Tensor], Tensor]:
        if self._teacher_probabilities:
            return distillation_loss
        columns = torch.tensor(np.stack([task.column for task in tasks]), dtype=torch.long, device=self._device)
        return partial(label_loss, columns=columns, n=tasks[0].pool.n, recipe=tasks[0].recipe)

    def _batches(self, tasks: list[TrainingTask], batch_size: int, scaler: Scaler) -> Iterator[tuple[Tensor, Tensor]]:
        """Yields scaled rows [P·B, ...] and their targets [P, B, ...] without end. Each learner has its own order."""
        shuffles = [_shuffled_epochs(task, self._splits.training(task.learner.fold)) for task in tasks]
        rows_in_an_epoch = self._splits.rows_in_training(tasks[0].learner.fold) // batch_size * batch_size
        # Scaling the rows of several steps in one call is faster.
        steps_at_once = max(1, rows_in_a_batch(nn.Sequential(scaler)) // (len(tasks) * batch_size))
        while True:
            by_learner = [next(shuffle)[:rows_in_an_epoch].reshape(-1, batch_size) for shuffle in shuffles]
            epoch = self._inputs.index(np.stack(by_learner, axis=1))  # [steps, P, B]
            for rows in epoch.split(steps_at_once):
                scaled = scaler(self._inputs[rows.flatten()])
                yield from zip(scaled.chunk(len(rows)), self._targets(rows), strict=True)

    def _targets(self, rows: Tensor) -> Tensor:
        if teacher := self._teacher_probabilities:
            return teacher[rows.flatten().to(teacher.storage_device)].unflatten(0, rows.shape)
        return self._labels[rows.to(self._device)]

    def _score(
        self, task: TrainingTask, weights: Weights, loss_by_epoch: np.ndarray, seconds: float
    ) -> TrainedLearner | Failed:
        began = time.perf_counter()
        fold = task.learner.fold
        network = assemble(task.recipe, self._dataset.input_format, task.pool.n, weights, self._workload.functions)

        def log_probabilities(rows: np.ndarray) -> np.ndarray:
            return evaluate(network, self._inputs.batches(rows, network), self._device).log_softmax(dim=1).numpy()

        outputs = {part: log_probabilities(rows) for part, rows in rows_to_score(task, self._splits).items()}
        if fold is None:  # a refit has no validation rows, so some of its training rows show whether it diverged
            checked_rows = self._splits.validation[:_ROWS_TO_CHECK_A_REFIT]
            checked_outputs = log_probabilities(checked_rows)
        else:
            checked_rows = self._splits.held_out(fold)
            checked_outputs = outputs["validation"]
        meta_classes = task.column[self._splits.labels[checked_rows]]
        loss = -checked_outputs[np.arange(len(checked_rows)), meta_classes].mean()
        has_nan = np.isnan(loss) or any(np.isnan(values).any() for values in outputs.values())
        if has_nan or loss >= _DIVERGED_LOSS * math.log(task.pool.n):
            reason = f"training diverged at training.lr {task.recipe.lr:g} (loss {loss:.3g}); lower it"
            return Failed(reason, diverged=True)

        outputs["loss_by_epoch"] = loss_by_epoch
        if task.pool.method == "boosting":
            outputs["train"] = log_probabilities(self._splits.training(fold)).argmax(axis=1).astype(np.int16)
        kept_weights = weights if task.learner.can_be_exported else {}
        return TrainedLearner(outputs, kept_weights, seconds + time.perf_counter() - began)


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
