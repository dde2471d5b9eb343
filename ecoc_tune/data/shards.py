"""Images that do not fit in memory: decoded once, into files on each node's disk, and read back a batch at a time."""

import hashlib
import itertools
import math
import os
import shutil
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ecoc_tune.data.formats import Fitting
from ecoc_tune.data.images import decode_images
from ecoc_tune.data.locations import file_name
from ecoc_tune.errors import InputError

FOLDER_VARIABLE = "ECOC_TUNE_SHARDS"

_MOST_SHARD_BYTES = 1 << 25  # of its pixels, and of the files that it is decoded from
_MOST_SHARD_ROWS = 1024
_SPARE_DISK = 1.05

Shape = tuple[int, int, int]


def shard_folder() -> Path:
    """Returns where this machine keeps its shards."""
    return Path(os.environ.get(FOLDER_VARIABLE) or "~/.cache/ecoc-tune/shards").expanduser()


def require_disk(needed: int, machine: str) -> None:
    folder = shard_folder()
    free = shutil.disk_usage(next(parent for parent in [folder, *folder.parents] if parent.exists())).free
    if _SPARE_DISK * needed > free:
        raise InputError(
            f"The decoded images need {needed / 1e9:,.1f} GB more in {folder} on {machine}, which has "
            f"{free / 1e9:,.1f} GB free. Free some space, point {FOLDER_VARIABLE} at a larger disk there, "
            "or lower data.image_size."
        )


def file_digests(files: Sequence[str], stamps: np.ndarray) -> np.ndarray:
    """Returns [m] numbers that stand for the images without decoding them: those of their names and sizes."""
    texts = (os.fsencode(f"{file_name(file)} {size}") for file, size in zip(files, stamps[:, 0].tolist(), strict=True))
    return np.frombuffer(b"".join(hashlib.blake2b(text, digest_size=8).digest() for text in texts), "<u8").copy()


@dataclass(frozen=True)
class Shard:
    name: str  # a digest of its files, their stamps and how they are decoded, so a stored one is never out of date
    files: list[str]
    shape: Shape
    fitting: Fitting

    @property
    def path(self) -> Path:
        return shard_folder() / f"{self.name}.pixels"

    @property
    def nbytes(self) -> int:
        return len(self.files) * math.prod(self.shape)


def is_stored(name: str, nbytes: int) -> bool:
    path = shard_folder() / f"{name}.pixels"
    return path.is_file() and path.stat().st_size == nbytes


@dataclass(frozen=True)
class ShardedImages:
    """It stands where the array of all pixels would, and is indexed like one. It holds only the files' names."""

    files: np.ndarray  # [m] as bytes, which processes on one node can share
    image_shape: Shape
    fitting: Fitting
    starts: np.ndarray  # [shards + 1] the first row of each
    names: list[str]
    fingerprint: bytes  # of the files' names, sizes and times, wherever their folder is
    reading_node: str | None = None  # the Ray node that sees the files, if others may not
    stand_in: np.ndarray | None = None  # a few decoded images that answer for all, to time training with

    @staticmethod
    def of(files: Sequence[str], stamps: np.ndarray, shape: Shape, fitting: Fitting) -> "ShardedImages":
        encoded = np.array([os.fsencode(file) for file in files])
        starts = _shard_starts(encoded, stamps[:, 0], math.prod(shape))
        names = []
        for start, end in itertools.pairwise(starts):
            digest = hashlib.sha256(b"\0".join(encoded[start:end].tolist()) + stamps[start:end].tobytes())
            digest.update(repr((shape, fitting.model_dump())).encode())
            names.append(digest.hexdigest()[:32])
        fingerprint = hashlib.sha256(file_digests(files, stamps).tobytes() + stamps.tobytes()).digest()
        return ShardedImages(encoded, shape, fitting, np.array(starts), names, fingerprint)

    def __len__(self) -> int:
        return len(self.files)

    @property
    def nbytes(self) -> int:
        return len(self) * math.prod(self.image_shape)

    @property
    def shard_bytes(self) -> dict[str, int]:
        sizes = np.diff(self.starts) * math.prod(self.image_shape)
        return dict(zip(self.names, sizes.tolist(), strict=True))

    def shard(self, index: int) -> Shard:
        files = [os.fsdecode(file) for file in self.files[self.starts[index] : self.starts[index + 1]]]
        return Shard(self.names[index], files, self.image_shape, self.fitting)

    def __getitem__(self, index: Any) -> np.ndarray:
        """Returns uint8 [rows, height, width, channels]. A row whose shard is not here is decoded from its file."""
        rows = np.arange(*index.indices(len(self))) if isinstance(index, slice) else np.asarray(index)
        if self.stand_in is not None:
            return self.stand_in[rows % len(self.stand_in)]
        pixels = np.empty((len(rows), *self.image_shape), np.uint8)
        row_bytes = math.prod(self.image_shape)
        shards = np.searchsorted(self.starts, rows, side="right") - 1
        offsets = (rows - self.starts[shards]) * row_bytes
        folder = shard_folder()
        absent = []
        for place, (shard, offset) in enumerate(zip(shards.tolist(), offsets.tolist(), strict=True)):
            if not _read_into(pixels[place], f"{folder}/{self.names[shard]}.pixels", offset):
                absent.append(place)
        if absent:
            files = [os.fsdecode(file) for file in self.files[rows[absent]]]
            pixels[absent] = decode_images(list(files), self.image_shape, self.fitting)
        return pixels


def _read_into(image: np.ndarray, path: str, offset: int) -> bool:
    # Mapping the file instead would count all that was ever read as this process's memory.
    try:
        with open(path, "rb", buffering=0) as file:
            file.seek(offset)
            return file.readinto(image.data) == image.nbytes
    except FileNotFoundError:
        return False


def _shard_starts(files: np.ndarray, file_bytes: np.ndarray, row_bytes: int) -> list[int]:
    """Most shards end at a file that its own name marks. Removing one file then changes a shard or two, not all."""
    most_rows = min(max(_MOST_SHARD_BYTES // row_bytes, 1), _MOST_SHARD_ROWS)
    starts = [0]
    source_bytes = 0
    for end, (file, size) in enumerate(zip(files.tolist(), file_bytes.tolist(), strict=True), 1):
        source_bytes += size
        is_full = end - starts[-1] >= most_rows or source_bytes >= _MOST_SHARD_BYTES
        if is_full or zlib.crc32(file) % most_rows == 0 or end == len(files):
            starts.append(end)
            source_bytes = 0
    return starts
