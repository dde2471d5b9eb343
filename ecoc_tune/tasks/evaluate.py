"""`evaluate`: an exported model on newly labelled data."""

import dataclasses
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ecoc_tune.ensemble.combiners import ABSTAIN
from ecoc_tune.ensemble.measuring import figures_of, joined, predictions_from_probabilities
from ecoc_tune.ensemble.policy import Policy, probability_of
from ecoc_tune.ensemble.statistics import Predictions, accuracy_interval, class_figures, coverage_curve, most_confused
from ecoc_tune.errors import InputError, some_of
from ecoc_tune.inputs.examples import Examples
from ecoc_tune.inputs.labels import match_labels
from ecoc_tune.inputs.sources.labelled import Known, read_parts
from ecoc_tune.inputs.table import ReadOptions
from ecoc_tune.learners.description import Description
from ecoc_tune.model.predictor import Batch, Predictor
from ecoc_tune.report.evaluation import Evaluation, PolicyFigures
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
        tally = _PolicyTally(description.policy, labels, examples.weights)
        predictions = labelled_predictions(map(tally.add, predictor.batches(examples.inputs, options=options)), labels)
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
        coverage_curve=coverage_curve(tally.if_all_were_answered(predictions), labels, examples.weights),
        policy=tally.figures(predicted),
    )


class _PolicyTally:
    """It sees each batch once, and keeps what the policy's figures need."""

    def __init__(self, policy: Policy, labels: np.ndarray, weights: np.ndarray | None) -> None:
        self._policy = policy
        self._labels = labels
        self._weights = np.ones(len(labels)) if weights is None else weights
        self._seen = 0
        self._likeliest, self._choices, self._list_sizes = np.zeros((3, len(labels)), int)
        self._probabilities = np.zeros(len(labels))  # of the choices
        self._is_listed = np.zeros(len(labels), bool)

    def add(self, batch: Batch) -> Batch:
        rows = slice(self._seen, self._seen + len(batch.classes))
        self._seen = rows.stop
        self._likeliest[rows] = batch.probabilities.argmax(axis=1)
        self._choices[rows] = batch.choices
        self._probabilities[rows] = probability_of(batch.choices, batch.probabilities)
        if self._policy.coverage:
            is_in = self._policy.is_in_shortlist(batch.probabilities)
            self._list_sizes[rows] = is_in.sum(axis=1)
            self._is_listed[rows] = (is_in & (np.arange(is_in.shape[1]) == self._labels[rows, None])).any(axis=1)
        return batch

    def if_all_were_answered(self, predictions: Predictions) -> Predictions:
        if not self._policy.statements:
            return predictions
        return dataclasses.replace(predictions, classes=self._choices, confidence=self._probabilities)

    def figures(self, answers: np.ndarray) -> PolicyFigures | None:
        policy = self._policy
        if not policy.statements:
            return None
        figures = PolicyFigures(promised_precision=policy.precision, promised_coverage=policy.coverage)
        if policy.precision and (rows := (answers != ABSTAIN) & (self._weights > 0)).any():
            is_right = (answers == self._labels)[rows]
            figures.precision = float(np.average(is_right, weights=self._weights[rows]))
            figures.precision_low, figures.precision_high = accuracy_interval(is_right, self._weights[rows], None)
        if policy.coverage:
            figures.shortlist_coverage = self._mean(self._is_listed)
            figures.shortlist_size = self._mean(self._list_sizes)
        if policy.costs:
            figures.cost = self._mean(policy.costs.of_answers(self._labels, self._choices))
            figures.cost_without = self._mean(policy.costs.of_answers(self._labels, self._likeliest))
        return figures

    def _mean(self, values: np.ndarray) -> float:
        return float(np.average(values, weights=self._weights))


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
