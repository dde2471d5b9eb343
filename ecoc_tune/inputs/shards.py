"""Images that do not fit in memory: decoded once, into files on each node's disk, and read back a batch at a time."""

import hashlib
import itertools
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ecoc_tune.errors import InputError
from ecoc_tune.inputs import shard_cache
from ecoc_tune.inputs.blocks import Blocks, short_digest
from ecoc_tune.inputs.images import Fitting, ImageBytes, content_digests, content_of, decode_images

_MOST_SHARD_BYTES = 1 << 25  # of its pixels, and of the files that it is decoded from
_MOST_SHARD_ROWS = 1024

Shape = tuple[int, int, int]


@dataclass(frozen=True)
class Shard:
    name: str  # a digest of its files' content and of how they are decoded, so a stored one is never out of date
    files: list[str]
    digests: np.ndarray
    shape: Shape
    fitting: Fitting

    def contents(self) -> list[bytes]:
        return [content_of(file) for file in self.files]

    def decoded(self, contents: list[bytes]) -> np.ndarray:
        """`contents` may have been read on another node."""
        for file, content, digest in zip(self.files, contents, self.digests.tolist(), strict=True):
            if short_digest(content) != digest:
                raise InputError(f"{file} has changed since this search read it.")
        pictures = [ImageBytes(content, file) for content, file in zip(contents, self.files, strict=True)]
        return decode_images(list(pictures), self.shape, self.fitting, threads=1)


@dataclass(frozen=True)
class ShardedImages:
    """A block of pixels that is indexed like an array, but holds only its files' names."""

    files: np.ndarray  # [m] as bytes, which processes on one node can share
    digests: np.ndarray  # [m] of their content
    image_shape: Shape
    fitting: Fitting
    starts: np.ndarray  # [shards + 1] the first row of each
    names: list[str]
    reading_node: str | None = None  # the Ray node that sees the files, if others may not

    @staticmethod
    def of(files: Sequence[str], shape: Shape, fitting: Fitting) -> "ShardedImages":
        digests, sizes = content_digests(files)
        starts = _shard_starts(digests, sizes, math.prod(shape))
        decoding = repr((shape, fitting.model_dump())).encode()
        names = [
            hashlib.sha256(digests[start:end].tobytes() + decoding).hexdigest()[:32] + ".pixels"
            for start, end in itertools.pairwise(starts)
        ]
        return ShardedImages(
            np.array([os.fsencode(file) for file in files]), digests, shape, fitting, np.array(starts), names
        )

    def __len__(self) -> int:
        return len(self.files)

    @property
    def nbytes(self) -> int:
        return len(self) * math.prod(self.image_shape)

    @property
    def sizes(self) -> shard_cache.Sizes:
        row_bytes = math.prod(self.image_shape)
        return {name: (rows, row_bytes) for name, rows in zip(self.names, np.diff(self.starts).tolist(), strict=True)}

    def shard(self, index: int) -> Shard:
        return self.rows_as_shard(np.arange(self.starts[index], self.starts[index + 1]), self.names[index])

    def __getitem__(self, index: Any) -> np.ndarray:
        """Returns uint8 [rows, height, width, channels]. A row that is absent or damaged is decoded from its file."""
        rows = np.arange(*index.indices(len(self))) if isinstance(index, slice) else np.asarray(index)
        pixels = np.empty((len(rows), *self.image_shape), np.uint8)
        shards = np.searchsorted(self.starts, rows, side="right") - 1
        rows_in_shards = rows - self.starts[shards]
        folder = str(shard_cache.folder())
        absent = []
        for place, (shard, row) in enumerate(zip(shards.tolist(), rows_in_shards.tolist(), strict=True)):
            if not shard_cache.read_row_into(pixels[place], f"{folder}/{self.names[shard]}", row):
                absent.append(place)
        if absent:
            missing = self.rows_as_shard(rows[absent])
            pixels[absent] = missing.decoded(missing.contents())
        return pixels

    def at_size(self, size: tuple[int, int]) -> np.ndarray:
        """Decodes all the images here, at a size that fits in memory."""
        return decode_images([os.fsdecode(file) for file in self.files], (*size, self.image_shape[2]), self.fitting)

    def rows_as_shard(self, rows: np.ndarray, name: str = "") -> Shard:
        files = [os.fsdecode(file) for file in self.files[rows]]
        return Shard(name, files, self.digests[rows], self.image_shape, self.fitting)


def sharded_in(blocks: Blocks) -> dict[str, ShardedImages]:
    return {name: block for name, block in blocks.items() if isinstance(block, ShardedImages)}


def _shard_starts(digests: np.ndarray, file_bytes: np.ndarray, row_bytes: int) -> list[int]:
    """Most shards end at a file that its own digest marks. Removing one file then changes a shard or two, not all."""
    most_rows = min(max(_MOST_SHARD_BYTES // row_bytes, 1), _MOST_SHARD_ROWS)
    starts = [0]
    source_bytes = 0
    for end, (digest, size) in enumerate(zip(digests.tolist(), file_bytes.tolist(), strict=True), 1):
        source_bytes += size
        is_full = end - starts[-1] >= most_rows or source_bytes >= _MOST_SHARD_BYTES
        if is_full or digest % most_rows == 0 or end == len(digests):
            starts.append(end)
            source_bytes = 0
    return starts
