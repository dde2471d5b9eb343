"""Whatever runs a plan's packs: Ray Tune in the product, and this process in tests and benchmarks."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import numpy as np

from ecoc_tune.encoders.encoder import LoadedEncoder
from ecoc_tune.ensemble.pools import Failed
from ecoc_tune.errors import EcocTuneError
from ecoc_tune.inputs.blocks import Blocks
from ecoc_tune.inputs.input_format import InputFormat
from ecoc_tune.learners.assignment import TrainedLearner
from ecoc_tune.learners.tasks import TrainingTask, Workload, describe_pack
from ecoc_tune.runs.bank import Bank
from ecoc_tune.runs.results import InTraining
from ecoc_tune.searching.observer import Observer
from ecoc_tune.searching.pack_queue import Cause, Pack, PackQueue
from ecoc_tune.space.keys import Resources

log = logging.getLogger(__name__)


class Work(Protocol):
    """What an executor needs of a plan."""

    @property
    def is_finished(self) -> bool: ...

    def resize(self, slots: int) -> None: ...

    def next_pack(self) -> Pack | None: ...

    def record(self, pack: Pack, results: list[TrainedLearner | Failed]) -> None: ...

    def record_loss(self, pack: Pack, reason: str, cause: Cause) -> None: ...


class Executor(Observer, ABC):
    in_training: list[InTraining] = []  # as of the latest `on_step`

    def start(self) -> None:
        """Does the slow part of getting ready. Calling it early is optional."""

    def reserve(self, resources: Resources, *, sharing: int) -> None:
        """Refuses resources that can never be had. `sharing` is the most trials at once that could share GPUs."""

    @abstractmethod
    def placed(self, blocks: Blocks) -> Blocks:
        """Returns the blocks as trials should get them. Those that lie in shards are decoded onto disk."""

    @abstractmethod
    def features(
        self, loaded: LoadedEncoder, input_format: InputFormat, block: Any, pieces: list[np.ndarray]
    ) -> Iterator[np.ndarray]:
        """Yields the features of each piece of the block's row numbers, in order."""

    @abstractmethod
    def run(self, plan: Work, workload: Workload, on_step: Callable[[], None]) -> None:
        """Returns when the plan is finished. `on_step` is called often."""


class TaskList:
    """It trains those of its tasks that the bank lacks."""

    def __init__(self, tasks: list[TrainingTask], bank: Bank, pack_size: int = 1, folds: int = 1) -> None:
        self._bank = bank
        self._queue = PackQueue(pack_size, folds)
        self._queue.add([task for task in tasks if task.learner not in bank])

    @property
    def is_finished(self) -> bool:
        return not self._queue.unfinished

    def resize(self, slots: int) -> None:
        """There is nothing to pace."""

    def next_pack(self) -> Pack | None:
        return self._queue.take()

    def record(self, pack: Pack, results: list[TrainedLearner | Failed]) -> None:
        for task, result in zip(pack, results, strict=True):
            if isinstance(result, Failed):
                raise EcocTuneError(f"Could not train {describe_pack([task])}: {result.reason}.")
            self._bank.add(
                task.learner, task.column, result.outputs, result.weights, seconds=result.seconds, for_comparison=True
            )
            self._queue.finish(task)
        log.info(f"Trained {describe_pack(pack)}; {len(self._queue.unfinished)} to go.")

    def record_loss(self, pack: Pack, reason: str, cause: Cause) -> None:
        if not self._queue.retry(pack, cause):
            self.record(pack, [Failed(reason)] * len(pack))
