"""Scores of predictions, and whether two sets of predictions really differ."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel

from ecoc_tune.ensemble.combiners import ABSTAIN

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


def prediction_scores(predicted: np.ndarray, labels: np.ndarray, n_classes: int) -> dict[str, float]:
    """An abstention is wrong. Averages over classes cover those that have rows, even unknown ones."""
    n_classes = max(n_classes, labels.max() + 1)
    answered = predicted != ABSTAIN
    hits = np.bincount(labels[predicted == labels], minlength=n_classes)
    actual = np.bincount(labels, minlength=n_classes)
    predictions = np.bincount(predicted[answered], minlength=n_classes)
    present = actual > 0
    return {
        "accuracy": float(hits.sum() / len(labels)),
        "balanced_accuracy": float((hits[present] / actual[present]).mean()),
        "macro_f1": float((2 * hits[present] / (actual + predictions)[present]).mean()),
        "coverage": float(answered.mean()),
    }


def row_weights(labels: np.ndarray, score: str) -> np.ndarray:
    """Returns [m] weights with a mean of 1. A score that averages over classes gives each class the same total."""
    if score not in ("balanced_accuracy", "macro_f1"):
        return np.ones(len(labels))
    counts = np.bincount(labels)
    return len(labels) / np.count_nonzero(counts) / counts[labels]


def lead_of(
    ours: Predictions, theirs: Predictions, labels: np.ndarray, n_classes: int, score: str, groups: np.ndarray | None
) -> Difference:
    """Returns how much better our predictions score than theirs, on the same rows."""
    if score == "log_loss":
        return paired_difference(theirs.log_losses - ours.log_losses, None, groups)
    gains = row_gains(ours.classes, theirs.classes, labels, n_classes, score)
    return paired_difference(gains, row_weights(labels, score), groups)


def row_gains(ours: np.ndarray, theirs: np.ndarray, labels: np.ndarray, n_classes: int, score: str) -> np.ndarray:
    """Returns [m] each row's part in the lead of our predicted classes over theirs. Their mean is that lead."""
    gains = (ours == labels).astype(float) - (theirs == labels)
    if score != "macro_f1":
        return gains * row_weights(labels, score)

    # A class's F1 is 2 · hits / (rows + predictions). So a row counts as a hit in its own class, and as a
    # prediction in the class that it is given.
    size = max(n_classes, labels.max() + 1) + 1  # the last place takes abstentions
    rows = np.bincount(labels, minlength=size)
    our_hits = np.bincount(labels[ours == labels], minlength=size)
    their_hits = np.bincount(labels[theirs == labels], minlength=size)
    our_denominator = np.maximum(rows + np.bincount(ours % size, minlength=size), 1)
    their_denominator = np.maximum(rows + np.bincount(theirs % size, minlength=size), 1)
    worth_of_a_hit = 1 / our_denominator + 1 / their_denominator
    cost_of_a_prediction = (our_hits + their_hits) / (our_denominator * their_denominator)
    f1_gains = gains * worth_of_a_hit[labels] - cost_of_a_prediction[ours] + cost_of_a_prediction[theirs]
    return f1_gains * len(labels) / np.count_nonzero(rows)


def paired_difference(gains: np.ndarray, weights: np.ndarray | None, groups: np.ndarray | None = None) -> Difference:
    """Returns the mean of the rows' gains, with its interval.

    `weights` are the most that each row can gain, or None for a loss, which has no such bound. For accuracy without
    groups, this is Bonett and Price's interval for paired proportions.
    """
    from scipy.special import stdtrit

    units = np.arange(len(gains)) if groups is None else np.unique(groups, return_inverse=True)[1]
    totals = np.bincount(units, gains)
    sizes = np.bincount(units, weights).astype(float)
    if weights is not None:  # one made-up win and one made-up loss keep it honest when the two rarely disagree
        typical_weight = float(np.sqrt(np.mean(weights**2)))
        totals = np.append(totals, [typical_weight, -typical_weight])
        sizes = np.append(sizes, [typical_weight, typical_weight])
    centre = float(totals.sum() / sizes.sum())
    residuals = totals - centre * sizes
    degrees_of_freedom = len(gains) - 1.0 if weights is None else math.inf
    if groups is not None:
        # A large group pulls the centre towards itself, so each is held against the others alone (the jackknife).
        residuals = residuals / np.maximum(1 - sizes / sizes.sum(), 1e-9)
        # A few large groups also say less about the spread than their number suggests.
        effective_groups = max(sizes.sum() ** 2 / (sizes**2).sum(), 1.0)
        degrees_of_freedom = min(effective_groups, float(units.max()))

    standard_error = math.sqrt((residuals**2).sum()) / float(sizes.sum())
    bound = _WIDEST_LOSS if weights is None else 1.0
    margin = 2 * bound
    if degrees_of_freedom:
        margin = float(stdtrit(min(degrees_of_freedom, 1e9), 0.975)) * standard_error
    low = max(centre - margin, -bound)
    high = min(centre + margin, bound)
    outcome: Any = "too close to call"
    if low > 0:
        outcome = "better"
    elif high < 0:
        outcome = "worse"
    return Difference(difference=float(gains.mean()), low=low, high=high, outcome=outcome)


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


def class_figures(predicted: np.ndarray, labels: np.ndarray, classes: Sequence[Any]) -> list[ClassFigures]:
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
    ]


def coverage_curve(predicted: np.ndarray, confidence: np.ndarray, labels: np.ndarray) -> list[CoveragePoint]:
    points = []
    for least in _LEAST_PROBABILITIES:
        answered = (confidence >= least) & (predicted != ABSTAIN)
        accuracy = float((predicted == labels)[answered].mean()) if answered.any() else None
        points.append(CoveragePoint(min_probability=least, coverage=float(answered.mean()), accuracy=accuracy))
    return points


def most_confused(predicted: np.ndarray, labels: np.ndarray, most: int) -> list[tuple[int, int, int]]:
    """Returns (true class, predicted class, rows), most frequent first."""
    wrong = (predicted != labels) & (predicted != ABSTAIN)
    counts = Counter(zip(labels[wrong].tolist(), predicted[wrong].tolist(), strict=True))
    return [(true, mistaken, rows) for (true, mistaken), rows in counts.most_common(most)]
