"""How differently the learners of an ensemble behave."""

import math

import numpy as np

from ecoc_tune.ensemble.combiners import row_blocks
from ecoc_tune.space.keys import has_many_classes

# Whether a larger value means a more diverse ensemble.
LARGER_IS_MORE_DIVERSE = {
    "disagreement": True,
    "excess_disagreement": True,
    "q_statistic": False,
    "double_fault": False,
}


class Disagreement:
    """The extended disagreement from vote counts, with no loop over pairs of learners."""

    def __init__(self, row_weights: np.ndarray, n_classes: int) -> None:
        self._row_weights = row_weights / row_weights.sum()
        self._votes = np.zeros((len(row_weights), n_classes), np.uint16)
        self._learners = 0
        self._mean_votes = 0.0
        self._mean_squared_votes = 0.0

    def add(self, column: np.ndarray, predicted: np.ndarray) -> None:
        members = (np.arange(column.max() + 1)[:, None] == column).astype(np.uint16)  # [N, K]
        sizes = members.sum(axis=1)[predicted]
        overlaps = np.empty(len(predicted))
        for rows in row_blocks(*self._votes.shape):
            marked = members[predicted[rows]]
            overlaps[rows] = (self._votes[rows] * marked).sum(axis=1, dtype=np.uint32)
            self._votes[rows] += marked
        self._learners += 1
        self._mean_votes += float(self._row_weights @ sizes)
        self._mean_squared_votes += float(self._row_weights @ (2 * overlaps + sizes))

    @property
    def value(self) -> float:
        differing = self._learners * self._mean_votes - self._mean_squared_votes
        return max(differing, 0.0) / _pairs(self._learners)


class PairwiseDisagreement:
    """The same measure, a pair of learners at a time. It needs no count for each row and class."""

    def __init__(self, row_weights: np.ndarray, n_classes: int) -> None:
        self._row_weights = row_weights / row_weights.sum()
        self._n_classes = n_classes
        self._learners: list[tuple[np.ndarray, np.ndarray]] = []
        self._total = 0.0

    def add(self, column: np.ndarray, predicted: np.ndarray) -> None:
        sizes = np.bincount(column)[predicted]
        for other_column, other_predicted in self._learners:
            pair_of_class = np.sort(column.astype(np.int64) * self._n_classes + other_column)
            pair_of_row = predicted.astype(np.int64) * self._n_classes + other_predicted
            shared = np.searchsorted(pair_of_class, pair_of_row, "right") - np.searchsorted(pair_of_class, pair_of_row)
            other_sizes = np.bincount(other_column)[other_predicted]
            self._total += float(self._row_weights @ (sizes + other_sizes - 2 * shared))
        self._learners.append((column, predicted))

    @property
    def value(self) -> float:
        return self._total / _pairs(len(self._learners))


class Diversity:
    """Every measure, as learners join one at a time."""

    def __init__(self, labels: np.ndarray, n_classes: int) -> None:
        self._labels = labels
        measure = PairwiseDisagreement if has_many_classes(n_classes) else Disagreement
        self._observed = measure(np.ones(len(labels)), n_classes)
        # Faultless learners treat all the rows of a class alike, so one row stands for each class.
        self._faultless = measure(np.bincount(labels, minlength=n_classes), n_classes)
        self._errors = np.zeros((0, math.ceil(len(labels) / 8)), np.uint8)  # [L, m] as bits
        self._error_counts = np.zeros(0)
        self._erring_on_row = np.zeros(len(labels), np.int64)
        self._independent_erring = np.ones(1)  # Poisson-binomial distribution of the same count
        self._q_total = 0.0

    def add(self, column: np.ndarray, predicted: np.ndarray) -> None:
        """`predicted` is [m] the learner's meta-class for each row."""
        self._observed.add(column, predicted)
        self._faultless.add(column, column)
        wrong = predicted != column[self._labels]
        bits = np.packbits(wrong)
        count = float(wrong.sum())
        rate = wrong.mean()
        # Yule's Q of the newcomer with each earlier learner, from the rows on which both are wrong.
        both = np.bitwise_count(self._errors & bits).sum(axis=1, dtype=np.float64)
        concordant = both * (len(wrong) - count - self._error_counts + both)
        discordant = (count - both) * (self._error_counts - both)
        self._q_total += float(((concordant - discordant) / np.maximum(concordant + discordant, 1)).sum())
        self._errors = np.vstack([self._errors, bits])
        self._error_counts = np.append(self._error_counts, count)
        self._erring_on_row += wrong
        self._independent_erring = np.convolve(self._independent_erring, [1 - rate, rate])

    def measures(self) -> dict[str, float]:
        learners = len(self._errors)
        erring = self._erring_on_row
        error_rate = float(erring.mean()) / learners
        return {
            "base_accuracy": 1 - error_rate,
            "disagreement": self._observed.value,
            "code_disagreement": self._faultless.value,
            "excess_disagreement": self._observed.value - self._faultless.value,
            "q_statistic": self._q_total / _pairs(learners) if learners > 1 else 1.0,  # one learner agrees with itself
            "double_fault": float((erring * (erring - 1)).mean()) / 2 / _pairs(learners),
            "majority_error": float((erring > learners / 2).mean()),
            "majority_error_independent": float(self._independent_erring[learners // 2 + 1 :].sum()),
            "majority_error_hoeffding": math.exp(-learners * max(1 - 2 * error_rate, 0) ** 2 / 2),
        }


def pareto_front(quality: np.ndarray, diversity: np.ndarray) -> np.ndarray:
    """Marks the points that no other point matches on both counts and beats on one."""
    on_front = np.zeros(len(quality), bool)
    leader = (-np.inf, -np.inf)
    for index in np.lexsort((-diversity, -quality)):
        point = (quality[index], diversity[index])
        if point[1] > leader[1] or point == leader:
            on_front[index] = True
            leader = point
    return on_front


def _pairs(learners: int) -> float:
    return max(learners * (learners - 1) / 2, 1)
