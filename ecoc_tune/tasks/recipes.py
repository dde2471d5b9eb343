"""From `training` keys to recipes that are known to work on the data."""

import dataclasses
import functools

from ecoc_tune.encoders.choice import EncoderChoice
from ecoc_tune.encoders.image import has_photo_features
from ecoc_tune.errors import InputError
from ecoc_tune.inputs.columns.image import ImageNeeds
from ecoc_tune.learners.entry import Entry
from ecoc_tune.learners.families import family_of
from ecoc_tune.learners.families.image_presets import keys_that_suit
from ecoc_tune.learners.families.mix_entries import entries_of_a_mix
from ecoc_tune.learners.families.neighbours import NeighboursRecipe
from ecoc_tune.learners.gpus import usable_gpus
from ecoc_tune.learners.network_recipe import NetworkRecipe
from ecoc_tune.learners.recipe import Assets, Problem, Recipe
from ecoc_tune.learners.user_code import Functions
from ecoc_tune.runs.folder import Manifest
from ecoc_tune.searching.recipe_space import MOST_RECIPES, RecipeSpace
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


def encoder_choice_for(space: SearchSpace) -> EncoderChoice:
    """A search gets the default encoders if it asks for them, or names neither an encoder nor a network."""
    names_a_network = any(keys.network for keys in space.recipe_keys())
    is_automatic = space.data.encoder == "auto" or (space.data.encoder is None and not names_a_network)
    return EncoderChoice(space.data, is_automatic=is_automatic, has_gpu=lambda: _has_gpu(space))


def keys_of_recipes(space: SearchSpace) -> list[RecipeKeys]:
    """Returns those of each network. `training` keys beside `members` replace the members' own."""
    if not space.members:
        return space.training.members()
    (shared,) = space.training.members()
    return [with_user_keys(keys, _keys_for(keys, shared)) for keys in space.recipe_keys()]


def _keys_for(recipe_keys: RecipeKeys, user_keys: RecipeKeys) -> RecipeKeys:
    """Returns the user's keys that one recipe of a mix can take. They are meant for networks, so trees get none."""
    family = family_of(recipe_keys.network or "tabular", recipe_keys.freeze or 0)
    if not issubclass(family, NetworkRecipe):
        return RecipeKeys()
    if family is NeighboursRecipe:
        return RecipeKeys(**user_keys.model_dump(include=set(family.model_fields) - {"augment", "options"}))
    return user_keys


class RecipeResolver:
    def __init__(self, space: SearchSpace, functions: Functions, stored: Manifest | None) -> None:
        """`stored` is the manifest of the run that is resumed, if any."""
        self.assets = Assets(functions, stored.recipes if stored else ())
        self.portfolio: dict[str, Entry] = stored.portfolio if stored else {}
        self._space = space
        self._stored = stored
        self._members = keys_of_recipes(space)
        self._needs_of_networks = self._image_needs_of_networks()

    def resolve(self, problem: Problem) -> tuple[list[Recipe], RecipeSpace | None]:
        """Returns the recipes that take turns, and None. Where recipes are searched: their corners, and their space."""
        has_ranges = isinstance(self._space.training, TrainingRanges)
        if not self._stored and not self._space.members and (has_ranges or len(self._members) == 1):
            self.portfolio = next(filter(None, (self._presets(member, problem) for member in self._members)), {})
            if self.portfolio and self._space.makes_a_mix and not has_ranges and not self._members[0].network:
                self.portfolio = entries_of_a_mix(self.portfolio, problem)
        if has_ranges or self.portfolio or (self._stored and self._stored.searches_recipes):
            return self._searched_recipes(problem)
        return self._fixed_recipes(problem), None

    def image_needs(self, of_encoders: ImageNeeds | None) -> ImageNeeds:
        """Images are kept large enough for every network, and in the way of the first pretrained one."""
        needs = [*self._needs_of_networks, *filter(None, [of_encoders])]
        first_pretrained = next((need for need in needs if need.statistics), ImageNeeds())
        side = max((need.side for need in needs if need.side), default=self._space.data.image_size)
        return dataclasses.replace(first_pretrained, side=side)

    def _image_needs_of_networks(self) -> list[ImageNeeds]:
        needs = []
        for keys in self._members:
            size = keys.image_size or self._space.data.image_size
            family = family_of(keys.network, keys.freeze or 0) if keys.network else Recipe
            needs.append(family.image_needs(keys, size, self.assets))
        return needs

    def _family(self, keys: RecipeKeys, problem: Problem) -> type[Recipe]:
        return family_of(keys.network or problem.default_network, keys.freeze or 0)

    def _presets(self, keys: RecipeKeys, problem: Problem) -> dict[str, Entry]:
        return self._family(keys, problem).presets(keys, problem)

    def _completed(self, keys: RecipeKeys, problem: Problem) -> Recipe:
        named = keys.model_copy(update={"network": keys.network or problem.default_network})
        return self._family(keys, problem).complete(named, problem, self.assets)

    def _fixed_recipes(self, problem: Problem) -> list[Recipe]:
        recipes = [self._completed(member, problem) for member in self._members]
        stored = self._stored
        if not stored:
            return [recipe.checked(problem.layouts, self.assets) for recipe in recipes]

        if len(recipes) != len(stored.recipes):
            refuse_changes([f"the number of networks ({len(stored.recipes)} before, {len(recipes)} now)"])
        recipes = list(map(stored_recipe, recipes, self._members, stored.recipes, keys_of_recipes(stored.given)))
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
        if most_networks > 1 and self._space.makes_a_mix:
            raise InputError("mix: true cannot go with ranges for networks that take turns. List them as choices.")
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
            preset = self.portfolio[choose("recipe", list(self.portfolio))].keys
            keys = _keys_for(preset, keys)
            if varied:
                preset = self._family(with_user_keys(preset, keys), problem).varied(preset, keys, problem, choose)
            if has_photo_features(problem.layouts):
                keys = keys_that_suit(preset, keys)
            members = [with_user_keys(preset, keys)]
        return [self._completed(member, problem) for member in members]


def _has_gpu(space: SearchSpace) -> bool:
    """A cluster's GPUs are out of sight here, so they count only if `resources.gpus` names them."""
    gpus = space.resources.gpus
    return usable_gpus() > 0 if gpus == "auto" else gpus > 0
