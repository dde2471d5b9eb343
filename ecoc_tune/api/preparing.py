"""From a search space to all that a search needs, with every check that can come before training."""

import itertools
import math
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ecoc_tune.api.recipes import RecipeResolver
from ecoc_tune.api.resuming import Earlier, changed_settings, refuse_changes
from ecoc_tune.data.dataset import Dataset, make_dataset
from ecoc_tune.data.formats import encoded_shape
from ecoc_tune.data.sources import Examples, read_parts
from ecoc_tune.planning.grid import Grid, check_grid, default_grid
from ecoc_tune.spec.recipe import Recipe
from ecoc_tune.spec.schema import SearchSpace
from ecoc_tune.storage.run_folder import Manifest
from ecoc_tune.training.featurizer import Featurizer, trunk_of
from ecoc_tune.training.orders import Functions, Workload

_MOST_PACKED = 8
_FLOPS_IN_A_PACK = 1e12  # about 20 s on one core


@dataclass(frozen=True)
class Prepared:
    manifest: Manifest
    grid: Grid
    featurizer: Featurizer
    workload: Workload  # of encoded inputs


def prepare_afresh(space: SearchSpace) -> Prepared:
    with read_parts(space.data, None) as parts:
        return prepare(space, lambda: parts, {}, None)


def prepare(
    space: SearchSpace, read: Callable[[], dict[str, Examples]], functions: Functions, earlier: Earlier | None
) -> Prepared:
    """The data are `read` only once the keys have passed their checks."""
    if earlier:
        refuse_changes(changed_settings(earlier.manifest.given, space))
    resolver = RecipeResolver(space, functions)
    stored = (earlier.splits, earlier.manifest.input_format) if earlier else (None, None)
    dataset = make_dataset(read(), space.data, resolver.native_side, *stored)
    fingerprint = dataset.fingerprint()
    if earlier and fingerprint != earlier.manifest.data_fingerprint:
        refuse_changes([f"the data in {space.data.source or 'the `data` argument'}"])
    recipes = resolver.recipes(dataset, earlier.manifest if earlier else None)
    resolved, grid = _with_defaults(space, dataset, recipes, earlier)
    manifest = Manifest(
        run_id=earlier.manifest.run_id if earlier else uuid.uuid4().hex[:12],
        given=space,
        resolved=resolved,
        recipes=recipes,
        classes=dataset.classes,
        input_format=dataset.input_format,
        data_fingerprint=fingerprint,
    )
    featurizer = resolver.featurizer(recipes, dataset)
    return Prepared(manifest, grid, featurizer, Workload(dataset, resolver.pretrained, resolver.functions))


def _with_defaults(
    space: SearchSpace, dataset: Dataset, recipes: list[Recipe], earlier: Earlier | None
) -> tuple[SearchSpace, Grid]:
    """Fills in the points, the budget and the pack size. An unchanged space keeps those that it had."""
    n_classes, cheap = len(dataset.classes), all(recipe.stacks for recipe in recipes)
    points, trainings = default_grid(space.grid, n_classes, cheap_learners=cheap), space.budget.trainings
    pack = space.resources.pack
    if earlier:
        given, resolved = earlier.manifest.given, earlier.manifest.resolved
        pack = pack or resolved.resources.pack
        if (given.grid, given.strategy) == (space.grid, space.strategy):
            points = resolved.grid
            if trainings is None and given.budget.trainings is None:
                trainings = resolved.budget.trainings
    filled = space.model_copy(update={"grid": points})
    grid = Grid.of(filled, n_classes)
    check_grid(grid, filled, space.grid)
    # Each new space has an allowance of its own.
    trainings = trainings or grid.default_trainings(space.strategy) + (earlier.bank.searched() if earlier else 0)
    budget = space.budget.model_copy(update={"trainings": trainings})
    resources = space.resources.model_copy(update={"pack": pack or (_pack_size(dataset, recipes) if cheap else 1)})
    return filled.model_copy(update={"budget": budget, "resources": resources}), grid


def _pack_size(dataset: Dataset, recipes: list[Recipe]) -> int:
    """As many MLPs as make a trial of some seconds."""
    widths: list[Any] = [1000 if trunk_of(recipes) else math.prod(encoded_shape(dataset.input_format))]
    widths += [*recipes[0].options["hidden"], len(dataset.classes)]  # type: ignore[misc]
    rows_seen = math.prod(recipes[0].batch_and_steps(len(dataset.splits.train)))
    flops = 6 * sum(map(math.prod, itertools.pairwise(widths))) * rows_seen
    return next((size for size in (_MOST_PACKED, 4, 2) if size * flops <= _FLOPS_IN_A_PACK), 1)
