"""Codes: K × L matrices whose column j groups the classes for learner j."""

import functools
import math
from collections.abc import Mapping

import numpy as np

from ecoc_tune.ensemble.pools import Pool
from ecoc_tune.space.keys import has_many_classes

_SWAP_SWEEPS = 3
_CLASSES_IN_A_SAMPLE = 128


class Codebook:
    """A pool's code, grown on demand. Column j depends on the seed and the columns before it."""

    def __init__(self, pool: Pool, n_classes: int, seed: int, stored: Mapping[int, np.ndarray] = {}) -> None:
        """`stored` holds the columns of banked learners, which are never made again."""
        self._pool = pool
        self._n_classes = n_classes
        self._seed = seed
        self._stored = stored
        self._columns: list[np.ndarray] = []
        self._agreements = np.zeros((0, 0), np.int16)  # [K, K] the columns in which two classes share a group
        self._used_splits: set[bytes] = set()

    def column(self, index: int) -> np.ndarray:
        """Returns [K] the meta-class of each class."""
        if self._pool.method != "ecoc":
            return np.arange(self._n_classes, dtype=_number_type(self._n_classes))
        while len(self._columns) <= index:
            if has_many_classes(self._n_classes):
                self._grow_without_pairs()
            else:
                self._grow()
        return self._columns[index]

    def matrix(self, learners: int) -> np.ndarray:
        return np.stack([self.column(index) for index in range(learners)], axis=1)

    def shortest_distinct(self, longest: int) -> int | None:
        """Returns the least L at which no two classes share a row, if it is at most `longest`."""
        for learners in range(1, longest + 1):
            if self._pool.n**learners < self._n_classes:
                continue
            # An optimised code tells classes apart as early as is possible, so it need not be built.
            if self._pool.code == "optimised":
                return learners
            if len(np.unique(self.matrix(learners), axis=0)) == self._n_classes:
                return learners
        return None

    def _grow(self) -> None:
        index = len(self._columns)
        n = self._pool.n
        n_classes = self._n_classes
        if index == 0:
            self._agreements = np.zeros((n_classes, n_classes), np.int16)
        if len(self._used_splits) == count_splits(n_classes, n):
            self._used_splits.clear()
        column = self._stored.get(index)
        if column is None:
            rng = np.random.default_rng([self._pool.seed(self._seed, index), 1])
            column = _random_column(n_classes, n, rng)
            if self._pool.code == "optimised" and index > 0:
                column = _separating_column(self._agreements, index, n, rng)
            while _split_key(column) in self._used_splits:
                column = _random_column(n_classes, n, rng)
        self._columns.append(column)
        self._used_splits.add(_split_key(column))
        self._agreements += column[:, None] == column

    def _grow_without_pairs(self) -> None:
        """An optimised code of many classes is made of blocks, each the shortest that tells all classes apart."""
        index = len(self._columns)
        n = self._pool.n
        column = self._stored.get(index)
        if column is None:
            rng = np.random.default_rng([self._pool.seed(self._seed, index), 1])
            sort_keys = [rng.random(self._n_classes)]
            if self._pool.code == "optimised":
                block_start = index - index % (self.shortest_distinct(self._n_classes) or 1)
                sort_keys += [rng.permutation(n)[earlier] for earlier in self._columns[block_start:]]
            # Classes that agree so far in the block lie side by side, and are dealt out in turn.
            column = np.empty(self._n_classes, _number_type(n))
            column[np.lexsort(sort_keys)] = np.arange(self._n_classes) % n
        self._columns.append(column)


class RowDistances:
    """The fewest learners that tell any two classes apart, as learners join.

    Of many classes, a sample is held against all the others, so the true figure may be lower.
    """

    def __init__(self, n_classes: int) -> None:
        stride = n_classes // _CLASSES_IN_A_SAMPLE if has_many_classes(n_classes) else 1
        self._sample = np.arange(0, n_classes, stride)
        self._distances = np.zeros((len(self._sample), n_classes), np.int16)
        self._distances[np.arange(len(self._sample)), self._sample] = np.iinfo(np.int16).max

    def add(self, column: np.ndarray) -> None:
        self._distances += column[self._sample, None] != column

    @property
    def least(self) -> int:
        return int(self._distances.min())


def _number_type(count: int) -> type:
    return np.int16 if count <= np.iinfo(np.int16).max else np.int32


@functools.cache
def count_splits(n_classes: int, n: int) -> int:
    """Returns how many different balanced groupings there are."""
    size, larger = divmod(n_classes, n)
    within = math.factorial(size + 1) ** larger * math.factorial(size) ** (n - larger)
    return math.factorial(n_classes) // (within * math.factorial(larger) * math.factorial(n - larger))


def _random_column(n_classes: int, n: int, rng: np.random.Generator) -> np.ndarray:
    return (rng.permutation(n_classes) % n).astype(np.int16)


def _split_key(column: np.ndarray) -> bytes:
    """Returns the same key for two columns that differ only in how they number their meta-classes."""
    _, first_member = np.unique(column, return_index=True)
    return first_member[column].astype(np.int16).tobytes()


def _separating_column(agreements: np.ndarray, length: int, n: int, rng: np.random.Generator) -> np.ndarray:
    """Returns a balanced column that keeps apart the pairs of classes that agree most over `length` columns."""
    n_classes = len(agreements)
    twins = agreements == length  # pairs of classes that no column has told apart yet
    # Dealing twins out in turn splits them evenly, so rows are distinct as soon as N^L reaches K.
    order = np.lexsort((rng.random(n_classes), rng.permutation(n_classes)[twins.argmax(axis=1)]))
    column = np.empty(n_classes, np.int16)
    column[order] = np.arange(n_classes) % n

    closest = agreements[~twins].max()
    cost_of_joining = np.exp(np.minimum(np.arange(length + 1) - closest, 0))[agreements]
    cost_of_joining[twins] = 4 * n_classes  # more than any swap can gain, so twins stay evenly split
    np.fill_diagonal(cost_of_joining, 0)
    cost_in_group = np.stack([cost_of_joining[column == group].sum(axis=0) for group in range(n)])
    classes = np.arange(n_classes)
    for _ in range(_SWAP_SWEEPS):
        for a in rng.permutation(n_classes):
            home = column[a]
            change = cost_in_group[column, a] - cost_in_group[home, a] - 2 * cost_of_joining[a]
            change += cost_in_group[home] - cost_in_group[column, classes]
            change[column == home] = 0
            b = change.argmin()
            if change[b] < -1e-9:
                moved = cost_of_joining[b] - cost_of_joining[a]
                cost_in_group[home] += moved
                cost_in_group[column[b]] -= moved
                column[a], column[b] = column[b], home
    return column
