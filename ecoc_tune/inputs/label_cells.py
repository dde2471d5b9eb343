"""From the ways in which tools store a row's label to one name in each cell."""

import dataclasses
import json
import re
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from ecoc_tune.errors import InputError, some_of
from ecoc_tune.inputs.columns.items import items_in
from ecoc_tune.inputs.columns.number import TRUTHS
from ecoc_tune.inputs.table import Cells, Table
from ecoc_tune.inputs.values import as_arrow, as_objects, canonical, text_of

ONE_CLASS_TO_A_ROW = (
    "A row may have only one class. Keep one, or set data.exact_labels to make each combination a class of its own."
)
# As pandas and Label Studio write a list into a CSV. A range such as [0, 10] is an ordinary label.
_WRITTEN_LIST = re.compile(r"""\[\s*(|-?\d+|['"].*['"])\s*\]|\{\s*"choices":.*\}""", re.S)


def single_labels(cells: Cells, *, is_exact: bool) -> Cells:
    """Returns the cells with each list of one label as that label. An empty list is no label."""
    if cells.name in cells.table.mixed:
        values = cells.table.mixed[cells.name].tolist()
    elif pa.types.is_nested(cells.values.type) or (
        cells.is_text and not is_exact and any(map(_WRITTEN_LIST.fullmatch, cells.distinct[1]))
    ):
        values = cells.values.to_pylist()
    else:
        return cells

    labels = []
    for row, names in enumerate(map(_labels_in, values)):
        if len(names) > 1 and not is_exact:
            raise InputError(f"{cells.quoted(row)} holds several labels. {ONE_CLASS_TO_A_ROW}")
        labels.append(", ".join(sorted(map(text_of, names))) if len(names) > 1 else next(iter(names), None))
    return dataclasses.replace(cells, values=as_arrow(as_objects(labels)))


def columns_of_classes(table: Table, photos: str) -> list[str]:
    """Returns the columns beside the photos, if they are two or more and each is a yes or a no, as Roboflow's are."""
    others = [table.cells(name) for name in table.columns if name != photos]
    is_flat = not any(pa.types.is_nested(cells.values.type) for cells in others)
    if len(others) < 2 or not is_flat:
        return []
    are_truths = all(canonical(text.lower()) in TRUTHS for cells in others for text in cells.distinct[1])
    return [cells.name for cells in others] if are_truths else []


def labels_from_columns(table: Table, classes: list[str]) -> np.ndarray:
    """Returns the name of each row's column that says yes, or an empty one."""
    is_marked = np.array([[TRUTHS[canonical(text.lower())] for text in table.cells(name).texts] for name in classes]).T
    if (has_several := is_marked.sum(axis=1) > 1).any():
        row = has_several.argmax()
        marked = some_of(name for name, mark in zip(classes, is_marked[row], strict=True) if mark)
        where = table.cells(classes[0]).row_names(np.array([row]))
        raise InputError(f"{table.source.origin}, {where}, is marked as {marked}. A row may have only one class.")
    return np.where(is_marked.any(axis=1), np.array(classes, object)[is_marked.argmax(axis=1)], "")


def _labels_in(value: Any) -> list[Any]:
    if isinstance(value, str) and _WRITTEN_LIST.fullmatch(text := value.strip()):
        value = items_in(text) if text.startswith("[") else text
        with suppress(ValueError):
            value = json.loads(text)
    if isinstance(value, dict):
        if value.keys() != {"choices"}:
            raise InputError(f"A label should be a name or a number; got {text_of(value)[:80]}.")
        value = value["choices"]
    names = list(value) if isinstance(value, list | tuple | np.ndarray) else [value]
    return list({text_of(name): name for name in names if text_of(name)}.values())
