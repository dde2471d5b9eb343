"""The policy: what turns a model's probabilities into answers."""

import numpy as np
from pydantic import BaseModel

from ecoc_tune.ensemble.combiners import ABSTAIN
from ecoc_tune.ensemble.costs import Costs


class Policy(BaseModel):
    """With nothing set, the combiner's answers stand."""

    costs: Costs | None = None
    precision: float | None = None  # that is promised
    least_probability: float = 0.0  # of an answer; it keeps that promise
    coverage: float | None = None  # that is promised
    least_in_a_shortlist: float | None = None  # the probability that keeps that promise
    statements: list[str] = []  # what it promises and assumes, and what it gave on held-out rows

    def choices(self, decided: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        """Returns [m] the class that each row would get if it had to be answered. `decided` are the combiner's."""
        if self.costs:
            return self.costs.cheapest_answers(probabilities)
        return np.where(decided == ABSTAIN, probabilities.argmax(axis=1), decided) if decided.min() < 0 else decided

    def answers(self, decided: np.ndarray, choices: np.ndarray, probabilities: np.ndarray, least: float) -> np.ndarray:
        """Returns [m] the choices, with ABSTAIN where one is less likely than the policy or the caller allows."""
        answers = np.where(decided == ABSTAIN, ABSTAIN, choices)
        if least := max(least, self.least_probability):
            answers[probability_of(choices, probabilities) < least] = ABSTAIN
        return answers

    def is_in_shortlist(self, probabilities: np.ndarray) -> np.ndarray:
        """Returns [m, K]. The likeliest class is always in."""
        assert self.least_in_a_shortlist is not None
        return probabilities >= np.minimum(self.least_in_a_shortlist, probabilities.max(axis=1, keepdims=True))

    def shortlists(self, probabilities: np.ndarray) -> list[np.ndarray]:
        """Returns each row's class numbers, the likeliest first."""
        listed = map(np.flatnonzero, self.is_in_shortlist(probabilities))
        return [own[np.argsort(-row[own], kind="stable")] for own, row in zip(listed, probabilities, strict=True)]


def probability_of(classes: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Returns [m] that of one class in each row."""
    return probabilities[np.arange(len(classes)), classes]
