"""Blocks: the encoded values of columns, and the layouts that say what they hold. Learners read nothing else."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel

from ecoc_tune.errors import InputError

# The blocks that columns give. Each encoder adds one of features, under its own name.
VALUES = "values"  # float32 [m, width]: numbers, categories and terms, in slots
TOKENS = "tokens"  # float32 [m, width]: what a text encoder reads
PIXELS = "pixels"  # [m, height, width, channels]

_VALUES_AT_ONCE = 1 << 21
_MATRIX_ROWS_FOR_QUANTILES = 10_000
_ROWS_TO_DIGEST_AT_ONCE = 1024
MOST_ONE_HOT_LEVELS = 200
_ROWS_FOR_QUANTILES = 50_000


@dataclass(frozen=True)
class Slot:
    """A place in an encoded row. It holds one of three things.

    A number to standardise, NaN if empty. An index among `levels`, -1 if new. Or a bag: up to `width` indices
    among `levels`, padded with -1, each of which counts by its `rarity`.
    """

    mean: float = 0.0
    scale: float = 1.0
    has_gaps: bool = False
    levels: int = 0
    robust: tuple[float, float] | None = None  # a centre and a spread that outliers do not move
    width: int = 1
    rarity: Sequence[float] = ()
    names_subjects: bool = False  # new rows may all have new levels, so training often hides the level

    @staticmethod
    def of_numbers(numbers: np.ndarray) -> "Slot":
        known = numbers[~np.isnan(numbers)].astype(np.float32).astype(np.float64)
        if len(known) == 0:
            return Slot(has_gaps=True)
        median, spread = robust_scaling(known[:: 1 + len(known) // _ROWS_FOR_QUANTILES])
        return Slot(
            mean=float(known.mean()),
            scale=float(known.std()) or 1.0,
            has_gaps=len(known) < len(numbers),
            robust=(float(median), float(spread)),
        )

    @property
    def has_terms(self) -> bool:
        """Whether it is a bag or a large category. Those call for recipes of their own, and subjects do not."""
        return self.is_sparse and not self.names_subjects

    @property
    def is_sparse(self) -> bool:
        """Whether its indices are looked up. That suits many levels, and an untrained level then adds nothing."""
        return bool(self.rarity) or self.levels > MOST_ONE_HOT_LEVELS or self.names_subjects


def robust_scaling(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The median and a spread along the first axis. Where most values are equal, the quartiles say too little."""
    lowest, low, median, high, highest = np.percentile(values, [1, 25, 50, 75, 99], axis=0)
    spread = np.maximum((high - low) / 1.349, values.clip(lowest, highest).std(axis=0) / 2)
    spread = np.where(high > low, spread, np.where(highest > lowest, 2 * spread, values.std(axis=0)))
    return median, np.where(spread > 1e-7 * np.abs(median), spread, 1.0)


def slots_of_matrix(x: np.ndarray, train: np.ndarray) -> list[Slot]:
    """Returns a slot for each feature of [m, features], from the `train` rows alone."""
    mean, scale = mean_and_scale(x, train)
    median, spread = robust_scaling(x[train[:: 1 + len(train) // _MATRIX_ROWS_FOR_QUANTILES]].astype(np.float64))
    pairs = zip(median.tolist(), spread.tolist(), strict=True)
    return [Slot(centre, width, robust=pair) for centre, width, pair in zip(mean, scale, pairs, strict=True)]


def made_up_indices(levels: int, rows: int, width: int, rng: np.random.Generator) -> np.ndarray:
    """Returns [rows, width]. Each row has from one to `width` of them, padded with -1."""
    is_filled = np.arange(width) <= rng.integers(width, size=(rows, 1))
    return np.where(is_filled, rng.integers(levels, size=is_filled.shape), -1).astype(np.float32)


def made_up_values(slots: list[Slot], rows: int, rng: np.random.Generator) -> np.ndarray:
    """Returns a block of values that are roughly like those of training."""

    def values(slot: Slot) -> np.ndarray:
        if slot.levels:
            return made_up_indices(slot.levels, rows, slot.width, rng)
        return rng.normal(*slot.robust or (slot.mean, slot.scale), (rows, 1)).astype(np.float32)

    return np.hstack([values(slot) for slot in slots])


def mean_and_scale(x: np.ndarray, train: np.ndarray) -> tuple[list[float], list[float]]:
    """Returns those of each feature or channel, which is the last axis."""
    pieces = in_pieces(x, train)
    count = len(train) * x[0].size // x.shape[-1]

    def flat(rows: np.ndarray) -> np.ndarray:
        return x[rows].reshape(-1, x.shape[-1]).T.astype(np.float64, order="C")

    mean = np.sum([flat(rows).sum(axis=1) for rows in pieces], axis=0) / count
    variance = np.sum([np.square(flat(rows) - mean[:, None]).sum(axis=1) for rows in pieces], axis=0) / count
    return mean.tolist(), np.where(variance > 1e-14 * mean**2, np.sqrt(variance), 1.0).tolist()


def in_pieces(x: np.ndarray, rows: np.ndarray) -> list[np.ndarray]:
    """Returns the rows in pieces that are cheap to copy out of `x`."""
    return np.array_split(rows, min(len(rows), 1 + len(rows) * x[0].size // _VALUES_AT_ONCE))


class PixelLayout(BaseModel):
    shape: tuple[int, int, int]
    dtype: Literal["uint8", "float32"]
    mean: list[float]  # of each channel
    scale: list[float]
    # The values that stand for black and for white in each channel. None where the pixels do not show them.
    black_and_white: tuple[list[float], list[float]] | None


Layout = list[Slot] | PixelLayout
Layouts = dict[str, Layout]  # by block


def slots_in(layout: Layout | None) -> list[Slot]:
    return layout if isinstance(layout, list) else []


def row_shape(layout: Layout) -> tuple[int, ...]:
    return layout.shape if isinstance(layout, PixelLayout) else (sum(slot.width for slot in layout),)


class Blocks(dict[str, Any]):
    """The blocks of the same rows, by name. Each is an array, or images in shards, which are indexed like one."""

    @property
    def rows(self) -> int:
        return len(next(iter(self.values())))

    @property
    def are_in_memory(self) -> bool:
        return all(isinstance(block, np.ndarray) for block in self.values())

    def require_in_memory(self, names: Sequence[str], needed_by: str, advice: str) -> None:
        if not self.only([name for name in names if name in self]).are_in_memory:
            raise InputError(f"{needed_by} needs all the images in memory, and they do not fit. {advice}")

    def take(self, rows: slice | np.ndarray) -> "Blocks":
        return Blocks({name: block[rows] for name, block in self.items()})

    def only(self, names: Sequence[str]) -> "Blocks":
        return Blocks({name: self[name] for name in names})

    def without_pixels(self) -> "Blocks":
        return self.only([name for name in self if name != PIXELS])

    def graph_inputs(self) -> dict[str, np.ndarray]:
        """Returns them as an ONNX graph takes them."""
        if PIXELS in self and len(self) > 1:
            return {"inputs": self.without_pixels().side_by_side(), "images": self[PIXELS]}
        return {"inputs": self.side_by_side()}

    def side_by_side(self) -> Any:
        """Returns them as one block."""
        blocks = list(self.values())
        return blocks[0] if len(blocks) == 1 else np.hstack(blocks)

    def row_digests(self) -> np.ndarray:
        """Returns [m] numbers that are equal for rows which a model cannot tell apart, whatever file they came from."""
        if PIXELS in self and len(self) > 1:
            return self.only([PIXELS]).row_digests() ^ self.without_pixels().row_digests()
        if not self.are_in_memory:
            return self.side_by_side().digests
        digests = np.empty(self.rows, np.uint64)
        for start in range(0, self.rows, _ROWS_TO_DIGEST_AT_ONCE):
            piece = slice(start, start + _ROWS_TO_DIGEST_AT_ONCE)
            rows = self.take(piece).side_by_side()
            if rows.dtype.kind == "f":  # NaN and zero each have several bit patterns
                rows = np.where(np.isnan(rows), np.float32(np.inf), rows + 0)
            digests[piece] = [short_digest(row.tobytes()) for row in rows]
        return digests


def short_digest(content: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest(), "little")
