"""The validation rows, and the banked learners' outputs for them."""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from ecoc_tune.ensemble.calibration import fit_temperature, out_of_fold_temperatures, with_biases
from ecoc_tune.ensemble.combiners import Combination, decide, fold_of_rows, row_blocks
from ecoc_tune.ensemble.pools import Ensemble, Pool
from ecoc_tune.ensemble.scores import Scores
from ecoc_tune.ensemble.scoring import scoring_for
from ecoc_tune.ensemble.shortlists import ShortlistCombination
from ecoc_tune.ensemble.statistics import row_weights
from ecoc_tune.inputs.splits import Splits
from ecoc_tune.runs.bank import Bank
from ecoc_tune.runs.folder import Manifest
from ecoc_tune.space.keys import Combiner


class ValidationSet:
    """The m rows that are held out of the first `folds` folds. Each is predicted by the learners of its own fold."""

    def __init__(self, bank: Bank, splits: Splits, manifest: Manifest, folds: int) -> None:
        self.folds = range(folds)
        self.n_classes = len(manifest.classes)
        self.scoring = scoring_for(self.n_classes)
        self.score = manifest.resolved.score
        self.combiner = manifest.resolved.combiner
        self.rows = np.concatenate([splits.held_out(fold) for fold in self.folds])
        self.labels = splits.labels[self.rows]
        self.weights = splits.weights_of(self.rows)
        self._bank = bank
        self._fits_biases = manifest.resolved.class_biases is not False and self.combiner != "majority"
        training = splits.training(None)
        self._rows_of_each_class = np.bincount(splits.labels[training], splits.weights_of(training), self.n_classes)
        # Whatever is fitted on these rows, such as a temperature, is scored by cross-validation among them.
        self.fitting_folds = fold_of_rows(self.labels, splits.groups_of(self.rows))
        # No learner can predict a class that it never trained on, so those rows would only flatten the temperature.
        has_trained_class = np.concatenate(
            [np.isin(splits.labels[splits.held_out(fold)], splits.labels[splits.training(fold)]) for fold in self.folds]
        )
        self._calibration_weights = has_trained_class * (1.0 if self.weights is None else self.weights)

    def has(self, ensemble: Ensemble) -> bool:
        return all(learner in self._bank for learner in ensemble.learners(self.folds))

    def banked_part(self, ensemble: Ensemble) -> Ensemble:
        """Returns the ensemble's first learners, as far as they are banked in every fold."""
        while ensemble.size > 1 and not self.has(ensemble):
            ensemble = Ensemble(ensemble.pool, ensemble.size - 1)
        return ensemble

    def output(self, pool: Pool, index: int) -> Any:
        by_fold = [self._bank.output(pool.learner(index, fold), "validation") for fold in self.folds]
        return by_fold[0] if len(by_fold) == 1 else self.scoring.joined(by_fold)

    def outputs(self, ensemble: Ensemble) -> Iterable[Any]:
        return (self.output(ensemble.pool, index) for index in range(ensemble.size))

    def combination(self, ensemble: Ensemble, combiner: Combiner | None = None) -> Combination | ShortlistCombination:
        """Returns the ensemble's class scores, to which the pool's further learners can be added."""
        output_of = functools.partial(self.output, ensemble.pool)
        combination = self.scoring.combination(
            combiner or self.combiner, self.labels, self.fitting_folds, self.n_classes, output_of
        )
        for output in self.outputs(ensemble):
            combination.add(output)
        return combination

    def with_biases(self, scores: Scores) -> tuple[Scores, np.ndarray]:
        """Returns the scores with class biases added, and the biases [K] for new rows."""
        if not self._fits_biases:
            return scores, np.zeros(self.n_classes)
        return with_biases(scores, self.fitting_folds, self._rows_of_each_class, self.score, self.weights)

    def temperature(self, scores: Scores) -> float:
        """Returns the temperature for new rows."""
        return fit_temperature(scores, self._calibration_weights)

    def row_temperatures(self, scores: Scores) -> np.ndarray:
        """Returns [m] temperatures, each fitted without its own row."""
        return out_of_fold_temperatures(scores, self.fitting_folds, self._calibration_weights)

    def standard_error(self, losses: np.ndarray) -> float:
        """Returns that of the score, from each row's loss [m]."""
        weights = row_weights(self.labels, self.score, self.weights)
        return float((weights * (losses - np.average(losses, weights=weights))).std() / np.sqrt(len(losses)))

    def row_losses(self, scores: Scores, combiner: Combiner = "log_likelihood", learners: int = 1) -> np.ndarray:
        """Returns the [m] losses that choices are made by.

        That is the log-loss if it is the score, and otherwise one for a mistake plus the Brier loss. Good ensembles
        differ in their mistakes on only a few rows, but in their probabilities on all.
        """
        scores, _ = self.with_biases(scores)
        temperature = self.temperature(scores)
        losses = np.empty(len(scores))
        for rows in row_blocks(*scores.values.shape):
            log_probabilities = scores[rows].log_probabilities(temperature)
            of_true_class = scores[rows].of_true_class(log_probabilities)
            if self.score == "log_loss":
                losses[rows] = -of_true_class
            else:
                losses[rows] = 1 - 2 * np.exp(of_true_class) + np.exp(2 * log_probabilities).sum(axis=1)
        if self.score != "log_loss":
            losses += decide(combiner, scores.values, learners) != scores.true_places
        return losses * row_weights(self.labels, self.score, self.weights)
