"""From class scores to probabilities that mean what they say. Each function may take [m] weights of the rows."""

import numpy as np

from ecoc_tune.ensemble.combiners import FOLDS, row_blocks
from ecoc_tune.ensemble.scores import Scores

_MOST_FITTED_CELLS = 2_000_000
_BINS = 15
_LOWEST_TEMPERATURE = 1e-4
_HIGHEST_TEMPERATURE = 1e4


def fit_temperature(scores: Scores, weights: np.ndarray | None = None) -> float:
    """Returns the T at which softmax(scores / T) has the least log-loss. Rows of weight zero are not looked at."""
    from scipy.optimize import brentq

    rows = np.arange(len(scores)) if weights is None else np.flatnonzero(weights)
    if len(rows) == 0:
        return 1.0
    rows = rows[:: max(1, scores.values.size // _MOST_FITTED_CELLS)]
    scores = scores[rows]
    weights = None if weights is None else weights[rows]
    gaps = (scores.values - scores.values.max(axis=1, keepdims=True)).astype(np.float32)
    # Platt's softened targets: rows that are all right must not drive T to zero.
    softening = 1 / (len(rows) + 2)
    runner_up = np.partition(gaps, -2, axis=1)[:, -2]
    target = np.average((1 - softening) * scores.of_true_class(gaps) + softening * runner_up, weights=weights)

    def slope(log_temperature: float) -> float:
        odds = np.exp(np.maximum(gaps / np.float32(np.exp(log_temperature)), -60))
        odds[:, -1] *= scores.classes_in_last_place
        return float(np.average((odds * gaps).sum(axis=1) / odds.sum(axis=1), weights=weights) - target)

    # The loss is convex in 1/T, so its slope has one root, or the least loss lies at an end.
    if slope(np.log(_LOWEST_TEMPERATURE)) <= 0:
        return _LOWEST_TEMPERATURE
    if slope(np.log(_HIGHEST_TEMPERATURE)) >= 0:
        return _HIGHEST_TEMPERATURE
    return float(np.exp(brentq(slope, np.log(_LOWEST_TEMPERATURE), np.log(_HIGHEST_TEMPERATURE), xtol=1e-4)))


def out_of_fold_temperatures(scores: Scores, folds: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Returns [m] temperatures, each fitted on the other folds."""
    weights = np.ones(len(scores)) if weights is None else weights
    return np.array([fit_temperature(scores, weights * (folds != fold)) for fold in range(FOLDS)])[folds]


def losses_and_confidence(scores: Scores, temperature: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
    """Returns [m] each row's log-loss, and [m] the probability of its likeliest class.

    A row of a class that the model lacks gets the highest loss of any other row.
    """
    temperatures = np.broadcast_to(temperature, len(scores))
    losses = np.empty(len(scores))
    confidence = np.empty(len(scores))
    for rows in row_blocks(*scores.values.shape):
        log_probabilities = scores[rows].log_probabilities(temperatures[rows])
        losses[rows] = -scores[rows].of_true_class(log_probabilities)
        confidence[rows] = np.exp(log_probabilities.max(axis=1))
    losses[~scores.is_known] = losses[scores.is_known].max(initial=0)
    return losses, confidence


def calibration_error(confidence: np.ndarray, is_right: np.ndarray, weights: np.ndarray | None = None) -> float:
    """Returns the expected calibration error, over equal bins of confidence."""
    weights = np.ones(len(confidence)) if weights is None else weights
    bins = np.minimum((confidence * _BINS).astype(int), _BINS - 1)
    gaps = np.bincount(bins, weights * (confidence - is_right))
    return float(np.abs(gaps).sum() / weights.sum())
