"""From a search space to all that a search needs, with every check that can come before training."""

import dataclasses
import functools
import logging
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ecoc_tune.api.recipes import RecipeResolver
from ecoc_tune.api.resuming import StoredRun, changed_settings, refuse_changes
from ecoc_tune.api.sizing import SearchSizer
from ecoc_tune.data.cells import Table
from ecoc_tune.data.checks import warn_of_doubts
from ecoc_tune.data.dataset import Dataset, make_dataset
from ecoc_tune.data.examples import Examples
from ecoc_tune.data.sources import read_parts
from ecoc_tune.errors import InputError
from ecoc_tune.planning.grid import Grid
from ecoc_tune.planning.model_limits import ModelLimits
from ecoc_tune.planning.screening import RecipeSpace
from ecoc_tune.settings import log_level
from ecoc_tune.spec.schema import MOST_CLASSES_SCORED_WHOLE, SearchSpace, has_many_classes
from ecoc_tune.storage.run_folder import Manifest
from ecoc_tune.training.classic import CLASSIC_MODELS
from ecoc_tune.training.featurizer import Featurizer
from ecoc_tune.training.tasks import Functions, Workload

ReadParts = Callable[[], dict[str, Examples]]


@dataclass(frozen=True)
class PreparedSearch:
    manifest: Manifest
    grid: Grid
    recipe_space: RecipeSpace | None
    featurizer: Featurizer
    workload: Workload  # of encoded inputs
    limits: ModelLimits


def prepare_afresh(space: SearchSpace) -> PreparedSearch:
    with read_parts(space.data, None) as parts:
        return prepare(space, lambda: parts, {}, None)


def prepare(space: SearchSpace, read: ReadParts, functions: Functions, stored: StoredRun | None) -> PreparedSearch:
    """`stored` is the run that is resumed, if any. The data are `read` only once the keys have passed their checks."""
    if stored:
        refuse_changes(changed_settings(stored.manifest, space))
    resolver = RecipeResolver(space, functions)
    dataset = _stored_dataset(space, read, resolver, stored) if stored else _new_dataset(space, read, resolver)
    _refuse_what_cannot_scale(space, len(dataset.classes))
    recipes, recipe_space = resolver.resolve(dataset, stored.manifest if stored else None)
    if dataset.is_sharded and not recipes[0].freeze and (classic := CLASSIC_MODELS.keys() & space.compare):
        raise InputError(f"compare: {min(classic)} needs all the images in memory, and they do not fit. Remove it.")
    leaking_columns = stored.manifest.leaking_columns if stored else warn_of_doubts(dataset, read())
    sized = SearchSizer(space, dataset, recipes, recipe_space).with_defaults(stored)

    manifest = Manifest(
        run_id=stored.manifest.run_id if stored else uuid.uuid4().hex[:12],
        given=space,
        resolved=sized.space,
        usual_learners=sized.usual_learners,
        recipes=recipes,
        classes=dataset.classes,
        input_format=dataset.input_format,
        data_fingerprint=dataset.fingerprint,
        leaking_columns=leaking_columns,
        portfolio=resolver.portfolio,
        is_sharded=dataset.is_sharded,
        reads_other_spellings=stored.manifest.reads_other_spellings if stored else True,
    )
    if stored and stored.manifest.given.score == space.score:  # a run keeps its rules for the pick
        manifest.tolerance_in_standard_errors = stored.manifest.tolerance_in_standard_errors
        manifest.fits_class_biases = stored.manifest.fits_class_biases

    featurizer = resolver.featurizer(recipes, dataset)

    @functools.cache
    def measurable_featurizer() -> Featurizer:
        return featurizer.with_encoder_weights(space.data.encoder).with_stand_in_features(dataset.x)

    manifest.shared_bytes = (stored and stored.manifest.shared_bytes) or measurable_featurizer().stored_bytes
    latencies = stored.ledger.latencies if stored else {}
    limits = ModelLimits(manifest, measurable_featurizer, resolver.functions, _first_row(read()["train"]), latencies)
    limits.require_a_point(sized.grid, [[recipe] for recipe in recipes] if recipe_space else [recipes])
    workload = Workload(dataset, resolver.pretrained, resolver.functions)
    return PreparedSearch(manifest, sized.grid, recipe_space, featurizer, workload, limits)


def _refuse_what_cannot_scale(space: SearchSpace, n_classes: int) -> None:
    if not has_many_classes(n_classes):
        return
    too_many = f"which is too much above {MOST_CLASSES_SCORED_WHOLE:,} classes; these data have {n_classes:,}"
    if space.combiner == "stacking":
        raise InputError(f"combiner: stacking needs a score for every row and class, {too_many}. Choose another.")
    for name in space.compare:
        if name == "boosting" or name in CLASSIC_MODELS:
            raise InputError(f"compare: {name} needs a score for every training row and class, {too_many}. Remove it.")


def _new_dataset(space: SearchSpace, read: ReadParts, resolver: RecipeResolver) -> Dataset:
    """Splits the data, and splits them again into fewer folds if the default number would cost too much."""
    dataset = make_dataset(read(), space.data, resolver.image_sizing)
    if space.data.folds or len(dataset.splits.folds) == 1:
        return dataset
    folds = SearchSizer(space, dataset, *resolver.resolve(dataset, None)).affordable_folds()
    if folds == len(dataset.splits.folds):
        return dataset
    with log_level("ecoc_tune.data", logging.ERROR):  # its warnings have been given
        return make_dataset(read(), space.data.model_copy(update={"folds": folds}), resolver.image_sizing)


def _stored_dataset(space: SearchSpace, read: ReadParts, resolver: RecipeResolver, stored: StoredRun) -> Dataset:
    """Encodes the data as the run did, and refuses them if they have changed."""
    manifest = stored.manifest
    keys = space.data.model_copy(update={"folds": manifest.folds})
    parts = dict(read())
    for part, examples in parts.items():
        if isinstance(examples.inputs, Table):
            table = examples.inputs.with_source(reads_other_spellings=manifest.reads_other_spellings)
            parts[part] = dataclasses.replace(examples, inputs=table)
    dataset = make_dataset(
        parts, keys, resolver.image_sizing, stored.splits, manifest.input_format, manifest.classes, manifest.is_sharded
    )
    if dataset.fingerprint != manifest.data_fingerprint:
        refuse_changes([f"the data in {space.data.source or 'the `data` argument'}"])
    return dataset


def _first_row(examples: Examples) -> Any:
    """Returns it as a caller would give it to a model."""
    row = examples.inputs[:1]
    if isinstance(row, Table):
        return {name: values[0].as_py() for name, values in row.columns.items()}
    return row
