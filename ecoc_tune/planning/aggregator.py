"""Scores every ensemble that the bank allows, on validation rows."""

import math
from collections import defaultdict
from collections.abc import Callable

import numpy as np

from ecoc_tune.data.splits import Splits
from ecoc_tune.ensemble.calibration import out_of_fold_temperatures, probability_quality
from ecoc_tune.ensemble.combiners import Combination, Output, fold_of_rows
from ecoc_tune.ensemble.diversity import Diversity
from ecoc_tune.ensemble.pools import Ensemble, Pool
from ecoc_tune.ensemble.statistics import prediction_scores
from ecoc_tune.planning.curves import Curve
from ecoc_tune.planning.grid import Grid
from ecoc_tune.spec.schema import SearchSpace
from ecoc_tune.storage.bank import Bank
from ecoc_tune.storage.results import Candidate

_MOST_OPEN_CELLS = 60_000_000
_TOLERANCE_IN_STANDARD_ERRORS = 0.1


class Tally:
    """One pool's running totals. A learner costs one pass over the class scores, whatever L is."""

    def __init__(
        self,
        space: SearchSpace,
        labels: np.ndarray,
        folds: np.ndarray,
        n_classes: int,
        output_of: Callable[[int], Output],
    ) -> None:
        self._space, self._labels, self._folds, self._output_of = space, labels, folds, output_of
        self._combination = Combination(space.combiner, labels, folds, n_classes, output_of)
        self._diversity = Diversity(labels, n_classes)
        self._row_distances = np.zeros((n_classes, n_classes), np.int16)
        np.fill_diagonal(self._row_distances, np.iinfo(np.int16).max)
        self.learners = 0

    def add_next(self) -> None:
        output = self._output_of(self.learners)
        self._combination.add(output)
        self._diversity.add(output)
        self._row_distances += output.column[:, None] != output.column
        self.learners += 1

    def figures(self) -> dict[str, float]:
        scores, labels = self._combination.scores, self._labels
        figures = prediction_scores(self._combination.predictions(), labels, scores.shape[1])
        if self._space.score == "log_loss":
            losses, _ = probability_quality(scores, labels, out_of_fold_temperatures(scores, labels, self._folds))
            figures["log_loss"], spread = float(losses.mean()), float(losses.std())
        else:
            spread = math.sqrt(figures[self._space.score] * (1 - figures[self._space.score]))
        measures = self._diversity.measures()
        return (
            figures
            | measures
            | {
                "standard_error": spread / math.sqrt(len(labels)),
                "diversity": measures[self._space.diversity],
                "min_row_distance": int(self._row_distances.min()),
            }
        )


class Aggregator:
    def __init__(self, bank: Bank, grid: Grid, splits: Splits, space: SearchSpace) -> None:
        self._bank, self._grid, self._space = bank, grid, space
        self._labels = splits.labels[splits.validation]
        self._folds = fold_of_rows(self._labels, splits.groups_of(splits.validation))
        self.resolution = 1 / len(self._labels)
        self.candidates: dict[Pool, list[Candidate]] = defaultdict(list)  # [i] is the ensemble of i + 1 learners
        self.curves: dict[Pool, Curve] = {}
        self._tallies: dict[Pool, Tally] = {}

    def update(self, pool: Pool, length: int) -> None:
        """Scores the new learners among the pool's first `length`."""
        scored = self.candidates[pool]
        most = next((i for i in range(len(scored), length) if pool.learner(i) not in self._bank), length)
        if len(scored) >= most:
            return
        tally = self._tallies.pop(pool, None) or Tally(
            self._space,
            self._labels,
            self._folds,
            self._grid.n_classes,
            lambda i: self._bank.output(pool.learner(i), "validation"),
        )
        # Totals that were let go for the sake of memory are rebuilt from the bank when they are next needed.
        while self._tallies and (len(self._tallies) + 1) * len(self._labels) * self._grid.n_classes > _MOST_OPEN_CELLS:
            del self._tallies[next(iter(self._tallies))]
        while tally.learners < most:
            tally.add_next()
            if tally.learners > len(scored):
                entry = self._bank[pool.learner(len(scored))]
                costs = {
                    "train_seconds": entry.seconds + (scored[-1].train_seconds if scored else 0),
                    "model_bytes": entry.model_bytes + (scored[-1].model_bytes if scored else 0),
                }
                scored.append(
                    Candidate.model_validate({"n": pool.n, "learners": tally.learners} | tally.figures() | costs)
                )
        if most < self._grid.most_learners:
            self._tallies[pool] = tally
        if most >= (shortest := self._grid.shortest.get(pool.n, 1)):
            losses = [self.as_loss(getattr(row, self._space.score)) for row in scored]
            self.curves[pool] = Curve(losses, shortest, self.resolution)

    def forget(self, pool: Pool) -> None:
        """For a pool in which learners were replaced."""
        self.candidates[pool].clear()
        self._tallies.pop(pool, None)
        self.curves.pop(pool, None)

    def as_loss(self, score: float) -> float:
        """Turns a score into something to minimise, and back."""
        return score if self._space.score == "log_loss" else 1 - score

    def smoothed_losses(self) -> dict[Ensemble, float]:
        """Of every point of the space that has been scored."""
        losses: dict[Ensemble, float] = {}
        for pool, curve in self.curves.items():
            sizes = [size for size in self._grid.sizes.get(pool.n, []) if size <= curve.length]
            losses |= {Ensemble(pool, size): loss for size, loss in zip(sizes, curve.at(sizes).tolist(), strict=True)}
        return losses

    def pick(self, most_learners: int) -> Ensemble | None:
        losses = {ensemble: loss for ensemble, loss in self.smoothed_losses().items() if ensemble.size <= most_learners}
        if not losses:
            return None
        best, tolerance = min(losses, key=losses.__getitem__), self._space.tolerance
        if tolerance is None:
            tolerance = default_tolerance(self.candidates[best.pool][best.size - 1].standard_error, self.resolution)
        return smallest_as_good(losses, tolerance)


def default_tolerance(standard_error: float, resolution: float) -> float:
    return _TOLERANCE_IN_STANDARD_ERRORS * max(standard_error, resolution)


def smallest_as_good(losses: dict[Ensemble, float], tolerance: float) -> Ensemble:
    """The fewest learners whose loss is within `tolerance` of the least. A tie goes to the larger N."""
    bar = min(losses.values()) + tolerance
    return min((e for e in losses if losses[e] <= bar), key=lambda e: (e.size, round(losses[e], 12), -e.pool.n))
