"""Which pool to lengthen next. Both rules here are pure functions of the pools' progress."""

import bisect
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from ecoc_tune.searching.curves import Curve, forecast_pools
from ecoc_tune.searching.grid import POOLS_TO_TRY, Grid

Point = tuple[int, int]  # N and L
Lengths = Mapping[int, int]  # a number of learners for each N
# Every point is scored; no pool is worth more trainings; the budget is used up; or a sampler has nothing new.
Ending = Literal["exhausted", "settled", "spent", "repeating"]

_OPTIMISM = 1.0  # standard deviations of a forecast
_WORTHWHILE_GAIN = 0.15  # standard errors of the leader's loss
# A first look covers half of so short a pool, which leaves no room for a slow starter to overtake.
_SHORT_HORIZON = 8
_WORTHWHILE_GAIN_IN_SHORT_POOLS = 1.0
_SHORTEST_STEP = 2
_LONGEST_FIRST_STEP = 4


@dataclass(frozen=True)
class Allowance:
    """What the budget leaves for the pools."""

    trainings: int  # in each fold, with those already planned
    longest: Lengths  # the most learners that each pool may have
    pack_size: int = 1  # learners of one fold that train together
    may_stop_early: bool = False


@dataclass(frozen=True)
class PoolProgress:
    """How far each pool has come, and how far it may go."""

    grid: Grid
    allowance: Allowance
    planned: Lengths  # learners that are banked or on their way; it includes the plain pool, N=K
    curves: Mapping[int, Curve]  # of the pools that have been scored

    @property
    def covers_grid(self) -> bool:
        return self.allowance.trainings >= self.grid.whole_cost

    @property
    def horizon(self) -> int:
        """The L at which pools are compared: the largest that leaves a third of the budget for trying other pools."""
        return max(1, min(self.grid.most_learners, self.allowance.trainings // POOLS_TO_TRY))

    @property
    def has_candidate(self) -> bool:
        return any(self._largest_size(n, self.planned[n]) for n in self.grid.sizes)

    def cheapest_point(self) -> Point | None:
        """Returns the point that gives a candidate and its baseline for the fewest trainings."""
        points = [(n, size) for n in self.grid.sizes if (size := self._smallest_size(n, 1))]
        return min(points, key=lambda point: self.cost(self.planned, *point), default=None)

    def can_afford(self, n: int, learners: int) -> bool:
        return learners <= self._longest(n) and self.cost(self.planned, n, learners) <= self.allowance.trainings

    def next_lengths(self, *, to_a_candidate: bool) -> dict[int, int]:
        """Returns the next length of each pool that the budget can lengthen."""
        return {n: length for n in self.grid.sizes if (length := self._next_length(n, to_a_candidate))}

    def ending(self) -> Ending:
        """Returns why no pool can be lengthened."""
        has_points_left = any(self.planned[n] < sizes[-1] for n, sizes in self.grid.sizes.items())
        return "spent" if has_points_left else "exhausted"

    def goal(self, n: int) -> int | None:
        """Returns the pool's size nearest the horizon, or the largest below it that the budget can reach."""
        sizes = self.grid.sizes[n]
        sizes = sizes[: max(1, bisect.bisect_right(sizes, self.horizon))]
        too_expensive = bisect.bisect_left(sizes, True, key=lambda size: not self.can_afford(n, size))
        return sizes[too_expensive - 1] if too_expensive else None

    def lengthened(self, planned: Lengths, n: int, learners: int) -> dict[int, int]:
        """Returns the lengths with one pool grown. The plain pool keeps pace, so every candidate has its baseline."""
        lengths = dict(planned)
        lengths[n] = max(lengths[n], learners)
        plain = self.grid.n_classes
        lengths[plain] = max(lengths[plain], self._largest_size(n, lengths[n]))
        return lengths

    def cost(self, planned: Lengths, n: int, learners: int) -> int:
        """Returns the trainings of all pools in one fold, once pool `n` has this many learners."""
        lengths = self.lengthened(planned, n, learners)
        if self.allowance.may_stop_early:  # the default budget keeps a share for the baseline alone
            plain = self.grid.n_classes
            lengths[plain] = max(lengths[plain], self.horizon)
        return sum(lengths.values())

    def _next_length(self, n: int, to_a_candidate: bool) -> int | None:
        length = self.planned[n]
        nearest = self._smallest_size(n, length + 1)
        if nearest is None:
            return None
        if not self.can_afford(n, nearest):
            # However little budget is left, a search ends with one candidate.
            is_last_resort = not self.has_candidate and self.cheapest_point() == (n, nearest)
            return nearest if is_last_resort else None

        # Steps end on multiples of the pack size, so that a learner is always in the same pack.
        first_look = math.ceil(2 * math.log(self.grid.n_classes, n) - 1e-9) + 1
        step = self.allowance.pack_size
        if length < first_look:
            step = min(step, _LONGEST_FIRST_STEP)
        step = max(step, _SHORTEST_STEP)
        target = math.ceil(max(length + 1, first_look) / step) * step
        target = min(target, self._largest_size(n, self.grid.most_learners))
        if to_a_candidate:
            target = self._smallest_size(n, target) or target
        while not self.can_afford(n, target):
            target = self._largest_size(n, target - 1)
        return target

    def _longest(self, n: int) -> int:
        """A candidate is of no use where its baseline cannot be as long."""
        return min(self.allowance.longest[n], self.allowance.longest[self.grid.n_classes])

    def _smallest_size(self, n: int, at_least: int) -> int | None:
        sizes = self.grid.sizes[n]
        index = bisect.bisect_left(sizes, at_least)
        return sizes[index] if index < len(sizes) and sizes[index] <= self._longest(n) else None

    def _largest_size(self, n: int, at_most: int) -> int:
        """Returns 0 if the pool has no such size."""
        sizes = self.grid.sizes[n]
        index = bisect.bisect_right(sizes, min(at_most, self._longest(n)))
        return sizes[index - 1] if index else 0


def in_turn(progress: PoolProgress) -> Point | Ending:
    """Lengthens the shortest pool."""
    next_lengths = progress.next_lengths(to_a_candidate=True)
    if not next_lengths:
        return progress.ending()
    shortest = min(next_lengths, key=lambda n: progress.planned[n])
    return shortest, next_lengths[shortest]


def by_forecast(progress: PoolProgress) -> Point | Ending:
    """Lengthens the pool whose optimistic forecast is best, while keeping enough budget to finish the leader."""
    next_lengths = progress.next_lengths(to_a_candidate=progress.covers_grid)
    if not next_lengths:
        return progress.ending()
    planned = progress.planned
    expected, deviation = forecast_pools(progress.grid.shortest, progress.curves, planned, progress.horizon)
    optimistic = {n: expected[n] - _OPTIMISM * deviation[n] for n in next_lengths}

    def most_promising(ns: list[int]) -> int:
        return min(ns, key=lambda n: (optimistic[n], -n))

    challenger = most_promising(list(next_lengths))
    goals = {n: goal for n in expected if (goal := progress.goal(n))}
    leader = min(goals, key=lambda n: (expected[n], -planned[n]), default=challenger)
    leader_goal = goals.get(leader, 0)

    def leaves_enough_for_leader(n: int) -> bool:
        lengths = progress.lengthened(planned, n, next_lengths[n])
        return progress.cost(lengths, leader, leader_goal) <= progress.allowance.trainings

    tried = [n for n, sizes in progress.grid.sizes.items() if planned[n] >= sizes[0]]
    untried = [n for n in next_lengths if n not in tried]
    if len(tried) < POOLS_TO_TRY:
        affordable = [n for n in untried if leaves_enough_for_leader(n)]
        if affordable:
            newcomer = most_promising(affordable)
            return newcomer, next_lengths[newcomer]

    is_behind = optimistic[challenger] > expected[leader] - _worthwhile_gain(progress, expected[leader])
    if leader in next_lengths and planned[leader] < leader_goal:
        if is_behind or not leaves_enough_for_leader(challenger):
            return leader, next_lengths[leader]
    elif is_behind and progress.allowance.may_stop_early and not progress.covers_grid:
        return "settled"
    return challenger, next_lengths[challenger]


def _worthwhile_gain(progress: PoolProgress, log_of_loss: float) -> float:
    """Returns the least fall in the log of the loss that the default budget is spent on.

    A count of E mistakes has a relative standard error of 1/√E. A gain far below that would never show.
    """
    if not progress.allowance.may_stop_early or not progress.curves:
        return 0.0
    one_row = next(iter(progress.curves.values())).resolution
    mistakes = math.exp(log_of_loss) / one_row
    standard_errors = _WORTHWHILE_GAIN_IN_SHORT_POOLS if progress.horizon <= _SHORT_HORIZON else _WORTHWHILE_GAIN
    return standard_errors / math.sqrt(mistakes)
