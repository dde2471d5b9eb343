"""What `retrain` and `compare` share: which rows a run's model has seen, and its answers in another run's classes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from ecoc_tune.ensemble.combiners import ABSTAIN
from ecoc_tune.ensemble.statistics import Predictions
from ecoc_tune.errors import InputError
from ecoc_tune.inputs.examples import relabelled
from ecoc_tune.inputs.labels import match_labels
from ecoc_tune.inputs.sources.unlabelled import possible_digests
from ecoc_tune.inputs.splits import EarlierSides, Splits
from ecoc_tune.inputs.table import Table
from ecoc_tune.learners.user_code import Functions
from ecoc_tune.model.predictor import Batch, Predictor
from ecoc_tune.runs.snapshot import RunSnapshot
from ecoc_tune.tasks.evaluate import labelled_predictions
from ecoc_tune.tasks.preparing import data_of_run


class NoComparisonError(Exception):
    """Says why the two models cannot be compared."""


def sides_in(run: RunSnapshot, functions: Functions, table: Table) -> EarlierSides:
    """Returns which of these very rows the run's model was trained or chosen on, and which it was tested on."""
    splits = splits_with_digests(run, functions)
    assert splits.digests is not None
    try:
        with_own_source = table.with_source(warned=set())  # so that the caller still gives its own warnings
        digests = possible_digests(with_own_source, run.manifest.input_format)
    except InputError as error:
        raise NoComparisonError(f"it cannot read the new data ({str(error).rstrip('.')})") from None
    known = splits.digests

    def is_among(rows: np.ndarray) -> np.ndarray:
        return np.asarray(np.isin(digests, known[rows]).any(axis=1))

    return EarlierSides(
        is_trained=is_among(np.concatenate([splits.train, splits.validation])),
        is_seen=is_among(splits.training(None)),
        is_test=is_among(splits.test),
        is_returning=is_among(splits.tested_parts().get("returning", splits.test[:0])),
    )


def splits_with_digests(run: RunSnapshot, functions: Functions) -> Splits:
    splits = run.folder.splits()
    if splits.digests is None or not run.folder.has_digests_of_content():
        try:
            with data_of_run(run, None, functions) as prepared:
                splits = prepared.workload.dataset.splits
        except InputError:
            raise NoComparisonError(
                "its run is older than the digests of rows, and its data are gone or have changed, "
                "so the rows that it was trained on cannot be known"
            ) from None
    return splits


def relabelled_predictions(
    model: Predictor, new_names: Mapping[str, str | None], inputs: Table, labels: np.ndarray, classes: Sequence[Any]
) -> Predictions:
    """Returns the model's predictions as numbers of the new classes. Merged classes add their probabilities."""
    numbers, _ = match_labels(relabelled(np.array(model.description.classes), new_names), classes)
    numbers = np.minimum(numbers, len(classes))  # all lost classes become one
    merging = sparse.csr_array(
        (np.ones(len(numbers)), (np.arange(len(numbers)), numbers)), (len(numbers), len(classes) + 1)
    )
    is_known = np.isin(labels, numbers[numbers < len(classes)])
    places = np.where(is_known, labels, len(classes) + 1)
    lost_class = max(labels.max(), len(classes)) + 1

    def renumbered(batch: Batch) -> Batch:
        answers = np.where(numbers[batch.classes] < len(classes), numbers[batch.classes], lost_class)
        answers[batch.classes == ABSTAIN] = ABSTAIN
        return Batch(answers, batch.probabilities @ merging, numbers[batch.choices])

    return labelled_predictions(map(renumbered, model.batches(inputs)), places)
