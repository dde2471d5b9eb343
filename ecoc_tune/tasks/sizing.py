"""The defaults that depend on the size of the data, the cost of a learner and the user's budget."""

import math
from dataclasses import dataclass

from ecoc_tune.encoders.image import has_photo_features
from ecoc_tune.ensemble.scoring import scoring_for
from ecoc_tune.errors import InputError
from ecoc_tune.inputs.blocks import VALUES, slots_in
from ecoc_tune.inputs.splits import Splits
from ecoc_tune.learners.recipe import Cost, Problem, Recipe
from ecoc_tune.runs.folder import Manifest
from ecoc_tune.searching.budget import SearchCosts
from ecoc_tune.searching.grid import Grid, check_grid, default_grid
from ecoc_tune.searching.recipe_space import RecipeSpace
from ecoc_tune.space.keys import GridKeys, Range, SearchSpace, has_many_classes, values_of, values_of_n
from ecoc_tune.tasks.resuming import StoredRun

_SECONDS_IN_A_SEARCH = 500  # what the default L of the default recipes aims at
_MOST_TERM_BYTES = 80e6  # in an ensemble of the default size
_MOST_FOLDS_AT_UNKNOWN_COST = 3
_ROWS_FOR_ONE_FOLD_OF_IMAGES = 1000
_MOST_LEARNERS_ON_PHOTOS = 8
_MOST_LEARNERS_OF_A_MEMBER = 32
_USUAL_LEARNERS_OF_A_MEMBER = 2
_LARGEST_PACK_OF_A_MIX = 40
# With many terms or classes, codes have rarely won, so the default search gives them only a brief look.
_SECONDS_FOR_A_BRIEF_LOOK = 0.4  # of one learner in all folds; quicker ones get the usual search
_SECONDS_IN_A_BRIEF_SEARCH = 30
_FEW_VALIDATION_ROWS = 0.02  # a refit would add so few rows that it is not worth training everything again


@dataclass(frozen=True)
class SizedSearch:
    space: SearchSpace  # with its defaults filled in
    grid: Grid
    usual_learners: int  # the largest L before the user's budget raised it


class SearchSizer:
    def __init__(
        self,
        space: SearchSpace,
        splits: Splits,
        problem: Problem,
        recipes: list[Recipe],
        recipe_space: RecipeSpace | None,
    ) -> None:
        self._space = space
        self._splits = splits
        self._n_classes = problem.n_classes
        self._recipe_space = recipe_space
        self._has_many_classes = has_many_classes(problem.n_classes)
        self._has_terms = any(slot.has_terms for slot in slots_in(problem.layouts.get(VALUES)))
        self._folds = len(splits.folds)
        self._races_on_photos = recipe_space is not None and has_photo_features(problem.layouts)
        self._costs = [recipe.cost(problem) for recipe in recipes]
        self._term_weights = max(cost.term_weights for cost in self._costs)
        known_seconds = [cost.seconds for cost in self._costs if cost.seconds is not None]
        self._seconds_for_a_learner = max(known_seconds) if len(known_seconds) == len(recipes) else None

    def affordable_folds(self) -> int:
        """Returns the data's own number of folds, or fewer where budget.trainings could not pay for a whole search.

        What a time budget can pay for is known only once a learner has been timed.
        """
        folds = self._folds if self._seconds_for_a_learner else min(self._folds, _MOST_FOLDS_AT_UNKNOWN_COST)
        if self._races_on_photos and len(self._splits.fitting) >= _ROWS_FOR_ONE_FOLD_OF_IMAGES:
            return 1
        grid = self._grid(self._default_points())
        if not grid.sizes:  # the space is refused later
            return folds
        if self._space.makes_a_mix:
            grid = grid.up_to(_USUAL_LEARNERS_OF_A_MEMBER)
        costs = SearchCosts.of(self._space, grid, folds, self._recipe_space)
        return costs.folds_within(self._space.budget.trainings or math.inf)

    def with_defaults(self, stored: StoredRun | None) -> SizedSearch:
        """Fills in the folds, the refit, the points, the budget and the pack size. A run keeps those that it had."""
        space = self._space
        splits = self._splits
        adds_little = len(splits.training(None)) - len(splits.train) < _FEW_VALIDATION_ROWS * len(splits.train)
        refit = space.refit if space.refit is not None else not (adds_little and self._has_many_classes)
        if stored and space.refit is None and stored.manifest.given.refit is None:
            refit = bool(stored.manifest.resolved.refit)
        data = space.data.model_copy(update={"folds": self._folds})
        space = space.model_copy(update={"refit": refit, "mix": space.makes_a_mix, "data": data})

        if stored and "diversity" not in self._space.model_fields_set:
            space = space.model_copy(update={"diversity": stored.manifest.resolved.diversity})
        if stored and stored.manifest.given.score == space.score:
            space = _with_rules_of_the_pick(space, stored.manifest)

        same_space = stored.manifest if stored and self._has_same_points(stored.manifest) else None
        points = same_space.resolved.grid if same_space else self._default_points()
        grid = self._grid(points)
        self._require_members_that_work(grid)
        check_grid(grid, space.model_copy(update={"grid": points}), space.grid)
        usual_learners = (same_space and same_space.usual_learners) or grid.most_learners
        has_same_budget = same_space is not None and same_space.given.budget == space.budget
        if space.grid.learners is None and not space.members and not has_same_budget:
            points = self._with_more_learners(space, points, grid.up_to(usual_learners))
            grid = self._grid(points)

        trainings = space.budget.trainings
        if trainings is None and same_space and has_same_budget:
            trainings = same_space.resolved.budget.trainings
        elif trainings is None:
            trainings = SearchCosts.of(space, grid, self._folds, self._recipe_space).default_trainings(space.budget)
            # A pinned mix trains each member, and one plain learner of its recipe, in every fold. Its baseline follows.
            pinned = sum(member.learners + 1 for member in space.members or [])
            trainings = max(trainings, pinned * (self._folds + 3))
            if same_space and same_space.given.budget.trainings is None:
                trainings = max(trainings, same_space.resolved.budget.trainings or 0)
            elif stored:  # each new space has an allowance of its own
                trainings += stored.bank.searched()

        pack = space.resources.pack or (stored and stored.manifest.resolved.resources.pack) or self._default_pack_size()
        filled = {
            "grid": points,
            "budget": space.budget.model_copy(update={"trainings": trainings}),
            "resources": space.resources.model_copy(update={"pack": pack}),
        }
        return SizedSearch(space.model_copy(update=filled), grid, usual_learners)

    def _has_same_points(self, stored: Manifest) -> bool:
        before = stored.given
        now = self._space
        if stored.makes_a_mix != now.makes_a_mix:
            return False
        return (before.grid, before.members, before.strategy, before.limit) == (
            now.grid,
            now.members,
            now.strategy,
            now.limit,
        )

    def _grid(self, points: GridKeys) -> Grid:
        return Grid.of(self._space.model_copy(update={"grid": points}), self._n_classes)

    def _with_more_learners(self, space: SearchSpace, points: GridKeys, usual_grid: Grid) -> GridKeys:
        """L grows with the user's budget. The values of N stay, so a larger budget extends the same pools."""
        assert points.learners
        sizes = values_of(points.learners)
        most = SearchCosts.of(space, usual_grid, self._folds, self._recipe_space).learners_within(space.budget)
        return points.model_copy(update={"learners": Range(low=sizes[0], high=max(most, sizes[-1]))})

    def _points_of_a_mix(self) -> GridKeys:
        """Every L from one is a point, since the race starts each recipe with a single learner."""
        given = self._space.grid
        if members := self._space.members:
            ns = {self._n_classes, *(member.groups(self._n_classes) for member in members)}
            return GridKeys(
                n=sorted(ns), learners=Range(low=1, high=max(member.learners for member in members)), code=given.code
            )
        is_brief = self._has_many_classes or (self._has_terms and self._is_brief())
        most = self._learners_of_a_brief_search() if self._has_many_classes else _MOST_LEARNERS_OF_A_MEMBER
        points = default_grid(given, self._n_classes, most, tries_one_code=is_brief)
        assert points.n
        assert points.learners
        ns = {self._n_classes, *values_of_n(points.n, self._n_classes)}
        return GridKeys(n=sorted(ns), learners=Range(low=1, high=values_of(points.learners)[-1]), code=given.code)

    def _require_members_that_work(self, grid: Grid) -> None:
        if len(self._space.members or []) > 1:
            scoring_for(self._n_classes).require_every_score("A mix of several members", "Keep one.")
        for number, member in enumerate(self._space.members or [], 1):
            n = member.groups(self._n_classes)
            if member.learners not in grid.sizes.get(n, []):
                raise InputError(
                    f"Member {number} has N={n} and L={member.learners}, which cannot tell {self._n_classes} classes "
                    "apart. N must be from 2 to that number, and N^L at least that."
                )

    def _default_points(self) -> GridKeys:
        if self._space.makes_a_mix:
            return self._points_of_a_mix()
        if self._races_on_photos:
            return default_grid(
                self._space.grid, self._n_classes, _MOST_LEARNERS_ON_PHOTOS, is_limited=True, tries_one_code=True
            )
        is_brief = self._is_brief()
        return default_grid(
            self._space.grid,
            self._n_classes,
            self._learners_of_a_brief_search() if is_brief else self._default_learners(),
            is_limited=self._space.limit.is_set,
            tries_one_code=is_brief,
        )

    def _is_brief(self) -> bool:
        is_expensive = (self._seconds_for_a_learner or 0) * self._folds > _SECONDS_FOR_A_BRIEF_LOOK
        return self._has_many_classes or (self._has_terms and is_expensive)

    def _learners_of_a_brief_search(self) -> int:
        if enough := _agreed([cost.learners_of_a_brief_search for cost in self._costs]):
            return enough
        if self._seconds_for_a_learner is None:
            return 4
        trainings_for_each_l = 2 * self._folds + 1
        fitting = self._sizes_that_fit([8, 16], trainings_for_each_l, _SECONDS_IN_A_BRIEF_SEARCH)
        return max(fitting, default=4)

    def _default_learners(self) -> int:
        """Well-trained learners gain little past eight, so L grows only while they are cheap."""
        if self._seconds_for_a_learner is None:
            return 16
        if enough := _agreed([cost.default_learners for cost in self._costs]):
            return enough
        trainings_for_each_l = 3.5 * self._folds + 2
        fitting = self._sizes_that_fit([16, 32], trainings_for_each_l, _SECONDS_IN_A_SEARCH)
        return max(fitting, default=8)

    def _sizes_that_fit(self, sizes: list[int], trainings_for_each_l: float, most_seconds: float) -> list[int]:
        """Returns those values of L at which the search is quick enough, and the ensemble is small enough."""
        assert self._seconds_for_a_learner is not None
        seconds_for_each_l = trainings_for_each_l * self._seconds_for_a_learner
        term_bytes = 2 * self._term_weights
        quick_enough = [size for size in sizes if size * seconds_for_each_l <= most_seconds]
        return [size for size in quick_enough if size * term_bytes <= _MOST_TERM_BYTES]

    def _default_pack_size(self) -> int:
        if self._space.makes_a_mix:  # each recipe has its own, up to this
            return _LARGEST_PACK_OF_A_MIX
        if not any(cost.trains_in_packs for cost in self._costs):
            return 1
        return Cost(self._seconds_for_a_learner, self._term_weights).pack_size()


def _agreed(learners: list[int | None]) -> int | None:
    """Returns the first recipe's L, if each recipe names one."""
    return learners[0] if all(learners) else None


def _with_rules_of_the_pick(space: SearchSpace, stored: Manifest) -> SearchSpace:
    """A run keeps those that it had, unless the user sets or clears them."""
    unset = [key for key in ("tolerance", "class_biases") if getattr(space, key) is getattr(stored.given, key) is None]
    return space.model_copy(update={key: getattr(stored.resolved, key) for key in unset})
