"""From `training` keys to recipes that are known to work on the data."""

import hashlib
import logging

from ecoc_tune.api.resuming import as_before, refuse_changes
from ecoc_tune.data.dataset import Dataset
from ecoc_tune.errors import InputError
from ecoc_tune.spec.loading import is_user_function
from ecoc_tune.spec.recipe import Recipe, RecipeKeys
from ecoc_tune.spec.schema import SearchSpace
from ecoc_tune.storage.run_folder import Manifest
from ecoc_tune.training.defaults import BUILT_IN, is_timm, native_side, resolve_recipe
from ecoc_tune.training.featurizer import Featurizer, trunk_of
from ecoc_tune.training.orders import Functions, Weights
from ecoc_tune.training.pretrained import read_timm_config, read_weights
from ecoc_tune.training.user_code import arguments_digest, import_function

log = logging.getLogger(__name__)


class RecipeResolver:
    """It gathers the pretrained weights and the users' functions that its recipes need."""

    def __init__(self, space: SearchSpace, functions: Functions) -> None:
        self._space, self._members = space, space.training.members()
        if len(self._members) > 1 and any(member.freeze for member in self._members):
            raise InputError("training.freeze takes one network, not a list.")
        self._configs = {m.network: read_timm_config(str(m.network)) for m in self._members if is_timm(m.network)}
        sides = [native_side(member, self._configs.get(member.network)) for member in self._members]
        self.native_side = max(filter(None, sides), default=None)
        self.functions, self._given_functions = dict(functions), functions
        self.pretrained: dict[str | None, Weights] = {}

    def recipes(self, dataset: Dataset, earlier: Manifest | None) -> list[Recipe]:
        recipes = [self._resolved(member, dataset) for member in self._members]
        if earlier:
            before = zip(recipes, self._members, earlier.recipes, earlier.given.training.members(), strict=True)
            recipes = [as_before(*four) for four in before]
        return [self._checked(recipe, dataset, is_new=earlier is None) for recipe in recipes]

    def featurizer(self, recipes: list[Recipe], dataset: Dataset) -> Featurizer:
        trunk = trunk_of(recipes)
        return Featurizer(dataset.input_format, trunk, self.pretrained[trunk.weights_digest] if trunk else {})

    def _resolved(self, member: RecipeKeys, dataset: Dataset) -> Recipe:
        rows, config = len(dataset.splits.train), self._configs.get(member.network)
        recipe = resolve_recipe(member, dataset.input_format, rows, self._space.data.image_size, config)
        if is_user_function(recipe.network) and recipe.network not in self.functions:
            self.functions[recipe.network] = import_function(recipe.network)
        digests = {}
        if recipe.network in self._given_functions:
            digests["arguments_digest"] = arguments_digest(self.functions[recipe.network])
        if recipe.is_pretrained:
            weights = read_weights(recipe.network, member.weights)
            digest = hashlib.sha256(b"".join(weights[name].tobytes() for name in sorted(weights))).hexdigest()[:16]
            digests["weights_digest"], self.pretrained[digest] = digest, weights
        elif recipe.network == "alexnet":
            log.warning("alexnet trains from scratch. Its recipe is for fine-tuning: give training.weights.")
        return recipe.model_copy(update=digests)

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
