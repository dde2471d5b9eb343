"""From `training` keys to recipes that are known to work on the data."""

import functools
import hashlib
import logging
from typing import Any

from ecoc_tune.api.resuming import changed_digests, changed_ranges, refuse_changes, stored_recipe
from ecoc_tune.data.dataset import Dataset
from ecoc_tune.data.formats import Fitting, InputFormat
from ecoc_tune.errors import InputError
from ecoc_tune.planning.screening import MOST_RECIPES, RecipeSpace
from ecoc_tune.spec.loading import is_user_function
from ecoc_tune.spec.ranges import Choose, TrainingRanges, corners, every_draw, fixed
from ecoc_tune.spec.recipe import PretrainedInputs, Recipe, RecipeKeys
from ecoc_tune.spec.schema import SearchSpace
from ecoc_tune.storage.run_folder import Manifest
from ecoc_tune.training.defaults import BUILT_IN, IMAGENET_SIDE, is_timm, resolve_recipe
from ecoc_tune.training.featurizer import Featurizer, trunk_of
from ecoc_tune.training.portfolio import portfolio_for, uses_presets, vary_preset, with_user_keys
from ecoc_tune.training.pretrained import read_timm_config, read_weights, torchvision_inputs
from ecoc_tune.training.tasks import Functions, Weights
from ecoc_tune.training.user_code import arguments_digest, import_function

log = logging.getLogger(__name__)


def learners_format(dataset: Dataset) -> InputFormat:
    """Returns the format of the rows that learners take, with any sentence encoder's embedding in place of tokens."""
    return Featurizer(dataset.input_format, None, {}).output_format


class RecipeResolver:
    """It also gathers the pretrained weights and the users' functions that its recipes need."""

    def __init__(self, space: SearchSpace, functions: Functions) -> None:
        self.functions = dict(functions)
        self.pretrained: dict[str | None, Weights] = {}
        self.portfolio: dict[str, RecipeKeys] = {}
        self._space = space
        self._members = space.training.members()
        self._given_functions = functions
        self._weights_digest = functools.cache(self._read_weights)

        trunks = {(member.network, member.weights, bool(member.freeze)) for member in self._members}
        if len(trunks) > 1 and any(member.freeze for member in self._members):
            raise InputError(
                "training.freeze takes one network, whose features all recipes share. Give each trunk a run."
            )
        # By network and weights file: timm's config, and the images that the network was trained on.
        self._published: dict[tuple[Any, Any], tuple[Any, PretrainedInputs | None]] = {}
        for name, file, _ in trunks:
            if name and is_timm(name):
                self._published[name, file] = read_timm_config(name)
            elif name and file and not is_user_function(name):
                self._published[name, file] = (None, torchvision_inputs(name))

    @property
    def image_sizing(self) -> tuple[int | None, Fitting]:
        """The side to keep images at, and how files are brought to it. It is enough for every network."""
        size = self._space.data.image_size
        all_inputs = [inputs for _, inputs in self._published.values() if inputs]
        if not all_inputs:
            has_alexnet = any(member.network == "alexnet" for member in self._members)
            return size or (IMAGENET_SIDE if has_alexnet else None), Fitting()
        side = max(int((size or inputs.side) / min(inputs.crop, 1) + 1e-6) for inputs in all_inputs)
        return side, Fitting(crops=not all_inputs[0].stretches, interpolation=all_inputs[0].interpolation)

    def resolve(self, dataset: Dataset, stored: Manifest | None) -> tuple[list[Recipe], RecipeSpace | None]:
        """Returns the recipes that take turns, and None. Where recipes are searched: their corners, and their space."""
        has_ranges = isinstance(self._space.training, TrainingRanges)
        first = self._members[0]
        if stored:
            self.portfolio = stored.portfolio
        elif uses_presets(first, dataset.input_format) and (has_ranges or len(self._members) == 1):
            rows = dataset.splits.rows_in_training(0)
            self.portfolio = portfolio_for(first, learners_format(dataset), rows, len(dataset.classes))
        if has_ranges or self.portfolio or (stored and stored.searches_recipes):
            return self._searched_recipes(dataset, stored)
        return self._fixed_recipes(dataset, stored), None

    def featurizer(self, recipes: list[Recipe], dataset: Dataset) -> Featurizer:
        trunk = trunk_of(recipes)
        return Featurizer(dataset.input_format, trunk, self.pretrained[trunk.weights_digest] if trunk else {})

    def _fixed_recipes(self, dataset: Dataset, stored: Manifest | None) -> list[Recipe]:
        recipes = [self._resolved(member, dataset) for member in self._members]
        if stored:
            if len(recipes) != len(stored.recipes):
                refuse_changes([f"the number of networks ({len(stored.recipes)} before, {len(recipes)} now)"])
            recipes = list(map(stored_recipe, recipes, self._members, stored.recipes, stored.given.training.members()))
        return [self._checked(recipe, dataset, is_new=stored is None) for recipe in recipes]

    def _searched_recipes(self, dataset: Dataset, stored: Manifest | None) -> tuple[list[Recipe], RecipeSpace]:
        if stored:
            refuse_changes(changed_ranges(stored.given, self._space))
        draw = functools.partial(self._draw, dataset, varied=False)
        corner_params = corners(draw)
        corner_draws = [draw(fixed(params)) for params in corner_params]
        distinct = {recipe.name: recipe for recipes in corner_draws for recipe in recipes}
        recipes = [self._checked(recipe, dataset, is_new=True) for recipe in distinct.values()]
        if stored:
            refuse_changes(changed_digests(stored.recipes, recipes))
        varies_presets = self.portfolio and all(uses_presets(member, dataset.input_format) for member in self._members)
        most_networks = max(map(len, corner_draws))
        return recipes, RecipeSpace(
            draw=draw,
            listed=every_draw(draw, MOST_RECIPES),
            corners=corner_params,
            most_networks=most_networks,
            draw_varied=functools.partial(self._draw, dataset, varied=True)
            if varies_presets and most_networks == 1
            else None,
        )

    def _draw(self, dataset: Dataset, choose: Choose, *, varied: bool) -> list[Recipe]:
        training = self._space.training
        if isinstance(training, TrainingRanges):
            training = training.draw(choose)
        members = training.members()
        if self.portfolio and len(members) == 1 and uses_presets(members[0], dataset.input_format):
            preset = self.portfolio[choose("recipe", list(self.portfolio))]
            if varied:
                preset = vary_preset(preset, members[0], learners_format(dataset), choose)
            members = [with_user_keys(preset, members[0])]
        return [self._resolved(member, dataset) for member in members]

    def _resolved(self, member: RecipeKeys, dataset: Dataset) -> Recipe:
        rows = dataset.splits.rows_in_training(0)
        timm_config, inputs = self._published.get((member.network, member.weights), (None, None))
        recipe = resolve_recipe(member, dataset.input_format, rows, self._space.data.image_size, timm_config, inputs)
        if is_user_function(recipe.network) and recipe.network not in self.functions:
            self.functions[recipe.network] = import_function(recipe.network)
        digests = {}
        if recipe.network in self._given_functions:
            digests["arguments_digest"] = arguments_digest(self.functions[recipe.network])
        if recipe.is_pretrained or recipe.network == "alexnet":
            digests["weights_digest"] = self._weights_digest(recipe.network, member.weights)
        return recipe.model_copy(update=digests)

    def _read_weights(self, network: str, file: str | None) -> str | None:
        """Adds the weights to `pretrained`, and returns their digest."""
        if network == "alexnet" and file is None:
            log.warning("alexnet trains from scratch. Its recipe is for fine-tuning: give training.weights.")
            return None
        weights = read_weights(network, file)
        digest = hashlib.sha256(b"".join(weights[name].tobytes() for name in sorted(weights))).hexdigest()[:16]
        self.pretrained[digest] = weights
        return digest

    def _checked(self, recipe: Recipe, dataset: Dataset, *, is_new: bool) -> Recipe:
        # Built-in networks need no check, which spares the driver the import of torch.
        if recipe.network in BUILT_IN and not recipe.is_pretrained:
            return recipe
        from ecoc_tune.training.checking import check_network

        weights = self.pretrained.get(recipe.weights_digest)
        layers_digest = check_network(recipe, self.featurizer([recipe], dataset), weights, self.functions)
        if recipe.layers_digest not in (None, layers_digest):
            refuse_changes([f"the layers of {recipe.network}"])
        if is_new and is_user_function(recipe.network):
            return recipe.model_copy(update={"layers_digest": layers_digest})
        return recipe
