"""The training loop. CPU and CUDA, one learner and a pack, all take the same path.

Shapes: P learners in the pack, B rows in a batch, N meta-classes, K classes.
"""

import math
import time
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from ecoc_tune.training.augment import augment
from ecoc_tune.training.building import Weights, assemble, build_network, build_trunk, channels_last, load_matching
from ecoc_tune.training.devices import Rows, default_device, evaluate, has_bfloat16, log_probabilities, room_for_data
from ecoc_tune.training.jobs import Failed, Job, Trained, Workload
from ecoc_tune.training.packs import Single, StackedMlps
from ecoc_tune.training.recipes import Blueprint, Recipe
from ecoc_tune.training.scaling import make_scaler
from ecoc_tune.training.schedules import rate_factor
from ecoc_tune.training.tree_baselines import TREE_METHODS, train_trees

# A finished learner whose loss is this many times that of guessing has blown up, even if it is finite.
_DIVERGED_LOSS = 50


class Trainer:
    def __init__(self, workload: Workload, device: torch.device | None = None, gpu_share: float = 1.0) -> None:
        self._workload, self._dataset = workload, workload.dataset
        self._device = device or default_device()
        self._data = Rows(self._dataset.x, self._device, room_for_data(self._device, gpu_share))
        self._labels = torch.tensor(self._dataset.splits.labels, device=self._device)

    @property
    def uses_gpu(self) -> bool:
        return self._device.type == "cuda"

    def trunk_features(self, blocks: list[np.ndarray]) -> list[np.ndarray]:
        trunk = build_trunk(self._workload.blueprints[0], self._dataset.input_format, self._workload.pretrained[0])
        return [evaluate(trunk, self._data, rows).numpy() for rows in blocks]

    def train(self, jobs: list[Job]) -> list[Trained | Failed]:
        """Trains learners of one pool, together where their network allows it."""
        if jobs[0].pool.method in TREE_METHODS:
            return [train_trees(self._workload, job) for job in jobs]
        results: dict[int, Trained | Failed] = {}
        blueprints = self._workload.blueprints
        for position, blueprint in enumerate(blueprints):
            alike = [job for job in jobs if job.index % len(blueprints) == position]
            for pack in [alike] if blueprint.stacks and alike else [[job] for job in alike]:
                with torch.random.fork_rng(devices=[self._device] if self.uses_gpu else []):
                    finished = self._train_pack(blueprint, self._workload.pretrained.get(position), pack)
                results |= {job.index: result for job, result in zip(pack, finished, strict=True)}
        return [results[job.index] for job in jobs]

    def _train_pack(self, blueprint: Blueprint, start: Weights | None, jobs: list[Job]) -> list[Trained | Failed]:
        recipe, n, n_classes = blueprint.recipe, jobs[0].pool.n, len(self._dataset.classes)
        scaler = make_scaler(self._dataset.input_format, blueprint).to(self._device)
        # The class head is K more outputs, cut off after training. At N=K the learner is that head.
        class_outputs = n_classes if recipe.class_head and n < n_classes else 0
        networks, loaded = [], set()
        for job in jobs:
            torch.manual_seed(job.seed)  # first weights here, then dropout and augmentation
            networks.append(build_network(blueprint, scaler.output_shape, n + class_outputs, self._workload.functions))
            loaded = load_matching(networks[-1], start) if start else set()
        pack: StackedMlps | Single = StackedMlps(networks) if blueprint.stacks else Single(networks[0], loaded)
        channels_last(nn.Sequential(pack), blueprint).to(self._device).train()
        optimizer = _optimizer(recipe, pack)
        peak_rates = [group["lr"] for group in optimizer.param_groups]
        columns = torch.tensor(np.stack([job.column for job in jobs]), dtype=torch.long, device=self._device)
        batch_size, steps = recipe.batch_and_steps(len(self._dataset.splits.train))
        mixed_precision = torch.autocast(self._device.type, torch.bfloat16, has_bfloat16(self._device))

        def cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
            log_p = logits.float().log_softmax(dim=1)
            loss = -log_p.gather(1, targets[:, None])[:, 0]
            smoothing = recipe.label_smoothing
            return (1 - smoothing) * loss - smoothing * log_p.mean(dim=1) if smoothing else loss

        def total_loss(x: Tensor, classes: Tensor) -> Tensor:
            with mixed_precision:
                logits = pack(x)  # [P, N + K, B]
            meta_logits, *class_logits = logits.split([n, class_outputs], dim=1) if class_outputs else [logits]
            loss = cross_entropy(meta_logits, columns.gather(1, classes))
            if class_logits:
                loss = loss + recipe.class_head * cross_entropy(class_logits[0], classes)
            return loss.sum() / batch_size  # summed over learners, so each has the gradient it would alone

        # On CUDA, "reduce-overhead" replays the step as a CUDA graph.
        loss_of = torch.compile(total_loss, mode="reduce-overhead") if recipe.compile else total_loss
        began = time.perf_counter()
        with torch.backends.cudnn.flags(enabled=True, deterministic=True):
            for step, (rows, classes) in zip(range(steps), self._batches(jobs, batch_size), strict=False):
                factor = rate_factor(recipe.schedule, step, steps)
                for group, peak in zip(optimizer.param_groups, peak_rates, strict=True):
                    group["lr"] = peak * factor
                x = scaler(self._data[rows])
                loss_of(augment(x, recipe.augment) if recipe.augment else x, classes).backward()
                optimizer.step()
                optimizer.zero_grad()

        shapes = build_network(blueprint, scaler.output_shape, n, self._workload.functions).state_dict()
        all_weights = [
            {name: _cut_to(value, shapes[name]) for name, value in state.items()} for state in pack.state_dicts()
        ]
        seconds = (time.perf_counter() - began) / len(jobs)
        return [self._score(blueprint, job, weights, seconds) for job, weights in zip(jobs, all_weights, strict=True)]

    def _batches(self, jobs: list[Job], batch_size: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Row numbers [P·B] and their classes [P, B], without end. Each learner has its own order."""
        orders = [_epochs(job, self._dataset.splits.train) for job in jobs]
        full = len(self._dataset.splits.train) // batch_size * batch_size
        while True:
            epoch = np.stack([next(order)[:full].reshape(-1, batch_size) for order in orders], axis=1)
            rows = self._data.index(epoch)
            yield from zip(rows.flatten(1), self._labels[rows.to(self._device)], strict=True)

    def _score(self, blueprint: Blueprint, job: Job, weights: Weights, seconds: float) -> Trained | Failed:
        began, splits = time.perf_counter(), self._dataset.splits
        learner = assemble(blueprint, self._dataset.input_format, job.pool.n, weights, self._workload.functions)
        outputs = {
            "validation": log_probabilities(learner, self._data, splits.validation),
            "test": log_probabilities(learner, self._data, splits.test),
        }
        validation = outputs["validation"]
        loss = -validation[np.arange(len(validation)), job.column[splits.labels[splits.validation]]].mean()
        if not loss < _DIVERGED_LOSS * math.log(job.pool.n) or np.isnan(outputs["test"]).any():
            reason = f"training diverged at training.lr {blueprint.recipe.lr:g} (loss {loss:.3g}); lower it"
            return Failed(reason, diverged=True)
        if job.pool.method == "boosting":
            outputs["train"] = log_probabilities(learner, self._data, splits.train).argmax(axis=1).astype(np.int16)
        return Trained(outputs, weights, seconds + time.perf_counter() - began)


def _optimizer(recipe: Recipe, pack: StackedMlps | Single) -> torch.optim.Optimizer:
    groups, decay = ([group for group in pack.parameter_groups(recipe.lr) if group["params"]], recipe.weight_decay)
    if recipe.optimizer == "sgd":
        return torch.optim.SGD(groups, momentum=recipe.momentum, weight_decay=decay, fused=True)
    return torch.optim.AdamW(groups, betas=(recipe.momentum, 0.999), weight_decay=decay, fused=True)


def _epochs(job: Job, train: np.ndarray) -> Iterator[np.ndarray]:
    rng = np.random.default_rng(job.seed)
    rows = rng.choice(train, len(train)) if job.pool.method == "bagging" else train
    while True:
        yield (rng.permutation(rows) if job.row_weights is None else rng.choice(rows, len(rows), p=job.row_weights))


def _cut_to(value: Tensor, like: Tensor) -> np.ndarray:
    """A copy without the class head's outputs, which come last."""
    return value.detach()[tuple(slice(size) for size in like.shape)].cpu().numpy().copy(order="C")
