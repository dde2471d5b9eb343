"""The training loop. CPU and CUDA, one learner and a pack, all take the same path.

Shapes: P learners in the pack, B rows in a batch, N meta-classes, K classes.
"""

import math
import time
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from ecoc_tune.ensemble.pools import Failed
from ecoc_tune.training.augment import augment
from ecoc_tune.training.building import assemble, build_network, channels_last, load_matching, stored_weights
from ecoc_tune.training.devices import Rows, evaluate, has_bfloat16, rows_in_a_batch
from ecoc_tune.training.dropout import DropoutMasks
from ecoc_tune.training.losses import label_errors, teacher_errors
from ecoc_tune.training.optimizer import Optimizer
from ecoc_tune.training.orders import Order, Trained, Weights, Workload, scored_parts
from ecoc_tune.training.packs import Single, StackedMlps
from ecoc_tune.training.scaling import Scaler, make_scaler
from ecoc_tune.training.schedules import rate_factors

# A finished learner whose loss is this many times that of guessing has blown up, even if it is finite.
_DIVERGED_LOSS = 50
_PROBED_ROWS = 256


class Trainer:
    def __init__(self, workload: Workload, data: Rows, targets: Rows | None = None) -> None:
        """`targets` are a teacher's probabilities of each row, to learn in place of its label."""
        self._targets = targets
        self._workload, self._dataset, self._data, self._device = workload, workload.dataset, data, data.device
        self._labels = torch.tensor(self._dataset.splits.labels, device=self._device)

    def train(self, pack: list[Order]) -> list[Trained | Failed]:
        with torch.random.fork_rng(devices=[self._device] if self._device.type == "cuda" else []):
            if pack[0].recipe.stacks:
                return self._train_together(pack)
            return [self._train_together([order])[0] for order in pack]

    def _train_together(self, orders: list[Order]) -> list[Trained | Failed]:
        recipe, n, n_classes = orders[0].recipe, orders[0].pool.n, len(self._dataset.classes)
        start = self._workload.pretrained.get(recipe.weights_digest)
        scaler = make_scaler(self._dataset.input_format, recipe).to(self._device)
        # The class head is K more outputs, cut off after training. At N=K the learner is that head.
        class_outputs = n_classes if recipe.class_head and n < n_classes else 0
        networks, loaded = [], set()
        for order in orders:
            torch.manual_seed(order.seed)  # first weights here, then dropout and augmentation
            networks.append(build_network(recipe, scaler, n + class_outputs, self._workload.functions))
            loaded = load_matching(networks[-1], start) if start else set()
        batch_size, steps = recipe.batch_and_steps(self._dataset.splits.rows_in_training(orders[0].learner.fold))
        channels_last(nn.Sequential(*networks), recipe).to(self._device)
        columns = torch.tensor(np.stack([order.column for order in orders]), dtype=torch.long, device=self._device)
        errors = teacher_errors if self._targets else partial(label_errors, columns=columns, n=n, recipe=recipe)
        dtype = torch.bfloat16 if has_bfloat16(self._device) else torch.float32
        pack: StackedMlps | Single
        if recipe.stacks:
            masks = DropoutMasks(networks[0], [order.seed for order in orders], batch_size, dtype)
            pack = StackedMlps(networks, masks, errors, dtype, compiles=bool(recipe.compile))
        else:
            pack = Single(networks[0], loaded, errors, dtype, compiles=bool(recipe.compile))
        optimizers = [Optimizer(recipe, parameters, lr) for parameters, lr in pack.parameter_groups(recipe.lr)]

        began, batches = time.perf_counter(), self._batches(orders, batch_size, scaler)
        for factor, (x, answers) in zip(rate_factors(recipe.schedule, steps), batches, strict=False):
            pack.find_gradients(augment(x, recipe.augment) if recipe.augment else x, answers)
            for optimizer in optimizers:
                optimizer.step(factor)

        shapes = build_network(recipe, scaler, n, self._workload.functions).state_dict()
        all_weights = [stored_weights(state, shapes) for state in pack.state_dicts()]
        seconds = (time.perf_counter() - began) / len(orders)
        return [self._score(order, weights, seconds) for order, weights in zip(orders, all_weights, strict=True)]

    def _batches(self, orders: list[Order], batch_size: int, scaler: Scaler) -> Iterator[tuple[Tensor, Tensor]]:
        """Scaled rows [P·B, ...] and their answers [P, B, ...], without end. Each learner has its own order."""
        epochs = [_epochs(order, self._dataset.splits.training(order.learner.fold)) for order in orders]
        full = self._dataset.splits.rows_in_training(orders[0].learner.fold) // batch_size * batch_size
        steps_at_once = max(1, rows_in_a_batch(nn.Sequential(scaler)) // (len(orders) * batch_size))
        while True:
            epoch = np.stack([next(own)[:full].reshape(-1, batch_size) for own in epochs], axis=1)
            for rows in self._data.index(epoch).split(steps_at_once):
                if self._targets:
                    answers = self._targets[rows.flatten().to(self._targets.home)].unflatten(0, rows.shape)
                else:
                    answers = self._labels[rows.to(self._device)]
                yield from zip(scaler(self._data[rows.flatten()]).chunk(len(rows)), answers, strict=True)

    def _score(self, order: Order, weights: Weights, seconds: float) -> Trained | Failed:
        began, splits, recipe = time.perf_counter(), self._dataset.splits, order.recipe
        learner = assemble(recipe, self._dataset.input_format, order.pool.n, weights, self._workload.functions)

        def log_probabilities(rows: np.ndarray) -> np.ndarray:
            return evaluate(learner, self._data.batches(rows, learner), self._device).log_softmax(dim=1).numpy()

        # A refit has no held-out rows, so some of its own show whether it diverged.
        fold = order.learner.fold
        probe = splits.validation[:_PROBED_ROWS] if fold is None else splits.held_out(fold)
        outputs = {"validation": log_probabilities(probe)}
        loss = -outputs["validation"][np.arange(len(probe)), order.column[splits.labels[probe]]].mean()
        outputs = {
            part: outputs[part] if part == "validation" else log_probabilities(rows)
            for part, rows in scored_parts(order, splits).items()
        }
        if not loss < _DIVERGED_LOSS * math.log(order.pool.n) or any(np.isnan(own).any() for own in outputs.values()):
            reason = f"training diverged at training.lr {recipe.lr:g} (loss {loss:.3g}); lower it"
            return Failed(reason, diverged=True)
        if order.pool.method == "boosting":
            outputs["train"] = log_probabilities(splits.training(fold)).argmax(axis=1).astype(np.int16)
        return Trained(outputs, weights if fold in (0, None) else {}, seconds + time.perf_counter() - began)


def _epochs(order: Order, train: np.ndarray) -> Iterator[np.ndarray]:
    rng = np.random.default_rng(order.seed)
    rows = rng.choice(train, len(train)) if order.pool.method == "bagging" else train
    while True:
        yield (rng.permutation(rows) if order.row_weights is None else rng.choice(rows, len(rows), p=order.row_weights))
