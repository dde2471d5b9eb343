"""Class biases for the scores that weigh a rare class like a common one."""

import numpy as np

from ecoc_tune.ensemble.calibration import fit_temperature
from ecoc_tune.ensemble.combiners import FOLDS
from ecoc_tune.ensemble.scores import Scores
from ecoc_tune.ensemble.statistics import prediction_scores

# At 1, calibrated probabilities are divided by the classes' shares, which is best for balanced accuracy.
_STRENGTHS = np.linspace(0, 1.5, 7)
_EXPECTED_STRENGTH = {"balanced_accuracy": 1.0, "macro_f1": 0.5}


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
