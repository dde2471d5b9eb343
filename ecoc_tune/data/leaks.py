"""Columns that give the label away."""

import numpy as np
import pyarrow.compute as pc

from ecoc_tune.data.cells import Cells
from ecoc_tune.data.values import folded, text_of

_FEWEST_ROWS = 30
_MOST_ROWS = 50_000
_NEARLY_ALL = 0.98
_MOST_ROWS_SHARE = 0.8
_SHORTEST_NAME = 3


def gives_label_away(cells: Cells, rows: np.ndarray, labels: np.ndarray, names: list[str], *, is_prose: bool) -> bool:
    """`labels` are the class numbers of these `rows` of the column, and `names` those of the classes."""
    if len(rows) < _FEWEST_ROWS:
        return False
    chosen = np.random.default_rng(0).permutation(len(rows))[:_MOST_ROWS]
    values = cells.values.take(rows[chosen])
    labels = labels[chosen]
    if _value_tells_label(np.asarray(pc.index_in(values, pc.unique(values))), labels):
        return True
    return is_prose and _spells_label(values[:500].to_pylist(), labels[:500], names)


def _value_tells_label(codes: np.ndarray, labels: np.ndarray) -> bool:
    """Compares each row with another that has the same value. A value that occurs once proves nothing."""
    order = np.argsort(codes, kind="stable")
    is_pair = np.diff(codes[order]) == 0
    has_partner = np.bincount(codes)[codes] > 1
    if has_partner.mean() < _MOST_ROWS_SHARE or is_pair.mean() < 0.6:  # fewer pairs may be repeated rows
        return False
    disagreement = (np.diff(labels[order]) != 0)[is_pair].mean()
    by_chance = 1 - np.square(np.bincount(labels) / len(labels)).sum()
    return bool(disagreement < (1 - _NEARLY_ALL) * by_chance)


def _spells_label(texts: list[str | None], labels: np.ndarray, names: list[str]) -> bool:
    """Nearly every text holds the name of its own class, and few hold that of another row's."""
    own_names = [folded(names[label]) for label in labels]
    if min(map(len, own_names)) < _SHORTEST_NAME:
        return False
    cells = [folded(text_of(text)) for text in texts]
    holds_own = [name in cell for name, cell in zip(own_names, cells, strict=True)]
    holds_other = [
        other in cell for name, other, cell in zip(own_names, own_names[1:], cells, strict=False) if name != other
    ]
    return bool(holds_other) and bool(np.mean(holds_own) >= _NEARLY_ALL and np.mean(holds_other) < 0.5)
