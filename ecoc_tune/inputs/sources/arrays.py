"""Arrays of vectors or images, in memory or in .npz files."""

import zipfile
import zlib
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from ecoc_tune.errors import InputError, first_line
from ecoc_tune.inputs.limits import require_room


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
