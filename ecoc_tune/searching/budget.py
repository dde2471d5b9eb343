"""All the arithmetic of a search's budget: what a search costs, and what the budget allows as the search goes on.

A small budget pays first for one candidate, then for its refit, then for one code, and only then for more recipes
and folds. A large one buys more learners and more recipes.
"""

import dataclasses
import math
import time
from collections.abc import Collection
from dataclasses import dataclass

from ecoc_tune.errors import InputError, counted
from ecoc_tune.runs.bank import Bank
from ecoc_tune.searching.forecast import Allowance, Ending
from ecoc_tune.searching.grid import POOLS_TO_TRY, Grid
from ecoc_tune.searching.pace import Pace
from ecoc_tune.searching.recipe_space import MOST_VARIED_RECIPES, RecipeSpace
from ecoc_tune.space.keys import Budget, SearchSpace

MOST_DEFAULT_LEARNERS = 100  # the L that a large budget can grow to
# Beside the plain pool, as a multiple of the largest L: enough to try each pool and to finish the two most promising.
DEFAULT_TRAININGS_PER_LEARNER = 2.5
_RECIPES_SHARE = 0.5
_REFIT_OVERRUN = 0.25  # of budget.time; the refit is worth more than keeping to an estimate


@dataclass(frozen=True)
class SearchCosts:
    """What the parts of a search cost, in trainings."""

    grid: Grid
    folds: int
    refit: bool
    trains_whole_grid: bool
    recipe_space: RecipeSpace | None
    makes_a_mix: bool = False

    @staticmethod
    def of(space: SearchSpace, grid: Grid, folds: int, recipe_space: RecipeSpace | None) -> "SearchCosts":
        return SearchCosts(
            grid, folds, space.refit is not False, space.strategy == "grid", recipe_space, space.makes_a_mix
        )

    def of_refit(self, learners: int) -> int:
        """Returns the cost of training the pick and its baseline again on all the rows."""
        return (2 if self.makes_a_mix else min(self.grid.pools, 2)) * learners if self.refit else 0

    def of_recipes(self, count: int) -> int:
        """Returns the cost of a first learner for each recipe."""
        networks_in_a_recipe = self.recipe_space.most_networks if self.recipe_space else 0
        return count * networks_in_a_recipe * self.folds

    def of_one_candidate(self) -> int:
        return self.grid.least_cost * self.folds

    def of_essentials(self) -> int:
        """Returns the cost of the shortest code, the plain ensemble beside it, and the refit."""
        shortest_codes = [sizes[0] for n, sizes in self.grid.sizes.items() if n != self.grid.n_classes]
        learners = min(shortest_codes, default=self.grid.least_cost)
        return min(self.grid.pools, 2) * learners * self.folds + self.of_refit(learners)

    def of_default_search(self, most_learners: int) -> int:
        in_a_fold = self.grid.pools * most_learners
        if not self.trains_whole_grid:
            in_a_fold = min(in_a_fold, math.ceil(DEFAULT_TRAININGS_PER_LEARNER * most_learners) + most_learners)
        recipes = self.of_recipes(self.recipe_space.size) if self.recipe_space else 0
        return recipes + in_a_fold * self.folds + self.of_refit(most_learners)

    def default_trainings(self, budget: Budget) -> int:
        """Returns `budget.trainings` where the user set none. A time limit may leave room for varied recipes."""
        trainings = self.of_default_search(self.grid.most_learners)
        if budget.time and self.varies_presets:
            trainings += self.of_recipes(MOST_VARIED_RECIPES)
        return trainings

    def most_trainings(self, trainings: int) -> int:
        """Returns how many of these trainings a search could use."""
        recipes = 0
        if self.recipe_space:
            recipes = self.recipe_space.size + (MOST_VARIED_RECIPES if self.varies_presets else 0)
        pools = trainings if self.makes_a_mix else self.grid.whole_cost * self.folds
        return min(trainings, self.of_recipes(recipes) + pools + self.of_refit(self.grid.most_learners))

    def folds_within(self, trainings: float) -> int:
        """Returns the most folds in which the default search of this grid fits, and at least one."""
        for folds in range(self.folds, 1, -1):
            if dataclasses.replace(self, folds=folds).of_default_search(self.grid.most_learners) <= trainings:
                return folds
        return 1

    def learners_within(self, budget: Budget) -> int:
        """Returns the largest L for this budget, which is never below the grid's own."""
        usual = self.grid.most_learners
        if budget.trainings is None:  # with a time limit, the pace of training decides as the search goes on
            return MOST_DEFAULT_LEARNERS if budget.time else usual
        surplus = budget.trainings - self.of_default_search(usual)
        available = budget.trainings - (_RECIPES_SHARE * surplus if self.varies_presets else 0)
        larger = range(usual + 1, MOST_DEFAULT_LEARNERS + 1)
        return max((size for size in larger if self.of_default_search(size) <= available), default=usual)

    def require_one_candidate(self, trainings: int, needed: int) -> None:
        if needed > trainings:
            in_folds = f" in {self.folds} folds" if self.folds > 1 else ""
            raise InputError(
                f"budget.trainings should be at least {needed}, for the smallest point of the space and its "
                f"baseline{in_folds}; got {trainings}."
            )

    @property
    def varies_presets(self) -> bool:
        return self.recipe_space is not None and self.recipe_space.draw_varied is not None


class SearchBudget:
    """What a running search may still spend. Time is counted as the trainings that fit in it at the current pace."""

    def __init__(
        self, given: Budget, trainings: int, costs: SearchCosts, usual_learners: int, bank: Bank, seconds_before: float
    ) -> None:
        """`given` is the user's, and `trainings` its limit or the default one. `usual_learners` is the default's L."""
        self.trainings = trainings
        self.costs = costs
        self.pace = Pace(bank)
        self._given = given
        self._usual_learners = usual_learners
        self._bank = bank
        self._started_at = time.monotonic() - seconds_before

    @property
    def seconds_spent(self) -> float:
        return time.monotonic() - self._started_at

    @property
    def is_out_of_time(self) -> bool:
        return self._given.time is not None and self.seconds_spent >= self._given.time

    @property
    def is_set_by_user(self) -> bool:
        return self._given != Budget()

    def most_packs_at_once(self, pack_size: int) -> int:
        """Returns roughly how many would run together, on a cluster with room for any number."""
        return max(self.trainings // POOLS_TO_TRY // pack_size, 2)

    def use_folds(self, folds: int) -> None:
        self.costs = dataclasses.replace(self.costs, folds=folds)

    def folds_within_time(self, most_folds: int) -> int:
        usual_grid = self.costs.grid.up_to(self._usual_learners)
        usual_costs = dataclasses.replace(self.costs, grid=usual_grid, folds=most_folds)
        return usual_costs.folds_within(self._user_limit(self.pace.slowest_recipes()))

    def allows_recipes(self, count: int, already_banked: int) -> bool:
        """Returns whether this many recipes may be tried. Of the bank's learners, `already_banked` are for them."""
        spent_elsewhere = self._bank.searched() - already_banked
        spare = self._user_limit(self.pace.slowest_recipes()) - spent_elsewhere - self.costs.of_essentials()
        return self.costs.of_recipes(count) <= _RECIPES_SHARE * spare

    def allows_varied_recipes(self, count: int) -> bool:
        """Returns whether this many recipes round the presets fit in their share of what the default search leaves."""
        assert self.costs.recipe_space
        if not self.is_set_by_user or count > MOST_VARIED_RECIPES:
            return False
        limit = min(self.trainings, self._user_limit(None))
        if self.costs.makes_a_mix:  # the other share is left for the race to make use of them
            return self._bank.searched() + self.costs.folds <= _RECIPES_SHARE * limit
        surplus = limit - self.costs.of_default_search(self._usual_learners)
        presets = self.costs.recipe_space.size
        cost = self.costs.of_recipes(presets + count) - self.costs.of_recipes(presets)
        # Earlier invocations may have spent the budget on pools, and the new recipes need pools of their own.
        is_left = self._bank.searched() + self.costs.of_default_search(self._usual_learners) <= limit
        return is_left and cost <= _RECIPES_SHARE * surplus

    def allows_a_round(self, trainings: int, seconds: float) -> bool:
        """Returns whether a race may add so many trainings, which take so many seconds on one worker."""
        ends_at = self.seconds_spent + seconds / self.pace.slots
        return self._bank.searched() + trainings <= self.trainings and ends_at <= (self._given.time or math.inf)

    def why_a_race_was_cut_short(self) -> str:
        if self._given.time and not self._given.trainings:
            return f"the time budget of {self._given.time:g} s is used up"
        return (
            "the budget is used up"
            if self._given.time
            else f"the budget of {counted(self.trainings, 'training')} is used up"
        )

    def for_pools(self, grid: Grid, recipes: Collection[str], spent_elsewhere: int, pack_size: int) -> Allowance:
        """Returns what is left for the pools of these recipes, once the refit is reserved."""
        folds = self.costs.folds
        available = self.trainings - spent_elsewhere
        if self.pace.seconds_each(recipes) is not None:
            available = int(min(available, self._user_limit(recipes) - spent_elsewhere))
        elif self.is_out_of_time:
            available = 0

        def allowance(refit: int, longest_code: int, longest_plain: int) -> Allowance:
            longest = dict.fromkeys(grid.sizes, longest_code) | {grid.n_classes: longest_plain}
            in_a_fold = (available - refit) // folds
            return Allowance(in_a_fold, longest, max(pack_size // folds, 1), self._given.trainings is None)

        if self.costs.refit:
            # The largest L that pays for its refit and several pools. Failing that, a code and the plain pool.
            for pools in (POOLS_TO_TRY, 2):
                for size in reversed(grid.sizes_with_a_code() or grid.sizes[grid.n_classes]):
                    refit = self.costs.of_refit(size)
                    if min(grid.pools, pools) * size * folds + refit <= available:
                        return allowance(refit, size, size)
            # Failing that, the plain pool alone.
            for size in reversed(grid.sizes.get(grid.n_classes, [])):
                if size * folds + size <= available:
                    return allowance(size, 0, size)
        return allowance(0, grid.most_learners, grid.most_learners)

    def why_no_refit(self, trainings: int, recipes: Collection[str], *, has_begun: bool) -> str | None:
        """Returns None if a refit that still needs this many trainings may go ahead."""
        needed = self._bank.searched() + trainings
        if trainings and self._given.trainings and needed > self._given.trainings:
            return f"it needs budget.trainings of {needed}"
        if self._given.time and trainings and (self.is_out_of_time or not has_begun):
            ends_at = self.seconds_spent + (self.pace.seconds_for(trainings, recipes) or 0)
            if ends_at > (1 + _REFIT_OVERRUN) * self._given.time:
                return "budget.time is used up"
        return None

    def why_it_ended(self, ending: Ending, recipes: Collection[str]) -> str:
        if ending == "exhausted":
            return "every point of the space is scored"
        if ending == "settled":
            return "no other N is forecast to beat the leader by a measurable margin"
        if ending == "repeating":
            return "the sampler proposes no new point that the budget can pay for"
        if self._given.time and self._user_limit(recipes) < self.trainings:
            return f"the time budget of {self._given.time:g} s is used up"
        return f"the budget of {counted(self.trainings, 'training')} is used up"

    def _user_limit(self, recipes: Collection[str] | None) -> float:
        """Returns the trainings in all, the banked ones included, that the user's own limits allow."""
        limit = self._given.trainings or math.inf
        if self._given.time is None:
            return limit
        seconds_left = max(self._given.time - self.seconds_spent, 0)
        seconds_each = self.pace.seconds_for(1, recipes)
        still_possible = int(seconds_left / seconds_each) if seconds_each else 0
        return min(limit, self._bank.searched() + still_possible)
