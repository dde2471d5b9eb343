"""Optuna's sampler for this search: it spends trainings where a forecast says they can change the pick."""

import bisect
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from optuna import Study
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial

from ecoc_tune.ensemble.codes import Pool
from ecoc_tune.planning.curves import Curve, forecast_doubt
from ecoc_tune.planning.grid import Grid

Point = tuple[Pool, int]

# A Gaussian process over log N relates the pools: neighbours in N end at similar losses.
_SPREAD, _REACH, _OWN_SPREAD = 0.25, 1.0, 0.05
_OPTIMISM = 1.0  # standard deviations
_LEAST_STEP = 2


class ForecastSampler(BaseSampler):
    """Each proposal (N, L) lengthens one pool, so no point is proposed twice."""

    def __init__(
        self,
        grid: Grid,
        curve_of: Callable[[Pool], tuple[Curve, int] | None],
        *,
        resolution: float,
        pack_size: int,
        trainings: int,
        in_order: bool = False,
        may_stop_early: bool = False,
    ) -> None:
        """`curve_of` gives a pool's curve so far, with the number of learners that it rests on."""
        self._grid, self._curve_of, self._resolution = grid, curve_of, resolution
        self._pack_size, self._in_order, self._may_stop_early = pack_size, in_order, may_stop_early
        self.trainings = trainings  # for the pools of the grid and the baseline
        self.planned = dict.fromkeys([*grid.sizes, grid.plain], 0)  # banked, or on their way
        self.longest = dict.fromkeys(self.planned, grid.most_learners)  # a failed learner ends its pool
        self.is_settled = False  # no pool could plausibly beat the leader
        self.distributions: dict[str, BaseDistribution] = {
            "n": CategoricalDistribution([pool.n for pool in grid.sizes]),
            "learners": IntDistribution(1, grid.most_learners),
        }

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return self.distributions

    def before_trial(self, study: Study, trial: FrozenTrial) -> None:
        """Decided here, because Optuna samples nothing when a space has a single point."""
        point = self.next_point()
        assert point is not None, "ask only while there is a next point"
        self.planned = self._with(self.planned, *point)
        self._proposal = {"n": point[0].n, "learners": point[1]}

    def sample_relative(self, study: Study, trial: FrozenTrial, search_space: Any) -> dict[str, Any]:
        return self._proposal

    def sample_independent(self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: Any) -> Any:
        """Optuna comes here only for a parameter outside the relative space, and there is none."""
        raise KeyError(param_name)

    @property
    def covers_grid(self) -> bool:
        return self.trainings >= self._grid.whole_cost

    @property
    def is_exhausted(self) -> bool:
        return all(self._next_size(pool, self.planned[pool] + 1) is None for pool in self._grid.sizes)

    def least_cost(self) -> int:
        """The fewest trainings that give one candidate and its baseline."""
        firsts = {pool: self._next_size(pool, 1) for pool in self._grid.sizes}
        return min((self._cost(self.planned, pool, first) for pool, first in firsts.items() if first), default=0)

    def plan_baseline(self) -> None:
        for pool in self._grid.sizes:
            self.planned = self._with(self.planned, pool, 0)

    def next_point(self) -> Point | None:
        self.is_settled = False
        steps = {pool: step for pool in self._grid.sizes if (step := self._step(pool))}
        if not steps:
            return None
        if self._in_order:
            pool = min(steps, key=self.planned.__getitem__)
            return pool, steps[pool]
        expected, doubt = self.forecasts()
        hope = {pool: expected[pool] - _OPTIMISM * doubt[pool] for pool in steps}
        chosen = min(hope, key=lambda pool: (hope[pool], -pool.n))
        goals = {pool: goal for pool in expected if (goal := self._goal(pool))}
        leader = min(goals, key=lambda pool: (expected[pool], -self.planned[pool]), default=chosen)
        if leader in steps and self.planned[leader] < goals.get(leader, 0):
            # Looking at others must leave enough to finish the leader.
            after = self._with(self.planned, chosen, steps[chosen])
            is_hopeless = hope[chosen] > expected[leader]
            if is_hopeless or self._cost(after, leader, goals[leader]) > self.trainings:
                chosen = leader
        elif self._may_stop_early and not self.covers_grid and hope[chosen] > expected[leader]:
            self.is_settled = True
            return None
        return chosen, steps[chosen]

    def forecasts(self) -> tuple[dict[Pool, float], dict[Pool, float]]:
        """Each pool's log loss at the horizon: what to expect, and the doubt left once planned work is in."""
        pools, horizon = list(self._grid.sizes), self._horizon()
        place = np.log([pool.n for pool in pools])
        kernel = _SPREAD**2 * np.exp(-(((place[:, None] - place) / _REACH) ** 2) / 2)
        kernel += _OWN_SPREAD**2 * np.eye(len(pools))

        def influence(lengths: dict[int, int]) -> np.ndarray:
            noise = [forecast_doubt(n, self._grid.shortest[pools[at]], horizon) ** 2 for at, n in lengths.items()]
            return np.linalg.solve(kernel[np.ix_([*lengths], [*lengths])] + np.diag(noise), kernel[[*lengths]])

        curves = {at: found for at, pool in enumerate(pools) if (found := self._curve_of(pool))}
        expected = np.zeros(len(pools))
        if curves:
            seen = np.log([curve.at(horizon)[0] + self._resolution for curve, _ in curves.values()])
            expected = np.median(seen) + (seen - np.median(seen)) @ influence({at: n for at, (_, n) in curves.items()})
        variance = np.diag(kernel)
        if planned := {at: self.planned[pool] for at, pool in enumerate(pools) if self.planned[pool]}:
            variance = variance - (influence(planned) * kernel[[*planned]]).sum(axis=0)
        doubt = np.sqrt(np.maximum(variance, 0)).round(9)
        return dict(zip(pools, expected.tolist(), strict=True)), dict(zip(pools, doubt.tolist(), strict=True))

    def _horizon(self) -> int:
        """The L at which pools are judged: the largest that leaves a third of the budget for looking around."""
        return max(1, min(self._grid.most_learners, self.trainings // 3))

    def _goal(self, pool: Pool) -> int | None:
        """The pool's size nearest the horizon, or the largest below it that the budget can reach."""
        sizes, cap = self._grid.sizes[pool], min(self.longest[pool], self.longest[self._grid.plain])
        within = sizes[: max(1, bisect.bisect_right(sizes, self._horizon()))]
        within = within[: bisect.bisect_right(within, cap)]
        reach = bisect.bisect_right(within, self.trainings, key=lambda size: self._cost(self.planned, pool, size))
        return within[reach - 1] if reach else None

    def _step(self, pool: Pool) -> int | None:
        """The pool's next length. Steps depend on the index alone, which keeps packs fixed."""
        length, budget = self.planned[pool], max(self.trainings, 0)
        nearest = self._next_size(pool, length + 1)
        if nearest is None:
            return None
        if self._cost(self.planned, pool, nearest) > budget:
            # However short the budget has become, a search ends with one candidate.
            has_candidate = any(self._last_size(p, self.planned[p]) for p in self._grid.sizes)
            is_cheapest = not has_candidate and self._cost(self.planned, pool, nearest) == self.least_cost()
            return nearest if is_cheapest else None
        first_look = math.ceil(2 * math.log(self._grid.n_classes, pool.n) - 1e-9) + 1
        unit = max(self._pack_size if length >= first_look else min(self._pack_size, 4), _LEAST_STEP)
        step = math.ceil(max(length + 1, first_look) / unit) * unit
        step = min(step, self._last_size(pool, self._grid.most_learners))
        if self.covers_grid or self._in_order:
            step = self._next_size(pool, step) or step
        while self._cost(self.planned, pool, step) > budget:
            step = self._last_size(pool, step - 1)
        return step

    def _next_size(self, pool: Pool, least: int) -> int | None:
        sizes = self._grid.sizes[pool]
        at = bisect.bisect_left(sizes, least)
        fits = at < len(sizes) and sizes[at] <= min(self.longest[pool], self.longest[self._grid.plain])
        return sizes[at] if fits else None

    def _last_size(self, pool: Pool, most: int) -> int:
        sizes = self._grid.sizes[pool]
        at = bisect.bisect_right(sizes, min(most, self.longest[pool], self.longest[self._grid.plain]))
        return sizes[at - 1] if at else 0

    def _with(self, planned: dict[Pool, int], pool: Pool, learners: int) -> dict[Pool, int]:
        """The plan with a pool lengthened. The baseline keeps pace, so that every candidate has its match."""
        after = planned | {pool: max(planned[pool], learners)}
        plain = self._grid.plain
        return after | {plain: max(after[plain], self._last_size(pool, after[pool]))}

    def _cost(self, planned: dict[Pool, int], pool: Pool, learners: int) -> int:
        after = self._with(planned, pool, learners)
        # In the default budget, the baseline's share is not the other pools' to spend.
        held_back = max(self._horizon() - after[self._grid.plain], 0) if self._may_stop_early else 0
        return sum(after.values()) + held_back
