"""Fits a model's policy and its reference on the run's held-out rows. Nothing is trained."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ecoc_tune.ensemble.combiners import ABSTAIN, row_blocks
from ecoc_tune.ensemble.costs import CostRule, Costs
from ecoc_tune.ensemble.policy import Policy, probability_of
from ecoc_tune.ensemble.promises import (
    CONFIDENCE,
    Answered,
    PrecisionTests,
    rows_for_a_shortlist,
    rows_worth,
    shortlist_threshold,
)
from ecoc_tune.ensemble.reference import Reference
from ecoc_tune.ensemble.scores import Scores
from ecoc_tune.errors import InputError
from ecoc_tune.inputs.costs_file import read_costs
from ecoc_tune.model.predictor import Predictor
from ecoc_tune.runs.results import Candidate
from ecoc_tune.runs.snapshot import RunSnapshot
from ecoc_tune.tasks.candidates import CandidateModels, exported_fold

_MOST_TEST_ROWS_TO_LEAVE_OUT = 0.2  # as a share
_ROUNDING = 1e-6  # a served probability may differ from the banked one by this share
_MORE_TEST_ROWS = "Search again with more rows, or with a larger data.test."


@dataclass(frozen=True)
class PolicyKeys:
    """What the user asks of a policy."""

    precision: float | None = None
    coverage: float | None = None
    costs: Any = None  # a path, a frame or a list of dicts

    def __post_init__(self) -> None:
        for name, share in (("precision", self.precision), ("coverage", self.coverage)):
            if share is not None and not 0 < share < 1:
                raise InputError(f"The {name} should be a share between 0 and 1, such as 0.95; got {share}.")

    @property
    def makes_a_promise(self) -> bool:
        return self.precision is not None or self.coverage is not None


@dataclass(frozen=True)
class _HeldOut:
    """A model's probabilities for labelled rows that it never trained on."""

    scores: Scores
    temperature: float
    decided: np.ndarray  # [m] the combiner's classes
    labels: np.ndarray
    weights: np.ndarray
    groups: np.ndarray
    n_classes: int

    def blocks(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Yields rows with their probabilities [rows, K]."""
        for rows in row_blocks(len(self.labels), self.n_classes):
            yield rows, self.scores[rows].probabilities(self.temperature, self.n_classes)

    def choices(self, policy: Policy) -> tuple[np.ndarray, np.ndarray]:
        """Returns [m] the policy's choices, and their probabilities. That of an abstention is below every threshold."""
        choices = np.empty(len(self.labels), int)
        probabilities = np.empty(len(self.labels))
        for rows, of_classes in self.blocks():
            choices[rows] = policy.choices(self.decided[rows], of_classes)
            probabilities[rows] = probability_of(choices[rows], of_classes)
        return choices, np.where(self.decided == ABSTAIN, -1, probabilities)

    def answered(self, policy: Policy) -> Answered:
        choices, probabilities = self.choices(policy)
        return Answered(probabilities, choices == self.labels, self.weights, self.groups)


class PolicyFitter:
    def __init__(self, run: RunSnapshot, models: CandidateModels, candidate: Candidate, keys: PolicyKeys) -> None:
        """Refuses what cannot be promised. `candidate` is then the one to export."""
        self._run = run
        self._models = models
        self._splits = run.folder.splits()
        self._has_test_rows = run.results.state == "finished" and len(self._splits.test) > 0
        self._statements: list[str] = []
        self.candidate = self._that_can_be_tested(candidate) if keys.makes_a_promise else candidate

        policy = Policy()
        if keys.costs is not None:
            rules = [CostRule(*rule) for rule in read_costs(keys.costs, run.manifest.classes)]
            policy = self._with_costs(Costs.of(rules, len(run.manifest.classes)))
        if keys.precision is not None:
            policy = self._with_precision(policy, keys.precision)
        if keys.coverage is not None:
            policy = self._with_coverage(policy, keys.coverage)
        if keys.makes_a_promise:
            self._statements.append(self._assumption())
        self._policy = policy.model_copy(update={"statements": self._statements})

    def applied_to(self, predictor: Predictor) -> Predictor:
        predictor.description.policy = self._policy
        predictor.description.reference = self._reference()
        return predictor

    def _that_can_be_tested(self, candidate: Candidate) -> Candidate:
        """A promise is about the exported weights, so those must be strangers to the rows that certify it."""
        if self._run.results.state != "finished":
            raise InputError(f"A promise waits until the pick is final, and this run is {self._run.results.state}.")
        if not self._has_test_rows:
            raise InputError("A promise needs test rows, and this run kept none. Search again with data.test above 0.")
        is_known = self._splits.known_to_the_refit_only(self._splits.test)
        if candidate.refit and is_known.mean() > _MOST_TEST_ROWS_TO_LEAVE_OUT:
            self._statements.append(
                "The refit trained on relatives of the test rows, so the model has the learners from before the refit."
            )
            return candidate.model_copy(update={"refit": False})
        return candidate

    def _with_costs(self, costs: Costs) -> Policy:
        policy = Policy(costs=costs)
        part = "test" if self._has_test_rows and self._is_a_stranger().any() else "validation"
        rows = self._held_out(part)
        figures = []
        for own in (policy, Policy()):
            choices, _ = rows.choices(own)
            figures.append(np.average(costs.of_answers(rows.labels, choices), weights=rows.weights))
            figures.append(np.average(choices == rows.labels, weights=rows.weights))
        self._statements.append(
            f"It gives the answer of least expected cost. On {len(rows.labels):,} {part} rows, "
            "the mean cost is {:.4g} at an accuracy of {:.2%}; without the costs it is {:.4g}, at {:.2%}.".format(
                *figures
            )
        )
        return policy

    def _with_precision(self, policy: Policy, precision: float) -> Policy:
        certifying = self._held_out("test").answered(policy)
        tests = PrecisionTests(self._held_out("validation").answered(policy), certifying)
        threshold = tests.threshold_for(precision)
        if threshold is None:
            raise InputError(_why_no_precision(tests, precision, certifying))
        _, share_right = certifying.at(threshold)
        when = (
            f"It answers where its answer has a probability of {threshold:.4f} or more"
            if threshold
            else "It answers every row"
        )
        self._statements.append(
            f"With {CONFIDENCE:.0%} confidence, at least {100 * precision:g}% of its answers are right. {when}. "
            f"It answered {certifying.share_at(threshold):.1%} of {len(certifying.is_right):,} test rows, "
            f"and {share_right:.2%} of those rightly."
        )
        return policy.model_copy(update={"precision": precision, "least_probability": threshold})

    def _with_coverage(self, policy: Policy, coverage: float) -> Policy:
        rows = self._held_out("test")
        is_known = rows.labels < rows.n_classes
        of_the_truth = np.zeros(len(rows.labels))
        for block, probabilities in rows.blocks():
            true = probability_of(rows.labels[block] * is_known[block], probabilities) * is_known[block]
            of_the_truth[block] = np.where(true >= probabilities.max(axis=1), 1, true)  # the likeliest is always listed

        threshold = shortlist_threshold(of_the_truth, rows.weights, rows.groups, coverage)
        if threshold is None:
            raise InputError(
                f"A coverage of {coverage:g} needs {rows_for_a_shortlist(coverage):,} independent test rows, and this "
                f"run's are worth {rows_worth(rows.weights, rows.groups):,.0f}. {_MORE_TEST_ROWS}"
            )
        if threshold == 0:
            raise InputError(
                f"No short list can have a coverage of {coverage:g}: too many test rows are of unknown classes."
            )
        # The rows that a person gets are the hard ones, so their lists must keep the promise too.
        is_left = rows.choices(policy)[1] < policy.least_probability
        for_the_rest = None
        if is_left.any():
            for_the_rest = shortlist_threshold(
                of_the_truth[is_left], rows.weights[is_left], rows.groups[is_left], coverage
            )
        least = min(threshold, for_the_rest or 1) * (1 - _ROUNDING)
        policy = policy.model_copy(update={"coverage": coverage, "least_in_a_shortlist": least})

        sizes = np.concatenate(
            [policy.is_in_shortlist(probabilities).sum(axis=1) for _, probabilities in rows.blocks()]
        )
        also = ", also among the rows that it leaves unanswered" if for_the_rest else ""
        self._statements.append(
            f"On average, a row's short list holds the true class at least {100 * coverage:g}% of the time{also}. "
            f"On the test rows, the lists have {sizes.mean():.2f} classes on average."
        )
        return policy

    def _assumption(self) -> str:
        rows = self._held_out("test")
        worth = rows_worth(rows.weights, rows.groups)
        counted = "" if round(worth) == len(rows.labels) else f", which count as {worth:,.0f} independent ones"
        return (
            f"A promise assumes that new rows are drawn like the {len(rows.labels):,} test rows{counted}. "
            "`ecoc-tune drift` checks that."
        )

    def _reference(self) -> Reference:
        evaluated = self._models.evaluate(self.candidate) if self._has_test_rows else None
        evaluator = self._models.evaluator
        if evaluated and evaluated.on_test:
            predictions, rows = evaluated.on_test, self._splits.test
            classes = np.concatenate([evaluated.on_validation.classes, predictions.classes])
        else:
            predictions = evaluator.validation_predictions(evaluator.fit(self._models.mix(self.candidate), 0))
            rows, classes = evaluator.validation.rows, predictions.classes
        worth = rows_worth(np.ones(len(rows)), self._groups_of(rows))
        counts = np.bincount(classes[classes != ABSTAIN], minlength=len(self._run.manifest.classes))
        return Reference.of(predictions.confidence, predictions.is_likeliest, worth, counts)

    def _is_a_stranger(self) -> np.ndarray:
        """Returns which test rows have no relative that only the exported learners trained on."""
        return ~(self._splits.known_to_the_refit_only(self._splits.test) & self.candidate.refit)

    def _held_out(self, part: str) -> _HeldOut:
        evaluator = self._models.evaluator
        mix = self._models.mix(self.candidate)
        fold = exported_fold(self.candidate)
        fitted = evaluator.fit(mix, fold)
        scores, rows = fitted.scores, evaluator.validation.rows
        if part == "test":
            is_used = self._is_a_stranger()
            scores, rows = evaluator.held_out_scores(mix, fitted, fold, part)[is_used], self._splits.test[is_used]
        weights = self._splits.weights_of(rows)
        return _HeldOut(
            scores,
            fitted.temperature,
            scores.classes_at(fitted.decide(scores)),
            self._splits.labels[rows],
            np.ones(len(rows)) if weights is None else weights,
            self._groups_of(rows),
            len(self._run.manifest.classes),
        )

    def _groups_of(self, rows: np.ndarray) -> np.ndarray:
        groups = self._splits.groups_of(rows)
        return np.arange(len(rows)) if groups is None else np.unique(groups, return_inverse=True)[1]


def _why_no_precision(tests: PrecisionTests, precision: float, certifying: Answered) -> str:
    worth, _ = certifying.at(0)
    if needed := tests.rows_needed(precision):
        cause = (
            f"A precision of {precision:g} needs about {needed:,} independent test rows, "
            f"and this run's are worth {worth:,.0f}. {_MORE_TEST_ROWS}"
        )
    else:
        cause = (
            f"A precision of {precision:g} cannot be promised: even the surest answers are right less often than that."
        )
    highest = tests.highest_precision(below=precision)
    return f"{cause} It could promise {highest:g} now." if highest else cause
