"""What a worker is asked to train, and what it sends back. Needs no torch."""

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
Functions = Mapping[str, Callable[..., Any]]  # users' networks that are at hand, by name


@dataclass(frozen=True)
class Workload:
    """What all the trials of a search share. It reaches each node once."""

    dataset: "Dataset"
    pretrained: dict[str | None, Weights] = field(default_factory=dict)  # by a recipe's `weights_digest`
    functions: Functions = field(default_factory=dict)
    teacher: tuple[Description, Weights] | None = None  # of a student

    def worker(self, cpus: float, gpus: float) -> "Method":
        """Made in the process that trains, which alone needs torch."""
        from ecoc_tune.training.worker import Worker

        return Worker(self, cpus, gpus)


@dataclass(frozen=True)
class Order:
    """One learner to train."""

    pool: Pool
    learner: Learner
    recipe: Recipe
    column: np.ndarray  # [K] meta-class of each class
    seed: int
    row_weights: np.ndarray | None = None  # boosting's emphasis on each training row


@dataclass(frozen=True)
class Trained:
    outputs: dict[str, np.ndarray]  # log-probabilities under "validation" and "test"; boosting adds "train"
    weights: Weights
    seconds: float


class Method(Protocol):
    """Whatever can be trained."""

    def train(self, pack: list[Order]) -> list[Trained | Failed]:
        """`pack` holds learners of one pool and one recipe."""


def scored_parts(order: Order, splits: "Splits") -> dict[str, np.ndarray]:
    """Of the folds, only the first can be shipped, and so tested."""
    fold = order.learner.fold
    parts = {"validation": splits.held_out(fold), "test": splits.test[: 0 if fold else None]}
    return {part: rows for part, rows in parts.items() if len(rows)}


def describe(pack: list[Order]) -> str:
    first, last = (end(order.learner.index for order in pack) + 1 for end in (min, max))
    return (
        f"{pack[0].pool.title} "
        + (f"learner {first}" if first == last else f"learners {first}-{last}")
        + ", refit" * (pack[0].learner.fold is None)
    )
