"""Test figures of ensembles that have already been chosen. Nothing here feeds back into a choice."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ecoc_tune.data.splits import Splits
from ecoc_tune.ensemble.calibration import fit_temperature, out_of_fold_temperatures, probability_quality
from ecoc_tune.ensemble.codes import Pool
from ecoc_tune.ensemble.combiners import Combination, Decoder, Output, fold_of_rows
from ecoc_tune.ensemble.diversity import Diversity
from ecoc_tune.ensemble.statistics import Difference, most_confused, paired_difference, prediction_scores
from ecoc_tune.planning.boosting import boosting_weights
from ecoc_tune.spec.schema import Baseline, SearchSpace
from ecoc_tune.storage.bank import Bank
from ecoc_tune.training.tree_baselines import TREE_METHODS

_CONFUSIONS_KEPT = 15


@dataclass(frozen=True)
class Judged:
    decoder: Decoder
    temperature: float
    predicted: np.ndarray  # on test rows
    figures: dict[str, float]


def baseline_ensemble(name: Baseline, learners: int, n_classes: int, space: SearchSpace) -> tuple[Pool, int]:
    if name == "binary_ecoc":
        return Pool.of(2, n_classes, space.space.code), learners
    return Pool(name, n_classes), 1 if name in TREE_METHODS else learners


class Judge:
    def __init__(self, bank: Bank, splits: Splits, space: SearchSpace, n_classes: int) -> None:
        self._bank, self._splits, self._space, self._n_classes = bank, splits, space, n_classes
        self._labels, self._test_labels = splits.labels[splits.validation], splits.labels[splits.test]
        self._folds = fold_of_rows(self._labels, splits.groups_of(splits.validation))

    def judge(self, pool: Pool, learners: int) -> Judged:
        """Fits the combiner and the temperature on validation rows, then applies them to test rows."""
        if pool.method == "boosting":
            says, _ = boosting_weights(self._bank, pool, learners, self._splits)
            decoder = Decoder("weighted_vote", says, np.zeros(self._n_classes))
            scores = decoder.scores(self._outputs(pool, learners, "validation"))
        else:
            combination = self._combination(pool)
            for output in self._outputs(pool, learners, "validation"):
                combination.add(output)
            decoder, scores = combination.decoder(), combination.scores
        temperature = fit_temperature(scores, self._labels)
        figures = self._figures(
            decoder, scores, self._labels, out_of_fold_temperatures(scores, self._labels, self._folds)
        )
        scores = decoder.scores(self._outputs(pool, learners, "test"))
        on_test = self._figures(decoder, scores, self._test_labels, temperature)
        figures |= {f"test_{name}": value for name, value in on_test.items()}
        return Judged(decoder, temperature, decoder.decide(scores), figures)

    def test_curve(self, pool: Pool, learners: int) -> list[dict[str, float]]:
        """Test figures of the pool's ensembles of 1 to `learners` learners."""
        combination, diversity = self._combination(pool), Diversity(self._test_labels, self._n_classes)
        curve = []
        for size in range(1, learners + 1):
            combination.add(self._bank.output(pool, size - 1, "validation"))
            diversity.add(self._bank.output(pool, size - 1, "test"))
            decoder = combination.decoder()
            predicted = decoder.decide(decoder.scores(self._outputs(pool, size, "test")))
            figures = prediction_scores(predicted, self._test_labels, self._n_classes) | diversity.measures()
            curve.append({f"test_{name}": value for name, value in figures.items()})
        return curve

    def conclude(self, pool: Pool, learners: int) -> dict[str, Any]:
        """The pick against each baseline that was trained in full."""
        pick, plain = self.judge(pool, learners), Pool("plain", self._n_classes)
        rivals = {"plain_ensemble": (plain, learners), "single_network": (plain, 1)}
        rivals |= {
            name: baseline_ensemble(name, learners, self._n_classes, self._space) for name in self._space.compare
        }
        comparisons: list[dict[str, Any]] = []
        for name, (rival_pool, size) in rivals.items():
            if self._bank.length(rival_pool) < size:
                continue
            rival = self.judge(rival_pool, size)
            difference = paired_difference(
                pick.predicted == self._test_labels,
                rival.predicted == self._test_labels,
                self._splits.groups_of(self._splits.test),
            )
            seconds = sum(self._bank.of(rival_pool)[index].seconds for index in range(size))
            facts = {"name": name, "n": rival_pool.n, "learners": size, "train_seconds": seconds}
            comparisons.append(facts | rival.figures | dict(difference))
        against_plain = Difference(**{key: comparisons[0][key] for key in Difference.__annotations__})  # type: ignore[typeddict-item]
        return {
            "best": pick.figures,
            "baseline": {key: comparisons[0][key] for key in pick.figures},
            "verdict": dict(against_plain) | {"sentence": _sentence(pool, learners, against_plain)},
            "comparisons": comparisons,
            "confusions": most_confused(pick.predicted, self._test_labels, _CONFUSIONS_KEPT),
        }

    def _combination(self, pool: Pool) -> Combination:
        combiner = "log_likelihood" if pool.method in TREE_METHODS else self._space.combiner
        return Combination(
            combiner, self._labels, self._folds, self._n_classes, lambda i: self._bank.output(pool, i, "validation")
        )

    def _outputs(self, pool: Pool, learners: int, part: str) -> Iterator[Output]:
        return (self._bank.output(pool, index, part) for index in range(learners))

    def _figures(
        self, decoder: Decoder, scores: np.ndarray, labels: np.ndarray, temperature: np.ndarray | float
    ) -> dict[str, float]:
        losses, calibration_error = probability_quality(scores, labels, temperature)
        figures = prediction_scores(decoder.decide(scores), labels, self._n_classes)
        return figures | {"log_loss": float(losses.mean()), "calibration_error": calibration_error}


def _sentence(pool: Pool, learners: int, against_plain: Difference) -> str:
    if pool.method == "plain":
        return f"The pick is the plain ensemble of {learners}: no code that was tried did better on validation rows."
    relation = {"better": "better than", "worse": "worse than", "too close to call": "too close to call against"}
    difference, low, high = (100 * against_plain[key] for key in ("difference", "low", "high"))
    return (
        f"N={pool.n}, L={learners} is {relation[against_plain['outcome']]} the plain ensemble of {learners}: "
        f"{difference:+.2f} points of test accuracy (95% interval {low:+.2f} to {high:+.2f})."
    )
