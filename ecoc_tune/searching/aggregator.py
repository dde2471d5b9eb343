"""Scores every ensemble that the bank allows, on validation rows."""

import functools
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from ecoc_tune.ensemble.calibration import losses_and_confidence
from ecoc_tune.ensemble.codes import RowDistances
from ecoc_tune.ensemble.combiners import decide
from ecoc_tune.ensemble.decomposition import Decomposition
from ecoc_tune.ensemble.diversity import Diversity
from ecoc_tune.ensemble.pools import Ensemble, Pool
from ecoc_tune.ensemble.statistics import prediction_scores
from ecoc_tune.runs.bank import Bank
from ecoc_tune.runs.folder import Manifest
from ecoc_tune.runs.results import Candidate
from ecoc_tune.searching.curves import Curve, as_loss
from ecoc_tune.searching.grid import Grid
from ecoc_tune.searching.picking import largest_unless_equal, smallest_within_tolerance
from ecoc_tune.searching.validation import ValidationSet
from ecoc_tune.space.keys import MOST_CLASSES_SCORED_WHOLE

_MOST_SCORES_IN_MEMORY = 60_000_000


class RunningTotals:
    """One pool's class scores and diversity so far. A new learner costs one pass over the scores, whatever L is."""

    def __init__(self, validation: ValidationSet, pool: Pool) -> None:
        self.learners = 0
        self._validation = validation
        self._pool = pool
        self._combination = validation.combination(Ensemble(pool, 0))
        self._log_likelihoods = self._combination
        if validation.combiner != "log_likelihood":
            self._log_likelihoods = validation.combination(Ensemble(pool, 0), "log_likelihood")
        output_of = functools.partial(validation.output, pool)
        self._decomposition = Decomposition(output_of, validation.labels, validation.weights)
        self._diversity = Diversity(validation.labels, validation.n_classes)
        self._row_distances = RowDistances(validation.n_classes)

    def add_next_learner(self) -> None:
        output = self._validation.output(self._pool, self.learners)
        self._combination.add(output)
        if self._log_likelihoods is not self._combination:
            self._log_likelihoods.add(output)
        self._diversity.add(output.column, output.predicted)
        self._row_distances.add(output.column)
        self.learners += 1

    def figures(self) -> dict[str, float]:
        validation = self._validation
        labels = validation.labels
        class_scores = self._combination.class_scores()
        scores, _ = validation.with_biases(class_scores)
        predicted = scores.classes_at(decide(validation.combiner, scores.values, self.learners))
        figures = prediction_scores(predicted, labels, validation.n_classes, validation.weights)
        figures |= self._diversity.measures()
        is_the_same = self._log_likelihoods is self._combination
        log_likelihoods = class_scores if is_the_same else self._log_likelihoods.class_scores()
        figures |= self._decomposition.figures(log_likelihoods, self.learners)

        if validation.score == "log_loss":
            losses, _ = losses_and_confidence(scores, validation.row_temperatures(scores))
            figures["log_loss"] = float(np.average(losses, weights=validation.weights))
        else:
            losses = (predicted != labels).astype(float)
        return figures | {
            "n": self._pool.n,
            "learners": self.learners,
            "min_row_distance": self._row_distances.least,
            "standard_error": validation.standard_error(losses),
        }


class Aggregator:
    def __init__(self, bank: Bank, grid: Grid, validation: ValidationSet, manifest: Manifest) -> None:
        self.candidates: dict[Pool, list[Candidate]] = defaultdict(list)  # [i] is the ensemble of i + 1 learners
        self.curves: dict[Pool, Curve] = {}
        self._bank = bank
        self._grid = grid
        self._validation = validation
        self._manifest = manifest
        self._space = manifest.resolved
        self._resolution = 1 / len(validation.labels)
        self._totals: dict[Pool, RunningTotals] = {}

    def update(self, pool: Pool, length: int) -> None:
        """Scores the new learners among the pool's first `length`, up to the first that is not banked in every fold."""
        candidates = self.candidates[pool]
        banked = len(candidates)
        while banked < length and all(pool.learner(banked, fold) in self._bank for fold in self._validation.folds):
            banked += 1
        if banked == len(candidates):
            return

        totals = self._totals.pop(pool, None) or RunningTotals(self._validation, pool)
        self._make_room_for_totals()
        while totals.learners < banked:
            totals.add_next_learner()
            if totals.learners > len(candidates):
                candidates.append(self._candidate(pool, totals))
        if banked < self._grid.most_learners:
            self._totals[pool] = totals

        shortest = self._grid.shortest.get(pool.n, 1)
        if banked >= shortest:
            score = self._space.score
            losses = [as_loss(getattr(candidate, score), score) for candidate in candidates]
            self.curves[pool] = Curve(losses, shortest, self._resolution)

    def forget(self, pool: Pool) -> None:
        """Drops the scores of a pool in which learners were replaced."""
        self.candidates[pool].clear()
        self._totals.pop(pool, None)
        self.curves.pop(pool, None)

    def candidate(self, ensemble: Ensemble) -> Candidate | None:
        """Returns the ensemble's figures, or None if it is not scored."""
        candidates = self.candidates.get(ensemble.pool, [])
        return candidates[ensemble.size - 1] if ensemble.size <= len(candidates) else None

    def scored_points(self, pools: Iterable[Pool], grid: Grid) -> list[Ensemble]:
        """Returns the points of the grid that these pools have reached."""
        points = (Ensemble(pool, size) for pool in pools for size in grid.sizes.get(pool.n, []))
        return [point for point in points if self.candidate(point)]

    def smoothed_losses(self, ensembles: list[Ensemble]) -> dict[Ensemble, float]:
        pools = {ensemble.pool for ensemble in ensembles}
        by_size = {pool: self.curves[pool].at(range(self.curves[pool].length + 1)) for pool in pools}
        return {ensemble: float(by_size[ensemble.pool][ensemble.size]) for ensemble in ensembles}

    def leader(self, ensembles: list[Ensemble]) -> Ensemble | None:
        """Returns a quick guess at the pick. A tie goes to the larger L, and then to the larger N."""
        losses = self.smoothed_losses(ensembles)
        return min(losses, key=lambda point: (round(losses[point], 12), -point.size, -point.pool.n), default=None)

    def pick(self, ensembles: list[Ensemble]) -> Ensemble | None:
        if not ensembles:
            return None
        if self._space.tolerance is None:
            return largest_unless_equal(ensembles, self._row_losses)
        return smallest_within_tolerance(self.smoothed_losses(ensembles), self._space.tolerance)

    def _candidate(self, pool: Pool, totals: RunningTotals) -> Candidate:
        figures = totals.figures()
        newest = self._bank[pool.learner(totals.learners - 1)]
        shorter = self.candidates[pool][-1] if self.candidates[pool] else None
        return Candidate.model_validate(
            {
                **figures,
                "diversity": figures[self._space.diversity],
                "train_seconds": newest.seconds + (shorter.train_seconds if shorter else 0),
                "model_bytes": newest.model_bytes + (shorter.model_bytes if shorter else 0),
                "recipe_names": pool.label,
            }
        )

    def _make_room_for_totals(self) -> None:
        """Drops the least recently used totals. They are rebuilt from the bank when they are next needed."""
        scores_of_a_pool = len(self._validation.labels) * min(self._grid.n_classes, MOST_CLASSES_SCORED_WHOLE)
        while self._totals and (len(self._totals) + 1) * scores_of_a_pool > _MOST_SCORES_IN_MEMORY:
            del self._totals[next(iter(self._totals))]

    def _row_losses(self, ensemble: Ensemble) -> np.ndarray:
        scores = self._validation.combination(ensemble).class_scores()
        return self._validation.row_losses(scores, self._space.combiner, ensemble.size)
