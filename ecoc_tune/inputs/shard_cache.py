"""A node's folder of shards and features. It is private and has a bound, and each row has a checksum."""

import os
import re
import shutil
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from ecoc_tune.errors import InputError, size
from ecoc_tune.files import write_whole

FOLDER_VARIABLE = "ECOC_TUNE_SHARDS"
_BOUND_VARIABLE = "ECOC_TUNE_SHARDS_GB"
_DEFAULT_GB = 50
_SPARE_DISK = 1.05
_CHECKSUM_BYTES = 4
_FILE_NAME = re.compile(r"[0-9a-f]{32}(-[\w-]+)?\.(pixels|features)")  # the folder may hold a user's files too

Sizes = dict[str, tuple[int, int]]  # by the name of a file: its rows, and the bytes of one


def folder() -> Path:
    return Path(os.environ.get(FOLDER_VARIABLE) or "~/.cache/ecoc-tune/shards").expanduser()


def write(name: str, rows: np.ndarray) -> None:
    contents = (row.tobytes() for row in rows)
    try:
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        write_whole(folder() / name, b"".join(content + _checksum(content) for content in contents), is_private=True)
    except OSError as error:
        raise InputError(
            f"Cannot write to the cache in {folder()} ({error.strerror}). "
            f"Point {FOLDER_VARIABLE} at a folder that has room and can be written."
        ) from None


def read(name: str, rows: int) -> np.ndarray | None:
    """Returns uint8 [rows, the bytes of a row], or None if the file is absent or damaged."""
    try:
        records = np.fromfile(folder() / name, np.uint8).reshape(rows, -1)
    except (FileNotFoundError, ValueError):
        return None
    content = records[:, :-_CHECKSUM_BYTES]
    checksums = records[:, -_CHECKSUM_BYTES:]
    is_whole = all(_checksum(row.data) == checksum.tobytes() for row, checksum in zip(content, checksums, strict=True))
    return content if is_whole and content.size else None


def read_row_into(row: np.ndarray, path: str, number: int) -> bool:
    """Says whether the row was there and whole. A damaged file is removed, so that it is brought here again."""
    # Mapping the file instead would count all that was ever read as this process's memory.
    try:
        with open(path, "rb", buffering=0) as file:
            file.seek(number * (row.nbytes + _CHECKSUM_BYTES))
            file.readinto(row.data)
            is_whole = file.read(_CHECKSUM_BYTES) == _checksum(row.data)
    except FileNotFoundError:
        return False
    if not is_whole:
        Path(path).unlink(missing_ok=True)
    return is_whole


def stored(sizes: Sizes) -> set[str]:
    """Returns those that are here, by their lengths alone."""
    here = set()
    for name, (rows, row_bytes) in sizes.items():
        with suppress(FileNotFoundError, NotADirectoryError):
            if (folder() / name).stat().st_size == rows * (row_bytes + _CHECKSUM_BYTES):
                here.add(name)
    return here


def matching(pattern: str, row_bytes: int) -> Sizes:
    sizes = {}
    for file in sorted(folder().glob(pattern)):
        with suppress(FileNotFoundError):
            sizes[file.name] = (file.stat().st_size // (row_bytes + _CHECKSUM_BYTES), row_bytes)
    return sizes


def mark_as_used(names: Iterable[str]) -> None:
    now = time.time_ns()
    for file in (folder() / name for name in names):
        with suppress(OSError):  # a cache that is only read serves as well
            os.utime(file, ns=(now, file.stat().st_mtime_ns))


def verified(sizes: Sizes) -> set[str]:
    """Returns those that are here and whole, and removes the damaged ones."""
    damaged = {name for name in stored(sizes) if read(name, sizes[name][0]) is None}
    for name in damaged:
        (folder() / name).unlink(missing_ok=True)
    return stored(sizes)


def require_disk(sizes: Sizes, machine: str) -> None:
    """Refuses a set that the disk could not hold, even with all other sets dropped."""
    needed = _bytes_of(sizes, sizes.keys() - stored(sizes))
    free = _free_bytes() + sum(status.st_size for _, status in _other_files(sizes))
    if _SPARE_DISK * needed > free:
        raise InputError(
            f"The decoded images or features need {size(needed)} more in {folder()} on {machine}, which has "
            f"{size(free)} free. Free some space, point {FOLDER_VARIABLE} at a larger disk there, "
            "or lower data.image_size."
        )


def make_room(sizes: Sizes, machine: str) -> None:
    """Marks a set as used, and drops those that were used longest ago, until it fits the bound and the disk."""
    require_disk(sizes, machine)
    here = stored(sizes)
    mark_as_used(here)

    others = sorted(_other_files(sizes), key=lambda other: other[1].st_atime_ns)
    over_the_bound = _bytes_of(sizes, sizes) + sum(status.st_size for _, status in others) - _bound()
    over_the_disk = _SPARE_DISK * _bytes_of(sizes, sizes.keys() - here) - _free_bytes()
    excess = max(over_the_bound, over_the_disk)
    for file, status in others:
        is_readable_by_others = os.name == "posix" and status.st_mode & 0o077
        if excess > 0 or is_readable_by_others:
            file.unlink(missing_ok=True)
            excess -= status.st_size


def _other_files(sizes: Sizes) -> Iterator[tuple[Path, os.stat_result]]:
    """Yields this user's shards of other sets."""
    for file in folder().glob("*"):
        if _FILE_NAME.fullmatch(file.name) and file.name not in sizes and os.access(file, os.W_OK):
            with suppress(FileNotFoundError):
                yield file, file.stat()


def _bytes_of(sizes: Sizes, names: Iterable[str]) -> int:
    return sum(rows * (row_bytes + _CHECKSUM_BYTES) for rows, row_bytes in map(sizes.__getitem__, names))


def _bound() -> float:
    given = os.environ.get(_BOUND_VARIABLE) or _DEFAULT_GB
    try:
        return float(given) * 1e9
    except ValueError:
        raise InputError(f"{_BOUND_VARIABLE} should be a number of gigabytes; got {given!r}.") from None


def _free_bytes() -> int:
    return shutil.disk_usage(next(parent for parent in [folder(), *folder().parents] if parent.exists())).free


def _checksum(content: bytes | memoryview) -> bytes:
    return zlib.crc32(content).to_bytes(_CHECKSUM_BYTES, "little")
