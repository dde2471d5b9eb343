"""Test figures of ensembles that have already been chosen. Nothing here feeds back into a choice."""

import dataclasses

import numpy as np

from ecoc_tune.ensemble.combiners import Decoder
from ecoc_tune.ensemble.diversity import Diversity
from ecoc_tune.ensemble.measuring import either_of, figures_of, predictions_of
from ecoc_tune.ensemble.pools import Ensemble, Fold, Pool
from ecoc_tune.ensemble.scores import Scores
from ecoc_tune.ensemble.statistics import Predictions, prediction_scores
from ecoc_tune.inputs.splits import Splits
from ecoc_tune.learners.classic import CLASSIC_MODELS
from ecoc_tune.runs.bank import Bank
from ecoc_tune.runs.results import Scored
from ecoc_tune.searching.baselines import boosting_weights
from ecoc_tune.searching.validation import ValidationSet


@dataclasses.dataclass(frozen=True)
class EvaluatedEnsemble:
    decoder: Decoder
    temperature: float
    scored: Scored
    on_validation: Predictions
    on_test: Predictions | None  # None where no test rows were kept
    on_returning: Predictions | None  # None where no relatives of training rows were held out


class Evaluator:
    def __init__(self, bank: Bank, splits: Splits, validation: ValidationSet) -> None:
        self._bank = bank
        self._splits = splits
        self._validation = validation
        self._n_classes = validation.n_classes
        self._test_labels = splits.labels[splits.test]
        self._tested_parts = splits.tested_parts()
        self._test_weights = splits.weights_of(splits.test)
        self._evaluated: dict[tuple[Ensemble, Fold], EvaluatedEnsemble] = {}

    def evaluate(self, ensemble: Ensemble, fold: Fold) -> EvaluatedEnsemble:
        """Fits the decoder and the temperature on validation rows, and then tests them with the learners of `fold`."""
        if (ensemble, fold) not in self._evaluated:  # the pick is often its own baseline
            self._evaluated[ensemble, fold] = self._evaluate(ensemble, fold)
        return self._evaluated[ensemble, fold]

    def fit(self, ensemble: Ensemble, fold: Fold) -> tuple[Decoder, float]:
        """Returns the decoder and the temperature alone."""
        decoder, scores = self._fit_decoder(ensemble, fold)
        return decoder, self._validation.temperature(scores)

    def _evaluate(self, ensemble: Ensemble, fold: Fold) -> EvaluatedEnsemble:
        validation = self._validation
        decoder, scores = self._fit_decoder(ensemble, fold)
        temperature = validation.temperature(scores)
        on_validation = predictions_of(scores, decoder.decide(scores.values), validation.row_temperatures(scores))
        figures = figures_of(on_validation, validation.labels, self._n_classes, validation.weights)

        tested = {part: self._predictions(ensemble, fold, part, decoder, temperature) for part in self._tested_parts}
        on_test = tested.get("test")
        if on_test:
            # A test row is answered by learners that saw none of its relatives.
            has_refit_relatives = self._splits.known_to_the_refit_only(self._splits.test)
            if fold is None and has_refit_relatives.any():
                before_refit = self.evaluate(ensemble, 0).on_test
                assert before_refit
                on_test = either_of(has_refit_relatives, before_refit, on_test)
            test_figures = figures_of(on_test, self._test_labels, self._n_classes, self._test_weights)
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
        return EvaluatedEnsemble(decoder, temperature, scored, on_validation, on_test, tested.get("returning"))

    def _predictions(
        self, ensemble: Ensemble, fold: Fold, part: str, decoder: Decoder, temperature: float
    ) -> Predictions:
        scores = self._scores(ensemble, fold, part, decoder)
        return predictions_of(scores, decoder.decide(scores.values), temperature)

    def test_curve(self, pool: Pool, learners: int) -> list[dict[str, float]]:
        """Returns the test figures of the pool's ensembles of 1 to `learners` learners, before any refit."""
        is_known = self._test_labels < self._n_classes
        combination = self._validation.combination(Ensemble(pool, 0))
        diversity = Diversity(self._test_labels[is_known], self._n_classes)
        curve = []
        for index in range(learners):
            combination.add(self._validation.output(pool, index))
            output = self._bank.output(pool.learner(index, 0), "test")
            diversity.add(output.column, output.predicted[is_known])
            decoder, _ = self._with_biases(combination.decoder(), combination.class_scores())
            scores = self._scores(Ensemble(pool, index + 1), 0, "test", decoder)
            predicted = scores.classes_at(decoder.decide(scores.values))
            figures = prediction_scores(predicted, self._test_labels, self._n_classes, self._test_weights)
            figures |= diversity.measures()
            curve.append({f"test_{name}": value for name, value in figures.items()})
        return curve

    def _fit_decoder(self, ensemble: Ensemble, fold: Fold) -> tuple[Decoder, Scores]:
        """Returns the decoder for the learners of `fold`, and the class scores of the validation rows."""
        if ensemble.pool.method != "boosting":
            combiner = "log_likelihood" if ensemble.pool.method in CLASSIC_MODELS else self._validation.combiner
            combination = self._validation.combination(ensemble, combiner)
            return self._with_biases(combination.decoder(), combination.class_scores())

        scores = []
        for validation_fold in self._validation.folds:
            outputs = (self._bank.output(learner, "validation") for learner in ensemble.learners([validation_fold]))
            scores.append(self._boosting_vote(ensemble, validation_fold).scores(outputs))
        return self._with_biases(
            self._boosting_vote(ensemble, fold), Scores(np.concatenate(scores), self._validation.labels)
        )

    def _boosting_vote(self, ensemble: Ensemble, fold: Fold) -> Decoder:
        vote_weights, _ = boosting_weights(self._bank, ensemble, fold, self._splits)
        return Decoder("weighted_vote", vote_weights, np.zeros(self._n_classes))

    def _with_biases(self, decoder: Decoder, scores: Scores) -> tuple[Decoder, Scores]:
        scores, biases = self._validation.with_biases(scores)
        return dataclasses.replace(decoder, bias=decoder.bias + biases), scores

    def _scores(self, ensemble: Ensemble, fold: Fold, part: str, decoder: Decoder) -> Scores:
        outputs = (self._bank.output(learner, part) for learner in ensemble.learners([fold]))
        return self._validation.scoring.decoded(decoder, outputs, self._splits.labels[self._tested_parts[part]])
