"""Scores of predictions, and whether two sets of predictions really differ."""

import math
from collections import Counter
from typing import Literal

import numpy as np
from pydantic import BaseModel

from ecoc_tune.ensemble.combiners import ABSTAIN

_Z_95 = 1.959964


class Difference(BaseModel):
    """A difference in accuracy with its 95% interval."""

    difference: float
    low: float
    high: float
    outcome: Literal["better", "worse", "too close to call"]


def prediction_scores(predicted: np.ndarray, labels: np.ndarray, n_classes: int) -> dict[str, float]:
    """An abstention is wrong. Averages over classes cover those that have rows."""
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


def paired_difference(right: np.ndarray, other_right: np.ndarray, groups: np.ndarray | None = None) -> Difference:
    """Bonett and Price's interval for paired proportions. A group's rows count as one observation."""
    gains = right.astype(float) - other_right
    units = np.arange(len(gains)) if groups is None else np.unique(groups, return_inverse=True)[1]
    # One made-up win and one made-up loss keep the interval honest when the two rarely disagree.
    totals, sizes = np.append(np.bincount(units, gains), [1, -1]), np.append(np.bincount(units), [1, 1])
    centre = float(totals.sum() / sizes.sum())
    margin = _Z_95 * math.sqrt(((totals - centre * sizes) ** 2).sum()) / float(sizes.sum())
    low, high = max(centre - margin, -1.0), min(centre + margin, 1.0)
    return Difference(
        difference=float(gains.mean()),
        low=low,
        high=high,
        outcome="better" if low > 0 else "worse" if high < 0 else "too close to call",
    )


def most_confused(predicted: np.ndarray, labels: np.ndarray, most: int) -> list[tuple[int, int, int]]:
    """(true class, predicted class, rows), most frequent first."""
    wrong = (predicted != labels) & (predicted != ABSTAIN)
    counts = Counter(zip(labels[wrong].tolist(), predicted[wrong].tolist(), strict=True))
    return [(true, mistaken, rows) for (true, mistaken), rows in counts.most_common(most)]
