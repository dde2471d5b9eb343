"""Scores of predictions, and whether two sets of predictions really differ."""

import math
from collections import Counter
from collections.abc import Sequence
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


def prediction_scores(predicted: np.ndarray, labels: np.ndarray, n_classes: int) -> dict[str, float]:
    """An abstention is wrong. Averages over classes cover those that have rows, even unknown ones."""
    n_classes = max(n_classes, labels.max() + 1)
    answered = predicted != ABSTAIN
    hits = np.bincount(labels[predicted == labels], minlength=n_classes)
    actual = np.bincount(labels, minlength=n_classes)
    claimed = np.bincount(predicted[answered], minlength=n_classes)
    present = actual > 0
    return {
        "accuracy": float(hits.sum() / len(labels)),
        "balanced_accuracy": float((hits[present] / actual[present]).mean()),
        "macro_f1": float((2 * hits[present] / (actual + claimed)[present]).mean()),
        "coverage": float(answered.mean()),
    }


def row_weights(labels: np.ndarray, score: str) -> np.ndarray:
    """[m] with a mean of 1. A score that averages over classes gives each class the same total."""
    if score not in ("balanced_accuracy", "macro_f1"):
        return np.ones(len(labels))
    counts = np.bincount(labels)
    return len(labels) / np.count_nonzero(counts) / counts[labels]


def row_gains(ours: np.ndarray, theirs: np.ndarray, labels: np.ndarray, n_classes: int, score: str) -> np.ndarray:
    """[m] each row's part in the lead of one set of predictions over another. Their mean is that lead."""
    gains = (ours == labels).astype(float) - (theirs == labels)
    if score != "macro_f1":
        return gains * row_weights(labels, score)
    # F1 is 2 · hits / (rows + claims), so a row acts through a hit in its class and a claim in another.
    rows = np.bincount(labels, minlength=max(n_classes, labels.max() + 1) + 1)  # the last place takes abstentions
    hits = [np.bincount(labels[one == labels], minlength=len(rows)) for one in (ours, theirs)]
    sums = [np.maximum(rows + np.bincount(one % len(rows), minlength=len(rows)), 1) for one in (ours, theirs)]
    for_a_hit, for_a_claim = 1 / sums[0] + 1 / sums[1], (hits[0] + hits[1]) / (sums[0] * sums[1])
    return (gains * for_a_hit[labels] - for_a_claim[ours] + for_a_claim[theirs]) * len(labels) / np.count_nonzero(rows)


def paired_difference(gains: np.ndarray, weights: np.ndarray | None, groups: np.ndarray | None = None) -> Difference:
    """The mean of the rows' gains. `weights` are what a row can gain; None for a loss, which has no such bound.

    For accuracy on single rows this is Bonett and Price's interval for paired proportions.
    """
    from scipy.special import stdtrit

    units = np.arange(len(gains)) if groups is None else np.unique(groups, return_inverse=True)[1]
    totals, sizes = np.bincount(units, gains), np.bincount(units, weights).astype(float)
    if weights is not None:  # one made-up win and one made-up loss keep it honest when the two rarely disagree
        row = float(np.sqrt(np.mean(weights**2)))
        totals, sizes = np.append(totals, [row, -row]), np.append(sizes, [row, row])
    centre = float(totals.sum() / sizes.sum())
    residuals, freedom = totals - centre * sizes, math.inf if weights is not None else len(gains) - 1.0
    if groups is not None:
        # A large group pulls the centre towards itself, so each is held against the others alone (the jackknife).
        # A few large groups also say less about the spread than their number suggests.
        residuals = residuals / np.maximum(1 - sizes / sizes.sum(), 1e-9)
        freedom = max(sizes.sum() ** 2 / (sizes**2).sum(), 1.0) if units.max() else 0.0
        freedom = min(freedom, float(units.max()))
    spread = math.sqrt((residuals**2).sum()) / float(sizes.sum())
    limit = 1.0 if weights is not None else _WIDEST_LOSS
    margin = float(stdtrit(min(freedom, 1e9), 0.975)) * spread if freedom else 2 * limit
    low, high = max(centre - margin, -limit), min(centre + margin, limit)
    return Difference(
        difference=float(gains.mean()),
        low=low,
        high=high,
        outcome="better" if low > 0 else "worse" if high < 0 else "too close to call",
    )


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
    hits, rows, claims = (
        np.bincount(own[(own >= 0) & (own < len(classes))], minlength=len(classes)).tolist()
        for own in (labels[predicted == labels], labels, predicted)
    )
    return [
        ClassFigures(
            label=name, rows=own, precision=hit / claimed if claimed else None, recall=hit / own if own else None
        )
        for name, hit, own, claimed in zip(classes, hits, rows, claims, strict=True)
    ]


def coverage_curve(predicted: np.ndarray, confidence: np.ndarray, labels: np.ndarray) -> list[CoveragePoint]:
    points = []
    for least in _LEAST_PROBABILITIES:
        answered = (confidence >= least) & (predicted != ABSTAIN)
        accuracy = float((predicted == labels)[answered].mean()) if answered.any() else None
        points.append(CoveragePoint(min_probability=least, coverage=float(answered.mean()), accuracy=accuracy))
    return points


def most_confused(predicted: np.ndarray, labels: np.ndarray, most: int) -> list[tuple[int, int, int]]:
    """(true class, predicted class, rows), most frequent first."""
    wrong = (predicted != labels) & (predicted != ABSTAIN)
    counts = Counter(zip(labels[wrong].tolist(), predicted[wrong].tolist(), strict=True))
    return [(true, mistaken, rows) for (true, mistaken), rows in counts.most_common(most)]
