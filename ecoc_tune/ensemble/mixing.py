"""The mathematics of a mix.

An ensemble's residuals are its probabilities less the one-hot labels. A mix's Brier loss is w·Pw, where w are the
weights and P holds the inner products of the members' residuals. So once P is known, no row needs to be read again.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ecoc_tune.ensemble.combiners import row_blocks
from ecoc_tune.ensemble.scores import Scores

if TYPE_CHECKING:
    from scipy.sparse import csr_array

LEAST_MIXED_PROBABILITY = 1e-12
_CLASSES_KEPT = 16  # of each row; the squares of the others' probabilities add almost nothing
_PULL_TO_EQUAL_WEIGHTS = 1.0  # about one mistake's loss, so it matters only where held-out rows cannot tell


def residuals_of(scores: Scores, temperature: float, labels: np.ndarray, n_classes: int) -> "csr_array":
    """Returns [m, K], with only each row's likeliest classes and its true one."""
    from scipy.sparse import csr_array

    rows, places = scores.values.shape
    listed = places if scores.classes is None else places - 1  # a shortlist's last place is no one class
    kept = min(_CLASSES_KEPT, listed)
    classes = np.empty((rows, kept + 1), np.int32)
    values = np.empty((rows, kept + 1), np.float32)
    for block in row_blocks(rows, places):
        probabilities = np.exp(scores[block].log_probabilities(temperature))[:, :listed]
        likeliest = np.argpartition(probabilities, -kept, axis=1)[:, -kept:]
        values[block, :kept] = np.take_along_axis(probabilities, likeliest, axis=1)
        is_whole = scores.classes is None
        classes[block, :kept] = likeliest if is_whole else np.take_along_axis(scores.classes[block], likeliest, axis=1)  # type: ignore[index]
    classes[:, kept] = labels
    values[:, kept] = -1
    residuals = csr_array((values.ravel(), classes.ravel(), np.arange(rows + 1) * (kept + 1)), (rows, n_classes))
    residuals.sum_duplicates()
    return residuals


def fit_weights(products: np.ndarray) -> np.ndarray:
    """Returns the weights with the least Brier loss. They are not negative, and add up to one."""
    from scipy.optimize import nnls

    members = len(products)
    if members == 1:
        return np.ones(1)
    pulled = products + _PULL_TO_EQUAL_WEIGHTS * np.eye(members)
    values, vectors = np.linalg.eigh(pulled / np.trace(pulled))
    root = np.sqrt(values.clip(min=0))[:, None] * vectors.T
    # The least w·Pw + (Σw − 1)² lies in the same direction as the least w·Pw with Σw = 1.
    weights, _ = nnls(np.vstack([root, np.ones(members)]), np.append(np.zeros(members), 1.0))
    return weights / weights.sum()


def least_loss(products: np.ndarray) -> float:
    weights = fit_weights(products)
    return float(weights @ products @ weights)


def mixed_scores(members: Sequence[Scores], temperatures: Sequence[float], weights: np.ndarray) -> Scores:
    """Returns the log of the members' mean probabilities. `weights` are [members], or [m, members] for each row."""
    mean = np.zeros(members[0].values.shape, np.float32)
    for scores, temperature, weight in zip(members, temperatures, np.atleast_2d(weights).T, strict=True):
        mean += weight[:, None] * np.exp(scores.log_probabilities(temperature))
    return Scores(np.log(mean.clip(min=LEAST_MIXED_PROBABILITY)), members[0].true_places)
