"""Inputs without labels, as callers hold them or in files."""

import math
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from PIL import Image

from ecoc_tune.data.arrays import numeric_array, read_npz
from ecoc_tune.data.cells import ReadOptions, Table
from ecoc_tune.data.encoding import Inputs, encode
from ecoc_tune.data.formats import ImageFormat, InputFormat, TableFormat, encoded_shape
from ecoc_tune.data.images import image_files, is_image
from ecoc_tune.data.locations import local_path
from ecoc_tune.data.tables import TABLE_FILES, read_pieces, table_path
from ecoc_tune.errors import InputError

_ROWS_AT_ONCE = 32_768
_VALUES_AT_ONCE = 1 << 23


def as_inputs(values: Any, origin: str) -> Inputs:
    """From what a Python caller may hold: a DataFrame, dicts, an array, a tensor, or a list of images or paths."""
    if isinstance(values, Table):
        return values
    if is_frame(values):
        return Table.of_frame(values, origin)
    records = [values] if isinstance(values, Mapping) else values
    if isinstance(records, list | tuple) and records and all(isinstance(record, Mapping) for record in records):
        return Table.of_records(records, origin)
    if isinstance(values, list | tuple) and values and isinstance(values[0], str | os.PathLike | Image.Image):
        return [item if isinstance(item, Image.Image) else os.fspath(item) for item in values]
    return numeric_array(values, origin)


def is_frame(values: Any) -> bool:
    """Without importing pandas."""
    return hasattr(values, "iloc") and values.ndim == 2


def encoded_pieces(
    given: Any, input_format: InputFormat, options: ReadOptions | None = None
) -> Iterator[tuple[np.ndarray, list[str] | None]]:
    """Input to predict on, a piece at a time, each with the names of its files if it has any."""
    if not isinstance(given, str | os.PathLike):
        if isinstance(given, list | tuple) and not given:
            return
        yield from _pieces(_in_memory(given, input_format), input_format, "The input")
        return
    origin = os.fspath(given)
    options = options or ReadOptions()
    with local_path(origin) as path:
        if isinstance(input_format, TableFormat) and (file := table_path(path)):
            wanted = [column.name for column in input_format.columns]
            for table in read_pieces(file, origin, wanted, options.decimal, options.encoding or input_format.encoding):
                yield from _pieces(table, input_format, origin)
        elif isinstance(input_format, ImageFormat) and (path.is_dir() or is_image(path.name)):
            files = image_files([path])[0] if path.is_dir() else [str(path)]
            if not files:
                raise InputError(f"{origin} holds no images.")
            for x, names in _pieces(list(files), input_format, origin):
                yield x, [origin.rstrip("/") + name[len(str(path)) :] for name in names or []]
        elif path.suffix.lower() == ".npz":
            arrays = read_npz(path, ("x", "x_test", "arr_0"))
            if not arrays:
                raise InputError(f"{origin} has no array named x or x_test.")
            x = numeric_array(arrays.get("x", next(iter(arrays.values()))), origin)
            yield from _pieces(x, input_format, origin)
        else:
            takes = {"table": TABLE_FILES, "vector": "an .npz file"}
            raise InputError(f"This model takes {takes.get(input_format.kind, 'images or .npz')}; got {origin}.")


def _in_memory(given: Any, input_format: InputFormat) -> Inputs:
    """A model of one column also takes that column's values alone, such as a list of texts."""
    is_one_column = isinstance(input_format, TableFormat) and len(input_format.columns) == 1
    if is_one_column and (
        getattr(given, "ndim", 0) == 1 or (isinstance(given, list | tuple) and isinstance(given[0], str))
    ):
        given = [{input_format.columns[0].name: value} for value in given]  # type: ignore[union-attr]
    return as_inputs([given] if isinstance(given, Image.Image) else given, "The input")


def _pieces(inputs: Inputs, input_format: InputFormat, origin: str) -> Iterator[tuple[np.ndarray, list[str] | None]]:
    step = min(_ROWS_AT_ONCE, max(1, _VALUES_AT_ONCE // math.prod(encoded_shape(input_format))))
    for start in range(0, len(inputs), step):
        piece = inputs[start : start + step] if len(inputs) > step else inputs
        yield encode(piece, input_format, origin), [*map(str, piece)] if isinstance(piece, list) else None
