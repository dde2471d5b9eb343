"""From a search space to all that a search needs, with every check that can come before training."""

import functools
import logging
import uuid
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from ecoc_tune.encoders.encoder import LoadedEncoder
from ecoc_tune.ensemble.scoring import scoring_for
from ecoc_tune.errors import InputError, OtherRunError
from ecoc_tune.inputs.blocks import VALUES
from ecoc_tune.inputs.checks import warn_of_doubts
from ecoc_tune.inputs.dataset import Dataset, Earlier, make_dataset
from ecoc_tune.inputs.examples import Examples
from ecoc_tune.inputs.sources.labelled import Known, read_parts
from ecoc_tune.learners.classic import CLASSIC_MODELS
from ecoc_tune.learners.recipe import Problem, blocks_read
from ecoc_tune.learners.tasks import Workload
from ecoc_tune.learners.user_code import Functions, require_named
from ecoc_tune.runs.folder import Manifest
from ecoc_tune.runs.snapshot import RunSnapshot
from ecoc_tune.searching.grid import Grid
from ecoc_tune.searching.model_limits import ModelLimits
from ecoc_tune.searching.screening import RecipeSpace
from ecoc_tune.space.keys import Data, SearchSpace
from ecoc_tune.tasks.recipes import RecipeResolver
from ecoc_tune.tasks.resuming import StoredRun, as_the_run_reads, changed_settings, refuse_changes
from ecoc_tune.tasks.sizing import SearchSizer
from ecoc_tune.temporary import log_level

log = logging.getLogger(__name__)

ReadParts = Callable[[Data, Known | None], dict[str, Examples]]


@dataclass(frozen=True)
class PreparedSearch:
    manifest: Manifest
    grid: Grid
    recipe_space: RecipeSpace | None
    problem: Problem
    loaded_encoders: Callable[[], list[LoadedEncoder]]  # those of the manifest, with their published weights
    parts: dict[str, Examples]
    workload: Workload  # of encoded inputs
    limits: ModelLimits
    # Given the features of the images, it prepares the search again, with the shots of one thing kept together.
    regrouped: Callable[[np.ndarray], "PreparedSearch"]


def prepare_afresh(space: SearchSpace, functions: Functions | None = None, data: Any = None) -> PreparedSearch:
    with read_parts(space.data, data) as parts:
        return prepare(space, lambda keys, known: parts, functions or {}, None)


def prepare(
    space: SearchSpace,
    read: ReadParts,
    functions: Functions,
    stored: StoredRun | None,
    earlier: Earlier | None = None,
) -> PreparedSearch:
    """`stored` is the run that is resumed, if any. The data are `read` only once the keys have passed their checks.

    `earlier` bears on how new data are split.
    """
    before = stored.manifest if stored else None
    if before:
        refuse_changes(changed_settings(before, space))
        space = space.model_copy(update={"data": as_the_run_reads(space.data, before)})

    resolver = RecipeResolver(space, functions, before, may_add_encoders=True)
    prepared = _prepared(space, read(space.data, _known_to(before) if before else None), resolver, stored, earlier)
    if resolver.is_automatic and _encoders_break_the_limit(prepared):
        log.warning("The search goes on without a pretrained encoder, since no model with one could meet the limit.")
        resolver = RecipeResolver(space, functions, before, may_add_encoders=False)
        with log_level("ecoc_tune.inputs", logging.ERROR):  # its warnings have been given
            prepared = _prepared(space, prepared.parts, resolver, stored, earlier)

    recipes = prepared.manifest.recipes
    prepared.limits.require_a_point(
        prepared.grid, [[recipe] for recipe in recipes] if prepared.recipe_space else [recipes]
    )
    return prepared


def _known_to(manifest: Manifest) -> Known:
    return Known.of(manifest.classes, manifest.input_format)


def _encoders_break_the_limit(prepared: PreparedSearch) -> bool:
    pretrained = {encoder.name for encoder in prepared.manifest.encoders if encoder.network}
    readers = [
        recipe for recipe in prepared.manifest.recipes if pretrained & set(recipe.blocks(prepared.problem.layouts))
    ]
    return bool(readers) and not any(prepared.limits.within(prepared.grid, [recipe]).sizes for recipe in readers)


def _prepared(
    space: SearchSpace,
    parts: dict[str, Examples],
    resolver: RecipeResolver,
    stored: StoredRun | None,
    earlier: Earlier | None,
    image_features: np.ndarray | None = None,
) -> PreparedSearch:
    before = stored.manifest if stored else None
    dataset = (
        _stored_dataset(space, parts, stored)
        if stored
        else _new_dataset(space, parts, resolver, earlier, image_features)
    )
    problem = resolver.problem(dataset)
    recipes, recipe_space = resolver.resolve(problem)
    _refuse_what_cannot_scale(space, dataset, recipes[0].blocks(problem.layouts))
    if before:
        leaking_columns = [name for name in before.leaking_columns if name not in space.data.columns]
    else:
        leaking_columns = warn_of_doubts(dataset, parts, vouched_for=space.data.columns)
    sized = SearchSizer(space, dataset.splits, problem, recipes, recipe_space).with_defaults(stored)

    read = blocks_read(recipes, problem.layouts)
    encoders = [encoder for encoder in resolver.encoders(recipes, dataset) if encoder.name in read]
    if VALUES in dataset.blocks and VALUES not in read:
        log.warning(f"{recipes[0].network} reads only the images, so the table's other columns are not used.")

    @functools.cache
    def loaded_encoders() -> list[LoadedEncoder]:
        return [encoder.load(dataset.input_format) for encoder in encoders]

    known_bytes = before.encoder_bytes if before else {}
    manifest = Manifest(
        run_id=before.run_id if before else uuid.uuid4().hex[:12],
        given=space,
        resolved=sized.space,
        usual_learners=sized.usual_learners,
        recipes=recipes,
        classes=dataset.classes,
        input_format=dataset.input_format,
        encoders=encoders,
        encoder_bytes=known_bytes or {loaded.encoder.name: loaded.stored_bytes for loaded in loaded_encoders()},
        default_network=resolver.default_network(problem),
        data_fingerprint=dataset.fingerprint,
        leaking_columns=leaking_columns,
        grouped_by=before.grouped_by if before else dataset.grouped_by,
        portfolio=resolver.portfolio,
    )

    assets = resolver.assets
    latencies = stored.ledger.latencies if stored else {}
    limits = ModelLimits(manifest, loaded_encoders, assets.functions, parts["train"].first_input(), latencies)
    workload = Workload(dataset, assets.pretrained, assets.functions)
    regrouped = functools.partial(_prepared, space, parts, resolver, stored, earlier)
    return PreparedSearch(
        manifest, sized.grid, recipe_space, problem, loaded_encoders, parts, workload, limits, regrouped
    )


def _refuse_what_cannot_scale(space: SearchSpace, dataset: Dataset, blocks_of_baselines: list[str]) -> None:
    scoring = scoring_for(len(dataset.classes))
    if space.combiner == "stacking":
        scoring.require_every_score("combiner: stacking", "Choose another.")
    for name in space.compare:
        if name == "boosting" or name in CLASSIC_MODELS:
            scoring.require_every_score(f"compare: {name}", "Remove it.")
        if name in CLASSIC_MODELS:
            dataset.blocks.require_in_memory(blocks_of_baselines, f"compare: {name}", "Remove it.")


def _new_dataset(
    space: SearchSpace,
    parts: dict[str, Examples],
    resolver: RecipeResolver,
    earlier: Earlier | None,
    image_features: np.ndarray | None,
) -> Dataset:
    """Splits the data, and splits them again into fewer folds if the default number would cost too much."""

    def made_with(keys: Data) -> Dataset:
        return make_dataset(
            parts,
            keys,
            decode=resolver.decoded,
            tokenizer_for=resolver.choice.tokenizer_for,
            earlier=earlier,
            image_features=image_features,
        )

    dataset = made_with(space.data)
    if space.data.folds or len(dataset.splits.folds) == 1:
        return dataset

    problem = resolver.problem(dataset)
    folds = SearchSizer(space, dataset.splits, problem, *resolver.resolve(problem)).affordable_folds()
    if folds == len(dataset.splits.folds):
        return dataset
    with log_level("ecoc_tune.inputs", logging.ERROR):  # its warnings have been given
        return made_with(space.data.model_copy(update={"folds": folds}))


def _stored_dataset(space: SearchSpace, parts: dict[str, Examples], stored: StoredRun) -> Dataset:
    """Encodes the data as the run did, and refuses them if they have changed."""
    dataset = stored.dataset(parts, space.data)
    if not stored.has_same_data(dataset, parts):
        refuse_changes([f"the data in {space.data.source or 'the `data` argument'}"])
    return dataset


@contextmanager
def data_of_run(
    run: RunSnapshot, data: Any, functions: Functions, as_typed: Collection[str] = ()
) -> Iterator[tuple[PreparedSearch, dict[str, Examples]]]:
    """Refuses data that are not those which the run was trained on. `data` stands in for the run's source."""
    manifest = run.manifest
    if data is None and manifest.given.data.source is None:
        raise InputError("This run's data came from Python. Give them again there, as data=.")
    require_named(manifest.user_networks(), functions)
    with ExitStack() as stack:
        try:
            with log_level("ecoc_tune.inputs", logging.ERROR):  # the search has given its warnings
                parts = stack.enter_context(
                    read_parts(manifest.given.data, data, known=_known_to(manifest), as_typed=as_typed)
                )
                folder = run.folder
                stored = StoredRun(
                    manifest, folder.splits(), folder.bank(manifest), run.results.ledger, folder.stored_manifest()
                )
                prepared = prepare(manifest.given, lambda keys, known: parts, functions, stored)
        except OtherRunError as error:
            raise InputError(f"This needs what the run was trained on. {str(error).splitlines()[0]}") from None
        yield prepared, parts
