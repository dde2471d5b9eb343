"""A column whose cells each hold as many numbers: an array's rows, or lists such as embeddings."""

import re
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ecoc_tune.errors import InputError
from ecoc_tune.inputs.blocks import Slot, slots_of_matrix
from ecoc_tune.inputs.columns.column import Column, Probe, report_unreadable
from ecoc_tune.inputs.numerals import is_numeric, numbers_in
from ecoc_tune.inputs.table import Cells
from ecoc_tune.inputs.values import is_list

_WRITTEN = re.compile(r"\[[\s\d.,eE+na-]*\d[\s\d.,eE+na-]*\]")  # as pandas writes a list or an array to CSV


class Vector(Column):
    shown_as = "number"
    takes_lists = True

    kind: str = "vector"
    places: list[Slot]

    @classmethod
    def recognises(cls, cells: Cells) -> str | None:
        if cells.is_array:
            return f"{cells.values.shape[1]:,} features"
        if cells.is_text and not (cells.sample and all(map(_WRITTEN.fullmatch, cells.sample))):
            return None
        if not cells.is_text and not (is_list(cells.values.type) and is_numeric(cells.values.type.value_type)):
            return None
        lengths = pc.unique(pc.list_value_length(_lists(cells))).drop_null().to_pylist()
        return f"lists of {lengths[0]} numbers" if len(lengths) == 1 and lengths[0] else None

    @classmethod
    def fit(cls, cells: Cells, train: np.ndarray) -> Self | None:
        if cells.is_array:
            return cls(name=cells.name, places=slots_of_matrix(cells.values, train))
        numbers = _matrix(cells, pc.max(pc.list_value_length(_lists(cells))).as_py())[train]
        return cls(name=cells.name, places=[Slot.of_numbers(values) for values in numbers.T])

    def encode(self, cells: Cells) -> np.ndarray:
        if not cells.is_array:
            return _matrix(cells, len(self.places))
        origin = cells.source.origin
        if cells.holds_pictures:
            raise InputError(f"{origin} holds image files, but the training rows are arrays of another kind.")
        if cells.values.shape[1:] != (len(self.places),):
            shapes = f"{cells.values.shape[1:]}; the training rows have {(len(self.places),)}"
            raise InputError(f"{origin} has examples of shape {shapes}.")
        return cells.values

    def slots(self) -> list[Slot]:
        return self.places

    def probes(self) -> list[Probe]:
        return [Probe(position) for position in range(len(self.places))]


def _lists(cells: Cells) -> pa.Array:
    if is_list(cells.values.type):
        return cells.values
    return pa.array([re.findall(r"[^\s,\[\]]+", text) or None for text in cells.texts], pa.list_(pa.string()))


def _matrix(cells: Cells, length: int) -> np.ndarray:
    """Returns [m, length], with NaN in the rows of cells that are empty or cannot be read."""
    lists = _lists(cells)
    lengths = np.asarray(pc.fill_null(pc.list_value_length(lists), 0))
    numbers, is_word = numbers_in(pc.list_flatten(lists), ".")
    row_of_number = np.repeat(np.arange(len(lengths)), lengths)
    is_stray = (lengths != length) & (lengths > 0)
    is_stray[row_of_number[is_word | (np.abs(numbers) > np.finfo(np.float32).max)]] = True
    report_unreadable(cells, is_stray, f"a list of {length} numbers", "[0.5, 2, ...]")
    is_whole = (lengths > 0) & ~is_stray
    matrix = np.full((len(lengths), length), np.nan, np.float32)
    matrix[is_whole] = numbers[is_whole[row_of_number]].reshape(-1, length)
    return matrix
