"""What a search will try: its recipes, folds, grid and budget. This needs the data's format, and reads no rows."""

import functools
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ecoc_tune.encoders.encoder import Encoder, LoadedEncoder, layouts_of
from ecoc_tune.inputs.input_format import InputFormat, Label
from ecoc_tune.inputs.splits import Splits
from ecoc_tune.learners.recipe import Assets, Problem, Recipe, blocks_read
from ecoc_tune.runs.folder import Manifest
from ecoc_tune.searching.grid import Grid
from ecoc_tune.searching.model_limits import ModelLimits
from ecoc_tune.searching.recipe_space import RecipeSpace
from ecoc_tune.space.keys import SearchSpace
from ecoc_tune.tasks.recipes import RecipeResolver
from ecoc_tune.tasks.resuming import StoredRun
from ecoc_tune.tasks.sizing import SearchSizer


@dataclass(frozen=True)
class Question:
    """All that the decisions depend on."""

    space: SearchSpace
    resolver: RecipeResolver
    classes: list[Label]
    input_format: InputFormat
    encoders: list[Encoder]  # whose features every learner may read
    splits: Splits
    example_row: Any  # to time predictions with
    pretrained_network: str | None = None  # to fine-tune, where the user named no network
    with_folds: Callable[[int], Splits] | None = None  # deals the validation rows again; the test rows stay
    stored: StoredRun | None = None  # the run that is resumed

    def problem(self, splits: Splits) -> Problem:
        return Problem(
            layouts_of(self.input_format, self.encoders),
            splits.rows_in_training(0),
            len(self.classes),
            self.space.data.image_size,
            self.pretrained_network,
            self.stored.manifest.default_network if self.stored else self.input_format.default_network,
        )


@dataclass(frozen=True)
class Decisions:
    manifest: Manifest  # without what only the encoded rows can tell, such as their fingerprint
    splits: Splits
    problem: Problem
    grid: Grid
    recipe_space: RecipeSpace | None
    limits: ModelLimits
    loaded_encoders: Callable[[], list[LoadedEncoder]]
    assets: Assets

    def encoders_break_the_limit(self) -> bool:
        """Returns whether some recipes read a pretrained encoder, and none of them can meet the limit."""
        pretrained = {encoder.name for encoder in self.manifest.encoders if encoder.network}
        readers = [recipe for recipe in self.manifest.recipes if pretrained & set(recipe.blocks(self.problem.layouts))]
        return bool(readers) and not any(self.limits.within(self.grid, [recipe]).sizes for recipe in readers)


def decide(question: Question) -> Decisions:
    resolver = question.resolver
    stored = question.stored
    splits = _with_affordable_folds(question)
    problem = question.problem(splits)
    recipes, recipe_space = resolver.resolve(problem)
    space = question.space
    if stored and space.mix == "auto" and not stored.manifest.makes_a_mix:  # a study stays one
        space = space.model_copy(update={"mix": False})
    sized = SearchSizer(space, splits, problem, recipes, recipe_space).with_defaults(stored)
    encoders = _encoders_read(question.encoders, recipes, problem)

    @functools.cache
    def loaded_encoders() -> list[LoadedEncoder]:
        return [encoder.load(question.input_format) for encoder in encoders]

    known_bytes = stored.manifest.encoder_bytes if stored else {}
    manifest = Manifest(
        run_id=stored.manifest.run_id if stored else uuid.uuid4().hex[:12],
        given=question.space,
        resolved=sized.space,
        usual_learners=sized.usual_learners,
        recipes=recipes,
        classes=question.classes,
        input_format=question.input_format,
        encoders=encoders,
        encoder_bytes=known_bytes or {loaded.encoder.name: loaded.stored_bytes for loaded in loaded_encoders()},
        default_network=problem.default_network,
        data_fingerprint="",
        portfolio=resolver.portfolio,
    )
    latencies = stored.ledger.latencies if stored else {}
    limits = ModelLimits(manifest, loaded_encoders, resolver.assets.functions, question.example_row, latencies)
    return Decisions(manifest, splits, problem, sized.grid, recipe_space, limits, loaded_encoders, resolver.assets)


def _with_affordable_folds(question: Question) -> Splits:
    """Returns splits with fewer folds, if the default number for these rows would cost too much."""
    splits = question.splits
    if question.with_folds is None or question.space.data.folds or len(splits.folds) == 1:
        return splits
    problem = question.problem(splits)
    folds = SearchSizer(question.space, splits, problem, *question.resolver.resolve(problem)).affordable_folds()
    return splits if folds == len(splits.folds) else question.with_folds(folds)


def _encoders_read(shared: list[Encoder], recipes: list[Recipe], problem: Problem) -> list[Encoder]:
    """Returns the shared encoders that a recipe reads, and then the recipes' own."""
    own = [encoder for recipe in recipes if (encoder := recipe.encoder())]
    read = blocks_read(recipes, problem.layouts)
    return list({encoder.name: encoder for encoder in [*shared, *own] if encoder.name in read}.values())
