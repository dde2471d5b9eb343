"""From a search space and its data to all that a search needs, with every check that can come before training.

A new search takes these steps in order:

    survey ─► decode images ─► frozen features ─► groups ─► splits ─► fit columns ─► decide ─► encode

The features need a cluster, so the caller computes them, between `open_data` and `prepare`.
A resumed search takes its groups, splits and columns from the run, in `prepare_stored`.
"""

import dataclasses
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from ecoc_tune.encoders.choice import EncoderChoice, plain_encoders
from ecoc_tune.encoders.encoder import LoadedEncoder
from ecoc_tune.ensemble.scoring import scoring_for
from ecoc_tune.errors import InputError, OtherRunError
from ecoc_tune.inputs.blocks import VALUES
from ecoc_tune.inputs.checks import warn_of_doubts
from ecoc_tune.inputs.columns.image import DecodedImages
from ecoc_tune.inputs.dataset import Dataset, new_dataset, split_rows
from ecoc_tune.inputs.examples import Examples
from ecoc_tune.inputs.fitting import fit_format
from ecoc_tune.inputs.idle_keys import refuse_idle_keys
from ecoc_tune.inputs.related.groups import Grouping, find_groups
from ecoc_tune.inputs.sources.labelled import Known, read_parts
from ecoc_tune.inputs.splits import EarlierSides
from ecoc_tune.inputs.survey import Survey
from ecoc_tune.inputs.table import Table
from ecoc_tune.learners.classic import CLASSIC_MODELS
from ecoc_tune.learners.recipe import Problem, blocks_read
from ecoc_tune.learners.tasks import Workload
from ecoc_tune.learners.user_code import Functions, require_named
from ecoc_tune.notes import note, taking_notes
from ecoc_tune.runs.folder import Manifest
from ecoc_tune.runs.snapshot import RunSnapshot
from ecoc_tune.searching.grid import Grid
from ecoc_tune.searching.model_limits import ModelLimits
from ecoc_tune.searching.recipe_space import RecipeSpace
from ecoc_tune.space.keys import SearchSpace
from ecoc_tune.tasks.deciding import Decisions, Question, decide
from ecoc_tune.tasks.recipes import RecipeResolver, encoder_choice_for
from ecoc_tune.tasks.resuming import StoredRun, refuse_changes


@dataclass(frozen=True)
class Earlier:
    """What a retraining takes over from the run that it repeats."""

    # Given a part's table and its rows' keys, it returns which of the rows that run had.
    sides: Callable[[Table, np.ndarray], EarlierSides]
    texts_not_encoded: Collection[str]  # the columns that its encoder passed over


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

    def with_notes(self, notes: list[str]) -> "PreparedSearch":
        return dataclasses.replace(self, manifest=self.manifest.model_copy(update={"notes": list(notes)}))


@dataclass(frozen=True)
class Setup:
    """What follows from the search space alone. Making it checks the networks and the encoders."""

    space: SearchSpace
    resolver: RecipeResolver
    choice: EncoderChoice

    @staticmethod
    def of(space: SearchSpace, functions: Functions) -> "Setup":
        return Setup(space, RecipeResolver(space, functions, None), encoder_choice_for(space))


@dataclass(frozen=True)
class OpenedData:
    setup: Setup
    survey: Survey
    images: DecodedImages | None


def prepare_afresh(space: SearchSpace, functions: Functions | None = None, data: Any = None) -> PreparedSearch:
    """Computes no features, so the groups are those that the pixels alone show."""
    with taking_notes(is_logged=True) as notes:
        setup = Setup.of(space, functions or {})
        with read_parts(space.data, data) as parts:
            return prepare(open_data(setup, Survey.of(parts, space.data))).with_notes(notes)


def open_data(setup: Setup, survey: Survey, *, is_retraining: bool = False) -> OpenedData:
    if not is_retraining:  # a retraining takes over the keys of a run whose data may have come in another form
        refuse_idle_keys(survey.keys, survey.parts, survey.classes, has_images=bool(survey.image_cells))
    images = None
    if survey.image_cells:
        images = DecodedImages.of(survey.image_cells, setup.resolver.image_needs(setup.choice.image_needs()))
    return OpenedData(setup, survey, images)


def prepare(opened: OpenedData, features: np.ndarray | None = None, earlier: Earlier | None = None) -> PreparedSearch:
    """`features` are those of the images, by which shots of one thing are kept together."""
    survey = opened.survey
    setup = opened.setup
    choice = setup.choice
    images = opened.images

    grouping = find_groups(survey, images.block if images else None, features)
    sides = _earlier_sides(earlier, survey, grouping) if earlier else None
    splits = split_rows(survey, grouping, sides)

    input_format = fit_format(survey.parts["train"], survey.kinds, splits, survey.keys, images)
    texts = input_format.text_cells(survey.tables[0])
    if earlier:
        texts = [cells for cells in texts if cells.name not in earlier.texts_not_encoded] or texts
    tokenizer = choice.tokenizer_for(texts, len(survey.classes))
    input_format = input_format.model_copy(update={"tokenizer": tokenizer})

    question = Question(
        setup.space,
        setup.resolver,
        survey.classes,
        input_format,
        choice.encoders(input_format),
        splits,
        survey.parts["train"].first_input(),
        pretrained_network=choice.network_to_fine_tune,
        with_folds=lambda folds: split_rows(survey, grouping, sides, folds),
    )
    decisions = decide(question)
    if choice.is_automatic and decisions.encoders_break_the_limit():
        note("The search goes on without a pretrained encoder, since no model with one could meet the limit.")
        if images:  # they were kept at the encoder's size
            images = DecodedImages.of(survey.image_cells, setup.resolver.image_needs(None))
        decisions = decide(_without_pretrained_encoders(question, images))

    dataset = new_dataset(survey, decisions.manifest.input_format, decisions.splits, images)
    leaking_columns = warn_of_doubts(dataset, survey.parts, vouched_for=survey.keys.columns)
    return _prepared(decisions, dataset, survey.parts, grouping.reasons, leaking_columns)


def prepare_stored(
    space: SearchSpace, resolver: RecipeResolver, parts: dict[str, Examples], stored: StoredRun
) -> PreparedSearch:
    """Encodes the data as the run did, and refuses them if they have changed."""
    before = stored.manifest
    dataset = stored.dataset(parts, space.data)
    if not stored.has_same_data(dataset, parts):
        refuse_changes([f"the data in {space.data.source or 'the `data` argument'}"])

    question = Question(
        space,
        resolver,
        dataset.classes,
        dataset.input_format,
        stored.shared_encoders(space.data),
        dataset.splits,
        parts["train"].first_input(),
        stored=stored,
    )
    leaking_columns = [name for name in before.leaking_columns if name not in space.data.columns]
    return _prepared(decide(question), dataset, parts, before.grouped_by, leaking_columns)


@contextmanager
def data_of_run(
    run: RunSnapshot, data: Any, functions: Functions, as_typed: Collection[str] = ()
) -> Iterator[PreparedSearch]:
    """Refuses data that are not those which the run was trained on. `data` stands in for the run's source."""
    manifest = run.manifest
    space = manifest.given
    if data is None and space.data.source is None:
        raise InputError("This run's data came from Python. Give them again there, as data=.")
    require_named(manifest.user_networks(), functions)
    folder = run.folder
    with ExitStack() as stack:
        try:
            with taking_notes(is_logged=False):  # the search has given its warnings
                known = Known.of(manifest.classes, manifest.input_format)
                parts = stack.enter_context(read_parts(space.data, data, known=known, as_typed=as_typed))
                stored = StoredRun(
                    manifest, folder.splits(), folder.bank(manifest), run.results.ledger, folder.stored_manifest()
                )
                prepared = prepare_stored(space, RecipeResolver(space, functions, manifest), parts, stored)
        except OtherRunError as error:
            raise InputError(f"This needs what the run was trained on. {str(error).splitlines()[0]}") from None
        yield prepared


def _earlier_sides(earlier: Earlier, survey: Survey, grouping: Grouping) -> EarlierSides:
    tables = survey.tables
    keys_of_parts = np.split(grouping.keys, np.cumsum([len(table) for table in tables])[:-1])
    sides_of_parts = map(earlier.sides, tables, keys_of_parts)
    return EarlierSides(*map(np.concatenate, zip(*sides_of_parts, strict=True)))


def _without_pretrained_encoders(question: Question, images: DecodedImages | None) -> Question:
    input_format = question.input_format.model_copy(update={"tokenizer": None})
    if images:
        input_format = input_format.with_images(images, question.splits.fitting)
    encoders = plain_encoders(input_format)
    return dataclasses.replace(question, input_format=input_format, encoders=encoders, pretrained_network=None)


def _prepared(
    decisions: Decisions,
    dataset: Dataset,
    parts: dict[str, Examples],
    grouped_by: list[str],
    leaking_columns: list[str],
) -> PreparedSearch:
    recipes = decisions.manifest.recipes
    layouts = decisions.problem.layouts
    _refuse_what_cannot_scale(decisions.manifest.given, dataset, recipes[0].blocks(layouts))
    if VALUES in dataset.blocks and VALUES not in blocks_read(recipes, layouts):
        note(f"{recipes[0].network} reads only the images, so the table's other columns are not used.")

    of_the_data = {
        "input_format": dataset.input_format,
        "data_fingerprint": dataset.fingerprint,
        "grouped_by": grouped_by,
        "leaking_columns": leaking_columns,
    }
    manifest = decisions.manifest.model_copy(update=of_the_data)
    limits = decisions.limits.for_manifest(manifest)  # the rows' profile adds to a model's size
    stand_alone = decisions.recipe_space or manifest.makes_a_mix
    limits.require_a_point(decisions.grid, [[recipe] for recipe in recipes] if stand_alone else [recipes])
    return PreparedSearch(
        manifest,
        decisions.grid,
        decisions.recipe_space,
        decisions.problem,
        decisions.loaded_encoders,
        parts,
        Workload(dataset, decisions.assets.pretrained, decisions.assets.functions),
        limits,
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
