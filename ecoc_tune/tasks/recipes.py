"""From `training` keys to recipes that are known to work on the data, and to the encoders that they need."""

import dataclasses
import functools
import os

from ecoc_tune.encoders.choice import EncoderChoice
from ecoc_tune.encoders.encoder import Encoder, layouts_of
from ecoc_tune.encoders.image import has_photo_features
from ecoc_tune.inputs.columns.image import DecodedImages, ImageNeeds
from ecoc_tune.inputs.dataset import Dataset
from ecoc_tune.inputs.table import Cells
from ecoc_tune.learners.families import default_network, family_of
from ecoc_tune.learners.families.image_presets import keys_that_suit
from ecoc_tune.learners.gpus import usable_gpus
from ecoc_tune.learners.recipe import Assets, Problem, Recipe
from ecoc_tune.learners.user_code import Functions
from ecoc_tune.runs.folder import Manifest
from ecoc_tune.searching.screening import MOST_RECIPES, RecipeSpace
from ecoc_tune.space.keys import Data, SearchSpace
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
    def __init__(
        self, space: SearchSpace, functions: Functions, stored: Manifest | None, *, may_add_encoders: bool
    ) -> None:
        """`stored` is the manifest of the run that is resumed, if any."""
        self.assets = Assets(functions, stored.recipes if stored else ())
        self.portfolio: dict[str, RecipeKeys] = stored.portfolio if stored else {}
        self._space = space
        self._stored = stored
        self._members = space.training.members()
        self._needs_of_networks = self._image_needs_of_networks()
        self._decoded: DecodedImages | None = None

        names_a_network = any(keys.network for keys in self._members)
        is_open = space.data.encoder == "auto" or (space.data.encoder is None and not names_a_network)
        self.is_automatic = may_add_encoders and is_open and not stored
        keys = Data() if stored else space.data
        self.choice = EncoderChoice(keys, is_automatic=self.is_automatic, has_gpu=lambda: _has_gpu(space))

    def decoded(self, parts: list[Cells]) -> DecodedImages:
        """The same rows may be split several times, and their images are decoded once."""
        if self._decoded is None:
            self._decoded = DecodedImages.of(parts, self._image_needs())
        return self._decoded

    def problem(self, dataset: Dataset) -> Problem:
        layouts = layouts_of(dataset.input_format, self.encoders([], dataset))
        rows = dataset.splits.rows_in_training(0)
        return Problem(
            layouts, rows, len(dataset.classes), self._space.data.image_size, self.choice.network_to_fine_tune
        )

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
        """Returns those of `data.encoder`, and those that the recipes add."""
        if self._stored:
            now_at = {os.path.basename(name): name for name in self._space.data.encoder_names}  # they may have moved
            encoders = [
                encoder.model_copy(update={"network": now_at.get(os.path.basename(encoder.network), encoder.network)})
                for encoder in self._stored.encoders
                if encoder.is_for_every_learner
            ]
        else:
            encoders = self.choice.encoders(dataset.input_format)
        encoders += [encoder for recipe in recipes if (encoder := recipe.encoder())]
        return list({encoder.name: encoder for encoder in encoders}.values())

    def _image_needs(self) -> ImageNeeds:
        """Images are kept large enough for every network, and in the way of the first pretrained one."""
        needs = [*self._needs_of_networks, *filter(None, [self.choice.image_needs()])]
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
        return family_of(keys.network or self.default_network(problem), keys.freeze or 0)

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
                preset = self._family(with_user_keys(preset, keys), problem).varied(preset, keys, problem, choose)
            if has_photo_features(problem.layouts):
                keys = keys_that_suit(preset, keys)
            members = [with_user_keys(preset, keys)]
        return [self._completed(member, problem) for member in members]


def _has_gpu(space: SearchSpace) -> bool:
    """A cluster's GPUs are out of sight here, so they count only if `resources.gpus` names them."""
    gpus = space.resources.gpus
    return usable_gpus() > 0 if gpus == "auto" else gpus > 0
