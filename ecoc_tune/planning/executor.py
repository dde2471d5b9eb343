"""Whatever runs a plan's packs: Ray Tune in the product, and this process in tests and benchmarks."""

from collections.abc import Callable
from pathlib import Path
from typing import Protocol

import numpy as np

from ecoc_tune.ensemble.pools import Failed
from ecoc_tune.planning.pack_queue import Cause
from ecoc_tune.spec.schema import Resources
from ecoc_tune.storage.results import Results
from ecoc_tune.training.featurizer import Featurizer
from ecoc_tune.training.orders import Order, Trained, Workload

Snapshot = Callable[[], Results | None]  # saves and returns the results, unless it did a moment ago


class Work(Protocol):
    """What an executor needs of a plan."""

    @property
    def is_finished(self) -> bool: ...

    def resize(self, slots: int) -> None: ...

    def next_pack(self) -> list[Order] | None: ...

    def record(self, pack: list[Order], results: list[Trained | Failed]) -> None: ...

    def record_loss(self, pack: list[Order], reason: str, cause: Cause) -> None: ...


class Executor(Protocol):
    def start(self) -> None:
        """The slow part of getting ready, for a caller who has time to spare."""

    def reserve(self, resources: Resources, *, sharing: int) -> None:
        """Refuses what can never be had. `sharing` is the most trials at once that could share GPUs."""

    def announce(self, run_folder: Path) -> None:
        """The run has begun there."""

    def features(self, workload: Workload, featurizer: Featurizer) -> np.ndarray:
        """[m, features] for every row."""

    def run(self, plan: Work, workload: Workload, snapshot: Snapshot) -> None:
        """Returns when the plan is finished."""
