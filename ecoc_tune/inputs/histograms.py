"""How the training rows' values are spread over a few bins of each column, so that `drift` can tell what has moved."""

from functools import cached_property

import numpy as np
from pydantic import BaseModel

from ecoc_tune.inputs.blocks import PIXELS, VALUES, Blocks, Slot, robust_scaling
from ecoc_tune.inputs.columns.column import Column
from ecoc_tune.inputs.columns.date import Date
from ecoc_tune.inputs.profile import averages_of

# Bins of numbers are cut at these spreads from the median, so that no value of a row is stored.
_SPREADS = np.array([-1.6, -0.9, -0.4, -0.1, 0.1, 0.4, 0.9, 1.6])
BINS = len(_SPREADS) + 2  # the last is for empty cells
_LEAST_SHARE_OF_A_LEVEL = 0.02  # rarer ones share a bin with those that are new
_RARITY_OF_A_RARE_TERM = 5  # it is in about one row of 50
_MOST_SLOTS_OF_A_COLUMN = 16
_MOST_MEASURES = 256
_MOST_ROWS = 20_000
_MOST_IMAGES = 1000
_AVERAGES_OF_AN_IMAGE = 4


class Histograms(BaseModel):
    """It has one for each measure: a number, a level, the terms in a bag, or an average of an image."""

    columns: list[str]  # of each measure; those of an image come last
    places: list[tuple[int, int]]  # in the block of values: each one's first position, and its width
    are_levels: list[bool]
    cuts: list[list[float]] = []  # the edges of a number's bins, or the levels that have a bin of their own
    counts: list[list[int]] = []  # [measures][BINS]

    def measured(self, blocks: Blocks) -> np.ndarray:
        """Returns [m, measures]."""
        measures = []
        if self.places:
            values = blocks[VALUES]
            measures.append(values[:, self._starts])
            for index, (start, width) in self._bags:
                measures[0][:, index] = (values[:, start : start + width] >= 0).sum(axis=1)
        if len(self.columns) > len(self.places):
            measures.append(averages_of(blocks[PIXELS]))
        return np.hstack(measures)

    def counted(self, measures: np.ndarray) -> np.ndarray:
        """Returns [measures, BINS]."""
        cuts, is_level, first_bins = self._arrays
        bins = (measures[:, :, None] >= cuts).sum(axis=2)
        if any(self.are_levels):
            bins = np.where(is_level, (measures[:, :, None] == cuts) @ np.arange(1, BINS - 1), bins)
        bins[np.isnan(measures)] = BINS - 1
        return np.bincount((bins + first_bins).ravel(), minlength=BINS * len(cuts)).reshape(-1, BINS)

    @cached_property
    def _starts(self) -> np.ndarray:
        return np.array([start for start, _ in self.places])

    @cached_property
    def _bags(self) -> list[tuple[int, tuple[int, int]]]:
        return [(index, place) for index, place in enumerate(self.places) if place[1] > 1]

    @cached_property
    def _arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        cuts = np.array([own + [np.nan] * (len(_SPREADS) - len(own)) for own in self.cuts])
        return cuts, np.array(self.are_levels), BINS * np.arange(len(cuts))


def histograms_of(
    columns: list[tuple[Column, slice]], images: Column | None, blocks: Blocks, training: np.ndarray, time: str | None
) -> Histograms | None:
    """Dates and the column named by `time` are left out, because new rows are always later."""
    measures = [
        measure
        for column, place in columns
        if not isinstance(column, Date) and column.name != time
        for measure in _measures_of(column, place.start)
    ]
    measures = measures[:: 1 + len(measures) // (_MOST_MEASURES + 1)]
    of_images = [images.name or "images"] * _AVERAGES_OF_AN_IMAGE if images else []
    if not measures and not of_images:
        return None
    histograms = Histograms(
        columns=[name for name, _, _ in measures] + of_images,
        places=[(start, slot.width) for _, start, slot in measures],
        are_levels=[slot.levels > 0 and slot.width == 1 for _, _, slot in measures] + [False] * len(of_images),
    )

    rows = np.sort(np.random.default_rng(0).permutation(training)[: _MOST_IMAGES if images else _MOST_ROWS])
    if not blocks.are_in_memory:  # images in shards are not decoded yet
        blocks = blocks.without_pixels()
        histograms.columns = histograms.columns[: len(measures)]
        histograms.are_levels = histograms.are_levels[: len(measures)]
        if not measures:
            return None
    pieces = np.array_split(rows, 1 + len(rows) // 256)
    values = np.concatenate([histograms.measured(_as_if_new(blocks.take(piece), measures)) for piece in pieces])
    histograms.cuts = list(map(_cuts_of, values.T, histograms.are_levels))
    histograms.counts = histograms.counted(values).tolist()
    return histograms


def _as_if_new(copied_rows: Blocks, measures: list[tuple[str, int, Slot]]) -> Blocks:
    """Takes the vocabulary's rarest terms out of these training rows, in place.

    Such a term is known only because the row itself helped to make the vocabulary. In a new row, it would be unknown.
    """
    for _, start, slot in measures:
        if max(slot.rarity, default=0) >= _RARITY_OF_A_RARE_TERM:
            first_of_the_rarest = np.argmax(slot.rarity)  # terms are numbered from the commonest
            bags = copied_rows[VALUES][:, start : start + slot.width]
            bags[bags >= first_of_the_rarest] = -1
    return copied_rows


def _measures_of(column: Column, start: int) -> list[tuple[str, int, Slot]]:
    """The features of an array are named by their index. Of a text, only its last bag counts: its characters."""
    measures = []
    for index, slot in enumerate(column.slots()):
        if not slot.names_subjects:
            measures.append((column.name or str(index), start, slot))
        start += slot.width
    if column.shown_as == "text":  # unknown words are usual in a new text, and unknown characters are not
        return measures[-1:]
    return measures[:: 1 + len(measures) // (_MOST_SLOTS_OF_A_COLUMN + 1)] if column.name else measures


def _cuts_of(values: np.ndarray, are_levels: bool) -> list[float]:
    known = values[~np.isnan(values)]
    if len(known) == 0:
        return []
    if are_levels:
        levels, counts = np.unique(known[known >= 0], return_counts=True)
        commonest = np.argsort(-counts, kind="stable")[: len(_SPREADS)]
        return levels[commonest[counts[commonest] >= max(_LEAST_SHARE_OF_A_LEVEL * len(values), 10)]].tolist()
    median, spread = robust_scaling(known.astype(np.float64))
    digits = 2 - int(np.floor(np.log10(spread)))
    return (median + spread * _SPREADS).round(digits).tolist()
