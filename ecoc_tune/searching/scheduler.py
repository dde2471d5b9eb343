"""Turns requests for learners into packs of training tasks, and banks the results."""

import dataclasses
import logging
from collections.abc import Iterable, Sequence

from ecoc_tune.ensemble.codes import Codebook
from ecoc_tune.ensemble.pools import Ensemble, Failed, Fold, Learner, Pool
from ecoc_tune.inputs.splits import Splits
from ecoc_tune.learners.assignment import TrainedLearner
from ecoc_tune.learners.recipe import Problem
from ecoc_tune.learners.tasks import TrainingTask, describe_pack
from ecoc_tune.runs.bank import Bank
from ecoc_tune.runs.folder import Manifest
from ecoc_tune.searching.baselines import boosting_weights
from ecoc_tune.searching.pack_queue import PackQueue
from ecoc_tune.space.keys import MAX_LEARNERS

log = logging.getLogger(__name__)

_SECONDS_THAT_REPAY_A_TRIAL = 4

Requests = dict[Learner, Pool]  # learners to train, each with its pool


class Scheduler:
    def __init__(
        self,
        manifest: Manifest,
        splits: Splits,
        bank: Bank,
        failures: dict[Learner, Failed],
        folds: int,
        problem: Problem,
    ) -> None:
        """`failures` are those that another try would not mend. New ones are added to it."""
        assert manifest.resolved.resources.pack
        self.queue = PackQueue(manifest.resolved.resources.pack, folds, self._largest_pack)
        self.failures = failures
        self._manifest = manifest
        self._splits = splits
        self._problem = problem
        self._bank = bank
        self._codebooks: dict[str, Codebook] = {}
        self._for_comparison: set[Learner] = set()

    def first_failure(self, pool: Pool, *, in_refit: bool = False) -> int:
        """Returns the index of the pool's first failed learner. The pool ends there."""
        indices = [
            learner.index
            for learner in self.failures
            if (learner.fold is None) == in_refit and learner == pool.learner(learner.index, learner.fold)
        ]
        return min(indices, default=MAX_LEARNERS)

    def is_before_any_failure(self, pool: Pool, learner: Learner) -> bool:
        return learner.index < self.first_failure(pool, in_refit=learner.fold is None)

    def missing(self, ensembles: Iterable[Ensemble], folds: Sequence[Fold]) -> Requests:
        """Returns the learners of these ensembles that are not banked, and can be trained now."""
        requests: Requests = {}
        for ensemble in ensembles:
            pool = ensemble.pool
            for fold in folds:
                length = min(ensemble.size, self.first_failure(pool, in_refit=fold is None))
                absent = [learner for learner in Ensemble(pool, length).learners([fold]) if learner not in self._bank]
                if pool.method == "boosting":  # each of its learners needs those before it
                    absent = absent[:1]
                requests |= dict.fromkeys(absent, pool)
        return requests

    def request(self, requests: Requests, *, for_comparison: bool = False) -> None:
        """Queues the learners that are not on their way already. Those `for_comparison` are outside the budget."""
        new = {learner: pool for learner, pool in requests.items() if learner not in self.queue.unfinished}
        if not new:
            return
        recipes = self._bank.recipes(self._manifest.recipes)
        tasks = []
        for learner, pool in new.items():
            row_weights = None
            if pool.method == "boosting" and learner.index > 0:
                _, row_weights = boosting_weights(self._bank, Ensemble(pool, learner.index), learner.fold, self._splits)
            column = self._codebook(pool).column(learner.index)
            seed = pool.seed(self._manifest.resolved.seed, learner.index)
            tasks.append(TrainingTask(pool, learner, recipes[learner.recipe], column, seed, row_weights))
        self.queue.add(tasks)
        if for_comparison:
            self._for_comparison.update(new)

    def record(self, task: TrainingTask, result: TrainedLearner | Failed) -> None:
        learner = task.learner
        if isinstance(result, Failed):
            if self.is_before_any_failure(task.pool, learner):
                log.warning(f"{describe_pack([task])} failed, so its pool ends there: {result.reason}.")
            self._bank.add_failure(learner, result)
            self.failures[learner] = result
            self.queue.cancel(task.pool, learner)
        else:
            replaced = self._bank.entries.get(learner)
            self._bank.add(
                learner,
                task.column,
                result.outputs,
                result.weights,
                seconds=result.seconds,
                for_comparison=replaced.for_comparison if replaced else learner in self._for_comparison,
            )
        self.queue.finish(task)

    def _largest_pack(self, task: TrainingTask) -> int:
        """A mix's recipes differ widely in cost, so each has a pack size of its own, unless the user set one."""
        manifest = self._manifest
        if not manifest.makes_a_mix or manifest.given.resources.pack:
            return MAX_LEARNERS
        cost = task.recipe.cost(dataclasses.replace(self._problem, n_classes=task.pool.n))
        if cost.seconds and not cost.trains_in_packs:  # they are trained in turn, so a large pack needs no more memory
            return max(cost.pack_size(), int(_SECONDS_THAT_REPAY_A_TRIAL / cost.seconds))
        return cost.pack_size()

    def _codebook(self, pool: Pool) -> Codebook:
        if pool.name not in self._codebooks:
            entries = self._bank.entries.items()
            stored = {learner.index: entry.column for learner, entry in entries if learner.pool == pool.name}
            n_classes = len(self._manifest.classes)
            self._codebooks[pool.name] = Codebook(pool, n_classes, self._manifest.resolved.seed, stored)
        return self._codebooks[pool.name]
