"""Whether new, unlabelled rows are like those that a model was tested on."""

import math
from statistics import NormalDist
from typing import Any

import numpy as np
from pydantic import BaseModel

from ecoc_tune.errors import InputError
from ecoc_tune.inputs.blocks import Blocks
from ecoc_tune.inputs.histograms import BINS
from ecoc_tune.inputs.input_format import Label
from ecoc_tune.inputs.sources.unlabelled import encoded_pieces
from ecoc_tune.inputs.table import ReadOptions
from ecoc_tune.learners.description import Description
from ecoc_tune.model.predictor import Predictor

# A change counts if it is beyond chance and large enough to matter.
_CHANCE_OF_A_FALSE_ALARM = 0.001  # for each of the three checks
_LEAST_FALL_IN_PROBABILITY = 0.015
_LEAST_CHANGE_IN_A_BIN = 0.08  # of the rows
_LEAST_CHANGE_IN_A_CLASS = 0.02  # the same
_FEWEST_ROWS_OF_A_CHANGE = 8


class MovedClass(BaseModel):
    label: Label
    share_before: float  # of the predictions
    share_now: float


class Drift(BaseModel):
    rows: int
    drifted: bool
    expected_accuracy: float  # of the likeliest class, on all these rows
    accuracy_before: float  # on the run's held-out rows
    mean_probability: float  # of each row's likeliest class
    mean_probability_before: float
    is_less_sure: bool
    columns: list[str]  # those that have moved, the farthest first
    classes: list[MovedClass]
    promise_holds: bool | None  # None for a model that promises nothing


class Tally:
    """Running counts of the rows that a model has answered. `drift` judges them, and `serve` exports them."""

    def __init__(self, description: Description) -> None:
        self._histograms = description.input_format.histograms
        self._probability_of_the_right = description.reference.probability_of_the_right if description.reference else 0
        self.rows = 0
        self.sum_of_probabilities = 0.0
        self.sum_of_squares = 0.0
        self.probably_right = 0
        self.predictions = np.zeros(len(description.classes), int)
        self.bins = np.zeros((len(self._histograms.columns) if self._histograms else 0, BINS), int)

    def add_inputs(self, blocks: Blocks) -> None:
        if self._histograms:
            self.bins += self._histograms.counted(self._histograms.measured(blocks))

    def add_answers(self, probabilities: np.ndarray) -> None:
        highest = probabilities.max(axis=1)
        self.rows += len(highest)
        self.sum_of_probabilities += float(highest.sum())
        self.sum_of_squares += float(highest @ highest)
        self.probably_right += int(np.count_nonzero(highest >= self._probability_of_the_right))
        np.add.at(self.predictions, probabilities.argmax(axis=1), 1)


def drift_of(predictor: Predictor, inputs: Any, options: ReadOptions | None = None) -> Drift:
    description = predictor.description
    reference = description.reference
    if reference is None:
        raise InputError("This model holds no figures of held-out rows to compare with. Export it again from its run.")
    tally = Tally(description)
    for piece in encoded_pieces(inputs, description.input_format, options):
        blocks = piece.examples()
        if blocks.rows:
            tally.add_inputs(blocks)
        for batch in predictor.batches_of_encoded(blocks):
            tally.add_answers(batch.probabilities)
    if tally.rows == 0:
        raise InputError("There are no rows to check for drift.")

    mean = tally.sum_of_probabilities / tally.rows
    variance = max(tally.sum_of_squares / tally.rows - mean**2, reference.variance_of_probability)
    standard_error = math.sqrt(variance * (1 / tally.rows + 1 / reference.rows))
    fall = reference.mean_probability - mean
    is_less_sure = fall >= max(_LEAST_FALL_IN_PROBABILITY, _standard_errors_for(1) * standard_error)
    columns = _moved_columns(description, tally)
    classes = _moved_classes(description, tally)
    drifted = bool(is_less_sure or columns or classes)
    has_a_promise = description.policy.precision or description.policy.coverage
    return Drift(
        rows=tally.rows,
        drifted=drifted,
        expected_accuracy=tally.probably_right / tally.rows,
        accuracy_before=reference.accuracy,
        mean_probability=mean,
        mean_probability_before=reference.mean_probability,
        is_less_sure=is_less_sure,
        columns=columns,
        classes=classes,
        promise_holds=not drifted if has_a_promise else None,
    )


def _moved_columns(description: Description, tally: Tally) -> list[str]:
    histograms = description.input_format.histograms
    if histograms is None:
        return []
    # Beside each bin, the rows up to each bin are compared, since a shift may be spread over all of them.
    before, now = (np.hstack([counts, counts.cumsum(axis=1)]) for counts in (np.array(histograms.counts), tally.bins))
    changes = _changes_beyond_chance(before, sum(histograms.counts[0]), now, tally.rows).max(axis=1)
    farthest_first = np.argsort(-changes, kind="stable")
    return list(dict.fromkeys(histograms.columns[at] for at in farthest_first if changes[at] >= _LEAST_CHANGE_IN_A_BIN))


def _moved_classes(description: Description, tally: Tally) -> list[MovedClass]:
    assert description.reference
    before = np.array(description.reference.predictions)
    changes = _changes_beyond_chance(before, before.sum(), tally.predictions, tally.rows)
    return [
        MovedClass(
            label=description.classes[number],
            share_before=before[number] / before.sum(),
            share_now=tally.predictions[number] / tally.rows,
        )
        for number in np.argsort(-changes, kind="stable")[: np.count_nonzero(changes >= _LEAST_CHANGE_IN_A_CLASS)]
    ]


def _changes_beyond_chance(before: np.ndarray, rows_before: int, now: np.ndarray, rows_now: int) -> np.ndarray:
    """Returns the size of the change in each count's share, or 0 where chance explains it. It is a G-test."""
    pooled = (before + now) / (rows_before + rows_now)

    def deviance(counts: np.ndarray, rows: int) -> np.ndarray:
        sides = ((counts, rows * pooled), (rows - counts, rows * (1 - pooled)))
        return 2 * np.sum([seen * np.log((seen + 1e-9) / (expected + 1e-9)) for seen, expected in sides], axis=0)

    changes = np.abs(now / rows_now - before / rows_before)
    is_beyond_chance = (
        deviance(before, rows_before) + deviance(now, rows_now) >= _standard_errors_for(2 * now.size) ** 2
    )
    return changes * (is_beyond_chance & (changes * rows_now >= _FEWEST_ROWS_OF_A_CHANGE))


def _standard_errors_for(tests: int) -> float:
    """Returns Bonferroni's bound for so many one-sided tests."""
    return -NormalDist().inv_cdf(_CHANCE_OF_A_FALSE_ALARM / tests)
