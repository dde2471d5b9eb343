"""Test figures of ensembles that have already been chosen. Nothing here feeds back into a choice."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ecoc_tune.data.splits import Splits
from ecoc_tune.ensemble.calibration import fit_temperature, out_of_fold_temperatures, probability_quality
from ecoc_tune.ensemble.combiners import Combination, Decoder, Output, fold_of_rows
from ecoc_tune.ensemble.diversity import Diversity
from ecoc_tune.ensemble.pools import Ensemble, Pool
from ecoc_tune.ensemble.statistics import Difference, most_confused, paired_difference, prediction_scores
from ecoc_tune.planning.boosting import boosting_weights
from ecoc_tune.planning.stages import baseline_of
from ecoc_tune.storage.bank import Bank
from ecoc_tune.storage.results import Comparison, Results, Scored, Verdict
from ecoc_tune.storage.run_folder import Manifest
from ecoc_tune.training.classic import CLASSIC_MODELS

_CONFUSIONS_KEPT = 15


@dataclass(frozen=True)
class Judged:
    decoder: Decoder
    temperature: float
    predicted: np.ndarray  # on test rows
    scored: Scored


class Judge:
    def __init__(self, bank: Bank, splits: Splits, manifest: Manifest) -> None:
        self._bank, self._splits, self._manifest, self._n_classes = bank, splits, manifest, len(manifest.classes)
        self._labels, self._test_labels = splits.labels[splits.validation], splits.labels[splits.test]
        self._folds = fold_of_rows(self._labels, splits.groups_of(splits.validation))

    def judge(self, ensemble: Ensemble) -> Judged:
        """Fits the combiner and the temperature on validation rows, then applies them to test rows."""
        pool = ensemble.pool
        if pool.method == "boosting":
            says, _ = boosting_weights(self._bank, ensemble, self._splits)
            decoder = Decoder("weighted_vote", says, np.zeros(self._n_classes))
            scores = decoder.scores(self._outputs(ensemble, "validation"))
        else:
            combination = self._combination(pool)
            for output in self._outputs(ensemble, "validation"):
                combination.add(output)
            decoder, scores = combination.decoder(), combination.scores
        temperature = fit_temperature(scores, self._labels)
        figures = self._figures(
            decoder, scores, self._labels, out_of_fold_temperatures(scores, self._labels, self._folds)
        )
        scores = decoder.scores(self._outputs(ensemble, "test"))
        on_test = self._figures(decoder, scores, self._test_labels, temperature)
        figures |= {f"test_{name}": value for name, value in on_test.items()}
        seconds = sum(self._bank[learner].seconds for learner in ensemble.learners([0]))
        scored = Scored.model_validate({"n": pool.n, "learners": ensemble.size, "train_seconds": seconds} | figures)
        return Judged(decoder, temperature, decoder.decide(scores), scored)

    def test_curve(self, pool: Pool, learners: int) -> list[dict[str, float]]:
        """Test figures of the pool's ensembles of 1 to `learners` learners."""
        combination, diversity = self._combination(pool), Diversity(self._test_labels, self._n_classes)
        curve = []
        for size in range(1, learners + 1):
            combination.add(self._bank.output(pool.learner(size - 1), "validation"))
            diversity.add(self._bank.output(pool.learner(size - 1), "test"))
            decoder = combination.decoder()
            predicted = decoder.decide(decoder.scores(self._outputs(Ensemble(pool, size), "test")))
            figures = prediction_scores(predicted, self._test_labels, self._n_classes) | diversity.measures()
            curve.append({f"test_{name}": value for name, value in figures.items()})
        return curve

    def conclude(self, pick: Ensemble, results: Results) -> Results:
        """With the pick against each baseline that was trained in full."""
        ours, plain = self.judge(pick), Pool("plain", self._n_classes, recipes=pick.pool.recipes)
        rivals = {"plain_ensemble": Ensemble(plain, pick.size), "single_network": Ensemble(plain, 1)}
        rivals |= {name: baseline_of(name, pick, self._manifest) for name in self._manifest.resolved.compare}
        judged = {
            name: self.judge(e) for name, e in rivals.items() if all(map(self._bank.__contains__, e.learners([0])))
        }
        groups, right = self._splits.groups_of(self._splits.test), ours.predicted == self._test_labels
        leads = {
            name: paired_difference(right, rival.predicted == self._test_labels, groups)
            for name, rival in judged.items()
        }
        assert results.best and results.baseline
        conclusion = {
            "best": results.best.model_copy(update=ours.scored.figures()),
            "baseline": results.baseline.model_copy(update=judged["plain_ensemble"].scored.figures()),
            "verdict": Verdict(**dict(leads["plain_ensemble"]), sentence=_sentence(pick, leads["plain_ensemble"])),
            "comparisons": [
                Comparison(name=name, **judged[name].scored.figures(), **dict(leads[name])) for name in judged
            ],
            "confusions": most_confused(ours.predicted, self._test_labels, _CONFUSIONS_KEPT),
        }
        return results.model_copy(update=conclusion)

    def _combination(self, pool: Pool) -> Combination:
        combiner = "log_likelihood" if pool.method in CLASSIC_MODELS else self._manifest.resolved.combiner
        return Combination(
            combiner,
            self._labels,
            self._folds,
            self._n_classes,
            lambda i: self._bank.output(pool.learner(i), "validation"),
        )

    def _outputs(self, ensemble: Ensemble, part: str) -> Iterator[Output]:
        return (self._bank.output(learner, part) for learner in ensemble.learners([0]))

    def _figures(
        self, decoder: Decoder, scores: np.ndarray, labels: np.ndarray, temperature: np.ndarray | float
    ) -> dict[str, float]:
        losses, calibration_error = probability_quality(scores, labels, temperature)
        figures = prediction_scores(decoder.decide(scores), labels, self._n_classes)
        return figures | {"log_loss": float(losses.mean()), "calibration_error": calibration_error}


def _sentence(pick: Ensemble, against_plain: Difference) -> str:
    pool, learners = pick.pool, pick.size
    if pool.method == "plain":
        return f"The pick is the plain ensemble of {learners}: no code that was tried did better on validation rows."
    relation = {"better": "better than", "worse": "worse than", "too close to call": "too close to call against"}
    difference, low, high = (100 * getattr(against_plain, key) for key in ("difference", "low", "high"))
    return (
        f"N={pool.n}, L={learners} is {relation[against_plain.outcome]} the plain ensemble of {learners}: "
        f"{difference:+.2f} points of test accuracy (95% interval {low:+.2f} to {high:+.2f})."
    )
