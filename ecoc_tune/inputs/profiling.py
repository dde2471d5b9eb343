"""Making the profile of the training data.

Ordinary input may be of one class alone, so the bounds take in the usual values of every class.
"""

from typing import Any

import numpy as np
import pandas as pd

from ecoc_tune.inputs.blocks import Blocks
from ecoc_tune.inputs.columns.column import Column, Probe
from ecoc_tune.inputs.columns.number import MANY_VALUES
from ecoc_tune.inputs.profile import Bounds, Profile
from ecoc_tune.inputs.splits import Splits

_FEWEST_ROWS_OF_A_CLASS = 5
_USUAL_SHARE = 0.1  # of a class's values lie beyond each of its usual bounds
_MOST_EMPTY_SHARE = 0.25  # of a class's cells; with more, a file of empty ones may well be ordinary
_TIMES_SMALLER = 4  # than the least of values that are all positive
_MOST_PROBES_OF_A_VECTOR = 64
_MOST_ROWS = 50_000
_MOST_IMAGES = 2000
_IMAGE_MARGIN = 0.5  # of the range, as images' averages have no long tails


def profile_of(
    columns: list[tuple[Column, slice]], images: Column | None, blocks: Blocks, splits: Splits, time: str | None
) -> Profile | None:
    """`columns` have their positions in the block of values. The column named by `time` is expected to grow.

    Returns None if there is nothing that new input could be compared by.
    """
    if not columns and images is None:
        return None
    names = []
    positions = []
    probes = []
    for column, place in {column.name: (column, place) for column, place in columns}.values():  # its last reading
        own_probes = column.probes()
        for probe in own_probes[:: 1 + (len(own_probes) - 1) // _MOST_PROBES_OF_A_VECTOR]:
            names.append(column.name)
            positions.append(place.start + probe.position)
            probes.append(probe._replace(is_bounded=probe.is_bounded and column.name != time))
    profile = Profile(
        columns=names,
        positions=positions,
        are_levels=[probe.is_level for probe in probes],
        empty_levels=[probe.empty_level for probe in probes],
        has_images=images is not None,
    )

    rows = np.random.default_rng(0).permutation(splits.training(None))[: _MOST_IMAGES if images else _MOST_ROWS]
    pieces = np.array_split(rows, 1 + len(rows) // 256)
    measures = np.concatenate([profile.measured(blocks.take(piece)) for piece in pieces]).astype(np.float64)
    of_images = np.arange(measures.shape[1]) >= len(probes)
    probes += [Probe(0)] * int(of_images.sum())
    usual, extreme = _bounds(pd.DataFrame(measures), splits.labels[rows], probes, of_images)
    all_names = names + [images.name if images else ""] * int(of_images.sum())
    return profile.model_copy(update={"columns": all_names, "usual": usual, "extreme": extreme})


def _bounds(measures: Any, labels: np.ndarray, probes: list[Probe], of_images: np.ndarray) -> tuple[Bounds, Bounds]:
    by_class = measures.groupby(labels)
    least, most = measures.min().to_numpy(), measures.max().to_numpy()
    has_few_values = measures.nunique().to_numpy() <= MANY_VALUES
    low = np.where(has_few_values, least, by_class.quantile(_USUAL_SHARE).min())
    high = np.where(has_few_values, most, by_class.quantile(1 - _USUAL_SHARE).max())
    is_bounded = np.array([probe.is_bounded for probe in probes]) & (most > least)

    def widened(low: np.ndarray, high: np.ndarray, may_be_empty: np.ndarray) -> Bounds:
        margin = np.maximum(high - low, measures.std().to_numpy()) * np.where(of_images, _IMAGE_MARGIN, 1)
        lowest = np.where(
            (least > 0) & ~of_images & ~has_few_values, np.maximum(low - margin, low / _TIMES_SMALLER), low - margin
        )
        low_ends, high_ends = (
            np.where(is_bounded, ends.astype(object), np.array(None)).tolist() for ends in (lowest, high + margin)
        )
        return Bounds(low=low_ends, high=high_ends, may_be_empty=may_be_empty.tolist())

    is_empty = measures.isna()
    shares = is_empty.groupby(labels).mean()[by_class.size() >= _FEWEST_ROWS_OF_A_CLASS]
    expected_new = np.array([probe.expected_new for probe in probes])
    most_empty = np.maximum(shares.max().fillna(0), is_empty.mean()).to_numpy() + expected_new
    return widened(low, high, most_empty > _MOST_EMPTY_SHARE), widened(least, most, most_empty > 0)
