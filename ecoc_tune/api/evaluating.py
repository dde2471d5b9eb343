"""`evaluate`: an exported model on newly labelled data."""

from typing import Any

import numpy as np

from ecoc_tune.data.cells import ReadOptions
from ecoc_tune.data.labels import match_labels
from ecoc_tune.data.sources import read_parts
from ecoc_tune.ensemble.calibration import probability_quality
from ecoc_tune.ensemble.statistics import class_figures, coverage_curve, most_confused, prediction_scores
from ecoc_tune.errors import InputError
from ecoc_tune.inference.predictor import Predictor
from ecoc_tune.report.evaluation import Confusion, Evaluation
from ecoc_tune.spec.schema import Data

_CONFUSIONS = 10
_LEAST_PROBABILITY = 1e-15


def evaluate(predictor: Predictor, data: Any, label: str | None, options: ReadOptions) -> Evaluation:
    """Of a source with several parts, the test part is taken."""
    description = predictor.description
    encoding = options.encoding or getattr(description.input_format, "encoding", None)
    keys = Data(label=label or description.label, decimal=options.decimal, encoding=encoding)
    with read_parts(keys, data, to_train=False) as parts:
        examples = list(parts.values())[-1]
        if len(examples.labels) == 0:
            raise InputError(f"{examples.origin} has no labelled rows.")
        batches = list(predictor.batches(examples.inputs, options=options))
    predicted = np.concatenate([batch.classes for batch in batches])
    probabilities = np.concatenate([batch.probabilities for batch in batches])

    labels, unseen_classes = match_labels(examples.labels, description.classes)
    names = [*description.classes, *unseen_classes]
    losses, calibration_error = probability_quality(np.log(probabilities + _LEAST_PROBABILITY), labels, 1.0)
    return Evaluation(
        rows=len(labels),
        **prediction_scores(predicted, labels, len(names)),
        log_loss=float(losses.mean()),
        calibration_error=calibration_error,
        unseen_classes=unseen_classes,
        per_class=[row for row in class_figures(predicted, labels, names) if row.rows or row.precision is not None],
        confusions=[
            Confusion(label=names[true], taken_for=names[taken], rows=rows)
            for true, taken, rows in most_confused(predicted, labels, _CONFUSIONS)
        ],
        coverage_curve=coverage_curve(predicted, probabilities.max(axis=1), labels),
    )
