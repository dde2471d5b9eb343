"""`evaluate`: an exported model on newly labelled data."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ecoc_tune.ensemble.measuring import figures_of, joined, predictions_from_probabilities
from ecoc_tune.ensemble.statistics import Predictions, class_figures, coverage_curve, most_confused
from ecoc_tune.errors import InputError, some_of
from ecoc_tune.inputs.examples import Examples
from ecoc_tune.inputs.labels import match_labels
from ecoc_tune.inputs.sources.labelled import Known, read_parts
from ecoc_tune.inputs.table import ReadOptions
from ecoc_tune.learners.description import Description
from ecoc_tune.model.predictor import Batch, Predictor
from ecoc_tune.report.evaluation import Evaluation
from ecoc_tune.runs.audit import Confusion
from ecoc_tune.space.keys import Data

_CONFUSIONS = 10


def evaluate(predictor: Predictor, data: Any, label: str | None, options: ReadOptions) -> Evaluation:
    description = predictor.description
    with labelled_rows(description, data, label, options) as examples:
        labels, unseen_classes = match_labels(examples.labels, description.classes)
        if (labels >= len(description.classes)).all():
            raise InputError(
                f"None of the classes in {examples.origin} is one of the model's. It has {some_of(unseen_classes)}, "
                f"and the model has {some_of(description.classes)}. Check --label, or spell the classes as in training."
            )
        predictions = labelled_predictions(predictor.batches(examples.inputs, options=options), labels)
    predicted = predictions.classes
    names = [*description.classes, *unseen_classes]
    return Evaluation(
        rows=len(labels),
        **figures_of(predictions, labels, len(names), examples.weights),
        is_weighted=examples.weights is not None,
        unseen_classes=unseen_classes,
        per_class=[row for row in class_figures(predicted, labels, names) if row.rows or row.precision is not None],
        confusions=[
            Confusion(label=names[true], taken_for=names[taken], rows=rows)
            for true, taken, rows in most_confused(predicted, labels, _CONFUSIONS)
        ],
        coverage_curve=coverage_curve(predictions, labels, examples.weights),
    )


@contextmanager
def labelled_rows(description: Description, data: Any, label: str | None, options: ReadOptions) -> Iterator[Examples]:
    """Reads them as this model's own were read. Of a source with several parts, the test part is taken."""
    encoding = options.encoding or description.input_format.encoding
    keys = Data(
        label=label or description.label,
        decimal=options.decimal,
        encoding=encoding,
        sheet=options.sheet,
        weight=description.weight,
        # New data may use the model's names already, and those must not be renamed a second time.
        relabel={old: new for old, new in description.relabel.items() if old not in map(str, description.classes)},
    )
    with read_parts(keys, data, known=Known.of(description.classes, description.input_format), to_train=False) as parts:
        examples = list(parts.values())[-1]
        if len(examples.labels) == 0:
            raise InputError(f"{examples.origin} has no labelled rows.")
        yield examples


def labelled_predictions(batches: Iterable[Batch], labels: np.ndarray) -> Predictions:
    """`labels` are places among the batches' probabilities, and higher numbers for classes that the model lacks."""
    pieces = []
    start = 0
    n_classes = 0
    for batch in batches:
        end = start + len(batch.classes)
        pieces.append(predictions_from_probabilities(batch.classes, batch.probabilities, labels[start:end]))
        start = end
        n_classes = batch.probabilities.shape[1]
    predictions = joined(pieces)
    is_known = labels < n_classes
    predictions.log_losses[~is_known] = predictions.log_losses[is_known].max(initial=0)  # of all pieces, not its own
    return predictions
