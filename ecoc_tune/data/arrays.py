"""Arrays of vectors or images, in memory or in .npz files."""

import zipfile
import zlib
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ecoc_tune.data.formats import ImageFormat, VectorFormat, encoded_shape
from ecoc_tune.data.images import decode_images
from ecoc_tune.data.limits import require_room
from ecoc_tune.errors import InputError, first_line

_BLOCK_VALUES = 1 << 21


def read_npz(path: Path, wanted: Collection[str]) -> dict[str, np.ndarray]:
    """The `wanted` arrays that the file has, matched in any case."""
    try:
        with zipfile.ZipFile(path) as archive:
            require_room(sum(entry.file_size for entry in archive.infolist()), path.name)
        with np.load(path, allow_pickle=False) as arrays:
            return {key.lower(): arrays[key] for key in arrays if key.lower() in wanted}
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError) as error:
        if "pickle" in str(error):
            raise InputError(
                f"{path} holds pickled Python objects, which are never loaded. "
                "Save numbers or plain strings, as in labels.astype(str)."
            ) from None
        raise InputError(f"{path} is not readable as .npz ({first_line(error)}).") from None


def numeric_array(values: Any, origin: str) -> np.ndarray:
    """Finite numbers: [m, features], or [m, height, width, channels]."""
    try:
        x = np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)
        x = x if x.dtype.kind in "biuf" else x.astype(np.float32)
    except (ValueError, TypeError) as error:
        raise InputError(f"{origin} should be an array of numbers ({first_line(error)}).") from None
    if not 2 <= x.ndim <= 4 or 0 in x.shape[1:]:
        raise InputError(f"{origin} should be [rows, features] or a stack of images; got shape {x.shape}.")
    require_room(x.size * (1 if x.itemsize == 1 else 4), origin)
    if x.dtype.kind == "f" and x.size and not max(abs(x.min()), abs(x.max())) <= np.finfo(np.float32).max:
        place = np.argwhere(~(np.abs(x) <= np.finfo(np.float32).max))[0].tolist()
        raise InputError(f"{origin} holds {x[tuple(place)]} at index {place}. Features must be finite.")
    if x.ndim == 3:
        return x[..., None]
    channels_first = x.ndim == 4 and x.shape[3] > 4 and x.shape[1] < min(x.shape[2:])
    return x.transpose(0, 2, 3, 1) if channels_first else x


def fit_array(x: np.ndarray, train: np.ndarray) -> VectorFormat | ImageFormat:
    """The mean and scale of each feature or channel, from the `train` rows alone."""
    pieces = np.array_split(train, min(len(train), 1 + len(train) * x[0].size // _BLOCK_VALUES))
    count = len(train) * x[0].size // x.shape[-1]

    def flat(rows: np.ndarray) -> np.ndarray:
        return x[rows].reshape(-1, x.shape[-1]).T.astype(np.float64, order="C")

    mean = np.sum([flat(rows).sum(axis=1) for rows in pieces], axis=0) / count
    variance = np.sum([np.square(flat(rows) - mean[:, None]).sum(axis=1) for rows in pieces], axis=0) / count
    scale = np.where(variance > 1e-14 * mean**2, np.sqrt(variance), 1.0)
    if x.ndim == 2:
        return VectorFormat(mean=mean.tolist(), scale=scale.tolist())
    is_bytes = x.dtype.kind in "iu" and x.min() >= 0 and x.max() <= 255
    return ImageFormat(
        shape=x.shape[1:],
        dtype="uint8" if is_bytes else "float32",
        peak=255 if is_bytes else float(max(np.abs(x[rows]).max() for rows in pieces)) or 1.0,
        mean=mean.tolist(),
        scale=scale.tolist(),
    )


def encode_array(x: np.ndarray, array_format: VectorFormat | ImageFormat, origin: str) -> np.ndarray:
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
