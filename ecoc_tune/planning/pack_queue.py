"""Packs of learners that wait for a worker, and what becomes of those whose trial is lost."""

from collections import Counter, deque
from itertools import groupby
from typing import Literal

from ecoc_tune.ensemble.codes import Pool
from ecoc_tune.training.jobs import Job

Cause = Literal["lost", "memory", "error"]
_RETRIES = {"lost": 4, "memory": 2, "error": 1}


class PackQueue:
    def __init__(self, pack_size: int) -> None:
        self._pack_size = pack_size
        self._waiting: deque[list[Job]] = deque()
        self._losses: Counter[tuple[Pool, int]] = Counter()
        self.unfinished: set[tuple[Pool, int]] = set()  # waiting or in training

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def add(self, jobs: list[Job]) -> None:
        """Jobs of one pool, in order. A learner's index decides its pack."""
        self.unfinished |= {(job.pool, job.index) for job in jobs}
        self._waiting += self._cut(jobs)

    def take(self) -> list[Job]:
        first, *rest = self._cut(self._waiting.popleft())  # packs may have shrunk since it was added
        self._waiting.extendleft(reversed(rest))
        return first

    def finish(self, job: Job) -> None:
        self.unfinished.discard((job.pool, job.index))

    def cancel(self, pool: Pool, from_index: int) -> None:
        for pack in [pack for pack in self._waiting if pack[0].pool == pool and pack[0].index >= from_index]:
            self._waiting = deque(other for other in self._waiting if other is not pack)
            for job in pack:
                self.finish(job)

    def retry(self, pack: list[Job], cause: Cause) -> bool:
        """Puts a pack first in line again, unless it has had its chances."""
        first = (pack[0].pool, pack[0].index)
        # The system kills a process that is out of memory without a word, so a second loss counts as that.
        if len(pack) > 1 and (cause == "memory" or (cause == "lost" and self._losses[first])):
            self._pack_size = min(self._pack_size, len(pack) // 2)
        else:
            self._losses[first] += 1
            if self._losses[first] > _RETRIES[cause]:
                return False
        self._waiting.appendleft(pack)
        return True

    def _cut(self, jobs: list[Job]) -> list[list[Job]]:
        return [list(pack) for _, pack in groupby(jobs, lambda job: job.index // self._pack_size)]
