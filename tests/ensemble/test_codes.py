import itertools

import numpy as np
import pytest
from scipy.spatial.distance import pdist

from ecoc_tune.ensemble.codes import Codebook, count_splits
from ecoc_tune.ensemble.pools import Pool


def row_distances(matrix):
    return pdist(matrix, "hamming") * matrix.shape[1]


def code(n_classes, n, learners, seed=0, kind="optimised"):
    return Codebook(Pool.of(n, n_classes, kind), n_classes, seed).matrix(learners)


def split(column):
    return frozenset(frozenset(np.flatnonzero(column == group)) for group in set(column))


@pytest.mark.parametrize("seed", range(40))
def test_columns_are_balanced_and_rows_distinct_as_early_as_possible(seed):
    rng = np.random.default_rng(seed)
    n_classes = int(rng.integers(3, 130))
    n = int(rng.integers(2, n_classes if seed % 2 else min(n_classes, 6)))
    shortest = next(length for length in itertools.count(1) if n**length >= n_classes)
    for kind in ("random", "optimised"):
        matrix = code(n_classes, n, shortest + 2, seed, kind)
        for column in matrix.T:
            sizes = np.bincount(column)
            assert len(sizes) == n
            assert sizes.min() >= 1
            assert sizes.max() - sizes.min() <= 1
    assert len(np.unique(matrix[:, :shortest], axis=0)) == n_classes


def test_a_column_depends_only_on_those_before_it():
    assert (code(20, 3, 12)[:, :5] == code(20, 3, 5)).all()
    assert (code(20, 3, 5, seed=1) != code(20, 3, 5)).any()


def test_stored_columns_are_kept_and_built_upon():
    stored = {0: np.array([0, 0, 1, 1], np.int16)}
    matrix = Codebook(Pool("ecoc", 2), 4, 5, stored).matrix(2)
    assert matrix[:, 0].tolist() == [0, 0, 1, 1]
    assert row_distances(matrix).min() == 1


@pytest.mark.parametrize("kind", ["optimised", "random"])
@pytest.mark.parametrize(("n_classes", "n", "splits"), [(3, 2, 3), (4, 2, 3), (5, 4, 10), (6, 3, 15)])
def test_splits_repeat_only_once_they_run_out(n_classes, n, splits, kind):
    columns = [split(column) for column in code(n_classes, n, 2 * splits, kind=kind).T]
    assert count_splits(n_classes, n) == splits == len(set(columns[:splits])) == len(set(columns[splits:]))
    assert len({Pool("ecoc", n).seed(0, index) for index in range(2 * splits)}) == 2 * splits


@pytest.mark.parametrize("n", [2, 3, 8])
def test_optimised_rows_are_further_apart_than_random_ones(n):
    closest = {
        kind: [row_distances(code(26, n, 16, seed, kind)).min() for seed in range(5)]
        for kind in ("optimised", "random")
    }
    assert min(closest["optimised"]) > max(closest["random"])


def test_a_random_code_is_usable_once_its_rows_differ():
    book = Codebook(Pool("ecoc", 2, "random"), 16, 0)
    length = book.shortest_distinct(40)
    assert row_distances(book.matrix(length)).min() > 0 == row_distances(book.matrix(length - 1)).min()
