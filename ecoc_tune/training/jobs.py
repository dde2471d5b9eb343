"""What a worker is asked to train, and what it sends back. Needs no torch."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from ecoc_tune.data.dataset import Dataset
from ecoc_tune.ensemble.codes import Pool
from ecoc_tune.training.recipes import Blueprint

if TYPE_CHECKING:
    from ecoc_tune.training.trainer import Trainer


@dataclass(frozen=True)
class Workload:
    """What all the trials of a search share. It reaches each node once."""

    dataset: Dataset
    blueprints: list[Blueprint]  # learner j of every pool has network j, in rotation
    pretrained: dict[int, dict[str, np.ndarray]] = field(default_factory=dict)  # by blueprint
    functions: dict[str, Callable[..., Any]] = field(default_factory=dict)  # users' networks

    def trainer(self, cpus: float, gpus: float) -> "Trainer":
        """For a worker process that has these resources to itself."""
        import torch

        from ecoc_tune.training.trainer import Trainer

        torch.set_num_threads(max(1, int(cpus)))
        return Trainer(self, torch.device("cuda" if gpus and torch.cuda.is_available() else "cpu"), gpus)


@dataclass(frozen=True)
class Job:
    """One learner to train."""

    pool: Pool
    index: int
    column: np.ndarray  # [K] meta-class of each class
    seed: int
    row_weights: np.ndarray | None = None  # boosting's emphasis on each training row


@dataclass(frozen=True)
class Trained:
    outputs: dict[str, np.ndarray]  # log-probabilities under "validation" and "test"; boosting adds "train"
    weights: dict[str, np.ndarray]
    seconds: float


@dataclass(frozen=True)
class Failed:
    reason: str
    diverged: bool = False  # the same settings would diverge again; other failures may pass


def describe(jobs: list[Job]) -> str:
    first, last = jobs[0].index + 1, jobs[-1].index + 1
    return f"{jobs[0].pool.title} " + (f"learner {first}" if first == last else f"learners {first}-{last}")
