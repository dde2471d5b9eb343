"""The held-out rows, and what banked learners say about them."""

from collections.abc import Iterable

import numpy as np
from scipy.special import log_softmax

from ecoc_tune.data.splits import Splits
from ecoc_tune.ensemble.biases import with_biases
from ecoc_tune.ensemble.calibration import fit_temperature
from ecoc_tune.ensemble.combiners import Combination, Output, decide, fold_of_rows, row_blocks
from ecoc_tune.ensemble.pools import Ensemble, Pool
from ecoc_tune.ensemble.statistics import row_weights
from ecoc_tune.spec.schema import Combiner
from ecoc_tune.storage.bank import Bank
from ecoc_tune.storage.run_folder import Manifest


class HeldOut:
    """With several folds, each row is seen through the learners of its own fold."""

    def __init__(self, bank: Bank, splits: Splits, manifest: Manifest) -> None:
        self._bank, self._manifest, self.folds, self.n_classes = bank, manifest, splits.folds, len(manifest.classes)
        self.score, self.combiner = manifest.resolved.score, manifest.resolved.combiner
        self.labels = splits.labels[splits.validation]
        self.fitting_folds = fold_of_rows(self.labels, splits.groups_of(splits.validation))
        self._class_rows = np.bincount(splits.labels[splits.training(None)], minlength=self.n_classes)

    def has(self, ensemble: Ensemble) -> bool:
        return all(learner in self._bank for learner in ensemble.learners(self.folds))

    def output(self, pool: Pool, index: int) -> Output:
        outputs = [self._bank.output(pool.learner(index, fold), "validation") for fold in self.folds]
        return (
            outputs[0]
            if len(outputs) == 1
            else Output(outputs[0].column, np.concatenate([o.log_probabilities for o in outputs]))
        )

    def outputs(self, ensemble: Ensemble) -> Iterable[Output]:
        return (self.output(ensemble.pool, index) for index in range(ensemble.size))

    def combination(self, ensemble: Ensemble, combiner: Combiner | None = None) -> Combination:
        """It can take the pool's further learners."""
        combination = Combination(
            combiner or self.combiner,
            self.labels,
            self.fitting_folds,
            self.n_classes,
            lambda i: self.output(ensemble.pool, i),
        )
        for output in self.outputs(ensemble):
            combination.add(output)
        return combination

    def with_biases(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        is_unbiased = self._manifest.chooses_as_format_1 or self.combiner == "majority"
        return with_biases(scores, self.labels, self.fitting_folds, self._class_rows, "" if is_unbiased else self.score)

    def row_losses(self, scores: np.ndarray, combiner: Combiner = "log_likelihood", learners: int = 1) -> np.ndarray:
        """[m] what choices are made by: the log-loss if that is the score, and else a mistake plus the Brier loss.

        Good ensembles differ on a handful of rows, and their probabilities differ on all.
        """
        scores, _ = self.with_biases(scores)
        temperature, losses = fit_temperature(scores, self.labels), np.empty(len(scores))
        for rows in row_blocks(*scores.shape):
            log_p = log_softmax(scores[rows] / temperature, axis=1)
            true = np.take_along_axis(log_p, self.labels[rows, None], axis=1)[:, 0]
            losses[rows] = -true if self.score == "log_loss" else 1 - 2 * np.exp(true) + np.exp(2 * log_p).sum(axis=1)
        if self.score != "log_loss":
            losses += decide(combiner, scores, learners) != self.labels
        return losses * row_weights(self.labels, self.score)
