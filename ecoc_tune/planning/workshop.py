"""Turns wanted learners into packs of orders, and banks what comes back."""

import logging

from ecoc_tune.data.splits import Splits
from ecoc_tune.ensemble.codes import Codebook
from ecoc_tune.ensemble.pools import Ensemble, Failed, Learner, Pool
from ecoc_tune.planning.boosting import boosting_weights
from ecoc_tune.planning.budget import Pace
from ecoc_tune.planning.pack_queue import PackQueue
from ecoc_tune.planning.stages import Wanted
from ecoc_tune.spec.schema import MAX_LEARNERS
from ecoc_tune.storage.bank import Bank
from ecoc_tune.storage.run_folder import Manifest
from ecoc_tune.training.orders import Order, Trained, describe

log = logging.getLogger(__name__)


class Workshop:
    def __init__(self, manifest: Manifest, splits: Splits, bank: Bank, failures: dict[Learner, Failed]) -> None:
        assert manifest.resolved.resources.pack
        self._manifest, self._splits, self._bank, self.failures = manifest, splits, bank, failures
        self.queue = PackQueue(manifest.resolved.resources.pack, manifest.folds)
        self.pace = Pace(len(bank), sum(entry.seconds for entry in bank.entries.values()))
        self._codebooks: dict[str, Codebook] = {}
        self._for_comparison: set[Learner] = set()

    def first_failure(self, pool: Pool, *, in_refit: bool = False) -> int:
        """A pool ends there."""
        failed = (one for one in self.failures if (one.fold is None) == in_refit)
        return min((one.index for one in failed if one == pool.learner(one.index, one.fold)), default=MAX_LEARNERS)

    def possible(self, wanted: Wanted) -> Wanted:
        kinds = {(pool, learner.fold is None) for pool, learner in wanted}
        ends = {(pool, in_refit): self.first_failure(pool, in_refit=in_refit) for pool, in_refit in kinds}
        return [(pool, learner) for pool, learner in wanted if learner.index < ends[pool, learner.fold is None]]

    def order(self, wanted: Wanted, *, for_comparison: bool = False) -> None:
        new = [one for one in dict.fromkeys(self.possible(wanted)) if one[1] not in self.queue.unfinished]
        recipes = self._bank.recipes(self._manifest.recipes) if new else {}
        orders = []
        for pool, learner in new:
            emphasis = None
            if pool.method == "boosting" and learner.index > 0:
                _, emphasis = boosting_weights(self._bank, Ensemble(pool, learner.index), learner.fold, self._splits)
            column, seed = (
                self._codebook(pool).column(learner.index),
                pool.seed(self._manifest.resolved.seed, learner.index),
            )
            orders.append(Order(pool, learner, recipes[learner.recipe], column, seed, emphasis))
        self.queue.add(orders)
        self._for_comparison |= {learner for _, learner in new if for_comparison}

    def record(self, order: Order, result: Trained | Failed) -> None:
        learner = order.learner
        if isinstance(result, Failed):
            if self.possible([(order.pool, learner)]):
                log.warning(f"{describe([order])} failed, so its pool ends there: {result.reason}.")
            self._bank.add_failure(learner, result)
            self.failures[learner] = result
            self.queue.cancel(order.pool, learner)
        else:
            old = self._bank.entries.get(learner)
            for_comparison = old.for_comparison if old else learner in self._for_comparison
            self._bank.add(
                learner,
                order.column,
                result.outputs,
                result.weights,
                seconds=result.seconds,
                for_comparison=for_comparison,
            )
            self.pace.note(result.seconds)
        self.queue.finish(order)

    def _codebook(self, pool: Pool) -> Codebook:
        if pool.name not in self._codebooks:
            stored = {one.index: entry.column for one, entry in self._bank.entries.items() if one.pool == pool.name}
            self._codebooks[pool.name] = Codebook(
                pool, len(self._manifest.classes), self._manifest.resolved.seed, stored
            )
        return self._codebooks[pool.name]
