"""Decides which learners to train next, and banks those that come back."""

import logging
import time
from pathlib import Path

from ecoc_tune.data.splits import Splits
from ecoc_tune.ensemble.codes import Codebook, Pool
from ecoc_tune.planning.aggregator import Aggregator
from ecoc_tune.planning.boosting import boosting_weights
from ecoc_tune.planning.budget import SearchBudget
from ecoc_tune.planning.grid import Grid
from ecoc_tune.planning.judging import baseline_ensemble
from ecoc_tune.planning.ledger import Failure, Ledger
from ecoc_tune.planning.pack_queue import Cause, PackQueue
from ecoc_tune.planning.sampler import ForecastSampler, Point
from ecoc_tune.planning.study import SearchStudy
from ecoc_tune.spec.schema import SearchSpace
from ecoc_tune.storage.bank import Bank
from ecoc_tune.training.jobs import Failed, Job, Trained, describe

log = logging.getLogger(__name__)

_POOLS_WITH_WEIGHTS = 3


class Planner:
    """Call `next_pack` for each free slot and `record` for each result, until `is_finished`."""

    def __init__(
        self, space: SearchSpace, grid: Grid, splits: Splits, bank: Bank, ledger: Ledger, *, may_stop_early: bool
    ) -> None:
        """`space` has its defaults filled in."""
        assert space.resources.pack and space.budget.trainings
        self.space, self.grid, self.splits, self.bank, self.ledger = space, grid, splits, bank, ledger
        self.aggregator = Aggregator(bank, grid, splits, space)
        self.queue = PackQueue(space.resources.pack)
        self._sampler = ForecastSampler(
            grid,
            self.aggregator.curve,
            resolution=self.aggregator.resolution,
            pack_size=space.resources.pack,
            trainings=space.budget.trainings,
            in_order=space.strategy == "grid",
            may_stop_early=may_stop_early,
        )
        self._codebooks: dict[Pool, Codebook] = {}
        self._queued_up_to: dict[Pool, int] = {}
        self._last_tick = time.monotonic()
        for pool in self._sampler.planned:
            known = [*bank.of(pool), *(index for name, index in bank.damaged.values() if name == pool.name)]
            self._sampler.planned[pool] = min(max(known, default=-1) + 1, grid.most_learners)
            self._end_at_first_failure(pool)
            self.aggregator.update(pool)
        self._sampler.plan_baseline()
        self.budget = SearchBudget(space.budget, self._sampler, bank)
        if ledger.learners_at_end != self.bank.searched():
            ledger.ended_because = None

    def open_study(self, journal: Path) -> None:
        """Apart from the constructor, because this is the first thing that writes."""
        self._study = SearchStudy(journal, self.space, self._sampler)
        for pool, sizes in self.grid.sizes.items():
            figures = self.aggregator.figures[pool]
            for size in [size for size in sizes if size <= len(figures)][-1:]:
                self._study.seed(pool.n, size, figures[size - 1])

    def needs_workers(self) -> bool:
        """Whether there is anything to train. It asks nothing of the study, so it can come before that."""
        self._plan(may_ask=False)
        return bool(self.queue) or self.ledger.ended_because is None

    @property
    def is_finished(self) -> bool:
        if not self.queue.unfinished:
            self._plan()
        return not self.queue.unfinished

    def next_pack(self) -> list[Job] | None:
        """None when there is nothing to start until more results are in."""
        if not self.queue:
            self._plan()
        return self.queue.take() if self.queue else None

    def record(self, jobs: list[Job], results: list[Trained | Failed]) -> None:
        pool, replaced = jobs[0].pool, False
        for job, result in zip(jobs, results, strict=True):
            if isinstance(result, Failed):
                self._record_failure(job, result)
            else:
                old = self.bank.of(pool).get(job.index)
                is_planned = job.index < self._sampler.planned.get(pool, 0)
                self.bank.add(
                    pool,
                    job.index,
                    job.column,
                    result.outputs,
                    result.weights,
                    seconds=result.seconds,
                    for_comparison=old.for_comparison if old else not is_planned,
                )
                self.budget.note(result.seconds)
                self.ledger.retrained += old is not None
                replaced |= old is not None
            self.queue.finish(job)
        if pool in self._sampler.planned:
            if replaced:
                self.aggregator.forget(pool)
            self.aggregator.update(pool)
            self._study.tell_scored(pool.n, self.aggregator.figures[pool])
        if self.space.keep_weights == "best":
            self._drop_weights_of_outsiders()

    def record_loss(self, jobs: list[Job], reason: str, cause: Cause) -> None:
        """For a trial that came back with no results at all."""
        if jobs[0].index < self._first_failure(jobs[0].pool) and self.queue.retry(jobs, cause):
            smaller = " in smaller packs" if cause == "memory" and len(jobs) > 1 else ""
            log.info(f"{describe(jobs)}: {reason}; trying again{smaller}.")
        else:
            self.record(jobs, [Failed(reason)] * len(jobs))

    def pick(self) -> Point | None:
        return self.aggregator.pick(self._sampler.longest[self.grid.plain])

    def tick(self) -> None:
        """Brings the ledger's clock up to date."""
        now = time.monotonic()
        self.ledger.seconds += now - self._last_tick
        self._last_tick = now

    def close(self) -> None:
        """Once `is_finished`."""
        self._study.fail_open_points()
        if self.space.keep_weights == "best" and (pick := self.pick()):
            self.bank.keep_weights({pick[0]: pick[1], self.grid.plain: pick[1]})

    def _plan(self, may_ask: bool = True) -> None:
        self._queue_planned()
        if self.queue:
            return
        if self.ledger.ended_because is None:
            self.tick()
            if self.budget.allows_asking(self.ledger.seconds, len(self.queue.unfinished)):
                if may_ask:
                    self._study.ask()
                    self._queue_planned()
                return
            if self.queue.unfinished:
                return
            self.ledger.ended_because = self.budget.why_it_ended(has_failures=bool(self.ledger.failures))
            self.ledger.learners_at_end = self.bank.searched()
        if pick := self.pick():
            self._queue_follow_ups(*pick)

    def _queue_planned(self) -> None:
        # The baseline goes last: the other pools' results are what the next proposal waits for.
        for pool, length in sorted(self._sampler.planned.items(), key=lambda item: item[0] == self.grid.plain):
            start, end = self._queued_up_to.get(pool, 0), min(length, self._sampler.longest[pool])
            self._queue(pool, [index for index in range(start, end) if index not in self.bank.of(pool)])
            self._queued_up_to[pool] = max(start, end)

    def _queue_follow_ups(self, pool: Pool, learners: int) -> None:
        """What only the pick can call for: weights of its own that were dropped, and the comparisons."""
        if any(unfinished_pool in self._sampler.planned for unfinished_pool, _ in self.queue.unfinished):
            return  # the pick may yet move
        if self._first_failure(pool) >= learners:
            self._queue(pool, [i for i in range(learners) if not self.bank.of(pool)[i].weights_file.exists()])
        for name in self.space.compare:
            rival, size = baseline_ensemble(name, learners, self.grid.n_classes, self.space)
            if name == "boosting":  # each learner depends on those before it
                size = min(size, self.bank.length(rival) + 1)
            if self._first_failure(rival) >= size:
                self._queue(rival, [index for index in range(size) if index not in self.bank.of(rival)])

    def _queue(self, pool: Pool, indices: list[int]) -> None:
        self.queue.add([self._job(pool, index) for index in indices if (pool, index) not in self.queue.unfinished])

    def _job(self, pool: Pool, index: int) -> Job:
        if pool not in self._codebooks:
            stored = {index: entry.column for index, entry in self.bank.of(pool).items()}
            self._codebooks[pool] = Codebook(pool, self.grid.n_classes, self.space.seed, stored)
        is_boosted = pool.method == "boosting" and index > 0
        emphasis = boosting_weights(self.bank, pool, index, self.splits)[1] if is_boosted else None
        return Job(pool, index, self._codebooks[pool].column(index), pool.seed(self.space.seed, index), emphasis)

    def _record_failure(self, job: Job, failed: Failed) -> None:
        if job.index < self._first_failure(job.pool):
            log.warning(f"{describe([job])} failed, so its pool ends there: {failed.reason}.")
        failure = Failure(pool=job.pool.name, learner=job.index, reason=failed.reason, diverged=failed.diverged)
        self.ledger.failures.append(failure)
        self.queue.cancel(job.pool, job.index)
        if job.pool in self._sampler.planned and job.index < self._sampler.planned[job.pool]:
            self._end_at_first_failure(job.pool)

    def _first_failure(self, pool: Pool) -> int:
        failed = (failure.learner for failure in self.ledger.failures if failure.pool == pool.name)
        return min(failed, default=self.grid.most_learners)

    def _end_at_first_failure(self, pool: Pool) -> None:
        self._sampler.longest[pool] = min(self._first_failure(pool), self.grid.most_learners)

    def _drop_weights_of_outsiders(self) -> None:
        """Should a dropped pool become the pick after all, its learners are trained again."""
        expected, _ = self._sampler.forecasts()
        started = [pool for pool in expected if self.bank.of(pool)]
        kept = [*sorted(started, key=expected.__getitem__)[:_POOLS_WITH_WEIGHTS], self.grid.plain]
        kept += [pool for pool, _ in self.queue.unfinished if pool in expected] + list((self.pick() or ())[:1])
        self.bank.keep_weights(dict.fromkeys(kept, self.grid.most_learners))
