"""Test figures of ensembles that have already been chosen. Nothing here feeds back into a choice."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from ecoc_tune.data.splits import Splits
from ecoc_tune.ensemble.calibration import confidence_of, probability_quality
from ecoc_tune.ensemble.combiners import Decoder, Output
from ecoc_tune.ensemble.diversity import Diversity
from ecoc_tune.ensemble.pools import Ensemble, Fold, Pool
from ecoc_tune.ensemble.statistics import Predictions, prediction_scores
from ecoc_tune.planning.boosting import boosting_weights
from ecoc_tune.planning.validation import ValidationSet
from ecoc_tune.storage.bank import Bank
from ecoc_tune.storage.results import Scored
from ecoc_tune.training.classic import CLASSIC_MODELS


@dataclasses.dataclass(frozen=True)
class EvaluatedEnsemble:
    decoder: Decoder
    temperature: float
    scored: Scored
    on_validation: Predictions
    validation_confidence: np.ndarray  # the probability of each validation row's likeliest class
    on_test: Predictions | None  # None where no test rows were kept


class Evaluator:
    def __init__(self, bank: Bank, splits: Splits, validation: ValidationSet) -> None:
        self._bank = bank
        self._splits = splits
        self._validation = validation
        self._n_classes = validation.n_classes
        self._test_labels = splits.labels[splits.test]

    def evaluate(self, ensemble: Ensemble, fold: Fold) -> EvaluatedEnsemble:
        """Fits the decoder and the temperature on validation rows, and then tests them with the learners of `fold`."""
        decoder, scores = self._fit_decoder(ensemble, fold)
        temperature = self._validation.temperature(scores)
        row_temperatures = self._validation.row_temperatures(scores)
        figures, on_validation = self._measure(decoder, scores, self._validation.labels, row_temperatures)
        confidence = confidence_of(scores, row_temperatures)

        on_test = None
        if len(self._test_labels):
            test_scores = decoder.scores(self._test_outputs(ensemble, fold))
            test_figures, on_test = self._measure(decoder, test_scores, self._test_labels, temperature)
            figures |= {f"test_{name}": value for name, value in test_figures.items()}
        scored = Scored.model_validate(
            {
                "n": ensemble.pool.n,
                "learners": ensemble.size,
                "train_seconds": sum(self._bank[learner].seconds for learner in ensemble.learners([0])),
                "refit": fold is None,
                **figures,
            }
        )
        return EvaluatedEnsemble(decoder, temperature, scored, on_validation, confidence, on_test)

    def test_curve(self, pool: Pool, fold: Fold, learners: int) -> list[dict[str, float]]:
        """Returns the test figures of the pool's ensembles of 1 to `learners` learners."""
        is_known = self._test_labels < self._n_classes
        combination = self._validation.combination(Ensemble(pool, 0))
        diversity = Diversity(self._test_labels[is_known], self._n_classes)
        curve = []
        for index in range(learners):
            combination.add(self._validation.output(pool, index))
            output = self._bank.output(pool.learner(index, fold), "test")
            diversity.add(Output(output.column, output.log_probabilities[is_known]))
            decoder, _ = self._with_biases(combination.decoder(), combination.scores)
            predicted = decoder.decide(decoder.scores(self._test_outputs(Ensemble(pool, index + 1), fold)))
            figures = prediction_scores(predicted, self._test_labels, self._n_classes) | diversity.measures()
            curve.append({f"test_{name}": value for name, value in figures.items()})
        return curve

    def _fit_decoder(self, ensemble: Ensemble, fold: Fold) -> tuple[Decoder, np.ndarray]:
        """Returns the decoder for the learners of `fold`, and the class scores of the validation rows."""
        if ensemble.pool.method != "boosting":
            combiner = "log_likelihood" if ensemble.pool.method in CLASSIC_MODELS else self._validation.combiner
            combination = self._validation.combination(ensemble, combiner)
            return self._with_biases(combination.decoder(), combination.scores)

        scores = []
        for validation_fold in self._validation.folds:
            outputs = (self._bank.output(learner, "validation") for learner in ensemble.learners([validation_fold]))
            scores.append(self._boosting_vote(ensemble, validation_fold).scores(outputs))
        return self._with_biases(self._boosting_vote(ensemble, fold), np.concatenate(scores))

    def _boosting_vote(self, ensemble: Ensemble, fold: Fold) -> Decoder:
        vote_weights, _ = boosting_weights(self._bank, ensemble, fold, self._splits)
        return Decoder("weighted_vote", vote_weights, np.zeros(self._n_classes))

    def _with_biases(self, decoder: Decoder, scores: np.ndarray) -> tuple[Decoder, np.ndarray]:
        scores, biases = self._validation.with_biases(scores)
        return dataclasses.replace(decoder, bias=decoder.bias + biases), scores

    def _test_outputs(self, ensemble: Ensemble, fold: Fold) -> Iterator[Output]:
        return (self._bank.output(learner, "test") for learner in ensemble.learners([fold]))

    def _measure(
        self, decoder: Decoder, scores: np.ndarray, labels: np.ndarray, temperature: np.ndarray | float
    ) -> tuple[dict[str, float], Predictions]:
        predicted = decoder.decide(scores)
        log_losses, calibration_error = probability_quality(scores, labels, temperature)
        figures = prediction_scores(predicted, labels, self._n_classes)
        figures |= {"log_loss": float(log_losses.mean()), "calibration_error": calibration_error}
        return figures, Predictions(predicted, log_losses)
