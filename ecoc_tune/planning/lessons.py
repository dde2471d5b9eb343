"""The work of distilling: a student, and one network that trains as long on the labels alone."""

import hashlib
import logging

import numpy as np

from ecoc_tune.data.splits import Splits
from ecoc_tune.ensemble.pools import Failed, Fold, Pool
from ecoc_tune.errors import EcocTuneError
from ecoc_tune.planning.pack_queue import Cause, PackQueue
from ecoc_tune.storage.bank import Bank
from ecoc_tune.training.description import Description
from ecoc_tune.training.orders import Order, Trained

log = logging.getLogger(__name__)

_LONGER = 4  # than one of the teacher's learners


class Lessons:
    def __init__(self, teacher: Description, fold: Fold, splits: Splits, seed: int, bank: Bank) -> None:
        first, n_classes = teacher.recipes[0], len(teacher.classes)
        steps = _LONGER * first.batch_and_steps(splits.rows_in_training(fold))[1]
        alone = first.model_copy(update={"epochs": None, "steps": steps})
        # The made rows regularise, and the teacher's probabilities are already smooth.
        options = alone.options | {"dropout": 0.0} if alone.stacks and "dropout" in alone.options else alone.options
        eased = {
            "options": options,
            "label_smoothing": 0.0,
            "augment": [],
            "weight_decay": alone.weight_decay / _LONGER,
        }
        digest = hashlib.sha256(teacher.model_dump_json(exclude={"recipes", "label"}).encode()).hexdigest()[:8]
        self.orders, self._bank, self._queue = {}, bank, PackQueue(1)
        for method, recipe, suffix in (
            ("student", alone.model_copy(update=eased), digest),
            ("labels_alone", alone, ""),
        ):
            pool = Pool(method, n_classes, recipes=(recipe.name + suffix,))
            self.orders[method] = Order(pool, pool.learner(0, fold), recipe, np.arange(n_classes), pool.seed(seed, 0))
        self._queue.add([order for order in self.orders.values() if order.learner not in bank])

    @property
    def is_finished(self) -> bool:
        return not self._queue.unfinished

    def resize(self, slots: int) -> None:
        """Two trials need no pacing."""

    def next_pack(self) -> list[Order] | None:
        return self._queue.take() if self._queue else None

    def record(self, pack: list[Order], results: list[Trained | Failed]) -> None:
        (order,), (result,) = pack, results
        title = "the student" if order.pool.method == "student" else "its rival, on the labels alone"
        if isinstance(result, Failed):
            raise EcocTuneError(f"Could not train {title}: {result.reason}.")
        self._bank.add(
            order.learner, order.column, result.outputs, result.weights, seconds=result.seconds, for_comparison=True
        )
        self._queue.finish(order)
        log.info(f"Trained {title}.")

    def record_loss(self, pack: list[Order], reason: str, cause: Cause) -> None:
        if not self._queue.retry(pack, cause):
            self.record(pack, [Failed(reason)])
