"""The rows of a request as a model's inputs. Nothing that comes from here is ever a path."""

import base64
from collections.abc import Iterator
from typing import Any

import numpy as np

from ecoc_tune.errors import InputError, some_of
from ecoc_tune.inputs.blocks import Blocks
from ecoc_tune.inputs.images import ImageBytes
from ecoc_tune.inputs.input_format import InputFormat
from ecoc_tune.inputs.sources.arrays import numeric_array
from ecoc_tune.inputs.table import Source, Table, respelled
from ecoc_tune.inputs.values import as_objects, is_missing

_ORIGIN = "The input"
_ROWS_AT_ONCE = 1024
_IMAGES_AT_ONCE = 32  # few enough for one thread to decode, so that only one is ever held at its full size
_MOST_ITEMS_IN_A_CELL = 100_000


class BadRowError(InputError):
    def __init__(self, row: int, reason: str) -> None:
        super().__init__(f"rows[{row}] (row {row}, counted from 0) is refused. {reason}")
        self.row = row


def plain_rows(rows: list[Any], input_format: InputFormat) -> list[Any]:
    """Returns each row as a dict of the model's columns, an array or an image's bytes. All else is let go."""
    plain = []
    for index, row in enumerate(rows):
        try:
            plain.append(_plain_row(row, input_format))
        except InputError as error:
            raise BadRowError(index, str(error)) from None
    return plain


def encoded_rows(rows: list[Any], input_format: InputFormat) -> Iterator[Blocks]:
    """Yields `plain_rows`, encoded, a piece at a time."""
    source = Source(_ORIGIN, is_records=True)
    most_rows = _IMAGES_AT_ONCE if input_format.images else _ROWS_AT_ONCE
    step = min(most_rows, input_format.rows_in_a_piece())
    for start in range(0, len(rows), step):
        yield from _encoded(rows[start : start + step], start, source, input_format)


def _encoded(rows: list[Any], first_row: int, source: Source, input_format: InputFormat) -> list[Blocks]:
    try:
        return [input_format.encode(_as_table(rows, first_row, source))]
    except InputError as error:
        if len(rows) == 1:
            raise BadRowError(first_row, str(error).replace(f", row {first_row}:", ":")) from None

    # Each row is read as if it were alone, so halving finds the bad one. Rows of several forms may all be good.
    half = len(rows) // 2
    first_half = _encoded(rows[:half], first_row, source, input_format)
    return first_half + _encoded(rows[half:], first_row + half, source, input_format)


def _as_table(rows: list[Any], first_row: int, source: Source) -> Table:
    if isinstance(rows[0], dict):
        return Table.of_records(rows, first_row + np.arange(len(rows)), source, ())
    if len({getattr(row, "shape", None) for row in rows}) > 1:
        raise InputError("The rows differ in form.")
    if isinstance(rows[0], ImageBytes):
        return Table.bare(as_objects(rows), _ORIGIN)
    return Table.bare(numeric_array(np.stack(rows), _ORIGIN), _ORIGIN)


def _plain_row(row: Any, input_format: InputFormat) -> Any:
    if not input_format.is_bare:
        record = _record(row, input_format.names)
        if images := input_format.images:
            record[images.name] = image_of_a_cell(record[images.name], images.name)
        return record
    if input_format.images and not isinstance(row, list):
        return _image(row)
    return _numbers(row)


def _record(row: Any, names: list[str]) -> dict[str, Any]:
    if isinstance(row, str) and len(names) == 1:
        return {names[0]: row}
    if not isinstance(row, dict):
        raise InputError("This model takes an object for each row, with a key for each column.")
    wanted = set(names)
    record = {}
    for name, cell in zip(respelled([key.strip() for key in row], wanted), row.values(), strict=True):
        if name in record:
            raise InputError(f"It has two keys for the column {name!r}. Drop one.")
        if name in wanted:
            _require_flat(name, cell)
            record[name] = cell
    if missing := [name for name in names if name not in record]:
        raise InputError(
            f"It lacks columns that the model was trained on: {some_of(missing)}. Give null for an empty cell."
        )
    return record


def _require_flat(name: str, cell: Any) -> None:
    items = cell if isinstance(cell, list) else [cell]
    if len(items) > _MOST_ITEMS_IN_A_CELL or any(isinstance(item, list | dict) for item in items):
        raise InputError(
            f"The cell {name!r} should be a text, a number, or a list of up to {_MOST_ITEMS_IN_A_CELL:,} of these."
        )


def _numbers(row: Any) -> np.ndarray:
    try:
        values = np.array(row, object)  # left to choose a type, NumPy would pad every value to the longest text
    except ValueError:
        raise InputError("The lists of numbers differ in length.") from None
    if not 1 <= values.ndim <= 3 or not set(map(type, values.flat)) <= {int, float, bool}:
        raise InputError("This model takes a list of numbers for each row, with no gaps.")
    try:
        return values.astype(np.float64)
    except OverflowError:
        raise InputError("It holds a number that is too large.") from None


def _image(row: Any) -> ImageBytes:
    if not isinstance(row, dict) or not isinstance(row.get("image"), str):
        raise InputError('This model takes {"image": BASE64} for each row.')
    return _from_base64(row["image"])


def image_of_a_cell(cell: Any, column: str) -> ImageBytes | None:
    """An empty cell is a missing photo."""
    if is_missing(cell) or cell == "":
        return None
    if not isinstance(cell, str):
        raise InputError(f"The cell {column!r} should be an image in base64, or null.")
    return _from_base64(cell)


def _from_base64(text: str) -> ImageBytes:
    """It takes base64 with or without padding, in either alphabet, and within a data: URL."""
    text = text.strip()
    if text[:5].lower() == "data:":
        text = text.partition(",")[2]
    try:
        digits = text.encode("ascii").translate(None, b" \t\r\n=")
        return ImageBytes(base64.b64decode(digits + b"=" * (-len(digits) % 4), b"-_", validate=True))
    except ValueError:
        raise InputError("The image is not valid base64.") from None
