"""Whatever runs a plan's packs: Ray Tune in the product, and this process in tests and benchmarks."""

from collections.abc import Callable
from pathlib import Path
from typing import Protocol

import numpy as np

from ecoc_tune.data.shards import ShardedImages
from ecoc_tune.ensemble.pools import Failed
from ecoc_tune.planning.pack_queue import Cause, Pack
from ecoc_tune.spec.schema import Resources
from ecoc_tune.storage.results import Results
from ecoc_tune.training.featurizer import Featurizer
from ecoc_tune.training.tasks import TrainedLearner, Workload

Snapshot = Callable[[], Results | None]  # saves and returns the results, unless it did a moment ago


class Work(Protocol):
    """What an executor needs of a plan."""

    @property
    def is_finished(self) -> bool: ...

    def resize(self, slots: int) -> None: ...

    def next_pack(self) -> Pack | None: ...

    def record(self, pack: Pack, results: list[TrainedLearner | Failed]) -> None: ...

    def record_loss(self, pack: Pack, reason: str, cause: Cause) -> None: ...


class Executor(Protocol):
    def start(self) -> None:
        """Does the slow part of getting ready. Calling it early is optional."""

    def reserve(self, resources: Resources, *, sharing: int) -> None:
        """Refuses resources that can never be had. `sharing` is the most trials at once that could share GPUs."""

    def announce(self, run_folder: Path) -> None:
        """Is called once the run's folder exists."""

    def store_shards(self, images: ShardedImages) -> ShardedImages:
        """Decodes the images onto disk, and returns them as trials should get them."""

    def features(self, workload: Workload, featurizer: Featurizer) -> np.ndarray:
        """Returns the features [m, features] of every row."""

    def run(self, plan: Work, workload: Workload, snapshot: Snapshot) -> None:
        """Returns when the plan is finished."""
