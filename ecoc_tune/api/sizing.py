"""The defaults that depend on the size of the data and the cost of a learner."""

import itertools
import math
from typing import Any

from ecoc_tune.api.recipes import learners_format
from ecoc_tune.api.resuming import Earlier
from ecoc_tune.data.columns.column import Slot
from ecoc_tune.data.dataset import Dataset
from ecoc_tune.planning.budget import refit_cost
from ecoc_tune.planning.grid import Grid, check_grid, default_grid
from ecoc_tune.planning.screening import RecipeSpace
from ecoc_tune.spec.recipe import Recipe
from ecoc_tune.spec.schema import Limit, SearchSpace

_MOST_PACKED = 8
_FLOPS_IN_A_SECOND = 5e10  # on one core with bfloat16
_SECONDS_IN_A_PACK = 20
_SECONDS_IN_A_SEARCH = 500  # what the default L of the default recipes aims at
_TRUNK_FEATURES = 1000
_USUAL_SLOTS = 2
_SECONDS_FOR_A_TERM_WEIGHT, _SECONDS_FOR_A_LOOK_UP = 2.5e-9, 5.5e-8  # in each step
_MOST_TERM_BYTES = 80e6  # in an ensemble of the default size


def folds_that_fit(
    space: SearchSpace, dataset: Dataset, recipes: list[Recipe], recipe_space: RecipeSpace | None
) -> int:
    """The data's own default, or fewer where the user's budget could not hold a whole search in each."""
    folds, seconds = len(dataset.splits.folds), _dearest_seconds(dataset, recipes)
    most = space.budget.trainings or math.inf
    if space.budget.time:
        most = min(most, space.budget.time * _USUAL_SLOTS / seconds if seconds else 0)
    grid = Grid.of(space.model_copy(update={"grid": _points(space, dataset, recipes)}), len(dataset.classes))
    if not grid.sizes:
        return folds  # it is refused later
    fitting = (
        count for count in range(folds, 1, -1) if _default_trainings(space, grid, count, recipe_space, 1) <= most
    )
    return min(next(fitting, 1), folds if seconds else 3)


def with_defaults(
    space: SearchSpace,
    dataset: Dataset,
    recipes: list[Recipe],
    recipe_space: RecipeSpace | None,
    turns: int,
    earlier: Earlier | None,
) -> tuple[SearchSpace, Grid]:
    """Fills in the folds, the refit, the points, the budget and the pack size. A run keeps those that it had."""
    points, trainings, pack = _points(space, dataset, recipes), space.budget.trainings, space.resources.pack
    folds, refit = len(dataset.splits.folds), space.refit is not False
    if earlier:
        given, resolved = earlier.manifest.given, earlier.manifest.resolved
        pack = pack or resolved.resources.pack
        if space.refit is None and given.refit is None:
            refit = bool(resolved.refit)
        if (given.grid, given.strategy, given.limit) == (space.grid, space.strategy, space.limit):
            points = resolved.grid
            if trainings is None and given.budget.trainings is None:
                trainings = resolved.budget.trainings
    data = space.data.model_copy(update={"folds": folds})
    filled = space.model_copy(update={"grid": points, "data": data, "refit": refit})
    grid = Grid.of(filled, len(dataset.classes))
    check_grid(grid, filled, space.grid)
    # Each new space has an allowance of its own.
    trainings = trainings or _default_trainings(filled, grid, folds, recipe_space, turns) + (
        earlier.bank.searched() if earlier else 0
    )
    seconds = _dearest_seconds(dataset, recipes) or math.inf
    pack = pack or next((size for size in (_MOST_PACKED, 4, 2) if size * seconds <= _SECONDS_IN_A_PACK), 1)
    budget = space.budget.model_copy(update={"trainings": trainings})
    return filled.model_copy(
        update={"budget": budget, "resources": space.resources.model_copy(update={"pack": pack})}
    ), grid


def _default_trainings(space: SearchSpace, grid: Grid, folds: int, recipe_space: RecipeSpace | None, turns: int) -> int:
    in_a_fold = grid.default_trainings(space.strategy) + (recipe_space.trainings * turns if recipe_space else 0)
    return folds * in_a_fold + refit_cost(grid, grid.most_learners) * (space.refit is not False)


def _points(space: SearchSpace, dataset: Dataset, recipes: list[Recipe]) -> Any:
    """Well-trained learners gain little past eight, so their L grows only while it is cheap."""
    seconds = _dearest_seconds(dataset, recipes)
    most = 32 if seconds else 16
    if seconds and any(recipe.learner_network == "tabular" for recipe in recipes):
        weight = 2 * max(_term_weights(dataset, recipe) for recipe in recipes)
        for_each_l = seconds * (3.5 * len(dataset.splits.folds) + 2)
        most = next(
            (
                size
                for size in (32, 16)
                if size * for_each_l <= _SECONDS_IN_A_SEARCH and size * weight <= _MOST_TERM_BYTES
            ),
            8,
        )
    return default_grid(space.grid, len(dataset.classes), most, is_limited=space.limit != Limit())


def _dearest_seconds(dataset: Dataset, recipes: list[Recipe]) -> float | None:
    """A rough figure for one learner, from its arithmetic. None unless all are MLPs."""
    if not all(recipe.stacks for recipe in recipes):
        return None

    slots = _slots(dataset)

    def seconds(recipe: Recipe) -> float:
        options: Any = recipe.options
        inputs = sum(slot.levels or 1 + options.get("frequencies", 0) for slot in slots if not slot.is_sparse)
        inputs = _TRUNK_FEATURES if recipe.freeze else inputs if slots else dataset.x[0].size
        weights = sum(map(math.prod, itertools.pairwise([inputs, *options["hidden"], len(dataset.classes)])))
        batch, steps = recipe.batch_and_steps(dataset.splits.rows_in_training(0))
        looked_up = batch * sum(slot.width for slot in slots if slot.is_sparse)
        for_terms = _term_weights(dataset, recipe) * _SECONDS_FOR_A_TERM_WEIGHT + looked_up * _SECONDS_FOR_A_LOOK_UP
        return steps * (6 * weights * batch / _FLOPS_IN_A_SECOND + for_terms)

    return max(map(seconds, recipes))


def _term_weights(dataset: Dataset, recipe: Recipe) -> int:
    hidden: Any = recipe.options["hidden"]
    return sum(slot.levels for slot in _slots(dataset) if slot.is_sparse) * [*hidden, len(dataset.classes)][0]


def _slots(dataset: Dataset) -> list[Slot]:
    input_format = learners_format(dataset)
    return [] if input_format.kind == "image" else input_format.slots()
