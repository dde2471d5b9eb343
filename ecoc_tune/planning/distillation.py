"""What distilling trains: a student, and one network that trains as long on the labels alone."""

import hashlib
import logging

import numpy as np

from ecoc_tune.data.splits import Splits
from ecoc_tune.ensemble.pools import Failed, Fold, Pool
from ecoc_tune.errors import EcocTuneError
from ecoc_tune.planning.pack_queue import Cause, Pack, PackQueue
from ecoc_tune.spec.recipe import Recipe
from ecoc_tune.storage.bank import Bank
from ecoc_tune.training.description import Description
from ecoc_tune.training.tasks import TrainedLearner, TrainingTask

log = logging.getLogger(__name__)

_TIMES_LONGER = 4  # than one of the teacher's learners
_TITLES = {"student": "the student", "labels_alone": "its baseline, on the labels alone"}


class DistillationPlan:
    def __init__(self, teacher: Description, fold: Fold, splits: Splits, seed: int, bank: Bank) -> None:
        _, steps = teacher.recipes[0].batch_and_steps(splits.rows_in_training(fold))
        longer = teacher.recipes[0].model_copy(update={"epochs": None, "steps": _TIMES_LONGER * steps})
        student = _less_regularised(longer)
        n_classes = len(teacher.classes)

        def task(method: str, recipe: Recipe, name: str) -> TrainingTask:
            pool = Pool(method, n_classes, recipes=(name,))
            return TrainingTask(pool, pool.learner(0, fold), recipe, np.arange(n_classes), pool.seed(seed, 0))

        # Each teacher has a student of its own.
        what_it_teaches = teacher.model_dump_json(include={"code", "learner_weights", "class_bias", "temperature"})
        teacher_digest = hashlib.sha256(what_it_teaches.encode()).hexdigest()[:8]
        self.tasks = {
            "student": task("student", student, student.name + teacher_digest),
            "labels_alone": task("labels_alone", longer, longer.name),
        }
        self._bank = bank
        self._queue = PackQueue(pack_size=1)
        self._queue.add([task for task in self.tasks.values() if task.learner not in bank])

    @property
    def is_finished(self) -> bool:
        return not self._queue.unfinished

    def resize(self, slots: int) -> None:
        """Two trials need no pacing."""

    def next_pack(self) -> Pack | None:
        return self._queue.take()

    def record(self, pack: Pack, results: list[TrainedLearner | Failed]) -> None:
        for task, result in zip(pack, results, strict=True):
            title = _TITLES[task.pool.method]
            if isinstance(result, Failed):
                raise EcocTuneError(f"Could not train {title}: {result.reason}.")
            self._bank.add(
                task.learner, task.column, result.outputs, result.weights, seconds=result.seconds, for_comparison=True
            )
            self._queue.finish(task)
            log.info(f"Trained {title}.")

    def record_loss(self, pack: Pack, reason: str, cause: Cause) -> None:
        if not self._queue.retry(pack, cause):
            self.record(pack, [Failed(reason)])


def _less_regularised(recipe: Recipe) -> Recipe:
    """The synthetic examples regularise a student, and the teacher's probabilities are smooth already."""
    options = recipe.options
    if recipe.is_mlp and "dropout" in options:
        options = options | {"dropout": 0.0}
    weight_decay = recipe.weight_decay / _TIMES_LONGER
    return recipe.model_copy(
        update={"options": options, "label_smoothing": 0.0, "augment": [], "weight_decay": weight_decay}
    )
