"""Packs of learners that wait for a worker, and what becomes of those whose trial is lost."""

from collections import Counter, defaultdict, deque
from typing import Literal

from ecoc_tune.ensemble.pools import Learner, Pool
from ecoc_tune.training.orders import Order

Cause = Literal["lost", "memory", "error"]
_RETRIES = {"lost": 4, "memory": 2, "error": 1}


class PackQueue:
    def __init__(self, pack_size: int, folds: int = 1) -> None:
        self._pack_size, self._folds = pack_size, folds
        self._waiting: deque[list[Order]] = deque()
        self._losses: Counter[Learner] = Counter()
        self.unfinished: set[Learner] = set()  # waiting or in training

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def add(self, orders: list[Order]) -> None:
        """A learner's pool, recipe, index and fold decide its pack."""
        self.unfinished |= {order.learner for order in orders}
        self._waiting += self._cut(orders)

    def take(self) -> list[Order]:
        first, *rest = self._cut(self._waiting.popleft())  # packs may have shrunk since it was added
        self._waiting.extendleft(reversed(rest))
        return first

    def finish(self, order: Order) -> None:
        self.unfinished.discard(order.learner)

    def cancel(self, pool: Pool, failed: Learner) -> None:
        """The packs that lie beyond the pool's end."""
        beyond = (pack for pack in self._waiting if pack[0].pool == pool and pack[0].learner.index >= failed.index)
        for pack in [pack for pack in beyond if (pack[0].learner.fold is None) == (failed.fold is None)]:
            self._waiting = deque(other for other in self._waiting if other is not pack)
            for order in pack:
                self.finish(order)

    def retry(self, pack: list[Order], cause: Cause) -> bool:
        """Puts a pack first in line again, unless it has had its chances."""
        first = pack[0].learner
        # The system kills a process that is out of memory without a word, so a second loss counts as that.
        if len(pack) > 1 and (cause == "memory" or (cause == "lost" and self._losses[first])):
            self._pack_size = min(self._pack_size, len(pack) // 2)
        else:
            self._losses[first] += 1
            if self._losses[first] > _RETRIES[cause]:
                return False
        self._waiting.appendleft(pack)
        return True

    def _cut(self, orders: list[Order]) -> list[list[Order]]:
        packs = defaultdict(list)
        for order in sorted(orders, key=lambda order: (order.learner.index, order.learner.fold or 0)):
            learner, size = order.learner, self._pack_size
            folds = 1 if learner.fold is None else self._folds
            place = learner.index // len(set(order.pool.recipes)) * folds + (learner.fold or 0)
            packs[order.pool, learner.recipe, learner.fold is None, place // (size - size % folds or size)].append(
                order
            )
        return list(packs.values())
