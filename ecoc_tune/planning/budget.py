"""Turns a budget of trainings and time into the learners that the pools may have."""

from dataclasses import dataclass

from ecoc_tune.planning.strategies import Ending
from ecoc_tune.spec.schema import Budget

# Handing, packing and scoring around each learner, beside its own training time.
_OVERHEAD = 1.15


@dataclass
class Pace:
    """How fast learners have come so far."""

    learners: int
    seconds: float
    slots: int = 1  # trials that run at once

    def seconds_for(self, learners: int) -> float | None:
        return learners * _OVERHEAD * self.seconds / self.learners / self.slots if self.learners else None

    def learners_within(self, seconds: float, *, if_unknown: int) -> int:
        each = self.seconds_for(1)
        return int(seconds / each) if each else if_unknown * (seconds > 0)


def why_it_ended(ending: Ending, budget: Budget, *, short_of_time: bool, has_failures: bool) -> str:
    if ending == "exhausted":
        return "every point that could be trained is scored" if has_failures else "every point of the space is scored"
    if ending == "settled":
        return "no other N is forecast to beat the leader"
    if short_of_time:
        return f"the time budget of {budget.time:g} s is used up"
    return f"the budget of {budget.trainings} trainings is used up"
