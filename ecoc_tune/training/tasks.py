"""What a worker is asked to train, and what it sends back. This module does not import torch."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from ecoc_tune.ensemble.pools import Failed, Learner, Pool
from ecoc_tune.spec.recipe import Recipe
from ecoc_tune.training.description import Description

if TYPE_CHECKING:  # they would bring pandas to a model that only predicts
    from ecoc_tune.data.dataset import Dataset
    from ecoc_tune.data.splits import Splits

Weights = dict[str, np.ndarray]
Functions = Mapping[str, Callable[..., Any]]  # the functions that build users' own networks, by name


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


@dataclass(frozen=True)
class TrainedLearner:
    # Log-probabilities under "validation" and "test". Networks add their mean training loss in each epoch under
    # "loss_by_epoch", and boosted ones their predictions for the training rows under "train".
    outputs: dict[str, np.ndarray]
    weights: Weights
    seconds: float


class PackTrainer(Protocol):
    def train(self, pack: list[TrainingTask]) -> list[TrainedLearner | Failed]:
        """Returns a result for each task. All the tasks of a pack have the same pool and recipe."""


# Called in the training process with the workload, and the CPUs and GPUs of one trial.
WorkerFactory = Callable[[Workload, float, float], PackTrainer]


def ensemble_weights(trunk: Weights, learners: list[Weights]) -> Weights:
    """Returns all of an ensemble's tensors, named `trunk/...`, `0/...`, `1/...` and so on."""
    by_owner = {"trunk": trunk} | {str(index): weights for index, weights in enumerate(learners)}
    return {f"{owner}/{name}": tensor for owner, weights in by_owner.items() for name, tensor in weights.items()}


def weights_by_owner(weights: Weights) -> dict[str, Weights]:
    """Undoes `ensemble_weights`: returns the tensors under "trunk", "0", "1" and so on."""
    by_owner: dict[str, Weights] = {}
    for full_name, tensor in weights.items():
        owner, _, name = full_name.partition("/")
        by_owner.setdefault(owner, {})[name] = tensor
    return by_owner


def rows_to_score(task: TrainingTask, splits: "Splits") -> dict[str, np.ndarray]:
    """Returns the validation and test rows whose outputs are banked. A part without rows is left out."""
    fold = task.learner.fold
    parts = {"validation": splits.held_out(fold)}
    if task.learner.can_be_exported:
        parts["test"] = splits.test
    return {part: rows for part, rows in parts.items() if len(rows)}


def describe_pack(pack: list[TrainingTask]) -> str:
    """Returns a name for logs and the dashboard, such as "N=3 learners 1-8"."""
    numbers = sorted({task.learner.index + 1 for task in pack})
    learners = f"learner {numbers[0]}" if len(numbers) == 1 else f"learners {numbers[0]}-{numbers[-1]}"
    name = f"{pack[0].pool.title} {learners}"
    return f"{name}, refit" if pack[0].learner.fold is None else name
