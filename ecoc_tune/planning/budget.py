"""How a budget is shared among recipes, folds, pools and the refit."""

import time
from dataclasses import dataclass, field

from ecoc_tune.planning.grid import LEAST_LOOKS, Grid
from ecoc_tune.planning.strategies import Ending
from ecoc_tune.spec.schema import Budget

# Handing, packing and scoring around each learner, beside its own training time.
_OVERHEAD = 1.15
RECIPES_SHARE = 0.5  # of what one candidate and its baseline leave


@dataclass
class Pace:
    """How fast learners have come so far."""

    learners: int
    seconds: float
    slots: int = 1  # trials that run at once
    arrivals: list[float] = field(default_factory=list)  # in this invocation, by the clock

    def note(self, seconds: float) -> None:
        self.learners, self.seconds = self.learners + 1, self.seconds + seconds
        self.arrivals.append(time.monotonic())

    def forecast(self, learners: int) -> float | None:
        """With many classes, banking and scoring take longer than training, and only the clock shows that."""
        if (by_training := self.seconds_for(learners)) is None or len(self.arrivals) < 2:
            return by_training
        return max(by_training, learners * (self.arrivals[-1] - self.arrivals[0]) / (len(self.arrivals) - 1))

    def seconds_for(self, learners: int) -> float | None:
        return learners * _OVERHEAD * self.seconds / self.learners / self.slots if self.learners else None

    def learners_within(self, seconds: float, *, if_unknown: int) -> int:
        each = self.seconds_for(1)
        return int(seconds / each) if each else if_unknown * (seconds > 0)


def refit_cost(grid: Grid, learners: int) -> int:
    """Of a pick and its baseline."""
    return min(grid.pools, 2) * learners


def share_for_pools(grid: Grid, trainings: int, folds: int, *, refit: bool) -> tuple[int, int]:
    """The learners that the pools may have in each fold, and the largest L whose refit is then paid for.

    A refit is worth more than the last few learners, and less than a look at other values of N.
    """
    sizes = sorted({size for own in grid.sizes.values() for size in own}, reverse=True) if refit else []
    for size in sizes:
        left = (trainings - refit_cost(grid, size)) // folds
        if left >= min(grid.pools, LEAST_LOOKS) * size:
            return left, size
    return trainings // folds, grid.most_learners


def why_it_ended(ending: Ending, budget: Budget, *, short_of_time: bool, has_failures: bool) -> str:
    if ending == "exhausted":
        return "every point that could be trained is scored" if has_failures else "every point of the space is scored"
    if ending == "settled":
        return "no other N is forecast to beat the leader"
    if short_of_time:
        return f"the time budget of {budget.time:g} s is used up"
    return f"the budget of {budget.trainings} trainings is used up"
