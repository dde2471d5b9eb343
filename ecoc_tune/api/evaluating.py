"""`evaluate`: an exported model on newly labelled data."""

from typing import Any

import numpy as np

from ecoc_tune.data.cells import Decimal
from ecoc_tune.data.labels import match_labels
from ecoc_tune.data.sources import read_parts
from ecoc_tune.ensemble.calibration import probability_quality
from ecoc_tune.ensemble.statistics import class_figures, coverage_curve, most_confused, prediction_scores
from ecoc_tune.errors import InputError
from ecoc_tune.predictor import Model
from ecoc_tune.report.evaluation import Confusion, Evaluation
from ecoc_tune.spec.schema import Data

_CONFUSIONS = 10
_LEAST_PROBABILITY = 1e-15


def evaluate(model: Model, data: Any, label: str | None, decimal: Decimal | None, encoding: str | None) -> Evaluation:
    """Of a source with several parts, the test part is taken."""
    description = model._description
    encoding = encoding or getattr(description.input_format, "encoding", None)
    with read_parts(
        Data(label=label or description.label, decimal=decimal, encoding=encoding), data, to_train=False
    ) as parts:
        examples = list(parts.values())[-1]
        if len(examples.labels) == 0:
            raise InputError(f"{examples.origin} has no labelled rows.")
        pieces = [piece[:2] for piece in model._stream(examples.inputs)]
    predicted, probabilities = map(np.concatenate, zip(*pieces, strict=True))
    labels, strangers = match_labels(examples.labels, description.classes)
    names = [*description.classes, *strangers]
    losses, calibration_error = probability_quality(np.log(probabilities + _LEAST_PROBABILITY), labels, 1.0)
    return Evaluation(
        rows=len(labels),
        **prediction_scores(predicted, labels, len(names)),
        log_loss=float(losses.mean()),
        calibration_error=calibration_error,
        unseen_classes=strangers,
        per_class=[row for row in class_figures(predicted, labels, names) if row.rows or row.precision is not None],
        confusions=[
            Confusion(label=names[true], taken_for=names[taken], rows=rows)
            for true, taken, rows in most_confused(predicted, labels, _CONFUSIONS)
        ],
        coverage_curve=coverage_curve(predicted, probabilities.max(axis=1), labels),
    )
