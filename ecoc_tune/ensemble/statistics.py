"""Scores of predictions, and whether two sets of predictions really differ."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel

from ecoc_tune.ensemble.combiners import ABSTAIN
from ecoc_tune.space.keys import has_many_classes

_WIDEST_LOSS = 1000.0
_LEAST_PROBABILITIES = (0.0, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


class Difference(BaseModel):
    """A difference in a score, with its 95% interval."""

    difference: float
    low: float
    high: float
    outcome: Literal["better", "worse", "too close to call"]

    def formatted(self, score: str) -> list[str]:
        """Returns the difference and the ends of its interval, in points unless the score is a log-loss."""
        values = (self.difference, self.low, self.high)
        return [f"{value:+.4f}" if score == "log_loss" else f"{100 * value:+.2f}" for value in values]


@dataclass(frozen=True)
class Predictions:
    """A model's results on m labelled rows."""

    classes: np.ndarray  # [m], with ABSTAIN where it gave none
    log_losses: np.ndarray  # [m]
    confidence: np.ndarray  # [m] the probability of the likeliest class
    is_likeliest: np.ndarray  # [m] whether that is the true class
    is_in_top_5: np.ndarray  # [m]


def prediction_scores(
    predicted: np.ndarray, labels: np.ndarray, n_classes: int, weights: np.ndarray | None = None
) -> dict[str, float]:
    """An abstention is wrong. Averages over classes cover those that have rows, even unknown ones."""
    n_classes = max(n_classes, labels.max() + 1, predicted.max() + 1)
    weights = np.ones(len(labels)) if weights is None else weights
    answered = predicted != ABSTAIN
    hits = np.bincount(labels, weights * (predicted == labels), n_classes)
    actual = np.bincount(labels, weights, n_classes)
    predictions = np.bincount(predicted[answered], weights[answered], n_classes)
    present = actual > 0
    return {
        "accuracy": float(hits.sum() / weights.sum()),
        "balanced_accuracy": float((hits[present] / actual[present]).mean()),
        "macro_f1": float((2 * hits[present] / (actual + predictions)[present]).mean()),
        "coverage": float(np.average(answered, weights=weights)),
    }


def row_weights(labels: np.ndarray, score: str, weights: np.ndarray | None = None) -> np.ndarray:
    """Returns [m] weights with a mean of 1. A score that averages over classes gives each class the same total."""
    weights = np.ones(len(labels)) if weights is None else weights / weights.mean()
    if score not in ("balanced_accuracy", "macro_f1"):
        return weights
    totals = np.bincount(labels, weights)
    return weights * len(labels) / np.count_nonzero(totals) / np.maximum(totals[labels], 1e-300)


def lead_of(
    ours: Predictions,
    theirs: Predictions,
    labels: np.ndarray,
    n_classes: int,
    score: str,
    groups: np.ndarray | None,
    weights: np.ndarray | None = None,
) -> Difference:
    """Returns how much better our predictions score than theirs, on the same rows."""
    if score == "log_loss":
        relative = row_weights(labels, score, weights)
        return paired_difference((theirs.log_losses - ours.log_losses) * relative, relative, groups, is_bounded=False)
    gains = row_gains(ours.classes, theirs.classes, labels, n_classes, score, weights)
    return paired_difference(gains, row_weights(labels, score, weights), groups)


def row_gains(
    ours: np.ndarray,
    theirs: np.ndarray,
    labels: np.ndarray,
    n_classes: int,
    score: str,
    weights: np.ndarray | None = None,
) -> np.ndarray:
    """Returns [m] each row's part in the lead of our predicted classes over theirs. Their mean is that lead."""
    gains = (ours == labels).astype(float) - (theirs == labels)
    if score != "macro_f1":
        return gains * row_weights(labels, score, weights)

    # A class's F1 is 2 · hits / (rows + predictions). So a row counts as a hit in its own class, and as a
    # prediction in the class that it is given.
    weights = row_weights(labels, "accuracy", weights)
    size = max(n_classes, labels.max() + 1, ours.max() + 1, theirs.max() + 1) + 1  # the last place takes abstentions
    rows = np.bincount(labels, weights, size)
    our_hits = np.bincount(labels, weights * (ours == labels), size)
    their_hits = np.bincount(labels, weights * (theirs == labels), size)
    our_denominator = np.maximum(rows + np.bincount(ours % size, weights, size), 1e-100)
    their_denominator = np.maximum(rows + np.bincount(theirs % size, weights, size), 1e-100)
    worth_of_a_hit = 1 / our_denominator + 1 / their_denominator
    cost_of_a_prediction = (our_hits + their_hits) / (our_denominator * their_denominator)
    f1_gains = gains * worth_of_a_hit[labels] - cost_of_a_prediction[ours] + cost_of_a_prediction[theirs]
    return weights * f1_gains * len(labels) / np.count_nonzero(rows)


def paired_difference(
    gains: np.ndarray, weights: np.ndarray, groups: np.ndarray | None = None, *, is_bounded: bool = True
) -> Difference:
    """Returns the mean of the rows' gains, with its interval. The gains include the rows' `weights` already.

    A row's weight is also the most that it can gain, unless the gains are losses, which have no bound. For accuracy
    without groups, this is Bonett and Price's interval for paired proportions.
    """
    from scipy.special import stdtrit

    units = np.arange(len(gains)) if groups is None else np.unique(groups, return_inverse=True)[1]
    totals = np.bincount(units, gains)
    sizes = np.bincount(units, weights).astype(float)
    if is_bounded:  # one made-up win and one made-up loss keep it honest when the two rarely disagree
        typical_weight = float(np.sqrt(np.mean(weights**2)))
        totals = np.append(totals, [typical_weight, -typical_weight])
        sizes = np.append(sizes, [typical_weight, typical_weight])
    centre = float(totals.sum() / sizes.sum())
    residuals = totals - centre * sizes
    degrees_of_freedom = math.inf if is_bounded else weights.sum() ** 2 / (weights**2).sum() - 1
    if groups is not None:
        # A large group pulls the centre towards itself, so each is held against the others alone (the jackknife).
        residuals = residuals / np.maximum(1 - sizes / sizes.sum(), 1e-9)
        # A few large groups also say less about the spread than their number suggests.
        effective_groups = max(sizes.sum() ** 2 / (sizes**2).sum(), 1.0)
        degrees_of_freedom = min(effective_groups, float(units.max()))

    standard_error = math.sqrt((residuals**2).sum()) / float(sizes.sum())
    bound = 1.0 if is_bounded else _WIDEST_LOSS
    margin = 2 * bound
    if degrees_of_freedom > 0.01:
        margin = float(stdtrit(min(degrees_of_freedom, 1e9), 0.975)) * standard_error
    low = max(centre - margin, -bound)
    high = min(centre + margin, bound)
    outcome: Any = "too close to call"
    if low > 0:
        outcome = "better"
    elif high < 0:
        outcome = "worse"
    return Difference(difference=float(gains.mean()), low=low, high=high, outcome=outcome)


def accuracy_interval(
    is_right: np.ndarray, weights: np.ndarray | None, groups: np.ndarray | None
) -> tuple[float, float]:
    """Returns Wilson's 95% interval. Weighted or related rows count as fewer independent ones."""
    weights = np.ones(len(is_right)) if weights is None else weights
    accuracy = float(np.average(is_right, weights=weights))
    units = np.arange(len(is_right)) if groups is None else np.unique(groups, return_inverse=True)[1]
    shares = np.bincount(units, weights) / weights.sum()
    independent_units = 1 / np.square(shares).sum()
    rows = weights.sum() ** 2 / np.square(weights).sum()
    z = 1.96
    if len(shares) < len(is_right):
        from scipy.special import stdtrit  # the small install lacks it, and has no groups

        residuals = np.bincount(units, weights * (is_right - accuracy)) / weights.sum()
        variance = np.square(residuals / np.maximum(1 - shares, 1e-9)).sum()
        rows = (
            np.clip(accuracy * (1 - accuracy) / variance, independent_units, rows)
            if variance > 1e-18
            else independent_units
        )
        z = float(stdtrit(max(independent_units - 1, 1), 0.975))
    centre = (accuracy + z**2 / (2 * rows)) / (1 + z**2 / rows)
    margin = z * math.sqrt(accuracy * (1 - accuracy) / rows + z**2 / (4 * rows**2)) / (1 + z**2 / rows)
    return float(max(centre - margin, 0)), float(min(centre + margin, 1))


class ClassFigures(BaseModel):
    label: bool | int | float | str
    rows: int
    precision: float | None  # None if it was never predicted
    recall: float | None


class CoveragePoint(BaseModel):
    """What answering only at `min_probability` or above gives."""

    min_probability: float
    coverage: float
    accuracy: float | None  # of the answered rows
    low: float | None = None  # its 95% interval
    high: float | None = None


def class_figures(predicted: np.ndarray, labels: np.ndarray, classes: Sequence[Any]) -> list[ClassFigures]:
    """Of many classes, it leaves out those that neither occur nor are predicted."""

    def count_by_class(numbers: np.ndarray) -> list[int]:
        known = numbers[(numbers >= 0) & (numbers < len(classes))]
        return np.bincount(known, minlength=len(classes)).tolist()

    hits = count_by_class(labels[predicted == labels])
    rows = count_by_class(labels)
    predictions = count_by_class(predicted)
    return [
        ClassFigures(
            label=label,
            rows=rows[index],
            precision=hits[index] / predictions[index] if predictions[index] else None,
            recall=hits[index] / rows[index] if rows[index] else None,
        )
        for index, label in enumerate(classes)
        if rows[index] or predictions[index] or not has_many_classes(len(classes))
    ]


def coverage_curve(
    predictions: Predictions, labels: np.ndarray, weights: np.ndarray | None, groups: np.ndarray | None = None
) -> list[CoveragePoint]:
    weights = np.ones(len(labels)) if weights is None else weights
    is_right = predictions.classes == labels
    points = []
    for least in _LEAST_PROBABILITIES:
        answered = weights * (predictions.confidence >= least) * (predictions.classes != ABSTAIN)
        point = CoveragePoint(min_probability=least, coverage=float(answered.sum() / weights.sum()), accuracy=None)
        if (rows := answered > 0).any():
            point.accuracy = float(np.average(is_right, weights=answered))
            point.low, point.high = accuracy_interval(
                is_right[rows], weights[rows], None if groups is None else groups[rows]
            )
        points.append(point)
    return points


def most_confused(predicted: np.ndarray, labels: np.ndarray, most: int) -> list[tuple[int, int, int]]:
    """Returns (true class, predicted class, rows), most frequent first."""
    wrong = (predicted != labels) & (predicted != ABSTAIN)
    counts = Counter(zip(labels[wrong].tolist(), predicted[wrong].tolist(), strict=True))
    return [(true, mistaken, rows) for (true, mistaken), rows in counts.most_common(most)]
