"""What a worker is asked to train, and what it sends back. This module does not import torch."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

import numpy as np

from ecoc_tune.encoders.hub import Weights
from ecoc_tune.ensemble.pools import Failed, Learner, Pool
from ecoc_tune.learners.assignment import Assignment, TrainedLearner
from ecoc_tune.learners.description import Description
from ecoc_tune.learners.recipe import Recipe
from ecoc_tune.learners.user_code import Functions

if TYPE_CHECKING:  # they would bring pandas to a model that only predicts
    from ecoc_tune.inputs.dataset import Dataset
    from ecoc_tune.inputs.splits import Splits


@dataclass(frozen=True)
class Workload:
    """What all the trials of a search share. It is sent to each node once."""

    dataset: "Dataset"
    pretrained: dict[str | None, Weights] = field(default_factory=dict)  # by a recipe's `weights_digest`
    functions: Functions = field(default_factory=dict)
    teacher: tuple[Description, Weights] | None = None  # the ensemble that a student learns from


@dataclass(frozen=True)
class TrainingTask:
    """One base learner to train."""

    pool: Pool
    learner: Learner
    recipe: Recipe
    column: np.ndarray  # [K] meta-class of each class
    seed: int
    row_weights: np.ndarray | None = None  # boosting's sampling weight for each training row

    def assignment(self, splits: "Splits") -> Assignment:
        fold = self.learner.fold
        return Assignment(
            rows=splits.training(fold),
            rows_in_an_epoch=splits.rows_in_training(fold),
            column=self.column,
            n=self.pool.n,
            seed=self.seed,
            is_bagged=self.pool.method == "bagging",
            row_chances=self.row_weights,
        )


class PackTrainer(Protocol):
    def train(self, pack: list[TrainingTask]) -> list[TrainedLearner | Failed]:
        """Returns a result for each task. All the tasks of a pack have the same pool and recipe."""


# Called in the training process with the workload, and the CPUs and GPUs of one trial.
WorkerFactory = Callable[[Workload, float, float], PackTrainer]


def rows_to_score(task: TrainingTask, splits: "Splits") -> dict[str, np.ndarray]:
    """Returns the validation and test rows whose outputs are banked. A part without rows is left out."""
    fold = task.learner.fold
    parts = {"validation": splits.held_out(fold)}
    if task.learner.can_be_exported:
        parts |= splits.tested_parts()
    return {part: rows for part, rows in parts.items() if len(rows)}


def describe_pack(pack: list[TrainingTask]) -> str:
    """Returns a name for logs and the dashboard, such as "N=3 learners 1-8, fold 2, tabular 5f0c11aa"."""
    numbers = {task.learner.index + 1 for task in pack}
    folds = {task.learner.fold + 1 for task in pack if task.learner.fold is not None}
    recipe = pack[0].recipe
    parts = [
        f"{pack[0].pool.title} {_span('learner', numbers)}",
        _span("fold", folds) if folds else "refit",
        f"{os.path.basename(recipe.network)} {recipe.name}",
    ]
    return ", ".join(parts)


def _span(noun: str, numbers: set[int]) -> str:
    return f"{noun} {min(numbers)}" if len(numbers) == 1 else f"{noun}s {min(numbers)}-{max(numbers)}"
