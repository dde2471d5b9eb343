"""Scoring with so many classes that nothing may be rows × classes.

A learner banks each row's likeliest meta-classes and its true one. Of the others' probabilities it banks two means.
An ensemble is decoded a few rows at a time, and keeps the same of its class scores.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ecoc_tune.ensemble.combiners import LOG_PROBABILITY_FLOOR, Decoder, Output, row_blocks, skill_weight
from ecoc_tune.ensemble.scores import Scores
from ecoc_tune.space.keys import Combiner

BANKED_CLASSES = 100
_SCORED_CLASSES = 64
_NO_CLASS = -1e9
_FIELDS = ("likeliest", "values", "others", "others_rms", "true")


@dataclass(frozen=True)
class Shortlist:
    """What one learner says about m rows, as log-probabilities."""

    column: np.ndarray  # [K] meta-class of each class
    likeliest: np.ndarray  # [m, T] meta-classes, the likeliest first
    values: np.ndarray  # [m, T]
    others: np.ndarray  # [m] the mean of the meta-classes that are not listed
    others_rms: np.ndarray  # [m] their root mean square, which is higher if a few of them hold most
    true: np.ndarray  # [m] of the row's own meta-class; it serves losses, and never a decision

    @property
    def predicted(self) -> np.ndarray:
        return self.likeliest[:, 0]

    @staticmethod
    def from_arrays(column: np.ndarray, arrays: Mapping[str, np.ndarray], part: str) -> "Shortlist":
        return Shortlist(column, *(arrays[f"{part}.{field}"] for field in _FIELDS))

    @staticmethod
    def joined(pieces: Sequence["Shortlist"]) -> "Shortlist":
        arrays = (np.concatenate([getattr(piece, field) for piece in pieces]) for field in _FIELDS)
        return Shortlist(pieces[0].column, *arrays)

    def arrays(self, part: str) -> dict[str, np.ndarray]:
        return {f"{part}.{field}": getattr(self, field) for field in _FIELDS}

    def written_out(self, rows: slice, n: int) -> Output:
        log_probabilities = np.repeat(self.others[rows, None], n, axis=1)
        np.put_along_axis(log_probabilities, self.likeliest[rows], self.values[rows], axis=1)
        return Output(self.column, log_probabilities)


def shortlist_of(
    column: np.ndarray, likeliest: np.ndarray, values: np.ndarray, true: np.ndarray, squares_left: np.ndarray, n: int
) -> Shortlist:
    """`squares_left` [m] is the sum of the squared probabilities that are not listed."""
    count = max(n - values.shape[1], 1)
    left = np.maximum(1 - np.exp(values.astype(np.float64)).sum(axis=1), 1e-30)
    others = np.minimum(np.log(left / count), values[:, -1]).astype(np.float32)
    rms = np.log(np.maximum(squares_left.astype(np.float64), 1e-60) / count).astype(np.float32) / 2
    return Shortlist(column, likeliest.astype(np.int32), values, others, np.maximum(rms, others), true)


def shortlisted_scores(decoder: Decoder, outputs: Iterable[Shortlist], labels: np.ndarray) -> Scores:
    """Returns each row's best class scores, then that of its true class, then one that stands for all the others."""
    shortlists = list(outputs)
    n_classes = len(decoder.bias)
    n = int(shortlists[0].column.max()) + 1
    adds_logs = decoder.combiner == "log_likelihood"
    known_labels = np.minimum(labels, n_classes - 1)
    width = min(_SCORED_CLASSES, n_classes - 2)
    classes = np.zeros((len(labels), width + 2), np.int32)
    values = np.empty((len(labels), width + 2))
    classes_in_last_place = np.empty(len(labels))
    for rows in row_blocks(len(labels), n_classes):
        scores = decoder.scores(shortlist.written_out(rows, n) for shortlist in shortlists)
        classes[rows, :width] = _best_classes(scores, width)
        classes[rows, width] = known_labels[rows]
        values[rows, :-1] = np.take_along_axis(scores, classes[rows, :-1], axis=1)
        np.put_along_axis(scores, classes[rows, :-1], -np.inf, axis=1)
        lowest_listed = values[rows, :width].min(axis=1)
        values[rows, -1], classes_in_last_place[rows] = _summary_of_unlisted(
            scores, lowest_listed, decoder, shortlists, rows
        )

    every_row = np.arange(len(labels))
    true_places = (classes[:, :-1] == known_labels[:, None]).argmax(axis=1)
    values[true_places < width, width] = _NO_CLASS  # the true class is listed already
    if adds_logs:
        exact = decoder.bias[known_labels] + sum(
            weight * shortlist.true.clip(min=LOG_PROBABILITY_FLOOR)
            for weight, shortlist in zip(decoder.weights, shortlists, strict=True)
        )
        is_missed = values.argmax(axis=1) != true_places
        below_the_best = np.minimum(exact, values.max(axis=1) - 1e-3)
        values[every_row[is_missed], true_places[is_missed]] = below_the_best[is_missed]
    true_places[labels >= n_classes] = width + 2
    return Scores(values, true_places, classes, classes_in_last_place)


def _best_classes(scores: np.ndarray, count: int) -> np.ndarray:
    """Returns [rows, count] in the order of their numbers, so that a tie goes the way it does in a model."""
    # Most classes tie, which makes a partition of all of them slow. Few lie above the typical score.
    best = np.empty((len(scores), count), np.int32)
    for row, row_scores in enumerate(scores):
        contenders = np.flatnonzero(row_scores > np.median(row_scores[:: 1 + len(row_scores) // 100]))
        if len(contenders) < count:
            contenders = np.union1d(contenders, np.arange(count))
        order = np.argsort(-row_scores[contenders], kind="stable")
        best[row] = np.sort(contenders[order[:count]])
    return best


def _summary_of_unlisted(
    unlisted_scores: np.ndarray, lowest_listed: np.ndarray, decoder: Decoder, shortlists: list[Shortlist], rows: slice
) -> tuple[np.ndarray, np.ndarray]:
    """Replaces each row's unlisted classes by a number of equal ones. Returns their score and that number, each [rows].

    The equal classes have the same sum of odds as the real ones, and the same sum of squared odds. Sharing the sum
    evenly among all the classes would make it vanish too fast under a temperature that sharpens the probabilities.
    """
    adds_logs = decoder.combiner == "log_likelihood"
    temperature = float(decoder.weights.sum()) if adds_logs else 1.0

    def odds_of(scores: np.ndarray) -> np.ndarray:
        """Returns each score's odds against the lowest listed class of its row, which keeps them from overflowing."""
        return np.exp((scores - lowest_listed[:, None]) / temperature)

    odds = odds_of(unlisted_scores)
    sum_of_odds = np.maximum(odds.sum(axis=1, dtype=np.float64), 1e-30)
    sum_of_squares = np.square(odds).sum(axis=1, dtype=np.float64)
    if adds_logs:
        # The scores treat each learner's unlisted meta-classes as equal, which understates the squares.
        at_the_mean = decoder.weights @ [shortlist.others[rows] for shortlist in shortlists]
        at_the_rms = decoder.weights @ [shortlist.others_rms[rows] for shortlist in shortlists]
        missing_in_each_class = odds_of(at_the_rms[:, None]) ** 2 - odds_of(at_the_mean[:, None]) ** 2
        sum_of_squares += unlisted_scores.shape[1] * missing_in_each_class[:, 0]

    odds_of_each = np.clip(sum_of_squares / sum_of_odds, 1e-30, 1)
    return lowest_listed + temperature * np.log(odds_of_each), sum_of_odds / odds_of_each


class ShortlistCombination:
    """What `Combination` is for fewer classes. With one weight for each learner, no cross-fitting is needed."""

    def __init__(self, combiner: Combiner, labels: np.ndarray, n_classes: int) -> None:
        self._combiner = combiner
        self._labels = labels
        self._n_classes = n_classes
        self._outputs: list[Shortlist] = []
        self._weights: list[float] = []

    def add(self, output: Shortlist) -> None:
        weight = 1.0
        if self._combiner in ("weighted_vote", "weighted_average"):
            hits = int((output.predicted == output.column[self._labels]).sum())
            weight = float(skill_weight((hits + 1) / (len(self._labels) + 2), int(output.column.max()) + 1))
        self._outputs.append(output)
        self._weights.append(weight)

    def class_scores(self) -> Scores:
        return shortlisted_scores(self.decoder(), self._outputs, self._labels)

    def decoder(self) -> Decoder:
        return Decoder(self._combiner, np.array(self._weights), np.zeros(self._n_classes))
