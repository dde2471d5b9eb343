"""Files that readers see whole or not at all, and that carry their format's version."""

import json
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from ecoc_tune.errors import InputError, first_line

_TENSOR_HEADER_BYTES = 70
_SECONDS_FOR_A_READER = 2.0


class DamagedError(InputError):
    pass


Json = dict[str, Any]


def write_whole(path: Path, content: bytes, *, is_private: bool = False) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        partial.touch(0o600 if is_private else 0o666)
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        _replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def _replace(new: Path, path: Path) -> None:
    """Windows refuses while a reader has the old file open."""
    deadline = time.monotonic() + _SECONDS_FOR_A_READER
    while time.monotonic() < deadline:
        try:
            return os.replace(new, path)
        except PermissionError:
            time.sleep(0.02)
    os.replace(new, path)


def write_json(path: Path, value: Mapping[str, Any]) -> None:
    write_whole(path, json.dumps(value, indent=1, allow_nan=False).encode() + b"\n")


def read_json(path: Path, newest_version: int) -> dict[str, Any]:
    try:
        return parse_json(path.read_bytes(), newest_version, path)
    except FileNotFoundError as error:
        raise DamagedError(f"{path} is damaged ({first_line(error)}).") from None


def parse_json(content: bytes, newest_version: int, origin: object) -> dict[str, Any]:
    try:
        value = json.loads(content)
        version = value["format_version"] = int(value["format_version"])
    except (ValueError, KeyError, TypeError) as error:
        raise DamagedError(f"{origin} is damaged ({first_line(error)}).") from None
    if version > newest_version:
        raise InputError(
            f"{origin} has format version {version}, and this release reads up to {newest_version}. Upgrade ecoc-tune."
        )
    return value


def tensor_bytes(tensors: Mapping[str, np.ndarray], metadata: dict[str, str] | None = None) -> bytes:
    return safetensors.numpy.save({name: np.asarray(t, order="C") for name, t in tensors.items()}, metadata)


def stored_size(tensors: Mapping[str, np.ndarray]) -> int:
    """Returns the most bytes that these tensors take within a safetensors file."""
    return sum(tensor.nbytes + len(f"{name}{tensor.shape}") + _TENSOR_HEADER_BYTES for name, tensor in tensors.items())


def read_tensors(path: Path) -> dict[str, np.ndarray]:
    try:
        return safetensors.numpy.load_file(path)
    except (safetensors.SafetensorError, FileNotFoundError) as error:
        raise DamagedError(f"{path} is missing or damaged ({first_line(error)}).") from None
