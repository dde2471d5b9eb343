"""From class scores to probabilities that mean what they say."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import log_softmax

from ecoc_tune.ensemble.combiners import FOLDS, row_blocks

_MOST_FITTED_CELLS = 2_000_000
_BINS = 15


def fit_temperature(scores: np.ndarray, labels: np.ndarray) -> float:
    """The T at which softmax(scores / T) has the least log-loss."""
    if len(labels) == 0:
        return 1.0
    stride = max(1, scores.size // _MOST_FITTED_CELLS)
    scores, labels = scores[::stride], labels[::stride]
    gaps = (scores - scores.max(axis=1, keepdims=True)).astype(np.float32)
    # Platt's softened targets: rows that are all right must not drive T to zero.
    doubt = 1 / (len(labels) + 2)
    runner_up = np.partition(gaps, -2, axis=1)[:, -2]
    target = (1 - doubt) * gaps[np.arange(len(labels)), labels].mean() + doubt * runner_up.mean()

    def slope(log_temperature: float) -> float:
        weights = np.exp(np.maximum(gaps / np.float32(np.exp(log_temperature)), -60))
        return float(((weights * gaps).sum(axis=1) / weights.sum(axis=1)).mean() - target)

    # The loss is convex in 1/T, so its slope has one root, or the least loss lies at an end.
    low, high = np.log(1e-4), np.log(1e4)
    return float(np.exp(low if slope(low) <= 0 else high if slope(high) >= 0 else brentq(slope, low, high, xtol=1e-4)))


def out_of_fold_temperatures(scores: np.ndarray, labels: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """[m] for each row, the temperature fitted on the other folds."""
    stride = max(1, scores.size // _MOST_FITTED_CELLS)
    others = [np.flatnonzero(folds != fold)[::stride] for fold in range(FOLDS)]
    return np.array([fit_temperature(scores[rows], labels[rows]) for rows in others])[folds]


def confidence_of(scores: np.ndarray, temperature: np.ndarray | float) -> np.ndarray:
    """[m] the probability of each row's likeliest class."""
    temperatures = np.broadcast_to(temperature, len(scores))
    blocks = row_blocks(*scores.shape)
    return np.concatenate(
        [np.exp(log_softmax(scores[rows] / temperatures[rows, None], axis=1).max(axis=1)) for rows in blocks]
    )


def probability_quality(
    scores: np.ndarray, labels: np.ndarray, temperature: np.ndarray | float
) -> tuple[np.ndarray, float]:
    """Each row's log-loss [m], and the expected calibration error over equal bins of confidence.

    A class beyond those scored loses as much as the worst row of the others.
    """
    is_known = labels < scores.shape[1]
    temperatures = np.broadcast_to(temperature, len(labels))
    losses, confidence = np.empty(len(labels)), np.empty(len(labels))
    for rows in row_blocks(*scores.shape):
        log_probabilities = log_softmax(scores[rows] / temperatures[rows, None], axis=1)
        losses[rows] = -np.take_along_axis(log_probabilities, (labels * is_known)[rows, None], axis=1)[:, 0]
        confidence[rows] = np.exp(log_probabilities.max(axis=1))
    losses[~is_known] = losses[is_known].max(initial=0)
    bins = np.minimum((confidence * _BINS).astype(int), _BINS - 1)
    gaps = np.bincount(bins, confidence - (scores.argmax(axis=1) == labels))
    return losses, float(np.abs(gaps).sum() / len(labels))
