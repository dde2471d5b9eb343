"""The points (N, L) of a search space, once the classes are known."""

import logging
import math
from dataclasses import dataclass

import numpy as np

from ecoc_tune.ensemble.codes import Codebook
from ecoc_tune.ensemble.pools import Pool
from ecoc_tune.errors import InputError
from ecoc_tune.spec.schema import MAX_TRAININGS, CodeKind, GridKeys, Range, SearchSpace, values_of

log = logging.getLogger(__name__)

_MOST_DEFAULT_POOLS = 7
_FEWEST_DEFAULT_LEARNERS = 4
# Enough to look at each pool and to finish the two most promising.
DEFAULT_TRAININGS_PER_LEARNER = 2.5
LEAST_LOOKS = 3  # values of N, where the budget allows


@dataclass(frozen=True)
class Grid:
    n_classes: int
    code: CodeKind
    sizes: dict[int, list[int]]  # each N's values of L, ascending
    shortest: dict[int, int]  # the least L that tells all classes apart

    @staticmethod
    def of(space: SearchSpace, n_classes: int) -> "Grid":
        """From a space whose defaults are filled in. Points that cannot work are left out."""
        assert space.grid.n is not None and space.grid.learners is not None
        learners, sizes, shortest = values_of(space.grid.learners), {}, {}
        for n in values_of(space.grid.n):
            if n > n_classes:
                break
            pool = Pool.of(n, n_classes, space.grid.code)
            if least := Codebook(pool, n_classes, space.seed).shortest_distinct(learners[-1]):
                sizes[n], shortest[n] = [size for size in learners if size >= least], least
        return Grid(n_classes, space.grid.code, sizes, shortest)

    def pool(self, n: int, recipes: tuple[str, ...]) -> Pool:
        return Pool.of(n, self.n_classes, self.code, recipes)

    @property
    def most_learners(self) -> int:
        return max(sizes[-1] for sizes in self.sizes.values())

    @property
    def pools(self) -> int:
        """With the plain one."""
        return len(self.sizes.keys() | {self.n_classes})

    @property
    def least_cost(self) -> int:
        """The trainings that give one candidate and its baseline."""
        return min(sizes[0] * (1 if n == self.n_classes else 2) for n, sizes in self.sizes.items())

    @property
    def whole_cost(self) -> int:
        """The trainings that score every point, with the baseline."""
        return self.pools * self.most_learners

    def default_trainings(self, strategy: str) -> int:
        """In each fold."""
        usual = math.ceil(DEFAULT_TRAININGS_PER_LEARNER * self.most_learners) + self.most_learners
        return self.whole_cost if strategy == "grid" else min(self.whole_cost, usual)


def default_grid(given: GridKeys, n_classes: int, most_learners: int, *, is_limited: bool = False) -> GridKeys:
    """N in even ratios from the least that is useful up to K."""
    learners = given.learners or Range(low=1 if is_limited else _FEWEST_DEFAULT_LEARNERS, high=most_learners)
    # A code that needs over a quarter of its learners just to tell classes apart has little left to correct.
    lowest = max(2, math.ceil(n_classes ** min(0.5, 4 / values_of(learners)[-1]) - 1e-9))
    ladder = np.geomspace(min(lowest, n_classes), n_classes, _MOST_DEFAULT_POOLS)
    return GridKeys(n=given.n or sorted({round(n) for n in ladder}), learners=learners, code=given.code)


def check_grid(grid: Grid, space: SearchSpace, given: GridKeys) -> None:
    """Refuses a space with no point, and says which of the points that were asked for are left out."""
    assert space.grid.n is not None and space.grid.learners is not None
    asked, learners, n_classes = values_of(space.grid.n), values_of(space.grid.learners), grid.n_classes
    if not grid.sizes:
        raise InputError(
            f"The space has no point left: space.n must be at most the {n_classes} classes, and N^L at least "
            f"that, with distinct rows; got N from {asked[0]} and space.learners up to {learners[-1]}."
        )
    if space.strategy == "grid" and grid.whole_cost > MAX_TRAININGS:
        raise InputError(f"The grid needs {grid.whole_cost:,} trainings; the limit is {MAX_TRAININGS:,}.")
    if n_classes == 2:
        log.warning("With 2 classes there is nothing to merge, so this searches only a plain ensemble's size.")
    if asked[-1] > n_classes:
        log.warning(f"Left out N above {n_classes}, the number of classes.")
    kept = grid.sizes
    short = [
        f"N={n} with L below {kept[n][0]}" if n in kept else f"N={n}"
        for n in asked[:n_classes]
        if n <= n_classes and (n not in kept or (kept[n][0] > learners[0] and given.learners))
    ]
    if short:
        named = ", ".join(short[:5]) + " and more" * (len(short) > 5)
        log.warning(f"Left out, as too short a code to tell {n_classes} classes apart: {named}.")
