"""A plan whose trainings are all known at the start, as those of distilling and auditing are."""

import logging

from ecoc_tune.ensemble.pools import Failed
from ecoc_tune.errors import EcocTuneError
from ecoc_tune.planning.pack_queue import Cause, Pack, PackQueue
from ecoc_tune.storage.bank import Bank
from ecoc_tune.training.tasks import TrainedLearner, TrainingTask, describe_pack

log = logging.getLogger(__name__)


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
