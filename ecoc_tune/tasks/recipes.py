"""From `training` keys to recipes that are known to work on the data, and to the encoders that they need."""

import dataclasses
import functools

from ecoc_tune.encoders.encoder import Encoder, layouts_of
from ecoc_tune.encoders.text import TEXT_FEATURES, TextEncoder
from ecoc_tune.inputs.columns.image import ImageNeeds
from ecoc_tune.inputs.dataset import Dataset
from ecoc_tune.inputs.tokens import Tokenizer
from ecoc_tune.learners.families import default_network, family_of
from ecoc_tune.learners.recipe import Assets, Problem, Recipe
from ecoc_tune.learners.user_code import Functions
from ecoc_tune.runs.folder import Manifest
from ecoc_tune.searching.screening import MOST_RECIPES, RecipeSpace
from ecoc_tune.space.keys import SearchSpace
from ecoc_tune.space.ranges import Choose, TrainingRanges, corners, every_draw, fixed
from ecoc_tune.space.training import RecipeKeys, with_user_keys
from ecoc_tune.tasks.resuming import (
    changed_digests,
    changed_ranges,
    refuse_changed_layers,
    refuse_changes,
    stored_recipe,
)


class RecipeResolver:
    def __init__(self, space: SearchSpace, functions: Functions, stored: Manifest | None) -> None:
        """`stored` is the manifest of the run that is resumed, if any."""
        self.assets = Assets(functions)
        self.portfolio: dict[str, RecipeKeys] = stored.portfolio if stored else {}
        self._space = space
        self._stored = stored
        self._members = space.training.members()
        self.image_needs = self._needs_of_all_networks()

        self.tokenizer: Tokenizer | None = None
        self._text_encoder: Encoder | None = None
        if space.data.encoder and stored:
            stored_encoder = next(encoder for encoder in stored.encoders if encoder.name == TEXT_FEATURES)
            self._text_encoder = stored_encoder.model_copy(update={"network": space.data.encoder})  # it may have moved
        elif space.data.encoder:
            self._text_encoder, self.tokenizer = TextEncoder.read(space.data.encoder)

    def problem(self, dataset: Dataset) -> Problem:
        layouts = layouts_of(dataset.input_format, self.encoders([], dataset))
        return Problem(layouts, dataset.splits.rows_in_training(0), len(dataset.classes), self._space.data.image_size)

    def default_network(self, problem: Problem) -> str:
        return self._stored.default_network if self._stored else default_network(problem.layouts)

    def resolve(self, problem: Problem) -> tuple[list[Recipe], RecipeSpace | None]:
        """Returns the recipes that take turns, and None. Where recipes are searched: their corners, and their space."""
        has_ranges = isinstance(self._space.training, TrainingRanges)
        if not self._stored and (has_ranges or len(self._members) == 1):
            self.portfolio = next(filter(None, (self._presets(member, problem) for member in self._members)), {})
        if has_ranges or self.portfolio or (self._stored and self._stored.searches_recipes):
            return self._searched_recipes(problem)
        return self._fixed_recipes(problem), None

    def encoders(self, recipes: list[Recipe], dataset: Dataset) -> list[Encoder]:
        """Returns that of `data.encoder`, and those that the recipes add."""
        encoders = [encoder for recipe in recipes if (encoder := recipe.encoder())]
        if self._text_encoder and (tokenizer := dataset.input_format.tokenizer):
            encoders.insert(0, self._text_encoder.model_copy(update={"columns": len(tokenizer.columns)}))
        return list({encoder.name: encoder for encoder in encoders}.values())

    def _needs_of_all_networks(self) -> ImageNeeds:
        """Images are kept large enough for every network, and in the way of the first pretrained one."""
        size = self._space.data.image_size
        needs = [
            family_of(member.network, is_frozen=bool(member.freeze)).image_needs(member, size, self.assets)
            for member in self._members
            if member.network
        ]
        first_pretrained = next((need for need in needs if need.statistics), ImageNeeds())
        return dataclasses.replace(first_pretrained, side=max((need.side for need in needs if need.side), default=size))

    def _family(self, keys: RecipeKeys, problem: Problem) -> type[Recipe]:
        return family_of(keys.network or self.default_network(problem), is_frozen=bool(keys.freeze))

    def _presets(self, keys: RecipeKeys, problem: Problem) -> dict[str, RecipeKeys]:
        return self._family(keys, problem).presets(keys, problem)

    def _completed(self, keys: RecipeKeys, problem: Problem) -> Recipe:
        named = keys.model_copy(update={"network": keys.network or self.default_network(problem)})
        return self._family(keys, problem).complete(named, problem, self.assets)

    def _fixed_recipes(self, problem: Problem) -> list[Recipe]:
        recipes = [self._completed(member, problem) for member in self._members]
        stored = self._stored
        if not stored:
            return [recipe.checked(problem.layouts, self.assets) for recipe in recipes]

        if len(recipes) != len(stored.recipes):
            refuse_changes([f"the number of networks ({len(stored.recipes)} before, {len(recipes)} now)"])
        recipes = list(map(stored_recipe, recipes, self._members, stored.recipes, stored.given.training.members()))
        for recipe in recipes:
            refuse_changed_layers(recipe, recipe.checked(problem.layouts, self.assets))
        return recipes

    def _searched_recipes(self, problem: Problem) -> tuple[list[Recipe], RecipeSpace]:
        if self._stored:
            refuse_changes(changed_ranges(self._stored.given, self._space))
        draw = functools.partial(self._draw, problem, varied=False)
        corner_params = corners(draw)
        corner_draws = [draw(fixed(params)) for params in corner_params]
        distinct = {recipe.name: recipe for recipes in corner_draws for recipe in recipes}
        recipes = [recipe.checked(problem.layouts, self.assets) for recipe in distinct.values()]
        if self._stored:
            refuse_changes(changed_digests(self._stored.recipes, recipes))

        most_networks = max(map(len, corner_draws))
        are_all_presets = self.portfolio and all(self._presets(member, problem) for member in self._members)
        draw_varied = functools.partial(self._draw, problem, varied=True)
        return recipes, RecipeSpace(
            draw=draw,
            listed=every_draw(draw, MOST_RECIPES),
            corners=corner_params,
            most_networks=most_networks,
            draw_varied=draw_varied if are_all_presets and most_networks == 1 else None,
        )

    def _draw(self, problem: Problem, choose: Choose, *, varied: bool) -> list[Recipe]:
        training = self._space.training
        if isinstance(training, TrainingRanges):
            training = training.draw(choose)
        members = training.members()
        if self.portfolio and len(members) == 1 and self._presets(members[0], problem):
            keys = members[0]
            preset = self.portfolio[choose("recipe", list(self.portfolio))]
            if varied:
                preset = self._family(keys, problem).varied(preset, keys, problem, choose)
            members = [with_user_keys(preset, keys)]
        return [self._completed(member, problem) for member in members]
