"""`evaluate`: an exported model on newly labelled data."""

from typing import Any

import numpy as np

from ecoc_tune.data.cells import ReadOptions
from ecoc_tune.data.labels import match_labels
from ecoc_tune.data.sources import read_parts
from ecoc_tune.ensemble.measuring import figures_of, joined, predictions_from_probabilities
from ecoc_tune.ensemble.statistics import Predictions, class_figures, coverage_curve, most_confused
from ecoc_tune.errors import InputError
from ecoc_tune.inference.predictor import Predictor
from ecoc_tune.report.evaluation import Evaluation
from ecoc_tune.spec.schema import Data
from ecoc_tune.storage.audit import Confusion

_CONFUSIONS = 10


def evaluate(predictor: Predictor, data: Any, label: str | None, options: ReadOptions) -> Evaluation:
    """Of a source with several parts, the test part is taken."""
    description = predictor.description
    encoding = options.encoding or getattr(description.input_format, "encoding", None)
    keys = Data(
        label=label or description.label,
        decimal=options.decimal,
        encoding=encoding,
        weight=description.weight,
        # New data may use the model's names already, and those must not be renamed a second time.
        relabel={old: new for old, new in description.relabel.items() if old not in map(str, description.classes)},
    )
    with read_parts(keys, data, to_train=False) as parts:
        examples = list(parts.values())[-1]
        if len(examples.labels) == 0:
            raise InputError(f"{examples.origin} has no labelled rows.")
        labels, unseen_classes = match_labels(examples.labels, description.classes)
        predictions = labelled_predictions(predictor, examples.inputs, labels, options)
    predicted = predictions.classes
    names = [*description.classes, *unseen_classes]
    return Evaluation(
        rows=len(labels),
        **figures_of(predictions, labels, len(names), examples.weights),
        unseen_classes=unseen_classes,
        per_class=[row for row in class_figures(predicted, labels, names) if row.rows or row.precision is not None],
        confusions=[
            Confusion(label=names[true], taken_for=names[taken], rows=rows)
            for true, taken, rows in most_confused(predicted, labels, _CONFUSIONS)
        ],
        coverage_curve=coverage_curve(predictions, labels, examples.weights),
    )


def labelled_predictions(predictor: Predictor, inputs: Any, labels: np.ndarray, options: ReadOptions) -> Predictions:
    """`labels` are numbers of the model's classes, and higher ones for classes that it lacks."""
    pieces = []
    start = 0
    for batch in predictor.batches(inputs, options=options):
        end = start + len(batch.classes)
        pieces.append(predictions_from_probabilities(batch.classes, batch.probabilities, labels[start:end]))
        start = end
    predictions = joined(pieces)
    is_known = labels < len(predictor.description.classes)
    predictions.log_losses[~is_known] = predictions.log_losses[is_known].max(initial=0)  # of all pieces, not its own
    return predictions
