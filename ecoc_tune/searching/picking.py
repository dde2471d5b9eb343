"""The rules that choose the pick among the candidates."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from ecoc_tune.ensemble.pools import Ensemble

_ONE_SIDED_95 = 1.645
_NEGLIGIBLE_SHARE = 0.01  # of the loss
_SHORTENING = 0.75


def largest_unless_equal(candidates: list[Ensemble], row_losses: Callable[[Ensemble], np.ndarray]) -> Ensemble:
    """Returns the best of the largest ensembles, or a smaller one where validation shows no loss of accuracy."""
    longest_of_each_pool = {candidate.pool: candidate for candidate in sorted(candidates, key=lambda c: c.size)}
    contenders = sorted(longest_of_each_pool.values(), key=lambda candidate: -candidate.pool.n)  # ties go to large N
    losses = {contender: row_losses(contender) for contender in contenders}

    def mean_loss(contender: Ensemble) -> float:
        return float(losses[contender].mean())

    most_learners = max(contender.size for contender in contenders)
    best_of_largest = min((c for c in contenders if c.size == most_learners), key=mean_loss)
    as_good = [c for c in contenders if c.size == most_learners or _loses_nothing(losses[c], losses[best_of_largest])]
    pick = min(as_good, key=mean_loss)

    # It is shortened in a few long steps, and only until the first doubt. Among many tries, some would pass by luck.
    reference = losses[pick]
    shorter = [candidate for candidate in candidates if candidate.pool == pick.pool and candidate.size < pick.size]
    shorter.sort(key=lambda candidate: -candidate.size)
    for candidate in shorter:
        if candidate.size <= _SHORTENING * pick.size or candidate == shorter[-1]:
            if not _loses_nothing(row_losses(candidate), reference):
                break
            pick = candidate
    return pick


def _loses_nothing(losses: np.ndarray, reference: np.ndarray) -> bool:
    """Returns whether the rows show, with 95% confidence, that the extra loss is negligible."""
    extra = losses - reference
    # The variance gets one more mistake, because rows with almost no mistakes say little about those to come.
    upper_bound = extra.sum() + _ONE_SIDED_95 * math.sqrt(len(extra) * extra.var() + 1)
    return bool(upper_bound <= _NEGLIGIBLE_SHARE * reference.sum())


def smallest_within_tolerance(losses: Mapping[Ensemble, float], tolerance: float) -> Ensemble:
    """Returns the fewest learners whose loss is within `tolerance` of the least. A tie goes to the larger N."""
    highest_loss = min(losses.values()) + tolerance
    within = [ensemble for ensemble, loss in losses.items() if loss <= highest_loss]
    return min(within, key=lambda ensemble: (ensemble.size, round(losses[ensemble], 12), -ensemble.pool.n))
