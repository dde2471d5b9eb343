"""From class scores to probabilities that mean what they say. Each function may take [m] weights of the rows."""

import numpy as np

from ecoc_tune.ensemble.combiners import FOLDS, row_blocks
from ecoc_tune.ensemble.scores import Scores
from ecoc_tune.ensemble.statistics import prediction_scores

_MOST_FITTED_CELLS = 2_000_000
_BINS = 15
_LOWEST_TEMPERATURE = 1e-4
_HIGHEST_TEMPERATURE = 1e4
# At 1, calibrated probabilities are divided by the classes' shares, which is best for balanced accuracy.
_STRENGTHS = np.linspace(0, 1.5, 7)
_EXPECTED_STRENGTH = {"balanced_accuracy": 1.0, "macro_f1": 0.5}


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


def with_biases(
    scores: Scores, folds: np.ndarray, class_rows: np.ndarray, score: str, weights: np.ndarray | None = None
) -> tuple[Scores, np.ndarray]:
    """Returns the scores, each row with the biases that the other folds chose, and the biases [K] for new rows.

    A bias is a multiple of the class's log rarity. One number is fitted, so a few rare rows cannot mislead it far.
    """
    n_classes = len(class_rows)
    if score not in _EXPECTED_STRENGTH:
        return scores, np.zeros(n_classes)
    labels = scores.classes_at(scores.true_places)
    row_weights = np.ones(len(labels)) if weights is None else weights
    rarity = -np.log(np.maximum(class_rows, 1) / class_rows.max())
    strengths = sorted(_STRENGTHS, key=lambda strength: abs(strength - _EXPECTED_STRENGTH[score]))  # for ties
    biases = np.outer(strengths, fit_temperature(scores, weights) * rarity).astype(scores.values.dtype)
    predictions = []
    for index in range(len(biases)):
        biased = scores.plus(biases, np.full(len(scores), index))
        predictions.append(biased.classes_at(biased.values.argmax(axis=1)))

    def best_strength_on(rows: np.ndarray) -> int:
        if not row_weights[rows].any():
            return 0
        figures = [
            prediction_scores(chosen[rows], labels[rows], n_classes, row_weights[rows]) for chosen in predictions
        ]
        return int(np.argmax([figure[score] for figure in figures]))

    without_each_fold = np.array([best_strength_on(folds != fold) for fold in range(FOLDS)])
    on_all_rows = best_strength_on(np.ones(len(labels), bool))
    return scores.plus(biases, without_each_fold[folds]), biases[on_all_rows]
