"""Held-out rows of both kinds, where related rows were found: strangers, and relatives of training rows.

No file shows which kind tomorrow's rows will be. So a model is chosen on both, and is scored on each.
Every function takes the group numbers of the whole data set.
"""

import numpy as np


def with_half_the_groups_dissolved(groups: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Returns the units in which validation rows are drawn: whole groups, and the single rows of the other groups."""
    with_several_rows = np.flatnonzero(np.bincount(groups) > 1)
    dissolved = rng.permutation(with_several_rows)[::2]
    own_units = groups.max() + 1 + np.arange(len(groups))
    return np.where(np.isin(groups, dissolved), own_units, groups)


def rows_for_the_refit(
    held_out: np.ndarray, groups: np.ndarray, was_seen: np.ndarray, was_test: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Returns half the rows of each group that is held out for the test, so that the final model knows every group.

    Rows that an earlier run has seen or tested keep their side.
    """
    side = was_test[held_out].astype(int) - was_seen[held_out]
    rank, group_size = _ranks_in_groups(groups[held_out], side, rng)
    is_in_first_half = rank < group_size // 2
    return held_out[(side < 0) | (is_in_first_half & (side == 0))]


def returning_rows(rows: np.ndarray, groups: np.ndarray, chances: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draws each of the training `rows` with its chance. Every group keeps one, which makes the others relatives."""
    rank, _ = _ranks_in_groups(groups[rows], chances[rows], rng)
    return rows[(rank > 0) & (rng.random(len(rows)) < chances[rows])]


def _ranks_in_groups(groups: np.ndarray, keys: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Returns each row's rank in its group, by ascending key and then at random, and the size of its group."""
    order = np.lexsort((rng.random(len(groups)), keys, groups))
    _, starts, sizes = np.unique(groups[order], return_index=True, return_counts=True)
    ranks = np.empty(len(groups), int)
    ranks[order] = np.arange(len(groups)) - np.repeat(starts, sizes)
    return ranks, np.bincount(groups)[groups]
