"""A file of costs, with the columns `true`, `answer` and `cost`."""

import functools
import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ecoc_tune.errors import InputError, nearest_hint
from ecoc_tune.inputs.columns.number import decimal_mark
from ecoc_tune.inputs.input_format import Label
from ecoc_tune.inputs.labels import match_labels
from ecoc_tune.inputs.locations import local_path
from ecoc_tune.inputs.numerals import numbers_in
from ecoc_tune.inputs.sources.tables import read_table
from ecoc_tune.inputs.sources.unlabelled import as_table
from ecoc_tune.inputs.table import Cells, ReadOptions, Table
from ecoc_tune.inputs.values import text_of

_COLUMNS = ("true", "answer", "cost")


def read_costs(given: Any, classes: Sequence[Label]) -> list[tuple[np.ndarray, np.ndarray, float]]:
    """Returns the true classes, the answers and the cost of each line. `given` is a path, a frame or dicts."""
    table = _table_of(given).respelled(_COLUMNS)
    if not set(_COLUMNS) <= table.columns.keys():
        raise InputError(f"{table.source.origin} should have the columns true, answer and cost in its first line.")
    table = table[np.flatnonzero(np.any([table.cells(name).texts != "" for name in _COLUMNS], axis=0))]
    true, answer, cost = map(table.cells, _COLUMNS)

    costs, _ = numbers_in(cost.values, decimal_mark(cost))
    if (is_bad := ~(np.isfinite(costs) & (costs >= 0))).any():
        raise InputError(f"{cost.quoted(is_bad.argmax())} is no cost. A cost is a number of 0 or more.")
    rules = list(zip(_classes_in(true, classes), _classes_in(answer, classes), costs.tolist(), strict=True))
    for row, (true_classes, answers, amount) in enumerate(rules):
        if amount and "*" not in true.texts[row] + answer.texts[row] and true_classes[0] == answers[0]:
            raise InputError(f"{cost.quoted(row)} is for a right answer, which always costs 0.")
    return rules


def _table_of(given: Any) -> Table:
    if not isinstance(given, str | os.PathLike):
        return as_table(given, "The costs", _COLUMNS)
    with local_path(os.fspath(given)) as path:
        return read_table(path, os.fspath(given), _COLUMNS, ReadOptions(label="true"))


def _classes_in(cells: Cells, classes: Sequence[Label]) -> list[np.ndarray]:
    """Returns the numbers of the classes that each cell names. A class's own name goes before a pattern."""
    names = list(map(text_of, classes))
    numbers, _ = match_labels(cells.texts, classes)
    as_arrow = pa.array(names)

    @functools.cache
    def named_by(text: str, number: int) -> np.ndarray:
        if number < len(classes) and ("*" not in text or names[number] == text):
            return np.array([number])
        pattern = ".*".join(map(re.escape, text.split("*")))
        return np.flatnonzero(np.asarray(pc.match_substring_regex(as_arrow, f"(?s)^{pattern}$")))

    found = list(map(named_by, cells.texts, numbers.tolist()))
    for row, own in enumerate(found):
        if len(own) == 0:
            raise InputError(
                f"{cells.quoted(row)} names no class of this model. {nearest_hint(cells.texts[row], names)}"
            )
    return found
