"""Hiding a subject's id in some training steps, so that a learner can also answer for subjects that it never saw."""

import itertools
from collections.abc import Iterator

import numpy as np

from ecoc_tune.inputs.blocks import Layout, slots_in

UNKNOWN_LEVEL = -1
_HIDDEN_SHARE = 0.5


def positions_of_subjects(layout: Layout) -> list[int]:
    slots = slots_in(layout)
    starts = itertools.accumulate((slot.width for slot in slots), initial=0)
    return [start for start, slot in zip(starts, slots, strict=False) if slot.names_subjects]


def hidden_cells(rows: int, columns: int, seed: int) -> Iterator[np.ndarray]:
    """Yields [rows, columns] which ids one learner does not see in an epoch, without end."""
    rng = np.random.default_rng([seed, 1])  # not the stream that orders its rows
    while True:
        yield rng.random((rows, columns)) < _HIDDEN_SHARE
