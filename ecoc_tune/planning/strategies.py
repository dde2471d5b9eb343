"""Which pool to lengthen next. Each strategy is a pure function of the situation."""

import bisect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

from ecoc_tune.planning.curves import Curve, forecast_pools
from ecoc_tune.planning.grid import LEAST_LOOKS, Grid

Point = tuple[int, int]  # N and L
Ending = Literal["exhausted", "settled", "spent"]
Lengths = Mapping[int, int]  # of each N's pool

_OPTIMISM = 1.0  # standard deviations
_LEAST_STEP = 2


@dataclass(frozen=True)
class Situation:
    grid: Grid
    planned: Lengths  # banked, or on their way
    longest: Lengths  # a failed learner ends its pool
    curves: Mapping[int, Curve]
    trainings: int  # for the pools of the grid and the baseline
    pack_size: int
    may_stop_early: bool = False

    @property
    def covers_grid(self) -> bool:
        return self.trainings >= self.grid.whole_cost

    @property
    def horizon(self) -> int:
        """The L at which pools are judged: the largest that leaves a third of the budget for looking around."""
        return max(1, min(self.grid.most_learners, self.trainings // 3))

    def least_cost(self) -> int:
        """The fewest trainings that give one candidate and its baseline."""
        firsts = {n: self._next_size(n, 1) for n in self.grid.sizes}
        return min((self.cost(self.planned, n, first) for n, first in firsts.items() if first), default=0)

    def steps(self, *, to_a_candidate: bool) -> dict[int, int]:
        """The next length of each pool that the budget can lengthen."""
        return {n: step for n in self.grid.sizes if (step := self._step(n, to_a_candidate))}

    def ending(self) -> Ending:
        has_points_left = any(self._next_size(n, self.planned[n] + 1) for n in self.grid.sizes)
        return "spent" if has_points_left else "exhausted"

    def goal(self, n: int) -> int | None:
        """The pool's size nearest the horizon, or the largest below it that the budget can reach."""
        sizes = self.grid.sizes[n]
        within = sizes[: max(1, bisect.bisect_right(sizes, self.horizon))]
        within = within[: bisect.bisect_right(within, self._cap(n))]
        reach = bisect.bisect_right(within, self.trainings, key=lambda size: self.cost(self.planned, n, size))
        return within[reach - 1] if reach else None

    def lengthened(self, planned: Lengths, n: int, learners: int) -> dict[int, int]:
        """The baseline keeps pace, so that every candidate has its match."""
        after, plain = {**planned, n: max(planned[n], learners)}, self.grid.n_classes
        return after | {plain: max(after[plain], self._last_size(n, after[n]))}

    def cost(self, planned: Lengths, n: int, learners: int) -> int:
        after = self.lengthened(planned, n, learners)
        # In the default budget, the baseline's share is not the other pools' to spend.
        held_back = max(self.horizon - after[self.grid.n_classes], 0) if self.may_stop_early else 0
        return sum(after.values()) + held_back

    def _step(self, n: int, to_a_candidate: bool) -> int | None:
        """Steps depend on the index alone, which keeps packs fixed."""
        length, budget = self.planned[n], max(self.trainings, 0)
        nearest = self._next_size(n, length + 1)
        if nearest is None:
            return None
        if self.cost(self.planned, n, nearest) > budget:
            # However short the budget has become, a search ends with one candidate.
            has_candidate = any(self._last_size(other, self.planned[other]) for other in self.grid.sizes)
            is_cheapest = not has_candidate and self.cost(self.planned, n, nearest) == self.least_cost()
            return nearest if is_cheapest else None
        first_look = math.ceil(2 * math.log(self.grid.n_classes, n) - 1e-9) + 1
        unit = max(self.pack_size if length >= first_look else min(self.pack_size, 4), _LEAST_STEP)
        step = math.ceil(max(length + 1, first_look) / unit) * unit
        step = min(step, self._last_size(n, self.grid.most_learners))
        if to_a_candidate:
            step = self._next_size(n, step) or step
        while self.cost(self.planned, n, step) > budget:
            step = self._last_size(n, step - 1)
        return step

    def _cap(self, n: int) -> int:
        return min(self.longest[n], self.longest[self.grid.n_classes])

    def _next_size(self, n: int, least: int) -> int | None:
        sizes = self.grid.sizes[n]
        at = bisect.bisect_left(sizes, least)
        return sizes[at] if at < len(sizes) and sizes[at] <= self._cap(n) else None

    def _last_size(self, n: int, most: int) -> int:
        at = bisect.bisect_right(self.grid.sizes[n], min(most, self._cap(n)))
        return self.grid.sizes[n][at - 1] if at else 0


def in_turn(now: Situation) -> Point | Ending:
    steps = now.steps(to_a_candidate=True)
    return min(steps.items(), key=lambda step: now.planned[step[0]]) if steps else now.ending()


def by_forecast(now: Situation) -> Point | Ending:
    """Spends trainings where a forecast says that they can change the pick."""
    steps = now.steps(to_a_candidate=now.covers_grid)
    if not steps:
        return now.ending()
    expected, doubt = forecast_pools(now.grid.shortest, now.curves, now.planned, now.horizon)
    hope = {n: expected[n] - _OPTIMISM * doubt[n] for n in steps}
    chosen = min(hope, key=lambda n: (hope[n], -n))
    goals = {n: goal for n in expected if (goal := now.goal(n))}
    leader = min(goals, key=lambda n: (expected[n], -now.planned[n]), default=chosen)
    looked_at = [n for n, sizes in now.grid.sizes.items() if now.planned[n] >= sizes[0]]
    if len(looked_at) < LEAST_LOOKS and (unseen := [n for n in steps if n not in looked_at]):
        chosen = min(unseen, key=lambda n: (hope[n], -n))
        after = now.lengthened(now.planned, chosen, steps[chosen])
        if now.cost(after, leader, goals.get(leader, 0)) <= now.trainings:
            return chosen, steps[chosen]
    is_hopeless = hope[chosen] > expected[leader]
    if leader in steps and now.planned[leader] < goals.get(leader, 0):
        # Looking at others must leave enough to finish the leader.
        after = now.lengthened(now.planned, chosen, steps[chosen])
        if is_hopeless or now.cost(after, leader, goals[leader]) > now.trainings:
            chosen = leader
    elif now.may_stop_early and not now.covers_grid and is_hopeless:
        return "settled"
    return chosen, steps[chosen]


STRATEGIES: dict[str, Callable[[Situation], Point | Ending]] = {"forecast": by_forecast, "grid": in_turn}
