"""From `training` keys to recipes that are known to work on the data."""

import functools
import hashlib
import logging
from typing import Any

from ecoc_tune.api.resuming import as_before, changed_ranges, refuse_changes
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
from ecoc_tune.training.orders import Functions, Weights
from ecoc_tune.training.portfolio import is_left_open, over_preset, portfolio_for
from ecoc_tune.training.pretrained import read_timm_config, read_weights, torchvision_inputs
from ecoc_tune.training.user_code import arguments_digest, import_function

log = logging.getLogger(__name__)


def learners_format(dataset: Dataset) -> InputFormat:
    return Featurizer(dataset.input_format, None, {}).output_format


class RecipeResolver:
    """It gathers the pretrained weights and the users' functions that its recipes need."""

    def __init__(self, space: SearchSpace, functions: Functions) -> None:
        self._space, self._members = space, space.training.members()
        trunks = {(member.network, member.weights, bool(member.freeze)) for member in self._members}
        if len(trunks) > 1 and any(member.freeze for member in self._members):
            raise InputError(
                "training.freeze takes one network, whose features all recipes share. Give each trunk a run."
            )
        self._published: dict[tuple[Any, ...], tuple[Any, PretrainedInputs | None]] = {
            (name, file): read_timm_config(name) if is_timm(name) else (None, torchvision_inputs(name))
            for name, file, _ in trunks
            if name and (is_timm(name) or (file and not is_user_function(name)))
        }
        self.functions, self._given_functions = dict(functions), functions
        self.pretrained: dict[str | None, Weights] = {}
        self.portfolio: dict[str, RecipeKeys] = {}
        self._weights_digest = functools.cache(self._read_weights)

    @property
    def sizing(self) -> tuple[int | None, Fitting]:
        """The side to keep images at, and how files get there. Networks that share them may differ in both."""
        size, inputs = self._space.data.image_size, [own for _, own in self._published.values() if own]
        if not inputs:
            return size or (
                IMAGENET_SIDE if any(one.network == "alexnet" for one in self._members) else None
            ), Fitting()
        side = max(int((size or own.side) / min(own.crop, 1) + 1e-6) for own in inputs)
        return side, Fitting(crops=not inputs[0].stretches, interpolation=inputs[0].interpolation)

    def resolve(self, dataset: Dataset, earlier: Manifest | None) -> tuple[list[Recipe], RecipeSpace | None]:
        """The recipes that take turns. Where recipes are searched: the corners of their space, and that space."""
        first, has_ranges = self._members[0], isinstance(self._space.training, TrainingRanges)
        if earlier:
            self.portfolio = earlier.portfolio
        elif is_left_open(first, dataset.input_format) and (has_ranges or len(self._members) == 1):
            self.portfolio = portfolio_for(
                first, learners_format(dataset), dataset.splits.rows_in_training(0), len(dataset.classes)
            )
        if not (has_ranges or self.portfolio or (earlier and earlier.searches_recipes)):
            recipes = [self._resolved(member, dataset) for member in self._members]
            if earlier:
                refuse_changes(
                    [f"the number of networks ({len(earlier.recipes)} before, {len(recipes)} now)"]
                    * (len(recipes) != len(earlier.recipes))
                )
                before = zip(recipes, self._members, earlier.recipes, earlier.given.training.members(), strict=True)
                recipes = [as_before(*four) for four in before]
            return [self._checked(recipe, dataset, is_new=earlier is None) for recipe in recipes], None

        def draw(choose: Choose) -> list[Recipe]:
            return [self._resolved(member, dataset) for member in self._drawn(choose, dataset)]

        if earlier:
            refuse_changes(changed_ranges(earlier.given, self._space))
        distinct = {recipe.name: recipe for params in corners(draw) for recipe in draw(fixed(params))}
        recipes = [self._checked(recipe, dataset, is_new=True) for recipe in distinct.values()]
        for what in ("weights", "layers", "arguments") if earlier else ():
            old, new = ({getattr(recipe, f"{what}_digest") for recipe in own} for own in (earlier.recipes, recipes))  # type: ignore[union-attr]
            refuse_changes(
                [f"the {'pretrained weights' if what == 'weights' else f'{what} of a network'}"] * (old != new)
            )
        return recipes, RecipeSpace(draw, every_draw(draw, MOST_RECIPES))

    def featurizer(self, recipes: list[Recipe], dataset: Dataset) -> Featurizer:
        trunk = trunk_of(recipes)
        return Featurizer(dataset.input_format, trunk, self.pretrained[trunk.weights_digest] if trunk else {})

    def turns(self, recipe_space: RecipeSpace | None) -> int:
        """The most networks that one proposal may have."""
        return (
            max(len(recipe_space.draw(fixed(params))) for params in corners(recipe_space.draw)) if recipe_space else 1
        )

    def _drawn(self, choose: Choose, dataset: Dataset) -> list[RecipeKeys]:
        training = self._space.training
        members = (training.draw(choose) if isinstance(training, TrainingRanges) else training).members()
        if self.portfolio and len(members) == 1 and is_left_open(members[0], dataset.input_format):
            return [over_preset(members[0], self.portfolio[choose("recipe", list(self.portfolio))])]
        return members

    def _resolved(self, member: RecipeKeys, dataset: Dataset) -> Recipe:
        rows, published = dataset.splits.rows_in_training(0), self._published.get((member.network, member.weights), ())
        recipe = resolve_recipe(member, dataset.input_format, rows, self._space.data.image_size, *published)
        if is_user_function(recipe.network) and recipe.network not in self.functions:
            self.functions[recipe.network] = import_function(recipe.network)
        digests = {}
        if recipe.network in self._given_functions:
            digests["arguments_digest"] = arguments_digest(self.functions[recipe.network])
        if recipe.is_pretrained or recipe.network == "alexnet":
            digests["weights_digest"] = self._weights_digest(recipe.network, member.weights)
        return recipe.model_copy(update=digests)

    def _read_weights(self, network: str, file: str | None) -> str | None:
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
        layers = check_network(recipe, self.featurizer([recipe], dataset), weights, self.functions)
        if recipe.layers_digest not in (None, layers):
            refuse_changes([f"the layers of {recipe.network}"])
        is_own = is_new and is_user_function(recipe.network)
        return recipe.model_copy(update={"layers_digest": layers}) if is_own else recipe
