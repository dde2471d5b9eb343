"""The points (N, L) of a search space, once the classes are known."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ecoc_tune.ensemble.codes import Codebook
from ecoc_tune.ensemble.pools import Pool
from ecoc_tune.errors import InputError
from ecoc_tune.notes import note
from ecoc_tune.space.keys import MAX_TRAININGS, CodeKind, GridKeys, Range, SearchSpace, values_of, values_of_n

_MOST_DEFAULT_POOLS = 7
_FEWEST_DEFAULT_LEARNERS = 4
POOLS_TO_TRY = 3  # at least this many values of N are tried, where the budget allows


@dataclass(frozen=True)
class Grid:
    n_classes: int
    code: CodeKind
    sizes: dict[int, list[int]]  # each N's values of L, ascending
    shortest: dict[int, int]  # the least L that tells all classes apart

    @staticmethod
    def of(space: SearchSpace, n_classes: int) -> "Grid":
        """Returns the grid of a space whose defaults are filled in. Points that cannot work are left out."""
        assert space.grid.n is not None
        assert space.grid.learners is not None
        learners = values_of(space.grid.learners)
        sizes = {}
        shortest = {}
        for n in values_of_n(space.grid.n, n_classes):
            if n > n_classes:
                break
            pool = Pool.of(n, n_classes, space.grid.code)
            if least := Codebook(pool, n_classes, space.seed).shortest_distinct(learners[-1]):
                sizes[n] = [size for size in learners if size >= least]
                shortest[n] = least
        return Grid(n_classes, space.grid.code, sizes, shortest)

    def pool(self, n: int, recipes: tuple[str, ...]) -> Pool:
        return Pool.of(n, self.n_classes, self.code, recipes)

    @property
    def most_learners(self) -> int:
        return max(sizes[-1] for sizes in self.sizes.values())

    @property
    def pools(self) -> int:
        """How many pools there are, the plain one included."""
        return len(self.sizes.keys() | {self.n_classes})

    @property
    def least_cost(self) -> int:
        """The trainings that give one candidate and its baseline."""
        return min(sizes[0] * (1 if n == self.n_classes else 2) for n, sizes in self.sizes.items())

    @property
    def whole_cost(self) -> int:
        """The trainings that score every point, with the baseline."""
        return self.pools * self.most_learners

    def sizes_with_a_code(self) -> list[int]:
        """Returns the values of L that any N below K has, ascending."""
        return sorted({size for n, sizes in self.sizes.items() if n != self.n_classes for size in sizes})

    def up_to(self, most_learners: int | Mapping[int, int]) -> "Grid":
        """Returns the points with at most this L, which may differ by N."""
        most = dict.fromkeys(self.sizes, most_learners) if isinstance(most_learners, int) else most_learners
        sizes = {
            n: [size for size in sizes if size <= most[n]] for n, sizes in self.sizes.items() if sizes[0] <= most[n]
        }
        return Grid(self.n_classes, self.code, sizes, {n: self.shortest[n] for n in sizes})


def default_grid(
    given: GridKeys, n_classes: int, most_learners: int, *, is_limited: bool = False, tries_one_code: bool = False
) -> GridKeys:
    """Fills in what the user left out. The default N rise in even ratios, from the least that is useful up to K."""
    fewest_learners = 1 if is_limited else min(_FEWEST_DEFAULT_LEARNERS, most_learners)
    learners = given.learners or Range(low=fewest_learners, high=most_learners)
    # A code that needs over a quarter of its learners just to tell classes apart has few left to correct errors.
    lowest = max(2, math.ceil(n_classes ** min(0.5, 4 / values_of(learners)[-1]) - 1e-9))
    ns = np.geomspace(min(lowest, n_classes), n_classes, _MOST_DEFAULT_POOLS)
    if tries_one_code:  # where learners are expensive, it is the one most likely to win: each group is two classes
        ns = np.array([max(n_classes // 2, 2), n_classes])
    return GridKeys(n=given.n or sorted({round(n) for n in ns}), learners=learners, code=given.code)


def check_grid(grid: Grid, space: SearchSpace, given: GridKeys) -> None:
    """Refuses a space with no point, and warns of the points that were asked for and are left out."""
    assert space.grid.n is not None
    assert space.grid.learners is not None
    n_classes = grid.n_classes
    ns = values_of_n(space.grid.n, n_classes)
    learners = values_of(space.grid.learners)
    if not grid.sizes:
        raise InputError(
            f"The space has no point left: space.n must be at most the {n_classes} classes, and N^L at least "
            f"that, with distinct rows; got N from {ns[0]} and space.learners up to {learners[-1]}."
        )
    if space.strategy == "grid" and grid.whole_cost > MAX_TRAININGS:
        raise InputError(f"The grid needs {grid.whole_cost:,} trainings; the limit is {MAX_TRAININGS:,}.")
    if n_classes == 2 and not space.makes_a_mix:
        note("With 2 classes there is nothing to merge, so this searches only a plain ensemble's size.")
    if ns[-1] > n_classes:
        note(f"Left out N above {n_classes}, the number of classes.")

    too_short = []
    for n in ns:
        if n > n_classes:
            break
        if n not in grid.sizes:
            too_short.append(f"N={n}")
        elif given.learners and grid.sizes[n][0] > learners[0]:
            too_short.append(f"N={n} with L below {grid.sizes[n][0]}")
    if too_short:
        named = ", ".join(too_short[:5]) + (" and more" if len(too_short) > 5 else "")
        note(f"Left out, as too short a code to tell {n_classes} classes apart: {named}.")
