"""Thresholds that keep a promise, from rows that the model never trained on."""

import math
from dataclasses import dataclass

import numpy as np

CONFIDENCE = 0.95
_THRESHOLDS = 100
_FINEST_PRECISION = 0.001


@dataclass(frozen=True)
class Answered:
    """A model's answers on m labelled rows."""

    probabilities: np.ndarray  # of each answer
    is_right: np.ndarray
    weights: np.ndarray
    groups: np.ndarray  # numbers from 0; related rows share one

    def at(self, threshold: float) -> tuple[float, float]:
        """Returns how many independent rows those at or above it are worth, and the share of them that is right."""
        weights = self.weights * (self.probabilities >= threshold)
        if not weights.any():
            return 0.0, 0.0
        return rows_worth(weights, self.groups), float(np.average(self.is_right, weights=weights))

    def share_at(self, threshold: float) -> float:
        return float(np.average(self.probabilities >= threshold, weights=self.weights))


def rows_worth(weights: np.ndarray, groups: np.ndarray) -> float:
    """Returns Kish's effective number of rows. It is cautious: the rows of a group count as if they erred together."""
    of_groups = np.bincount(groups, weights)
    return float(of_groups.sum() ** 2 / np.square(of_groups).sum())


def lower_bound(rows: float, share_right: float) -> float:
    """Returns Clopper and Pearson's one-sided bound on the true share."""
    from scipy.special import betaincinv

    right = rows * share_right
    return float(betaincinv(right, rows - right + 1, 1 - CONFIDENCE)) if right > 0 else 0.0


class PrecisionTests:
    """Thresholds are tested from high to low, until one fails. So the tests need no correction for their number.

    This is fixed-sequence testing, from Learn then Test (Angelopoulos et al., 2021). High thresholds leave too few
    rows to pass, so the `guide` rows choose where to start. They must be other rows than the `certifying` ones.
    """

    def __init__(self, guide: Answered, certifying: Answered) -> None:
        quantiles = np.quantile(guide.probabilities, np.arange(1, _THRESHOLDS) / _THRESHOLDS)
        self._thresholds = np.unique([0.0, *quantiles])[::-1]
        self._rows, self._shares_right = np.array([certifying.at(threshold) for threshold in self._thresholds]).T
        self._bounds = np.array(list(map(lower_bound, self._rows, self._shares_right)))

        # One made-up mistake keeps a lucky run of right answers from deciding where to start.
        rows, shares_right = np.array([guide.at(threshold) for threshold in self._thresholds]).T
        self._expected_errors = (rows * (1 - shares_right) + 1) / (rows + 1)
        self._expected_rows = certifying.at(0)[0] * np.array([guide.share_at(least) for least in self._thresholds])

    def threshold_for(self, precision: float) -> float | None:
        """Returns the lowest that is certified, or None."""
        start = int(self._chances_to_pass(precision).argmax())
        passed = int(np.cumprod(self._bounds[start:] >= precision).sum())
        return float(self._thresholds[start + passed - 1]) if passed else None

    def highest_precision(self, below: float) -> float | None:
        """Returns the highest that can be promised."""
        steps = range(math.ceil(below / _FINEST_PRECISION) - 1, 0, -1)
        precisions = (round(step * _FINEST_PRECISION, 3) for step in steps)
        return next((precision for precision in precisions if self.threshold_for(precision) is not None), None)

    def rows_needed(self, precision: float) -> int | None:
        """Returns about how many certifying rows would do, or None if no threshold is right so often."""
        needed = []
        for rows, share_right in zip(self._rows, self._shares_right, strict=True):
            if share_right > precision:
                factors = (1.1**power for power in range(1, 150))
                factor = next(
                    (factor for factor in factors if lower_bound(factor * rows, share_right) >= precision), None
                )
                needed += [factor * self._rows[-1]] if factor else []
        return math.ceil(min(needed)) if needed else None

    def _chances_to_pass(self, precision: float) -> np.ndarray:
        """Returns for each threshold how many deviations its expected mistakes lie below those that its test allows."""
        from scipy.stats import binom

        rows = np.floor(self._expected_rows)
        allowed = binom.ppf(1 - CONFIDENCE, rows, 1 - precision) - 1
        expected = rows * self._expected_errors
        return np.where(allowed >= 0, (allowed + 0.5 - expected) / np.sqrt(expected + 1e-9), -np.inf)


def shortlist_threshold(
    true_probabilities: np.ndarray, weights: np.ndarray, groups: np.ndarray, coverage: float
) -> float | None:
    """Returns the probability that a new row's true class reaches that often, or None if the rows are too few.

    This is split conformal prediction: the new row is as likely as any of these to be the one with the least.
    """
    worth = rows_worth(weights, groups)
    share_to_miss = ((1 - coverage) * (worth + 1) - 1) / worth + 1e-9
    if share_to_miss < 0:
        return None
    order = np.argsort(true_probabilities, kind="stable")
    missed = int(np.searchsorted(np.cumsum(weights[order]) / weights.sum(), share_to_miss, side="right"))
    return float(true_probabilities[order[min(missed, len(order) - 1)]])


def rows_for_a_shortlist(coverage: float) -> int:
    return math.ceil(coverage / (1 - coverage) - 1e-9)
