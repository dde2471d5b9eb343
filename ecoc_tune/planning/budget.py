"""Holds a search to its trainings and its time."""

from ecoc_tune.errors import InputError
from ecoc_tune.planning.sampler import ForecastSampler
from ecoc_tune.spec.schema import Budget
from ecoc_tune.storage.bank import Bank

# Handing, packing and scoring around each learner, beside its own training time.
_OVERHEAD = 1.15


class SearchBudget:
    def __init__(self, budget: Budget, sampler: ForecastSampler, bank: Bank) -> None:
        assert budget.trainings
        self._budget, self._sampler = budget, sampler
        self.slots = 1  # trials that run at once
        entries = [entry for pool in bank.entries.values() for entry in pool.values()]
        self._timed, self._seconds = len(entries), sum(entry.seconds for entry in entries)
        # Learners of earlier spaces have been paid for; those that `compare` trained are free.
        in_plan = sum(index < length for pool, length in sampler.planned.items() for index in bank.of(pool))
        self._outside = bank.searched() - in_plan
        self._trainings = sampler.trainings = budget.trainings - self._outside
        self._short_of_time = False
        needed = sampler.least_cost()
        if needed > max(self._trainings, sum(sampler.planned.values())):
            raise InputError(
                f"budget.trainings should be at least {needed + self._outside}, for the smallest point of "
                f"the space and its baseline; got {budget.trainings}."
            )

    def note(self, seconds: float) -> None:
        self._timed += 1
        self._seconds += seconds

    def unplanned(self) -> int:
        """How many more learners the search may still ask for."""
        most = min(self._sampler.trainings, sum(self._sampler.longest.values()))
        return max(most - sum(self._sampler.planned.values()), 0)

    def seconds_for(self, learners: int) -> float | None:
        return learners * _OVERHEAD * self._seconds / self._timed / self.slots if self._timed else None

    def allows_asking(self, seconds_used: float, unfinished: int) -> bool:
        sampler = self._sampler
        if self._budget.time is not None:
            each = self.seconds_for(1)
            time_left = self._budget.time - seconds_used
            planned = sum(sampler.planned.values())
            in_time = planned - unfinished + int(time_left / each) if each else self._trainings * (time_left > 0)
            self._short_of_time = in_time < self._trainings
            sampler.trainings = min(self._trainings, in_time)
        # On a large cluster, the whole budget could otherwise be spent before any result is in.
        if unfinished and not sampler.covers_grid and unfinished >= max(sampler.trainings / 3, 2 * min(self.slots, 8)):
            return False
        return sampler.next_point() is not None

    def why_it_ended(self, *, has_failures: bool) -> str:
        if self._sampler.is_exhausted:
            return (
                "every point that could be trained is scored" if has_failures else "every point of the space is scored"
            )
        if self._sampler.is_settled:
            return "no other N is forecast to beat the leader"
        if self._short_of_time:
            return f"the time budget of {self._budget.time:g} s is used up"
        return f"the budget of {self._budget.trainings} trainings is used up"
