"""How fast learners are being trained."""

import statistics
import time
from collections import defaultdict
from collections.abc import Collection

from ecoc_tune.runs.bank import Bank

_OVERHEAD = 1.15  # for sending, banking and scoring a learner, beside training it


class Pace:
    def __init__(self, bank: Bank | None = None) -> None:
        self.slots = 1  # trials that run at once
        self._seconds_by_recipe: dict[str, list[float]] = defaultdict(list)
        self._arrival_times: list[float] = []  # in this invocation
        for learner, entry in bank.entries.items() if bank else []:
            self._seconds_by_recipe[learner.recipe].append(entry.seconds)

    def record(self, recipe: str, seconds: float) -> None:
        self._seconds_by_recipe[recipe].append(seconds)
        self._arrival_times.append(time.monotonic())

    def slowest_recipes(self) -> list[str]:
        """Returns the name of the slowest recipe in a list, which is empty until a learner is trained."""
        by_speed = sorted(self._seconds_by_recipe, key=lambda name: statistics.fmean(self._seconds_by_recipe[name]))
        return by_speed[-1:]

    def seconds_each(self, recipes: Collection[str] | None) -> float | None:
        """Returns the mean time of a learner over these recipes, or over all. None if none has been trained."""
        means = [
            statistics.fmean(seconds)
            for name, seconds in self._seconds_by_recipe.items()
            if recipes is None or name in recipes
        ]
        return statistics.fmean(means) if means else None

    def seconds_for(self, learners: int, recipes: Collection[str] | None) -> float | None:
        """Returns the time on the clock that this many more learners would take."""
        each = self.seconds_each(recipes)
        return None if each is None else learners * each * _OVERHEAD / self.slots

    def forecast(self, learners: int, recipes: Collection[str] | None) -> float | None:
        """As `seconds_for`, but no less than the clock suggests: with many classes, scoring outlasts training."""
        by_training = self.seconds_for(learners, recipes)
        if by_training is None or len(self._arrival_times) < 2:
            return by_training
        between_arrivals = (self._arrival_times[-1] - self._arrival_times[0]) / (len(self._arrival_times) - 1)
        return max(by_training, learners * between_arrivals)
