"""All the figures of a model on labelled rows."""

from collections.abc import Sequence

import numpy as np

from ecoc_tune.ensemble.calibration import calibration_error, losses_and_confidence
from ecoc_tune.ensemble.scores import Scores
from ecoc_tune.ensemble.statistics import Predictions, prediction_scores

_LEAST_PROBABILITY = 1e-15


def predictions_of(scores: Scores, places: np.ndarray, temperature: np.ndarray | float) -> Predictions:
    """`places` are the columns that the combiner decided on."""
    log_losses, confidence = losses_and_confidence(scores, temperature)
    return Predictions(
        classes=scores.classes_at(places),
        log_losses=log_losses,
        confidence=confidence,
        is_likeliest=scores.values.argmax(axis=1) == scores.true_places,
        is_in_top_5=scores.is_among_best(5),
    )


def predictions_from_probabilities(classes: np.ndarray, probabilities: np.ndarray, labels: np.ndarray) -> Predictions:
    return predictions_of(Scores(np.log(probabilities + _LEAST_PROBABILITY), labels), classes, 1.0)


def joined(pieces: Sequence[Predictions]) -> Predictions:
    fields = vars(pieces[0])
    return Predictions(**{field: np.concatenate([getattr(piece, field) for piece in pieces]) for field in fields})


def taken(predictions: Predictions, rows: np.ndarray) -> Predictions:
    return Predictions(**{field: values[rows] for field, values in vars(predictions).items()})


def either_of(takes_first: np.ndarray, first: Predictions, second: Predictions) -> Predictions:
    """Returns each row's prediction from one of two models."""
    fields = vars(first)
    return Predictions(**{field: np.where(takes_first, fields[field], getattr(second, field)) for field in fields})


def figures_of(
    predictions: Predictions, labels: np.ndarray, n_classes: int, weights: np.ndarray | None
) -> dict[str, float]:
    return prediction_scores(predictions.classes, labels, n_classes, weights) | {
        "top_5_accuracy": float(np.average(predictions.is_in_top_5, weights=weights)),
        "log_loss": float(np.average(predictions.log_losses, weights=weights)),
        "calibration_error": calibration_error(predictions.confidence, predictions.is_likeliest, weights),
    }
