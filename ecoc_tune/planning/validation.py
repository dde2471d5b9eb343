"""The validation rows, and the banked learners' outputs for them."""

from collections.abc import Iterable

import numpy as np
from scipy.special import log_softmax

from ecoc_tune.data.splits import Splits
from ecoc_tune.ensemble.biases import with_biases
from ecoc_tune.ensemble.calibration import fit_temperature, out_of_fold_temperatures
from ecoc_tune.ensemble.combiners import Combination, Output, decide, fold_of_rows, row_blocks
from ecoc_tune.ensemble.pools import Ensemble, Pool
from ecoc_tune.ensemble.statistics import row_weights
from ecoc_tune.spec.schema import Combiner
from ecoc_tune.storage.bank import Bank
from ecoc_tune.storage.run_folder import Manifest


class ValidationSet:
    """The m rows that are held out of the first `folds` folds. Each is predicted by the learners of its own fold."""

    def __init__(self, bank: Bank, splits: Splits, manifest: Manifest, folds: int) -> None:
        self.folds = range(folds)
        self.n_classes = len(manifest.classes)
        self.score = manifest.resolved.score
        self.combiner = manifest.resolved.combiner
        rows = np.concatenate([splits.held_out(fold) for fold in self.folds])
        self.labels = splits.labels[rows]
        self._bank = bank
        self._fits_biases = manifest.fits_class_biases and self.combiner != "majority"
        self._rows_of_each_class = np.bincount(splits.labels[splits.training(None)], minlength=self.n_classes)
        # Whatever is fitted on these rows, such as a temperature, is scored by cross-validation among them.
        self._fitting_folds = fold_of_rows(self.labels, splits.groups_of(rows))
        # No learner can predict a class that it never trained on, so those rows would only flatten the temperature.
        self._has_trained_class = np.concatenate(
            [np.isin(splits.labels[splits.held_out(fold)], splits.labels[splits.training(fold)]) for fold in self.folds]
        )

    def has(self, ensemble: Ensemble) -> bool:
        return all(learner in self._bank for learner in ensemble.learners(self.folds))

    def output(self, pool: Pool, index: int) -> Output:
        by_fold = [self._bank.output(pool.learner(index, fold), "validation") for fold in self.folds]
        if len(by_fold) == 1:
            return by_fold[0]
        return Output(by_fold[0].column, np.concatenate([output.log_probabilities for output in by_fold]))

    def outputs(self, ensemble: Ensemble) -> Iterable[Output]:
        return (self.output(ensemble.pool, index) for index in range(ensemble.size))

    def combination(self, ensemble: Ensemble, combiner: Combiner | None = None) -> Combination:
        """Returns the ensemble's class scores, to which the pool's further learners can be added."""
        combination = Combination(
            combiner or self.combiner,
            self.labels,
            self._fitting_folds,
            self.n_classes,
            lambda index: self.output(ensemble.pool, index),
        )
        for output in self.outputs(ensemble):
            combination.add(output)
        return combination

    def with_biases(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the scores [m, K] with class biases added, and the biases [K] for new rows."""
        if not self._fits_biases:
            return scores, np.zeros(self.n_classes)
        return with_biases(scores, self.labels, self._fitting_folds, self._rows_of_each_class, self.score)

    def temperature(self, scores: np.ndarray) -> float:
        """Returns the temperature for new rows."""
        if self._has_trained_class.all():  # this spares a copy of the scores
            return fit_temperature(scores, self.labels)
        return fit_temperature(scores[self._has_trained_class], self.labels[self._has_trained_class])

    def row_temperatures(self, scores: np.ndarray) -> np.ndarray:
        """Returns [m] temperatures, each fitted without its own row."""
        return out_of_fold_temperatures(scores, self.labels, self._fitting_folds, self._has_trained_class)

    def row_losses(self, scores: np.ndarray, combiner: Combiner = "log_likelihood", learners: int = 1) -> np.ndarray:
        """Returns the [m] losses that choices are made by.

        That is the log-loss if it is the score, and otherwise one for a mistake plus the Brier loss. Good ensembles
        differ in their mistakes on only a few rows, but in their probabilities on all.
        """
        scores, _ = self.with_biases(scores)
        temperature = self.temperature(scores)
        losses = np.empty(len(scores))
        for rows in row_blocks(*scores.shape):
            log_probabilities = log_softmax(scores[rows] / temperature, axis=1)
            of_true_class = np.take_along_axis(log_probabilities, self.labels[rows, None], axis=1)[:, 0]
            if self.score == "log_loss":
                losses[rows] = -of_true_class
            else:
                losses[rows] = 1 - 2 * np.exp(of_true_class) + np.exp(2 * log_probabilities).sum(axis=1)
        if self.score != "log_loss":
            losses += decide(combiner, scores, learners) != self.labels
        return losses * row_weights(self.labels, self.score)
