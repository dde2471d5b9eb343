"""The rows of a request as a model's inputs. Nothing that comes from here is ever a path."""

import base64
from typing import Any

import numpy as np

from ecoc_tune.data.arrays import numeric_array
from ecoc_tune.data.formats import ImageFormat, InputFormat, TableFormat
from ecoc_tune.data.images import ImageBytes
from ecoc_tune.errors import InputError


def inputs_of(rows: list[Any], input_format: InputFormat) -> Any:
    """Returns dicts, an array or images in memory."""
    if isinstance(input_format, TableFormat):
        return [_record(row, input_format) for row in rows]
    if isinstance(input_format, ImageFormat) and not all(isinstance(row, list) for row in rows):
        return [_image(row) for row in rows]
    if not all(isinstance(row, list) for row in rows):
        raise InputError("This model takes a list of numbers for each row.")
    try:
        x = np.array(rows)
    except ValueError:
        raise InputError("The lists of numbers differ in length.") from None
    if x.dtype.kind not in "biuf":
        raise InputError("This model takes a list of numbers for each row, with no gaps.")
    return numeric_array(x, "The input")


def _record(row: Any, table_format: TableFormat) -> dict[str, Any]:
    if isinstance(row, dict):
        return row
    if isinstance(row, str) and len(table_format.columns) == 1:
        return {table_format.columns[0].name: row}
    raise InputError("This model takes an object for each row, with a key for each column.")


def _image(row: Any) -> ImageBytes:
    if not isinstance(row, dict) or not isinstance(row.get("image"), str):
        raise InputError('This model takes {"image": BASE64} for each row.')
    try:
        return ImageBytes(base64.b64decode("".join(row["image"].split()), validate=True))
    except ValueError:
        raise InputError("The image is not valid base64.") from None
