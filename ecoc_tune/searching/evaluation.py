"""Test figures of ensembles that have already been chosen. Nothing here feeds back into a choice."""

import dataclasses

import numpy as np

from ecoc_tune.ensemble.combiners import Decoder
from ecoc_tune.ensemble.diversity import Diversity
from ecoc_tune.ensemble.measuring import either_of, figures_of, predictions_of
from ecoc_tune.ensemble.mixing import mixed_scores
from ecoc_tune.ensemble.pools import Ensemble, Fold, Mix, Pool
from ecoc_tune.ensemble.scores import Scores
from ecoc_tune.ensemble.statistics import Predictions, prediction_scores
from ecoc_tune.inputs.splits import Splits
from ecoc_tune.learners.classic import CLASSIC_MODELS
from ecoc_tune.runs.bank import Bank
from ecoc_tune.runs.results import Scored
from ecoc_tune.searching.baselines import boosting_weights
from ecoc_tune.searching.mixer import Mixer
from ecoc_tune.searching.validation import ValidationSet


@dataclasses.dataclass(frozen=True)
class FittedMix:
    """All that validation rows decide about a mix, beside its weights."""

    decoders: list[Decoder]  # of each member
    temperatures: list[float]  # the same
    temperature: float  # of `scores`
    scores: Scores  # of the validation rows, each with the weights that the other folds would choose

    def decide(self, scores: Scores) -> np.ndarray:
        return self.decoders[0].decide(scores.values) if len(self.decoders) == 1 else scores.values.argmax(axis=1)


@dataclasses.dataclass(frozen=True)
class EvaluatedEnsemble:
    fitted: FittedMix
    scored: Scored
    on_validation: Predictions
    on_test: Predictions | None  # None where no test rows were kept
    on_returning: Predictions | None  # None where no relatives of training rows were held out


class Evaluator:
    def __init__(self, bank: Bank, splits: Splits, validation: ValidationSet, mixer: Mixer | None) -> None:
        """The `mixer` is given where the weights of mixes were fitted on the validation rows."""
        self._mixer = mixer
        self._bank = bank
        self._splits = splits
        self.validation = validation
        self._n_classes = validation.n_classes
        self._test_labels = splits.labels[splits.test]
        self._tested_parts = splits.tested_parts()
        self._test_weights = splits.weights_of(splits.test)
        self._evaluated: dict[tuple[Mix, Fold], EvaluatedEnsemble] = {}
        self._fitted: dict[tuple[Mix, Fold], FittedMix] = {}

    def evaluate(self, mix: Mix, fold: Fold) -> EvaluatedEnsemble:
        """Fits the decoders and temperatures on validation rows, and then tests them with the learners of `fold`."""
        if (mix, fold) not in self._evaluated:  # the pick is often its own baseline
            self._evaluated[mix, fold] = self._evaluate(mix, fold)
        return self._evaluated[mix, fold]

    def fit(self, mix: Mix, fold: Fold) -> FittedMix:
        if (mix, fold) not in self._fitted:
            self._fitted[mix, fold] = self._fit(mix, fold)
        return self._fitted[mix, fold]

    def _fit(self, mix: Mix, fold: Fold) -> FittedMix:
        validation = self.validation
        decoders, scores = zip(*(self._fit_decoder(member, fold) for member in mix.members), strict=True)
        temperatures = list(map(validation.temperature, scores))
        if len(mix.members) == 1:
            return FittedMix(list(decoders), temperatures, temperatures[0], scores[0])
        weights = self._mixer.out_of_fold_weights(mix.members) if self._mixer else np.array(mix.weights)
        mixed = mixed_scores(scores, temperatures, weights)
        return FittedMix(list(decoders), temperatures, validation.temperature(mixed), mixed)

    def validation_predictions(self, fitted: FittedMix) -> Predictions:
        scores = fitted.scores
        return predictions_of(scores, fitted.decide(scores), self.validation.row_temperatures(scores))

    def held_out_scores(self, mix: Mix, fitted: FittedMix, fold: Fold, part: str) -> Scores:
        """Returns those of the test rows or the returning ones. They go with `fitted.temperature`."""
        pairs = zip(mix.members, fitted.decoders, strict=True)
        scores = [self._scores(member, fold, part, decoder) for member, decoder in pairs]
        return scores[0] if len(scores) == 1 else mixed_scores(scores, fitted.temperatures, np.array(mix.weights))

    def _evaluate(self, mix: Mix, fold: Fold) -> EvaluatedEnsemble:
        validation = self.validation
        fitted = self.fit(mix, fold)
        on_validation = self.validation_predictions(fitted)
        figures = figures_of(on_validation, validation.labels, self._n_classes, validation.weights)

        tested = {part: self._predictions(mix, fitted, fold, part) for part in self._tested_parts}
        on_test = tested.get("test")
        if on_test:
            # A test row is answered by learners that saw none of its relatives.
            has_refit_relatives = self._splits.known_to_the_refit_only(self._splits.test)
            if fold is None and has_refit_relatives.any():
                before_refit = self.evaluate(mix, 0).on_test
                assert before_refit
                on_test = either_of(has_refit_relatives, before_refit, on_test)
            test_figures = figures_of(on_test, self._test_labels, self._n_classes, self._test_weights)
            figures |= {f"test_{name}": value for name, value in test_figures.items()}

        scored = Scored.model_validate(
            {
                "n": mix.members[0].pool.n,
                "learners": mix.size,
                "train_seconds": sum(self._seconds_of(member, fold) for member in mix.members),
                "refit": fold is None,
                **figures,
            }
        )
        return EvaluatedEnsemble(fitted, scored, on_validation, on_test, tested.get("returning"))

    def _predictions(self, mix: Mix, fitted: FittedMix, fold: Fold, part: str) -> Predictions:
        scores = self.held_out_scores(mix, fitted, fold, part)
        return predictions_of(scores, fitted.decide(scores), fitted.temperature)

    def _seconds_of(self, ensemble: Ensemble, fold: Fold) -> float:
        """Returns its training time in the first fold. Some learners of a baseline are trained only for the refit."""
        pairs = zip(ensemble.learners([0]), ensemble.learners([fold]), strict=True)
        return sum(self._bank[first if first in self._bank else exported].seconds for first, exported in pairs)

    def test_curve(self, pool: Pool, learners: int) -> list[dict[str, float]]:
        """Returns the test figures of the pool's ensembles of 1 to `learners` learners, before any refit."""
        is_known = self._test_labels < self._n_classes
        combination = self.validation.combination(Ensemble(pool, 0))
        diversity = Diversity(self._test_labels[is_known], self._n_classes)
        curve = []
        for index in range(learners):
            combination.add(self.validation.output(pool, index))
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
            combiner = "log_likelihood" if ensemble.pool.method in CLASSIC_MODELS else self.validation.combiner
            validated = self.validation.banked_part(ensemble)  # of a mix's baseline, that may be only a part
            combination = self.validation.combination(validated, combiner)
            decoder, class_scores = self._with_biases(combination.decoder(), combination.class_scores())
            return decoder if validated == ensemble else decoder.stretched(ensemble.size), class_scores

        scores = []
        for validation_fold in self.validation.folds:
            outputs = (self._bank.output(learner, "validation") for learner in ensemble.learners([validation_fold]))
            scores.append(self._boosting_vote(ensemble, validation_fold).scores(outputs))
        return self._with_biases(
            self._boosting_vote(ensemble, fold), Scores(np.concatenate(scores), self.validation.labels)
        )

    def _boosting_vote(self, ensemble: Ensemble, fold: Fold) -> Decoder:
        vote_weights, _ = boosting_weights(self._bank, ensemble, fold, self._splits)
        return Decoder("weighted_vote", vote_weights, np.zeros(self._n_classes))

    def _with_biases(self, decoder: Decoder, scores: Scores) -> tuple[Decoder, Scores]:
        scores, biases = self.validation.with_biases(scores)
        return dataclasses.replace(decoder, bias=decoder.bias + biases), scores

    def _scores(self, ensemble: Ensemble, fold: Fold, part: str, decoder: Decoder) -> Scores:
        outputs = (self._bank.output(learner, part) for learner in ensemble.learners([fold]))
        return self.validation.scoring.decoded(decoder, outputs, self._splits.labels[self._tested_parts[part]])
