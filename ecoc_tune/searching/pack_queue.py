"""Packs of learners that wait for a worker, and what becomes of those whose trial is lost."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable
from typing import Literal

from ecoc_tune.ensemble.pools import Learner, Pool
from ecoc_tune.learners.tasks import TrainingTask

Pack = list[TrainingTask]
Cause = Literal["lost", "memory", "error"]  # why a trial came back with no results

_RETRIES = {"lost": 4, "memory": 2, "error": 1}


class PackQueue:
    def __init__(
        self, pack_size: int, folds: int = 1, largest_pack: Callable[[TrainingTask], int] | None = None
    ) -> None:
        """`largest_pack` may give a task a smaller pack."""
        self._largest_pack = largest_pack
        self.unfinished: set[Learner] = set()  # waiting or in training
        self._pack_size = pack_size
        self._folds = folds
        self._waiting: deque[Pack] = deque()
        self._lost_trials: Counter[Learner] = Counter()  # by a pack's first learner

    @property
    def has_waiting(self) -> bool:
        return bool(self._waiting)

    def add(self, tasks: list[TrainingTask]) -> None:
        self.unfinished |= {task.learner for task in tasks}
        self._waiting += self._into_packs(tasks)

    def take(self) -> Pack | None:
        if not self._waiting:
            return None
        first, *rest = self._into_packs(self._waiting.popleft())  # the pack size may have shrunk since it was added
        self._waiting.extendleft(reversed(rest))
        return first

    def finish(self, task: TrainingTask) -> None:
        self.unfinished.discard(task.learner)

    def cancel(self, pool: Pool, failed: Learner) -> None:
        """Drops the waiting packs that come after a failed learner in its pool."""
        kept: deque[Pack] = deque()
        for pack in self._waiting:
            first = pack[0].learner
            is_alike = pack[0].pool == pool and (first.fold is None) == (failed.fold is None)
            if is_alike and first.index >= failed.index:
                self.unfinished -= {task.learner for task in pack}
            else:
                kept.append(pack)
        self._waiting = kept

    def retry(self, pack: Pack, cause: Cause) -> bool:
        """Puts a pack first in line again, and returns False if it has had all its retries."""
        first = pack[0].learner
        # The system kills a process that is out of memory without a word, so a second loss counts as that.
        may_lack_memory = cause == "memory" or (cause == "lost" and self._lost_trials[first] > 0)
        if may_lack_memory and len(pack) > 1:
            self._pack_size = min(self._pack_size, len(pack) // 2)
        else:
            self._lost_trials[first] += 1
            if self._lost_trials[first] > _RETRIES[cause]:
                return False
        self._waiting.appendleft(pack)
        return True

    def _into_packs(self, tasks: list[TrainingTask]) -> list[Pack]:
        """A learner's pool, recipe, index and fold decide its pack, so packs are the same after a restart."""
        packs = defaultdict(list)
        for task in sorted(tasks, key=lambda task: (task.learner.index, task.learner.fold or 0)):
            learner = task.learner
            is_refit = learner.fold is None
            folds = 1 if is_refit else self._folds
            index_in_recipe = learner.index // len(set(task.pool.recipes))
            position = index_in_recipe * folds + (learner.fold or 0)
            # Where a pack can hold all the folds of a learner, they stay together.
            most = min(self._pack_size, self._largest_pack(task)) if self._largest_pack else self._pack_size
            size = most // folds * folds or most
            packs[task.pool, learner.recipe, is_refit, position // size].append(task)
        return list(packs.values())
