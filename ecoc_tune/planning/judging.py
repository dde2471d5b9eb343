"""Test figures of ensembles that have already been chosen. Nothing here feeds back into a choice."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from ecoc_tune.data.splits import Splits
from ecoc_tune.ensemble.calibration import confidence_of, fit_temperature, out_of_fold_temperatures, probability_quality
from ecoc_tune.ensemble.combiners import Decoder, Output
from ecoc_tune.ensemble.diversity import Diversity
from ecoc_tune.ensemble.pools import Ensemble, Fold, Pool
from ecoc_tune.ensemble.statistics import (
    Difference,
    class_figures,
    coverage_curve,
    most_confused,
    paired_difference,
    prediction_scores,
    row_gains,
    row_weights,
)
from ecoc_tune.planning.boosting import boosting_weights
from ecoc_tune.planning.held_out import HeldOut
from ecoc_tune.planning.stages import rivals_of
from ecoc_tune.planning.verdict import verdict_of
from ecoc_tune.storage.bank import Bank
from ecoc_tune.storage.results import Comparison, Results, Scored
from ecoc_tune.storage.run_folder import Manifest
from ecoc_tune.training.classic import CLASSIC_MODELS

_CONFUSIONS_KEPT = 15


@dataclasses.dataclass(frozen=True)
class Judged:
    decoder: Decoder
    temperature: float
    scored: Scored
    predicted: np.ndarray  # on test rows
    log_losses: np.ndarray
    held_out: tuple[np.ndarray, np.ndarray]  # predictions and their probabilities


class Judge:
    def __init__(self, bank: Bank, splits: Splits, manifest: Manifest) -> None:
        self._bank, self._splits, self._manifest, self._n_classes = bank, splits, manifest, len(manifest.classes)
        self._held_out, self._test_labels = HeldOut(bank, splits, manifest), splits.labels[splits.test]

    def judge(self, ensemble: Ensemble, fold: Fold) -> Judged:
        """Fits the decoder and the temperature on held-out rows, then tests them with the learners of `fold`."""
        labels = self._held_out.labels
        decoder, scores = self._decoded(ensemble, fold)
        temperature = fit_temperature(scores, labels)
        temperatures = out_of_fold_temperatures(scores, labels, self._held_out.fitting_folds)
        figures, predicted, _ = self._figures(decoder, scores, labels, temperatures)
        held_out = predicted, confidence_of(scores, temperatures)
        predicted = log_losses = np.zeros(0)
        if len(self._test_labels):
            scores = decoder.scores(self._on_test(ensemble, fold))
            on_test, predicted, log_losses = self._figures(decoder, scores, self._test_labels, temperature)
            figures |= {f"test_{name}": value for name, value in on_test.items()}
        seconds = sum(self._bank[learner].seconds for learner in ensemble.learners([0]))
        facts = {"n": ensemble.pool.n, "learners": ensemble.size, "train_seconds": seconds, "refit": fold is None}
        return Judged(decoder, temperature, Scored.model_validate(facts | figures), predicted, log_losses, held_out)

    def test_curve(self, pool: Pool, fold: Fold, learners: int) -> list[dict[str, float]]:
        """Test figures of the pool's ensembles of 1 to `learners` learners."""
        is_known = self._test_labels < self._n_classes
        combination = self._held_out.combination(Ensemble(pool, 0))
        diversity = Diversity(self._test_labels[is_known], self._n_classes)
        curve = []
        for index in range(learners):
            combination.add(self._held_out.output(pool, index))
            output = self._bank.output(pool.learner(index, fold), "test")
            diversity.add(Output(output.column, output.log_probabilities[is_known]))
            decoder, _ = self._biased(combination.decoder(), combination.scores)
            predicted = decoder.decide(decoder.scores(self._on_test(Ensemble(pool, index + 1), fold)))
            figures = prediction_scores(predicted, self._test_labels, self._n_classes) | diversity.measures()
            curve.append({f"test_{name}": value for name, value in figures.items()})
        return curve

    def conclude(self, pick: Ensemble, fold: Fold, results: Results) -> Results:
        """With the pick against each baseline that was trained in full."""
        assert results.best and results.baseline
        ours = self.judge(pick, fold)
        judged = {
            name: self.judge(rival, fold)
            for name, rival in rivals_of(pick, self._manifest).items()
            if all(learner in self._bank for learner in rival.learners([*self._splits.folds, fold]))
        }
        best = results.best.model_copy(update=ours.scored.figures())
        baseline = results.baseline.model_copy(update=judged["plain_ensemble"].scored.figures())
        predicted, labels = (
            (ours.predicted, self._test_labels) if len(ours.predicted) else (ours.held_out[0], self._held_out.labels)
        )
        is_known = labels < self._n_classes
        details = {
            "per_class": class_figures(predicted, labels, self._manifest.classes),
            "confusions": most_confused(predicted[is_known], labels[is_known], _CONFUSIONS_KEPT),
            "coverage_curve": coverage_curve(*ours.held_out, self._held_out.labels),
        }
        results = results.model_copy(update={"best": best, "baseline": baseline} | details)
        if not len(self._test_labels):
            return results
        comparisons = [
            Comparison(name=name, **rival.scored.figures(), **dict(self._lead(ours, rival)))
            for name, rival in judged.items()
        ]
        return results.model_copy(
            update={"verdict": verdict_of(best, comparisons, results.score), "comparisons": comparisons}
        )

    def _lead(self, ours: Judged, theirs: Judged) -> Difference:
        score, labels, groups = self._held_out.score, self._test_labels, self._splits.groups_of(self._splits.test)
        if score == "log_loss":
            return paired_difference(theirs.log_losses - ours.log_losses, None, groups)
        gains = row_gains(ours.predicted, theirs.predicted, labels, self._n_classes, score)
        return paired_difference(gains, row_weights(labels, score), groups)

    def _decoded(self, ensemble: Ensemble, fold: Fold) -> tuple[Decoder, np.ndarray]:
        """The decoder for the learners of `fold`, and the scores of the held-out rows."""
        if ensemble.pool.method != "boosting":
            combiner = "log_likelihood" if ensemble.pool.method in CLASSIC_MODELS else self._held_out.combiner
            combination = self._held_out.combination(ensemble, combiner)
            return self._biased(combination.decoder(), combination.scores)

        def vote(fold: Fold) -> Decoder:
            says, _ = boosting_weights(self._bank, ensemble, fold, self._splits)
            return Decoder("weighted_vote", says, np.zeros(self._n_classes))

        scores = [
            vote(own).scores(self._bank.output(learner, "validation") for learner in ensemble.learners([own]))
            for own in self._splits.folds
        ]
        return self._biased(vote(fold), np.concatenate(scores))

    def _biased(self, decoder: Decoder, scores: np.ndarray) -> tuple[Decoder, np.ndarray]:
        scores, biases = self._held_out.with_biases(scores)
        return dataclasses.replace(decoder, bias=decoder.bias + biases), scores

    def _on_test(self, ensemble: Ensemble, fold: Fold) -> Iterator[Output]:
        return (self._bank.output(learner, "test") for learner in ensemble.learners([fold]))

    def _figures(
        self, decoder: Decoder, scores: np.ndarray, labels: np.ndarray, temperature: np.ndarray | float
    ) -> tuple[dict[str, float], np.ndarray, np.ndarray]:
        """With each row's prediction and log-loss."""
        predicted, (losses, calibration_error) = (
            decoder.decide(scores),
            probability_quality(scores, labels, temperature),
        )
        figures = prediction_scores(predicted, labels, self._n_classes)
        return figures | {"log_loss": float(losses.mean()), "calibration_error": calibration_error}, predicted, losses
