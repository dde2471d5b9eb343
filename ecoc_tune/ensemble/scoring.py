"""How learners' outputs are stored and decoded: in full, or as shortlists where there are many classes."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ecoc_tune.ensemble.combiners import Combination, Decoder, Output
from ecoc_tune.ensemble.compact import compacted, expanded
from ecoc_tune.ensemble.scores import Scores
from ecoc_tune.ensemble.shortlists import (
    BANKED_CLASSES,
    Shortlist,
    ShortlistCombination,
    shortlist_of,
    shortlisted_scores,
)
from ecoc_tune.errors import InputError
from ecoc_tune.space.keys import MOST_CLASSES_SCORED_WHOLE, Combiner, has_many_classes

# Gives a torch tensor [rows, N] for some of the rows that are scored. It lies on the device that trained the learner.
LogProbabilities = Callable[[slice], Any]

_VALUES_AT_ONCE = 1 << 23


class FullScoring:
    """Every row has a score for every class."""

    def stored(
        self, part: str, log_probabilities: LogProbabilities, column: np.ndarray, n: int, meta_classes: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Returns the arrays that the bank keeps of a learner's outputs for rows of these true `meta_classes`."""
        values = np.empty((len(meta_classes), n), np.float32)
        for piece in _pieces(len(meta_classes), n):
            values[piece] = log_probabilities(piece).cpu().numpy()
        return {part: values}

    def bytes_of_a_row(self, n: int) -> int:
        return sum(array.nbytes for array in compacted({"row": np.zeros((1, n), np.float32)}).values())

    def output(self, part: str, arrays: dict[str, np.ndarray], column: np.ndarray) -> Any:
        """Undoes `stored`."""
        return Output(column, expanded(arrays, part))

    def joined(self, outputs: list[Any]) -> Any:
        """Returns one output for the rows of several."""
        return Output(outputs[0].column, np.concatenate([output.log_probabilities for output in outputs]))

    def decoded(self, decoder: Decoder, outputs: Iterable[Any], labels: np.ndarray) -> Scores:
        """Returns the class scores of labelled rows, from the outputs of an ensemble's learners."""
        return Scores(decoder.scores(outputs), labels)

    def combination(
        self, combiner: Combiner, labels: np.ndarray, folds: np.ndarray, n_classes: int, output: Callable[[int], Any]
    ) -> Combination | ShortlistCombination:
        """Returns an empty ensemble, to which learners are added. `output` gives that of any of them again."""
        return Combination(combiner, labels, folds, n_classes, output)

    def require_every_score(self, needed_by: str, advice: str) -> None:
        """Refuses what needs a score for every row and class."""


class ShortlistScoring(FullScoring):
    """Every row has scores for its likeliest classes and its own. Nothing is of the size rows × classes."""

    def stored(
        self, part: str, log_probabilities: LogProbabilities, column: np.ndarray, n: int, meta_classes: np.ndarray
    ) -> dict[str, np.ndarray]:
        rows = len(meta_classes)
        # Small pieces, if kept between the large blocks, would split the heap so that no freed block is used again.
        likeliest = np.empty((rows, min(BANKED_CLASSES, n)), np.int32)
        values = np.empty(likeliest.shape, np.float32)
        true = np.empty(rows, np.float32)
        squares_left = np.empty(rows, np.float32)
        for piece in _pieces(rows, n):
            of_piece = log_probabilities(piece)
            best = of_piece.topk(likeliest.shape[1], dim=1)
            values[piece] = best.values.cpu().numpy()
            likeliest[piece] = best.indices.cpu().numpy()
            true[piece] = of_piece[np.arange(len(of_piece)), meta_classes[piece].astype(np.int64)].cpu().numpy()
            probabilities_left = of_piece.exp_().scatter_(1, best.indices, 0)
            squares_left[piece] = probabilities_left.square_().sum(dim=1).cpu().numpy()
        return shortlist_of(column, likeliest, values, true, squares_left, n).arrays(part)

    def bytes_of_a_row(self, n: int) -> int:
        return 8 * (min(n, BANKED_CLASSES) + 1)

    def output(self, part: str, arrays: dict[str, np.ndarray], column: np.ndarray) -> Any:
        return Shortlist.from_arrays(column, arrays, part)

    def joined(self, outputs: list[Any]) -> Any:
        return Shortlist.joined(outputs)

    def decoded(self, decoder: Decoder, outputs: Iterable[Any], labels: np.ndarray) -> Scores:
        return shortlisted_scores(decoder, outputs, labels)

    def combination(
        self, combiner: Combiner, labels: np.ndarray, folds: np.ndarray, n_classes: int, output: Callable[[int], Any]
    ) -> Combination | ShortlistCombination:
        return ShortlistCombination(combiner, labels, n_classes)

    def require_every_score(self, needed_by: str, advice: str) -> None:
        raise InputError(
            f"{needed_by} needs a score for every row and class, which is too much above "
            f"{MOST_CLASSES_SCORED_WHOLE:,} classes. {advice}"
        )


def _pieces(rows: int, n: int) -> list[slice]:
    """Returns pieces of the rows whose outputs fit on any device."""
    step = max(1, _VALUES_AT_ONCE // n)
    return [slice(start, start + step) for start in range(0, rows, step)]


def scoring_for(n_classes: int) -> FullScoring:
    return ShortlistScoring() if has_many_classes(n_classes) else FullScoring()
