"""A small profile of the training data, and which new rows are unlike it."""

from functools import cached_property

import numpy as np
from pydantic import BaseModel

from ecoc_tune.inputs.blocks import PIXELS, VALUES, Blocks

_SIDE_MEASURED = 16


class Bounds(BaseModel):
    """They are infinite where they are None."""

    low: list[float | None]
    high: list[float | None]
    may_be_empty: list[bool]

    @cached_property
    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return np.array(self.low, float), np.array(self.high, float), np.array(self.may_be_empty, bool)


class Profile(BaseModel):
    """It looks at some probes: positions in the block of values, and then a few averages of any image."""

    columns: list[str]  # of each probe
    positions: list[int]
    are_levels: list[bool]  # for each position; a level counts only as known or not
    empty_levels: list[int]  # for each position, the level that an empty cell has
    has_images: bool
    usual: Bounds | None = None  # for most rows of a file
    extreme: Bounds | None = None  # for a single row

    def measured(self, blocks: Blocks) -> np.ndarray:
        """Returns [m, probes], with NaN for a cell that is empty or holds nothing known."""
        measures = []
        if self.positions:
            positions, are_levels, empty_levels = self._arrays
            values = blocks[VALUES][:, positions]
            if any(self.are_levels):
                is_unknown = (values < 0) | (values == empty_levels)
                values = np.where(are_levels, np.where(is_unknown, np.float32(np.nan), np.float32(0)), values)
            measures.append(values)
        if self.has_images:
            measures.append(averages_of(blocks[PIXELS]))
        return np.hstack(measures)

    def unlike(self, blocks: Blocks) -> tuple[np.ndarray, np.ndarray] | None:
        """Returns [m, columns] which cells are beyond the usual bounds, and which are beyond the extreme ones too.

        Returns None if no cell is, which is by far the commonest case.
        """
        assert self.usual
        assert self.extreme
        measures = self.measured(blocks)
        is_unusual = self._beyond(measures, self.usual)
        return (is_unusual, self._beyond(measures, self.extreme)) if is_unusual.any() else None

    def at_usual_exposure(self, blocks: Blocks) -> Blocks:
        """Returns the rows with each image made as bright as training images usually are."""
        assert self.usual
        low, high = (ends[len(self.positions)] for ends in self.usual.arrays[:2])
        pixels = blocks[PIXELS]
        if pixels.dtype != np.uint8 or np.isnan(low):  # other pixels need not have black at zero
            return blocks
        gain = (low + high) / 2 / np.maximum(pixels.mean(axis=(1, 2, 3), keepdims=True), 1)
        return Blocks(blocks | {PIXELS: (pixels * gain.astype(np.float32)).clip(0, 255).astype(np.uint8)})

    @cached_property
    def names(self) -> list[str]:
        return list(dict.fromkeys(self.columns))

    def _beyond(self, measures: np.ndarray, bounds: Bounds) -> np.ndarray:
        low, high, may_be_empty = bounds.arrays
        is_beyond = (measures < low) | (measures > high) | (np.isnan(measures) & ~may_be_empty)
        starts, least_counts = self._probes_of_columns
        if len(starts) == len(self.columns):
            return is_beyond
        return np.add.reduceat(is_beyond, starts, axis=1, dtype=np.int32) >= least_counts

    @cached_property
    def _arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return np.array(self.positions), np.array(self.are_levels), np.array(self.empty_levels)

    @cached_property
    def _probes_of_columns(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns each column's first probe, and how many make it unlike: a quarter of them, or any of an image's."""
        starts = np.array([self.columns.index(name) for name in self.names])
        least_counts = np.ceil(np.diff(starts, append=len(self.columns)) / 4)
        if self.has_images:
            least_counts[-1] = 1
        return starts, least_counts


def averages_of(pixels: np.ndarray) -> np.ndarray:
    """Returns [m, 4]: the brightness, that of the middle over that of the whole, the contrast, and red less blue."""
    _, height, width, _ = pixels.shape
    small = pixels[:, :: 1 + height // (_SIDE_MEASURED + 1), :: 1 + width // (_SIDE_MEASURED + 1)].astype(np.float32)
    _, height, width, _ = small.shape
    brightness = small.mean(axis=(1, 2, 3))
    middle = small[:, height // 4 : height - height // 4, width // 4 : width - width // 4].mean(axis=(1, 2, 3))
    warmth = (small[..., 0] - small[..., -1]).mean(axis=(1, 2))
    return np.column_stack([brightness, middle - brightness, small.std(axis=(1, 2, 3)), warmth])
