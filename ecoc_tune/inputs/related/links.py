"""Links between related rows, and the groups that they make."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components


@dataclass(frozen=True)
class Links:
    pairs: np.ndarray  # [2, links] row numbers
    # [m, any] numbers that related rows share, and 0 for none. By them a later run finds the relatives of these rows.
    keys: np.ndarray | None = None

    @staticmethod
    def by_key(keys: np.ndarray) -> "Links":
        """Links the rows that have the same one of [m] keys."""
        return Links(pairs_with_same(keys), keys[:, None])


def pairs_with_same(keys: np.ndarray) -> np.ndarray:
    """Returns [2, pairs], which join each row to the first with its key. A key of 0 joins nothing."""
    _, first_rows, places = np.unique(keys, return_index=True, return_inverse=True)
    rows = np.flatnonzero((first_rows[places] != np.arange(len(keys))) & (keys != 0))
    return np.stack([rows, first_rows[places[rows]]])


def groups_of(pairs: np.ndarray, rows: int) -> np.ndarray:
    """Returns [m] the same number for rows that any chain of pairs joins."""
    graph = coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), (rows, rows))
    return connected_components(graph, directed=False)[1].astype(np.int64)


def sharing_a_value(values: np.ndarray) -> np.ndarray:
    """Returns [m] how many rows have each row's value."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return counts[places]


def keys_of_texts(texts: Sequence[str] | np.ndarray) -> np.ndarray:
    """An empty text gets 0."""
    objects = np.array(texts, object)
    return np.where(objects == "", np.uint64(0), pd.util.hash_array(objects, categorize=False))


def mixed(keys: Iterable[np.ndarray]) -> np.ndarray:
    """Returns one key for each row, from several."""
    return functools.reduce(lambda mixture, key: pd.util.hash_array(mixture) + key, keys)
