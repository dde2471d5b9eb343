"""Combiners. Each gives class c the score `bias[c] + Σ weight[j] · evidence(learner j)[code[c, j]]`."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ecoc_tune.ensemble.scores import Scores
from ecoc_tune.space.keys import Combiner

FOLDS = 5
ABSTAIN = -1
# One learner that is certain and wrong must not outweigh all the others.
LOG_PROBABILITY_FLOOR = -30.0
# Small enough that the log-probabilities of 1,000 learners cannot outweigh one vote.
TIE_BREAK = 1e-5
VOTES = ("vote", "majority", "weighted_vote")
_BLOCK_CELLS = 1 << 17
_RIDGE = 0.02


@dataclass(frozen=True)
class Output:
    """What one learner says about m rows."""

    column: np.ndarray  # [K] meta-class of each class
    log_probabilities: np.ndarray  # [m, N]

    @property
    def predicted(self) -> np.ndarray:
        return self.log_probabilities.argmax(axis=1)


@dataclass(frozen=True)
class Decoder:
    """A combiner with everything that was fitted for it."""

    combiner: Combiner
    weights: np.ndarray  # [L]
    bias: np.ndarray  # [K]

    def scores(self, outputs: Iterable[Output], xp: Any = np) -> np.ndarray:
        """Returns class scores [m, K], from the outputs of the L learners. With torch as `xp`, it traces to ONNX."""
        total = xp.asarray(self.bias if xp is np else self.bias.tolist(), dtype=_precision(self.combiner, xp))
        for weight, output in zip(self.weights.tolist(), outputs, strict=True):
            evidence = weight * _evidence(self.combiner, output.log_probabilities, xp)
            total = total + (evidence.take(output.column, axis=1) if xp is np else evidence[:, output.column])
        return total

    def stretched(self, learners: int) -> "Decoder":
        """Returns one for more learners of the same pool. Its scores keep their scale, and so their temperature."""
        return Decoder(self.combiner, np.full(learners, self.weights.sum() / learners), self.bias)

    def decide(self, scores: np.ndarray, xp: Any = np) -> np.ndarray:
        return decide(self.combiner, scores, len(self.weights), xp)


def decide(combiner: Combiner, scores: np.ndarray, learners: int, xp: Any = np) -> np.ndarray:
    """Returns [m] predicted classes, with ABSTAIN where an absolute majority is asked for and missing."""
    if combiner != "majority":
        return scores.argmax(1)
    votes = xp.asarray(scores, dtype=xp.float32).round()
    most = xp.amax(votes, 1)
    has_sole_winner = (votes == most[:, None]).sum(1) == 1
    return xp.where((most > learners / 2) & has_sole_winner, scores.argmax(1), ABSTAIN)


def row_blocks(rows: int, width: int) -> Iterator[slice]:
    """Yields slices that keep temporary arrays in the processor's cache."""
    step = max(1, _BLOCK_CELLS // width)
    return (slice(start, start + step) for start in range(0, rows, step))


def fold_of_rows(labels: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Returns [m] fold numbers: a group's rows together, or else each class spread evenly."""
    if groups is not None:
        return np.unique(groups, return_inverse=True)[1] % FOLDS
    return np.argsort(np.argsort(labels, kind="stable")) % FOLDS


def skill_weight(accuracy: np.ndarray | float, n: int) -> np.ndarray:
    """Returns the best weight for an independent voter among n choices. It is also SAMME's."""
    clipped = np.clip(accuracy, 1e-6, 1 - 1e-6)
    return np.maximum(np.log((n - 1) * clipped / (1 - clipped)), 1e-3)


class Combination:
    """Class scores on labelled rows, as learners join one at a time.

    A row is scored with weights that were fitted on the other folds.
    """

    def __init__(
        self,
        combiner: Combiner,
        labels: np.ndarray,
        folds: np.ndarray,
        n_classes: int,
        output_of: Callable[[int], Output],
    ) -> None:
        """`output_of(j)` gives the output of learner j again, which only stacking needs."""
        self._combiner = combiner
        self._labels = labels
        self._folds = folds
        self._output_of = output_of
        self.scores = np.zeros((len(labels), n_classes), _precision(combiner))
        self._weights: list[float] = []
        self._stacker = _Stacker(labels, folds, n_classes) if combiner == "stacking" else None

    def add(self, output: Output) -> None:
        row_weights = None
        weight = 1.0
        if self._combiner in ("weighted_vote", "weighted_average"):
            right = output.log_probabilities.argmax(axis=1) == output.column[self._labels]
            hits = _leave_each_fold_out(np.bincount(self._folds, right, FOLDS))
            rows = _leave_each_fold_out(np.bincount(self._folds, None, FOLDS))
            by_fold = skill_weight((hits + 1) / (rows + 2), output.log_probabilities.shape[1])
            row_weights = by_fold[self._folds]
            weight = by_fold[FOLDS]
        self._weights.append(weight)
        if self._stacker is None:
            _add_evidence(self.scores, self._combiner, output, row_weights)
            return
        # A stacker weighs learners jointly, so a newcomer changes every weight.
        self._stacker.add(output, map(self._output_of, range(len(self._weights))))
        weights, bias = self._stacker.solve()
        self.scores[:] = bias[self._folds]
        for index, by_fold in enumerate(weights.T):
            _add_evidence(self.scores, self._combiner, self._output_of(index), by_fold[self._folds])

    def class_scores(self) -> Scores:
        return Scores(self.scores, self._labels)

    def predictions(self) -> np.ndarray:
        return decide(self._combiner, self.scores, len(self._weights))

    def decoder(self) -> Decoder:
        """Returns the combiner as fitted on all the rows, for use on others."""
        if self._stacker is None:
            return Decoder(self._combiner, np.array(self._weights), np.zeros(self.scores.shape[1]))
        weights, bias = self._stacker.solve()
        return Decoder(self._combiner, weights[FOLDS], bias[FOLDS])


class _Stacker:
    """Ridge regression of the true class on the learners' probabilities, drawn towards equal weights."""

    def __init__(self, labels: np.ndarray, folds: np.ndarray, n_classes: int) -> None:
        self._members = np.eye(FOLDS, dtype=np.float32)[folds].T  # [FOLDS, m]
        self._labels = labels
        self._class_counts = np.stack([np.bincount(labels[folds == f], None, n_classes) for f in range(FOLDS)])
        self._gram = np.zeros((FOLDS, 0, 0))
        self._on_target: list[np.ndarray] = []
        self._sums: list[np.ndarray] = []

    def add(self, newcomer: Output, everyone: Iterable[Output]) -> None:
        features = _class_probabilities(newcomer)
        products = [self._members @ (features * _class_probabilities(other)).sum(axis=1) for other in everyone]
        self._gram = np.pad(self._gram, ((0, 0), (0, 1), (0, 1)))
        self._gram[:, -1, :] = self._gram[:, :, -1] = np.stack(products, axis=1)
        self._on_target.append(self._members @ features[np.arange(len(features)), self._labels])
        self._sums.append(self._members @ features)

    def solve(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns weights [FOLDS + 1, L] and biases [FOLDS + 1, K]: without each fold, then on all rows."""
        gram = _leave_each_fold_out(self._gram)
        counts = _leave_each_fold_out(self._class_counts)
        on_target = _leave_each_fold_out(np.stack(self._on_target, axis=1).astype(np.float64))
        sums = _leave_each_fold_out(np.stack(self._sums, axis=1).astype(np.float64))
        rows = np.maximum(counts.sum(axis=1), 1)[:, None, None]
        gram = gram - sums @ sums.mT / rows
        on_target = on_target[:, :, None] - sums @ counts[:, :, None] / rows
        learners = gram.shape[1]
        equal = on_target.sum(axis=1, keepdims=True) / (gram.sum(axis=(1, 2), keepdims=True) + 1e-9)
        penalty = _RIDGE * np.trace(gram, axis1=1, axis2=2)[:, None, None] / learners + 1e-6
        weights = np.linalg.solve(gram + penalty * np.eye(learners), on_target + penalty * equal)
        return weights[:, :, 0], (counts - (weights.mT @ sums)[:, 0]) / rows[:, 0]


def _leave_each_fold_out(by_fold: np.ndarray) -> np.ndarray:
    """From sums [FOLDS, ...] within each fold, returns [FOLDS + 1, ...]: the total without each fold, then with all."""
    total = by_fold.sum(axis=0, keepdims=True)
    return np.concatenate([total - by_fold, total])


def _class_probabilities(output: Output) -> np.ndarray:
    return np.exp(output.log_probabilities).take(output.column, axis=1)


def _precision(combiner: Combiner, xp: Any = np) -> Any:
    return xp.float64 if combiner in VOTES else xp.float32


def _evidence(combiner: Combiner, log_probabilities: np.ndarray, xp: Any = np) -> np.ndarray:
    """Returns [m, N] what one learner adds to the classes of each meta-class."""
    floored = xp.asarray(log_probabilities.clip(min=LOG_PROBABILITY_FLOOR), dtype=_precision(combiner, xp))
    if combiner in VOTES:
        return TIE_BREAK * floored + (log_probabilities.argmax(1)[:, None] == xp.arange(floored.shape[1]))
    return floored if combiner == "log_likelihood" else xp.exp(floored)


def _add_evidence(scores: np.ndarray, combiner: Combiner, output: Output, weights: np.ndarray | None) -> None:
    column = output.column.astype(np.intp)
    for rows in row_blocks(*scores.shape):
        evidence = _evidence(combiner, output.log_probabilities[rows])
        if weights is not None:
            evidence *= weights[rows, None].astype(evidence.dtype)
        scores[rows] += evidence.take(column, axis=1, mode="clip")  # "clip" skips a check for each cell
