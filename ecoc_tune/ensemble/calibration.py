"""From class scores to probabilities that mean what they say."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import log_softmax

from ecoc_tune.ensemble.combiners import FOLDS, row_blocks

_MOST_FITTED_CELLS = 2_000_000
_BINS = 15
_LOWEST_TEMPERATURE = 1e-4
_HIGHEST_TEMPERATURE = 1e4


def fit_temperature(scores: np.ndarray, labels: np.ndarray) -> float:
    """Returns the T at which softmax(scores / T) has the least log-loss."""
    if len(labels) == 0:
        return 1.0
    stride = max(1, scores.size // _MOST_FITTED_CELLS)
    scores = scores[::stride]
    labels = labels[::stride]
    gaps = (scores - scores.max(axis=1, keepdims=True)).astype(np.float32)
    # Platt's softened targets: rows that are all right must not drive T to zero.
    softening = 1 / (len(labels) + 2)
    runner_up = np.partition(gaps, -2, axis=1)[:, -2]
    target = (1 - softening) * gaps[np.arange(len(labels)), labels].mean() + softening * runner_up.mean()

    def slope(log_temperature: float) -> float:
        weights = np.exp(np.maximum(gaps / np.float32(np.exp(log_temperature)), -60))
        return float(((weights * gaps).sum(axis=1) / weights.sum(axis=1)).mean() - target)

    # The loss is convex in 1/T, so its slope has one root, or the least loss lies at an end.
    if slope(np.log(_LOWEST_TEMPERATURE)) <= 0:
        return _LOWEST_TEMPERATURE
    if slope(np.log(_HIGHEST_TEMPERATURE)) >= 0:
        return _HIGHEST_TEMPERATURE
    return float(np.exp(brentq(slope, np.log(_LOWEST_TEMPERATURE), np.log(_HIGHEST_TEMPERATURE), xtol=1e-4)))


def out_of_fold_temperatures(
    scores: np.ndarray, labels: np.ndarray, folds: np.ndarray, is_usable: np.ndarray | bool = True
) -> np.ndarray:
    """Returns [m] temperatures, each fitted on the usable rows of the other folds."""
    stride = max(1, scores.size // _MOST_FITTED_CELLS)
    by_fold = []
    for fold in range(FOLDS):
        rows = np.flatnonzero((folds != fold) & is_usable)[::stride]
        by_fold.append(fit_temperature(scores[rows], labels[rows]))
    return np.array(by_fold)[folds]


def confidence_of(scores: np.ndarray, temperature: np.ndarray | float) -> np.ndarray:
    """Returns [m] the probability of each row's likeliest class."""
    temperatures = np.broadcast_to(temperature, len(scores))
    blocks = row_blocks(*scores.shape)
    return np.concatenate(
        [np.exp(log_softmax(scores[rows] / temperatures[rows, None], axis=1).max(axis=1)) for rows in blocks]
    )


def probability_quality(
    scores: np.ndarray, labels: np.ndarray, temperature: np.ndarray | float
) -> tuple[np.ndarray, float]:
    """Returns each row's log-loss [m], and the expected calibration error over equal bins of confidence.

    A row of a class that the model lacks gets the highest loss of any other row.
    """
    is_known = labels < scores.shape[1]
    temperatures = np.broadcast_to(temperature, len(labels))
    losses = np.empty(len(labels))
    confidence = np.empty(len(labels))
    for rows in row_blocks(*scores.shape):
        log_probabilities = log_softmax(scores[rows] / temperatures[rows, None], axis=1)
        losses[rows] = -np.take_along_axis(log_probabilities, (labels * is_known)[rows, None], axis=1)[:, 0]
        confidence[rows] = np.exp(log_probabilities.max(axis=1))
    losses[~is_known] = losses[is_known].max(initial=0)
    bins = np.minimum((confidence * _BINS).astype(int), _BINS - 1)
    gaps = np.bincount(bins, confidence - (scores.argmax(axis=1) == labels))
    return losses, float(np.abs(gaps).sum() / len(labels))
