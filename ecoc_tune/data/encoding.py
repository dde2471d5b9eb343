"""Encode: the one path from inputs to arrays, in training and in prediction alike."""

import numpy as np
from PIL import Image

from ecoc_tune.data.arrays import numeric_array
from ecoc_tune.data.cells import Cells
from ecoc_tune.data.formats import ImageFormat, InputFormat, TableFormat, VectorFormat, encoded_shape
from ecoc_tune.data.images import Picture, decode_images
from ecoc_tune.data.table_text import Decimal, find_decimal
from ecoc_tune.data.tables import Table
from ecoc_tune.errors import InputError, some_of

Inputs = np.ndarray | Table | list[Picture]


def encode(inputs: Inputs, input_format: InputFormat, origin: str, decimal: Decimal | None = None) -> np.ndarray:
    if isinstance(input_format, TableFormat):
        if not isinstance(inputs, Table):
            raise InputError(f"{origin} is not a table with named columns, as the training rows are.")
        return _encode_table(inputs, input_format, decimal)
    if isinstance(inputs, Table):
        inputs = numeric_array(inputs.cells, origin)
    if isinstance(inputs, np.ndarray):
        return _encode_array(inputs, input_format, origin)
    if (
        not isinstance(input_format, ImageFormat)
        or input_format.dtype != "uint8"
        or input_format.shape[2] not in (1, 3)
    ):
        raise InputError(f"{origin} holds image files, but the training rows are arrays of another kind.")
    return decode_images(inputs, input_format.shape)


def _encode_table(table: Table, table_format: TableFormat, decimal: Decimal | None) -> np.ndarray:
    columns = table_format.columns
    table = table.respelled([column.name for column in columns])
    if missing := [column.name for column in columns if column.name not in table.cells]:
        raise InputError(f"{table.origin} lacks columns that the model was trained on: {some_of(missing)}.")
    numeric = [column.name for column in columns if column.kind == "number"]
    decimal = decimal or find_decimal(table.cells[numeric], table.origin, table_format.decimal) or "."
    blocks = [column.encode(Cells(column.name, table.cells[column.name], table.origin, decimal)) for column in columns]
    return np.concatenate(blocks, axis=1, dtype=np.float32)


def _encode_array(x: np.ndarray, array_format: VectorFormat | ImageFormat, origin: str) -> np.ndarray:
    shape = encoded_shape(array_format)
    dtype = array_format.dtype if isinstance(array_format, ImageFormat) else "float32"
    if isinstance(array_format, ImageFormat) and x.size:
        _require_same_range(x, array_format, origin)
    if x.shape[1:] == shape or x.shape[1:] == (np.prod(shape),):
        return np.ascontiguousarray(x, dtype).reshape(len(x), *shape)
    if isinstance(array_format, ImageFormat) and dtype == "uint8" and x.ndim == 4 and x.shape[3] <= 4:
        pixels = x[..., 0] if x.shape[3] == 1 else x
        return decode_images([Image.fromarray(image.astype(np.uint8)) for image in pixels], array_format.shape)
    raise InputError(f"{origin} has examples of shape {x.shape[1:]}; the training rows have {shape}.")


def _require_same_range(x: np.ndarray, image_format: ImageFormat, origin: str) -> None:
    """Pixels in 0..1 given to a model of 0..255, or the reverse, would be misread without a sign."""
    if image_format.dtype == "uint8":
        fits = x.dtype == np.uint8 or (x.min() >= 0 and x.max() <= 255 and not (x % 1).any())
    else:
        fits = x.max() <= 20 * image_format.peak
    if not fits:
        raise InputError(
            f"{origin} has pixels from {x.min():g} to {x.max():g}; the training rows are "
            f"{image_format.dtype} up to {image_format.peak:g}. Scale them alike."
        )
