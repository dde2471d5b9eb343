"""The one rule for what to train next: the steps that promise the most fall in the mix's loss, for their cost.

A step enters a new recipe, doubles a pool's learners, or starts a code. Costs are arithmetic, and the rule reads only
the bank. So a race takes the same steps on every machine, however it is interrupted.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ecoc_tune.ensemble.mixing import fit_weights, least_loss
from ecoc_tune.ensemble.pools import Ensemble, Pool
from ecoc_tune.learners.entry import Entry
from ecoc_tune.searching.grid import Grid
from ecoc_tune.searching.mixer import Mixer
from ecoc_tune.space.ranges import Params

STEPS_IN_A_ROUND = 3
_STEPS_IN_THE_FIRST_ROUND = 2
PRICE_OF_COMPUTE = 0.08  # the share of the loss that a step must promise, to double the cost of the search
# An untried ensemble that is expected to be as good as the mix promises this share of the loss. The promise falls
# with this power of its expected loss.
_PROMISE_OF_AN_EQUAL = 0.08
_POWER_OF_THE_EXPECTED_LOSS = 10
_PROMISE_LEFT_AFTER_A_MISS = 0.75  # each pool that the mix has no use for makes a find less likely
_LEAST_USEFUL_WEIGHT = 0.1
_LARGEST_PROMISE = 0.5
_LARGEST_SHARE_OF_NOISE = 0.5
# A gain is measurable from this loss on, plus this share of the square root of the loss, which is its standard error.
_LEAST_GAIN = 0.3
_LEAST_STANDARD_ERRORS = 0.1


@dataclass(frozen=True)
class Runner:
    """An entry, as it stands in one search."""

    name: str
    entry: Entry
    params: Params  # Optuna's
    rotation: tuple[str, ...]
    grid: Grid  # the points at which it meets the limits
    seconds: Mapping[int, float]  # of one learner in all folds and the refit, by N

    @property
    def plain(self) -> Pool:
        return self.grid.pool(self.grid.n_classes, self.rotation)

    def most_learners(self, n: int) -> int:
        return self.grid.sizes[n][-1] if n in self.grid.sizes else 0


@dataclass(frozen=True)
class Step:
    runner: Runner
    ensemble: Ensemble  # what its pool grows to
    gain: float  # the fall in the mix's loss that it promises
    seconds: float


class Race:
    """The race as it stands between two rounds."""

    def __init__(
        self,
        runners: Sequence[Runner],
        planned: Mapping[Pool, int],
        scored: Sequence[Ensemble],
        mixer: Mixer,
        *,
        seconds_to_start: float,
        is_mixed: bool,
    ) -> None:
        """`scored` holds each pool as far as it could be trained. Unless it `is_mixed`, the best one alone counts."""
        self._runners = runners
        self._planned = planned
        self._scored = {ensemble.pool: ensemble for ensemble in scored}
        self._mixer = mixer
        self._is_mixed = is_mixed
        self._products = mixer.products(scored)
        self._loss = self._loss_of(self._products) if scored else math.inf
        weights = fit_weights(self._products) if scored else np.zeros(0)
        self._useful = {
            pool for pool, weight in zip(self._scored, weights, strict=True) if weight >= _LEAST_USEFUL_WEIGHT
        }
        self._spent = seconds_to_start + sum(
            size * runner.seconds.get(pool.n, 0)
            for runner in runners
            for pool, size in planned.items()
            if pool.recipes == runner.rotation
        )

    def next_round(self, price: float, *, grows_pools: bool, may_take: Callable[[list[Step]], bool]) -> list[Step]:
        """Returns no steps when the race is over. `may_take` says whether the budget pays for a round."""
        steps = list(self._entering_steps())
        if not self._scored:
            openers = sorted(steps, key=lambda step: (not step.runner.entry.comes_first, step.seconds))
            return _affordable(openers, _STEPS_IN_THE_FIRST_ROUND, may_take) or openers[:1]

        codes = list(self._code_steps()) if grows_pools else []
        steps += [*codes, *self._doubling_steps()] if grows_pools else []
        worthwhile = [step for step in steps if self._is_worthwhile(step, price)]
        worthwhile.sort(key=lambda step: -step.gain / step.seconds)
        if codes and not any(pool.method == "ecoc" for pool in self._planned):  # one is tried, whatever it promises
            cheapest = min(codes, key=lambda step: step.seconds)
            worthwhile = [cheapest, *(step for step in worthwhile if step is not cheapest)]
        return _affordable(worthwhile, STEPS_IN_A_ROUND, may_take)

    def _is_worthwhile(self, step: Step, price: float) -> bool:
        is_measurable = step.gain >= _LEAST_GAIN + _LEAST_STANDARD_ERRORS * math.sqrt(self._loss)
        return is_measurable and step.gain >= price * self._loss * math.log2(1 + step.seconds / self._spent)

    def _entering_steps(self) -> Iterator[Step]:
        by_name = {runner.name: runner for runner in self._runners}
        for runner in self._runners:
            leader = by_name.get(runner.entry.follows or "")
            if runner.plain in self._planned or (leader and leader.plain not in self._planned):
                continue
            loss_before = self._loss
            if leader and leader.plain in self._scored:
                loss_before = self._mixer.loss(self._scored[leader.plain])
            yield self._step(
                runner, runner.plain, len(runner.rotation), self._promise(loss_before * runner.entry.expected_loss)
            )

    def _doubling_steps(self) -> Iterator[Step]:
        """More learners lower a member's own loss, and leave its products with the other members as they are."""
        for index, (pool, ensemble) in enumerate(self._scored.items()):
            runner = next((runner for runner in self._runners if runner.rotation == pool.recipes), None)
            if runner is None or ensemble.size < self._planned[pool]:  # a learner has failed
                continue
            size = min(2 * ensemble.size, runner.most_learners(pool.n))
            if size <= ensemble.size:
                continue
            own_loss = self._products[index, index]
            noise = runner.entry.noise * own_loss if ensemble.size == 1 else self._mixer.noise(ensemble)
            forecast = self._products.copy()
            forecast[index, index] -= min(noise, _LARGEST_SHARE_OF_NOISE * own_loss) * (1 - ensemble.size / size)
            yield self._step(runner, pool, size, self._loss - self._loss_of(forecast))

    def _code_steps(self) -> Iterator[Step]:
        """A recipe's first code has a middling N. Once the mix uses a code, the N beside that one are tried."""
        for runner in self._runners:
            grid = runner.grid
            ns = [n for n in grid.sizes if n < grid.n_classes]
            if not ns or runner.plain not in self._scored or runner.entry.expected_loss_of_a_code is None:
                continue
            pools = [grid.pool(n, runner.rotation) for n in ns]
            plain_loss = self._mixer.loss(self._scored[runner.plain])
            losses = {
                place: self._mixer.loss(self._scored[pool]) for place, pool in enumerate(pools) if pool in self._useful
            }
            expected = {}
            if not any(pool in self._planned for pool in pools):
                expected = {len(ns) // 2: plain_loss * runner.entry.expected_loss_of_a_code}
            elif losses:
                best = min(losses, key=losses.__getitem__)
                expected = {place: losses[best] for place in (best - 1, best + 1) if 0 <= place < len(ns)}
            for place, loss in expected.items():
                if pools[place] not in self._planned:
                    sizes = grid.sizes[ns[place]]
                    # One learner more than tells the classes apart, so that one mistake can be outvoted.
                    size = min(max(grid.shortest[ns[place]] + 1, sizes[0]), sizes[-1])
                    yield self._step(runner, pools[place], size, self._promise(loss))

    def _step(self, runner: Runner, pool: Pool, size: int, gain: float) -> Step:
        return Step(runner, Ensemble(pool, size), gain, (size - self._planned.get(pool, 0)) * runner.seconds[pool.n])

    def _promise(self, expected_loss: float) -> float:
        if not self._scored:
            return math.inf
        closeness = (self._loss + _LEAST_GAIN) / (expected_loss + _LEAST_GAIN)
        share = _PROMISE_OF_AN_EQUAL * closeness**_POWER_OF_THE_EXPECTED_LOSS
        misses = len(self._planned) - len(self._useful)
        return self._loss * min(share * _PROMISE_LEFT_AFTER_A_MISS**misses, _LARGEST_PROMISE)

    def _loss_of(self, products: np.ndarray) -> float:
        return least_loss(products) if self._is_mixed else float(products.diagonal().min())


def _affordable(steps: list[Step], most: int, may_take: Callable[[list[Step]], bool]) -> list[Step]:
    chosen: list[Step] = []
    for step in steps:
        if len(chosen) < most and may_take([*chosen, step]):
            chosen.append(step)
    return chosen
