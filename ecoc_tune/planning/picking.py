"""Which candidate is handed over."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from ecoc_tune.ensemble.pools import Ensemble

_ONE_SIDED_95 = 1.645
_NEGLIGIBLE_SHARE = 0.01  # of the loss
_SHRINKING = 0.75


def surest(candidates: list[Ensemble], row_losses: Callable[[Ensemble], np.ndarray]) -> Ensemble:
    """The best of the largest ensembles, or a smaller one where the rows show that nothing is lost."""
    longest = {one.pool: one for one in sorted(candidates, key=lambda one: (one.size, -one.pool.n))}
    losses = {one: row_losses(one) for one in sorted(longest.values(), key=lambda one: -one.pool.n)}
    size = max(one.size for one in losses)
    bar = min((own for one, own in losses.items() if one.size == size), key=np.mean)
    as_good = (one for one in losses if one.size == size or _loses_nothing(losses[one], bar))
    pick = min(as_good, key=lambda one: losses[one].mean())
    bar, smaller = losses[pick], sorted((one for one in candidates if one.pool == pick.pool), key=lambda one: -one.size)
    # A few long strides, ending at the first doubt: among many tries, some would pass by luck.
    for one in smaller[1:]:
        if one.size <= _SHRINKING * pick.size or one == smaller[-1]:
            if not _loses_nothing(row_losses(one), bar):
                break
            pick = one
    return pick


def _loses_nothing(losses: np.ndarray, bar: np.ndarray) -> bool:
    lost = losses - bar
    # One more mistake's worth of doubt: rows that hold almost no mistakes say little about those to come.
    most_lost = lost.sum() + _ONE_SIDED_95 * math.sqrt(len(lost) * lost.var() + 1)
    return bool(most_lost <= _NEGLIGIBLE_SHARE * bar.sum())


def smallest_as_good(losses: Mapping[Ensemble, float], tolerance: float) -> Ensemble:
    """The fewest learners whose loss is within `tolerance` of the least. A tie goes to the larger N."""
    bar = min(losses.values()) + tolerance
    return min((e for e in losses if losses[e] <= bar), key=lambda e: (e.size, round(losses[e], 12), -e.pool.n))
