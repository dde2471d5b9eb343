"""Inputs without labels, as callers hold them or in files."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from ecoc_tune.data.arrays import numeric_array, read_npz
from ecoc_tune.data.encoding import Inputs, encode
from ecoc_tune.data.formats import ImageFormat, InputFormat, TableFormat
from ecoc_tune.data.images import image_files, is_image
from ecoc_tune.data.locations import local_path
from ecoc_tune.data.table_text import Decimal
from ecoc_tune.data.tables import TABLE_SUFFIXES, Table, read_table
from ecoc_tune.errors import InputError

_ROWS_AT_ONCE = 4096
_IMAGE_BYTES_AT_ONCE = 1 << 25


def as_inputs(values: Any, origin: str) -> Inputs:
    """From what a Python caller may hold: a DataFrame, an array, a tensor, or a list of images or paths."""
    if isinstance(values, pd.DataFrame):
        return Table.of(values, origin)
    if isinstance(values, list | tuple) and values and isinstance(values[0], str | os.PathLike | Image.Image):
        return [item if isinstance(item, Image.Image) else os.fspath(item) for item in values]
    return numeric_array(values, origin)


def encoded_pieces(
    given: Any, input_format: InputFormat, decimal: Decimal | None = None
) -> Iterator[tuple[np.ndarray, list[str] | None]]:
    """Input to predict on, a piece at a time, each with the names of its files if it has any."""
    if not isinstance(given, str | os.PathLike):
        given = [given] if isinstance(given, Image.Image) else given
        yield from _pieces(as_inputs(given, "The input"), input_format, "The input", decimal)
        return
    origin = os.fspath(given)
    with local_path(origin) as path:
        suffix = path.suffix.lower()
        if path.is_dir() or is_image(path.name):
            files = image_files([path])[0] if path.is_dir() else [str(path)]
            if not files:
                raise InputError(f"{origin} holds no images.")
            for x, names in _pieces(list(files), input_format, origin, decimal):
                yield x, [origin.rstrip("/") + name[len(str(path)) :] for name in names or []]
        elif suffix == ".npz":
            arrays = read_npz(path, ("x", "x_test", "arr_0"))
            if not arrays:
                raise InputError(f"{origin} has no array named x or x_test.")
            x = numeric_array(arrays.get("x", next(iter(arrays.values()))), origin)
            yield from _pieces(x, input_format, origin, decimal)
        elif suffix in TABLE_SUFFIXES and isinstance(input_format, TableFormat):
            for table in read_table(path, [column.name for column in input_format.columns], _ROWS_AT_ONCE):
                yield encode(table, input_format, origin, decimal), None
        else:
            takes = {"table": "a .csv, .tsv or .parquet table", "vector": "an .npz file"}
            raise InputError(f"This model takes {takes.get(input_format.kind, 'images or .npz')}; got {origin}.")


def _pieces(
    inputs: Inputs, input_format: InputFormat, origin: str, decimal: Decimal | None
) -> Iterator[tuple[np.ndarray, list[str] | None]]:
    step = _ROWS_AT_ONCE
    if isinstance(input_format, ImageFormat):
        step = min(step, max(1, _IMAGE_BYTES_AT_ONCE // int(np.prod(input_format.shape))))
    for start in range(0, len(inputs), step):
        rows = slice(start, start + step)
        piece = Table(inputs.cells.iloc[rows], origin) if isinstance(inputs, Table) else inputs[rows]
        names = [str(picture) for picture in piece] if isinstance(piece, list) else None
        yield encode(piece, input_format, origin, decimal), names
