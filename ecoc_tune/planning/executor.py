"""Whatever runs a plan's packs: Ray Tune in the product, and this process in tests and benchmarks."""

from collections.abc import Callable
from pathlib import Path
from typing import Protocol

import numpy as np

from ecoc_tune.planning.plan import Plan
from ecoc_tune.spec.schema import Resources
from ecoc_tune.storage.results import Results
from ecoc_tune.training.featurizer import Featurizer
from ecoc_tune.training.orders import Workload

Snapshot = Callable[[], Results | None]  # saves and returns the results, unless it did a moment ago


class Executor(Protocol):
    def start(self) -> None:
        """The slow part of getting ready, for a caller who has time to spare."""

    def reserve(self, resources: Resources, *, small_networks: bool) -> None:
        """Refuses what can never be had."""

    def announce(self, run_folder: Path) -> None:
        """The run has begun there."""

    def features(self, workload: Workload, featurizer: Featurizer) -> np.ndarray:
        """[m, features] for every row."""

    def run(self, plan: Plan, workload: Workload, snapshot: Snapshot) -> None:
        """Returns when the plan is finished."""
