"""The one owner of a search's state: it decides which learners to train, and banks those that come back."""

import logging
import time
from pathlib import Path
from typing import Literal

from ecoc_tune.data.splits import Splits
from ecoc_tune.ensemble.codes import Codebook
from ecoc_tune.ensemble.pools import Ensemble, Failed, Learner, Pool
from ecoc_tune.errors import InputError
from ecoc_tune.planning.aggregator import Aggregator
from ecoc_tune.planning.boosting import boosting_weights
from ecoc_tune.planning.budget import Pace, why_it_ended
from ecoc_tune.planning.curves import forecast_pools
from ecoc_tune.planning.grid import Grid
from ecoc_tune.planning.pack_queue import Cause, PackQueue
from ecoc_tune.planning.stages import FOLLOW_UPS, Wanted
from ecoc_tune.planning.strategies import STRATEGIES, Situation
from ecoc_tune.planning.study import SearchStudy
from ecoc_tune.storage.bank import Bank
from ecoc_tune.storage.results import Ledger
from ecoc_tune.storage.run_folder import Manifest
from ecoc_tune.training.orders import Order, Trained, describe

log = logging.getLogger(__name__)

Stage = Literal["pools", "baselines", "test"]
POOLS_WITH_WEIGHTS = 3


class Plan:
    """Call `begin`, then `next_pack` for each free slot and `record` for each result, until `is_finished`."""

    def __init__(
        self,
        manifest: Manifest,
        grid: Grid,
        splits: Splits,
        bank: Bank,
        ledger: Ledger,
        failures: dict[Learner, Failed],
    ) -> None:
        """`failures` are those that another try would not mend. Nothing is written before `begin`."""
        self.space, self.grid, self.splits, self.bank, self.ledger = manifest.resolved, grid, splits, bank, ledger
        assert self.space.resources.pack and self.space.budget.trainings
        self.stage: Stage = "pools"
        self.failures = failures
        self.aggregator = Aggregator(bank, grid, splits, self.space)
        self._manifest, self._recipes = manifest, {recipe.name: recipe for recipe in manifest.recipes}
        self._pack_size, self._queue = self.space.resources.pack, PackQueue(self.space.resources.pack)
        self._pace = Pace(len(bank), sum(entry.seconds for entry in bank.entries.values()))
        self._codebooks: dict[str, Codebook] = {}
        self._last_tick = time.monotonic()
        self._pools = {n: grid.pool(n, manifest.rotation) for n in [*grid.sizes, grid.n_classes]}
        self._planned = {n: self._length_so_far(n) for n in self._pools}
        self._queued = dict.fromkeys(self._pools, 0)
        # Learners of earlier spaces have been paid for; those that `compare` trained are free.
        in_plan = [bank[learner] for _, learner in self._planned_learners() if learner in bank]
        outside = bank.searched() - sum(not entry.for_comparison for entry in in_plan)
        self._trainings = self.space.budget.trainings - outside
        for n in grid.sizes:
            self._planned = self._situation(self._trainings).lengthened(self._planned, n, 0)
        for n, pool in self._pools.items():
            self.aggregator.update(pool, self._planned[n])
        needed = self._situation(self._trainings).least_cost()
        if needed > max(self._trainings, sum(self._planned.values())):
            raise InputError(
                f"budget.trainings should be at least {needed + outside}, for the smallest point of "
                f"the space and its baseline; got {self.space.budget.trainings}."
            )

    @property
    def is_finished(self) -> bool:
        return self.stage == "test"

    @property
    def has_work(self) -> bool:
        return not self.ledger.ended_because or bool(self._lacking(self._planned_learners()) or self._follow_ups())

    @property
    def seconds(self) -> float:
        return self.ledger.seconds + time.monotonic() - self._last_tick

    def pick(self) -> Ensemble | None:
        return self.aggregator.pick(self._first_failure(self._pools[self.grid.n_classes]))

    def work_left(self) -> tuple[int, float | None]:
        """The most learners that may still be trained, and the seconds that they would take."""
        most = min(self._allowance(), sum(map(self._first_failure, self._pools.values())))
        unplanned = 0 if self.ledger.ended_because else max(most - sum(self._planned.values()), 0)
        left = len(self._queue.unfinished) + unplanned
        return left, self._pace.seconds_for(left)

    def begin(self, journal: Path) -> None:
        self.bank.tidy(self.failures)
        self._study = SearchStudy(journal, self.space, self.grid)
        for n, sizes in self.grid.sizes.items():
            candidates = self.aggregator.candidates[self._pools[n]]
            self._study.seed(candidates[: max((size for size in sizes if size <= len(candidates)), default=0)])
        if not self.has_work:
            self._advance()

    def resize(self, slots: int) -> None:
        self._pace.slots = max(slots, 1)

    def next_pack(self) -> list[Order] | None:
        """None when there is nothing to start until more results are in."""
        if not self._queue:
            self._advance()
        return self._queue.take() if self._queue else None

    def record(self, pack: list[Order], results: list[Trained | Failed]) -> None:
        pool = pack[0].pool
        is_searched = self._pools.get(pool.n) == pool
        for order, result in zip(pack, results, strict=True):
            if isinstance(result, Failed):
                self._record_failure(order, result)
            else:
                self._record_learner(order, result, is_searched and order.learner.index < self._planned[pool.n])
            self._queue.finish(order)
        if is_searched:
            self.aggregator.update(pool, self._planned[pool.n])
            self._study.tell_scored(self.aggregator.candidates[pool])
        if self.space.keep_weights == "best":
            self._drop_weights_of_outsiders()

    def record_loss(self, pack: list[Order], reason: str, cause: Cause) -> None:
        """For a trial that came back with no results at all."""
        if pack[0].learner.index < self._first_failure(pack[0].pool) and self._queue.retry(pack, cause):
            smaller = " in smaller packs" if cause == "memory" and len(pack) > 1 else ""
            log.info(f"{describe(pack)}: {reason}; trying again{smaller}.")
        else:
            self.record(pack, [Failed(reason)] * len(pack))

    def _advance(self) -> None:
        """Fills the queue, moving on through the stages as each one ends."""
        if self.stage == "pools":
            self._grow_pools()
            if self._queue.unfinished:
                return  # the pick may yet move
        due = self._follow_ups()
        for wanted in due.values():
            self._enqueue(wanted)
        self.stage = next(iter(due), self.stage if self._queue.unfinished else "test")  # type: ignore[arg-type]
        if self.is_finished:
            self._study.fail_open_points()
            if self.space.keep_weights == "best" and (pick := self.pick()):
                plain = Ensemble(self._pools[self.grid.n_classes], pick.size)
                self.bank.keep_weights([*pick.learners([0]), *plain.learners([0])])

    def _grow_pools(self) -> None:
        self._enqueue_planned()
        while not self._queue and not self.ledger.ended_because:
            now, unfinished = self._situation(self._allowance()), len(self._queue.unfinished)
            # On a large cluster, the whole budget could otherwise be spent before any result is in.
            if not now.covers_grid and unfinished >= max(now.trainings / 3, 2 * min(self._pace.slots, 8)):
                return
            step = STRATEGIES[self.space.strategy](now)
            if isinstance(step, tuple):
                self._planned = now.lengthened(self._planned, *step)
                self._study.open(*step)
                self._enqueue_planned()
            elif unfinished:
                return
            else:
                self.ledger.lengths = self._planned
                self.ledger.ended_because = why_it_ended(
                    step,
                    self.space.budget,
                    short_of_time=now.trainings < self._trainings,
                    has_failures=bool(self.failures),
                )

    def _situation(self, trainings: int) -> Situation:
        return Situation(
            self.grid,
            self._planned,
            longest={n: self._first_failure(pool) for n, pool in self._pools.items()},
            curves={n: curve for n in self.grid.sizes if (curve := self.aggregator.curves.get(self._pools[n]))},
            trainings=trainings,
            pack_size=self._pack_size,
            may_stop_early=self._manifest.given.budget.trainings is None,
        )

    def _allowance(self) -> int:
        if self.space.budget.time is None:
            return self._trainings
        done = sum(self._planned.values()) - len(self._queue.unfinished)
        more = self._pace.learners_within(self.space.budget.time - self.seconds, if_unknown=self._trainings)
        return min(self._trainings, done + more)

    def _length_so_far(self, n: int) -> int:
        """Learners that `compare` added to a pool are not the search's, and so cannot move the pick."""
        pool = self._pools[n]
        searched = [learner for learner, entry in self.bank.entries.items() if not entry.for_comparison]
        known = [one.index + 1 for one in [*searched, *self.bank.damaged.values()] if one == pool.learner(one.index)]
        return min(max([*known, self.ledger.lengths.get(n, 0)]), self.grid.most_learners)

    def _planned_learners(self) -> Wanted:
        return [(pool, pool.learner(i)) for n, pool in self._pools.items() for i in range(self._planned[n])]

    def _follow_ups(self) -> dict[str, Wanted]:
        pick = self.pick()
        wanted = {name: self._possible(stage(pick, self._manifest, self.bank)) for name, stage in FOLLOW_UPS if pick}
        return {name: learners for name, learners in wanted.items() if learners}

    def _possible(self, wanted: Wanted) -> Wanted:
        ends = {pool: self._first_failure(pool) for pool in {pool for pool, _ in wanted}}
        return [(pool, learner) for pool, learner in wanted if learner.index < ends[pool]]

    def _lacking(self, wanted: Wanted) -> Wanted:
        return self._possible([(pool, learner) for pool, learner in wanted if learner not in self.bank])

    def _enqueue_planned(self) -> None:
        # The baseline goes last: the other pools' results are what the next proposal waits for.
        for n, pool in sorted(self._pools.items(), key=lambda item: item[0] == self.grid.n_classes):
            if (start := self._queued[n]) < self._planned[n]:
                self._enqueue(self._lacking([(pool, pool.learner(i)) for i in range(start, self._planned[n])]))
                self._queued[n] = self._planned[n]
                self.aggregator.update(pool, self._planned[n])
                self._study.tell_scored(self.aggregator.candidates[pool])

    def _enqueue(self, wanted: Wanted) -> None:
        self._queue.add([self._order(*one) for one in wanted if one[1] not in self._queue.unfinished])

    def _order(self, pool: Pool, learner: Learner) -> Order:
        if pool.name not in self._codebooks:
            stored = {one.index: entry.column for one, entry in self.bank.entries.items() if one.pool == pool.name}
            self._codebooks[pool.name] = Codebook(pool, self.grid.n_classes, self.space.seed, stored)
        column, seed = self._codebooks[pool.name].column(learner.index), pool.seed(self.space.seed, learner.index)
        is_boosted = pool.method == "boosting" and learner.index > 0
        emphasis = boosting_weights(self.bank, Ensemble(pool, learner.index), self.splits)[1] if is_boosted else None
        return Order(pool, learner, self._recipes[learner.recipe], column, seed, emphasis)

    def _record_learner(self, order: Order, trained: Trained, is_planned: bool) -> None:
        old = self.bank.entries.get(order.learner)
        self.bank.add(
            order.learner,
            order.column,
            trained.outputs,
            trained.weights,
            seconds=trained.seconds,
            for_comparison=old.for_comparison if old else not is_planned,
        )
        self._pace.learners += 1
        self._pace.seconds += trained.seconds
        if old:
            self.ledger.retrained += 1
            self.aggregator.forget(order.pool)

    def _record_failure(self, order: Order, failed: Failed) -> None:
        if order.learner.index < self._first_failure(order.pool):
            log.warning(f"{describe([order])} failed, so its pool ends there: {failed.reason}.")
        self.bank.add_failure(order.learner, failed)
        self.failures[order.learner] = failed
        self._queue.cancel(order.pool, order.learner.index)

    def _first_failure(self, pool: Pool) -> int:
        failed = [one.index for one in self.failures if one == pool.learner(one.index, one.fold)]
        return min([*failed, self.grid.most_learners])

    def _drop_weights_of_outsiders(self) -> None:
        """Should a dropped pool become the pick after all, its learners are trained again."""
        now = self._situation(self._trainings)
        expected, _ = forecast_pools(self.grid.shortest, now.curves, now.planned, now.horizon)
        promising = sorted((n for n in expected if self._planned[n]), key=expected.__getitem__)[:POOLS_WITH_WEIGHTS]
        names = {self._pools[n].name for n in [*promising, self.grid.n_classes]}
        names |= {learner.pool for learner in self._queue.unfinished} & {pool.name for pool in self._pools.values()}
        if pick := self.pick():
            names.add(pick.pool.name)
        self.bank.keep_weights([learner for learner in self.bank.entries if learner.pool in names])
