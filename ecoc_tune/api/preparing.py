"""From a search space to all that a search needs, with every check that can come before training."""

import functools
import logging
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ecoc_tune.api.recipes import RecipeResolver
from ecoc_tune.api.resuming import Earlier, changed_settings, refuse_changes
from ecoc_tune.api.sizing import folds_that_fit, with_defaults
from ecoc_tune.data.cells import Table
from ecoc_tune.data.dataset import make_dataset, warn_of_doubts
from ecoc_tune.data.sources import Examples, read_parts
from ecoc_tune.planning.grid import Grid
from ecoc_tune.planning.screening import RecipeSpace
from ecoc_tune.planning.serving import Serving
from ecoc_tune.settings import log_level
from ecoc_tune.spec.schema import SearchSpace
from ecoc_tune.storage.run_folder import Manifest
from ecoc_tune.training.featurizer import Featurizer
from ecoc_tune.training.orders import Functions, Workload


@dataclass(frozen=True)
class Prepared:
    manifest: Manifest
    grid: Grid
    recipe_space: RecipeSpace | None
    featurizer: Featurizer
    workload: Workload  # of encoded inputs
    serving: Serving


def prepare_afresh(space: SearchSpace) -> Prepared:
    with read_parts(space.data, None) as parts:
        return prepare(space, lambda: parts, {}, None)


def prepare(
    space: SearchSpace, read: Callable[[], dict[str, Examples]], functions: Functions, earlier: Earlier | None
) -> Prepared:
    """The data are `read` only once the keys have passed their checks."""
    if earlier:
        refuse_changes(changed_settings(earlier.manifest, space))
    resolver = RecipeResolver(space, functions)
    before = earlier.manifest if earlier else None
    data = space.data.model_copy(update={"folds": before.folds}) if before else space.data
    stored = (earlier.splits, earlier.manifest.input_format, earlier.manifest.classes) if earlier else (None,) * 3
    dataset = make_dataset(read(), data, resolver.sizing, *stored)
    if before and dataset.fingerprint != before.data_fingerprint:
        refuse_changes([f"the data in {space.data.source or 'the `data` argument'}"])
    recipes, recipe_space = resolver.resolve(dataset, before)
    if (
        not before
        and not data.folds
        and (folds := folds_that_fit(space, dataset, recipes, recipe_space)) < len(dataset.splits.folds)
    ):
        with log_level("ecoc_tune.data", logging.ERROR):  # its warnings have been given
            dataset = make_dataset(read(), data.model_copy(update={"folds": folds}), resolver.sizing)
        recipes, recipe_space = resolver.resolve(dataset, None)
    if not before:
        warn_of_doubts(dataset, read())
    resolved, grid = with_defaults(space, dataset, recipes, recipe_space, resolver.turns(recipe_space), earlier)
    manifest = Manifest(
        run_id=earlier.manifest.run_id if earlier else uuid.uuid4().hex[:12],
        given=space,
        resolved=resolved,
        recipes=recipes,
        classes=dataset.classes,
        input_format=dataset.input_format,
        data_fingerprint=dataset.fingerprint,
        portfolio=resolver.portfolio,
        chooses_as_format_1=bool(before and before.chooses_as_format_1 and before.given.score == space.score),
    )
    featurizer = resolver.featurizer(recipes, dataset)
    whole = functools.cache(
        lambda: featurizer.with_encoder_weights(space.data.encoder).with_stand_in_features(dataset.x)
    )
    manifest.shared_bytes = (before and before.shared_bytes) or whole().stored_bytes
    serving = Serving(
        manifest, whole, resolver.functions, _first_row(read()["train"]), earlier.latencies if earlier else {}
    )
    serving.require_a_point(grid, [[recipe] for recipe in recipes] if recipe_space else [recipes])
    return Prepared(
        manifest, grid, recipe_space, featurizer, Workload(dataset, resolver.pretrained, resolver.functions), serving
    )


def _first_row(examples: Examples) -> Any:
    """As a caller would give it to a model."""
    row = examples.inputs[:1]
    return {name: values[0].as_py() for name, values in row.columns.items()} if isinstance(row, Table) else row
