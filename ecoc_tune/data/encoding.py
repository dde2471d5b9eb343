"""Encode: the one path from inputs to arrays, in training and in prediction alike."""

import numpy as np
from PIL import Image

from ecoc_tune.data.arrays import numeric_array
from ecoc_tune.data.cells import Table
from ecoc_tune.data.formats import ImageFormat, InputFormat, TableFormat, VectorFormat, encoded_shape
from ecoc_tune.data.images import Picture, decode_images
from ecoc_tune.data.limits import require_room
from ecoc_tune.errors import InputError

Inputs = np.ndarray | Table | list[Picture]


def encode(inputs: Inputs, input_format: InputFormat, origin: str) -> np.ndarray:
    if isinstance(input_format, TableFormat):
        if not isinstance(inputs, Table):
            raise InputError(f"{origin} is not a table with named columns, as the training rows are.")
        return _encode_table(inputs, input_format)
    if isinstance(inputs, Table):
        inputs = numeric_array(np.array([np.asarray(values) for values in inputs.columns.values()]).T, origin)
    if isinstance(inputs, np.ndarray):
        return _encode_array(inputs, input_format, origin)
    if (
        not isinstance(input_format, ImageFormat)
        or input_format.dtype != "uint8"
        or input_format.shape[2] not in (1, 3)
    ):
        raise InputError(f"{origin} holds image files, but the training rows are arrays of another kind.")
    return decode_images(inputs, input_format.shape, input_format.fitting)


def _encode_table(table: Table, table_format: TableFormat) -> np.ndarray:
    names = [column.name for column in table_format.columns]
    table = table.respelled(names)
    table.require(names)
    (width,) = encoded_shape(table_format)
    require_room(4 * len(table) * width, f"The {len(table):,} encoded rows of {table.source.origin}")
    x = np.empty((len(table), width), np.float32)
    start = 0
    for column in table_format.columns:
        end = start + sum(slot.width for slot in column.slots())
        for rows, cells in table.cells_by_type(column.name):
            x[rows, start:end] = column.encode(cells)
        start = end
    if table_format.encoder:
        x[:, start:] = table_format.encoder.encode(table)
    return x


def _encode_array(x: np.ndarray, array_format: VectorFormat | ImageFormat, origin: str) -> np.ndarray:
    shape = encoded_shape(array_format)
    dtype = array_format.dtype if isinstance(array_format, ImageFormat) else "float32"
    if isinstance(array_format, ImageFormat) and x.size:
        _require_same_range(x, array_format, origin)
    if x.shape[1:] == shape or x.shape[1:] == (np.prod(shape),):
        return np.ascontiguousarray(x, dtype).reshape(len(x), *shape)
    if isinstance(array_format, ImageFormat) and dtype == "uint8" and x.ndim == 4 and x.shape[3] <= 4:
        pixels = x[..., 0] if x.shape[3] == 1 else x
        return decode_images(
            [Image.fromarray(image.astype(np.uint8)) for image in pixels], array_format.shape, array_format.fitting
        )
    raise InputError(f"{origin} has examples of shape {x.shape[1:]}; the training rows have {shape}.")


def _require_same_range(x: np.ndarray, image_format: ImageFormat, origin: str) -> None:
    """Pixels in 0..1 given to a model of 0..255, or the reverse, would be misread without a sign."""
    if image_format.dtype == "uint8":
        fits = x.dtype == np.uint8 or (x.min() >= 0 and x.max() <= 255 and not (x % 1).any())
    else:
        is_fractions = image_format.peak > 20 and x.max() <= 1 and x.min() >= 0 and (x % 1).any()
        fits = x.max() <= 20 * image_format.peak and not is_fractions
    if not fits:
        raise InputError(
            f"{origin} has pixels from {x.min():g} to {x.max():g}; the training rows are "
            f"{image_format.dtype} up to {image_format.peak:g}. Scale them alike."
        )
