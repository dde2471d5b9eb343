"""Scores every ensemble that the bank allows, on held-out rows."""

import math
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from ecoc_tune.data.splits import Splits
from ecoc_tune.ensemble.calibration import out_of_fold_temperatures, probability_quality
from ecoc_tune.ensemble.combiners import decide
from ecoc_tune.ensemble.diversity import Diversity
from ecoc_tune.ensemble.pools import Ensemble, Pool
from ecoc_tune.ensemble.statistics import prediction_scores, row_weights
from ecoc_tune.planning.curves import Curve
from ecoc_tune.planning.grid import Grid
from ecoc_tune.planning.held_out import HeldOut
from ecoc_tune.planning.picking import smallest_as_good, surest
from ecoc_tune.storage.bank import Bank
from ecoc_tune.storage.results import Candidate
from ecoc_tune.storage.run_folder import Manifest

_MOST_OPEN_CELLS = 60_000_000
_FORMAT_1_TOLERANCE = 0.1  # standard errors


class Tally:
    """One pool's running totals. A learner costs one pass over the class scores, whatever L is."""

    def __init__(self, held_out: HeldOut, pool: Pool) -> None:
        self._held_out, self._pool, n_classes = held_out, pool, held_out.n_classes
        self._combination = held_out.combination(Ensemble(pool, 0))
        self._diversity = Diversity(held_out.labels, n_classes)
        self._row_distances = np.zeros((n_classes, n_classes), np.int16)
        np.fill_diagonal(self._row_distances, np.iinfo(np.int16).max)
        self.learners = 0

    def add_next(self) -> None:
        output = self._held_out.output(self._pool, self.learners)
        self._combination.add(output)
        self._diversity.add(output)
        self._row_distances += output.column[:, None] != output.column
        self.learners += 1

    def figures(self) -> dict[str, float]:
        held_out, labels = self._held_out, self._held_out.labels
        scores, _ = held_out.with_biases(self._combination.scores)
        predicted = decide(held_out.combiner, scores, self.learners)
        figures = prediction_scores(predicted, labels, held_out.n_classes) | self._diversity.measures()
        losses, weights = (predicted != labels).astype(float), row_weights(labels, held_out.score)
        if held_out.score == "log_loss":
            losses, _ = probability_quality(
                scores, labels, out_of_fold_temperatures(scores, labels, held_out.fitting_folds)
            )
            figures["log_loss"] = float(losses.mean())
        spread = float((weights * (losses - np.average(losses, weights=weights))).std())
        facts = {"n": self._pool.n, "learners": self.learners, "min_row_distance": int(self._row_distances.min())}
        return figures | facts | {"standard_error": spread / math.sqrt(len(labels))}


class Aggregator:
    def __init__(self, bank: Bank, grid: Grid, splits: Splits, manifest: Manifest) -> None:
        self._bank, self._grid, self._manifest, self._space = bank, grid, manifest, manifest.resolved
        self.held_out = HeldOut(bank, splits, manifest)
        self._resolution = 1 / len(splits.validation)
        self.candidates: dict[Pool, list[Candidate]] = defaultdict(list)  # [i] is the ensemble of i + 1 learners
        self.curves: dict[Pool, Curve] = {}
        self._tallies: dict[Pool, Tally] = {}

    def update(self, pool: Pool, length: int) -> None:
        """Scores the new learners among the pool's first `length`."""
        scored, folds = self.candidates[pool], self.held_out.folds
        gaps = (i for i in range(len(scored), length) if any(pool.learner(i, fold) not in self._bank for fold in folds))
        most = next(gaps, length)
        if len(scored) >= most:
            return
        tally = self._tallies.pop(pool, None) or Tally(self.held_out, pool)
        # Totals that were let go for the sake of memory are rebuilt from the bank when they are next needed.
        while (
            self._tallies
            and (len(self._tallies) + 1) * len(self.held_out.labels) * self._grid.n_classes > _MOST_OPEN_CELLS
        ):
            del self._tallies[next(iter(self._tallies))]
        while tally.learners < most:
            tally.add_next()
            if tally.learners > len(scored):
                entry, figures = self._bank[pool.learner(len(scored))], tally.figures()
                facts = {
                    "diversity": figures[self._space.diversity],
                    "train_seconds": entry.seconds + (scored[-1].train_seconds if scored else 0),
                    "model_bytes": entry.model_bytes + (scored[-1].model_bytes if scored else 0),
                    "recipe_names": pool.label,
                }
                scored.append(Candidate.model_validate(figures | facts))
        if most < self._grid.most_learners:
            self._tallies[pool] = tally
        if most >= (shortest := self._grid.shortest.get(pool.n, 1)):
            losses = [self.as_loss(getattr(row, self._space.score)) for row in scored]
            self.curves[pool] = Curve(losses, shortest, self._resolution)

    def forget(self, pool: Pool) -> None:
        """For a pool in which learners were replaced."""
        self.candidates[pool].clear()
        self._tallies.pop(pool, None)
        self.curves.pop(pool, None)

    def as_loss(self, score: float) -> float:
        """Turns a score into something to minimise, and back."""
        return score if self._space.score == "log_loss" else 1 - score

    def scored(self, pools: Iterable[Pool], grid: Grid) -> list[Ensemble]:
        """The points of the grid that these pools have reached."""
        lengths = {pool: len(self.candidates.get(pool, [])) for pool in pools}
        return [
            Ensemble(pool, size) for pool in lengths for size in grid.sizes.get(pool.n, []) if size <= lengths[pool]
        ]

    def smoothed_losses(self, ensembles: list[Ensemble]) -> dict[Ensemble, float]:
        curves = {
            pool: self.curves[pool].at(range(self.curves[pool].length + 1)) for pool in {one.pool for one in ensembles}
        }
        return {one: float(curves[one.pool][one.size]) for one in ensembles}

    def leader(self, ensembles: list[Ensemble]) -> Ensemble | None:
        """A quick guess at the pick."""
        losses = self.smoothed_losses(ensembles)
        return min(losses, key=lambda one: (round(losses[one], 12), -one.size, -one.pool.n), default=None)

    def pick(self, ensembles: list[Ensemble]) -> Ensemble | None:
        losses, tolerance = self.smoothed_losses(ensembles), self._space.tolerance
        if not losses:
            return None
        if tolerance is None and self._manifest.chooses_as_format_1:
            best = min(losses, key=losses.__getitem__)
            tolerance = _FORMAT_1_TOLERANCE * max(
                self.candidates[best.pool][best.size - 1].standard_error, self._resolution
            )
        return surest(ensembles, self._row_losses) if tolerance is None else smallest_as_good(losses, tolerance)

    def _row_losses(self, ensemble: Ensemble) -> np.ndarray:
        return self.held_out.row_losses(self.held_out.combination(ensemble).scores, self._space.combiner, ensemble.size)
