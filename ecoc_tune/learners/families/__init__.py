"""The families of learners, and the one list of them."""

from functools import cached_property
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, JsonValue, SerializeAsAny

from ecoc_tune.learners.families.convolutional import ConvolutionalRecipe
from ecoc_tune.learners.families.head import HeadRecipe
from ecoc_tune.learners.families.library import LibraryRecipe
from ecoc_tune.learners.families.linear import LinearRecipe
from ecoc_tune.learners.families.mlp import MlpRecipe
from ecoc_tune.learners.families.neighbours import NeighboursRecipe
from ecoc_tune.learners.families.own import OwnRecipe
from ecoc_tune.learners.families.tail import TailRecipe
from ecoc_tune.learners.families.trees import TreesRecipe
from ecoc_tune.learners.recipe import Recipe

# The first that claims a network builds it. The last claims all that are left.
FAMILIES: list[type[Recipe]] = [
    HeadRecipe,
    TailRecipe,
    MlpRecipe,
    TreesRecipe,
    LinearRecipe,
    NeighboursRecipe,
    ConvolutionalRecipe,
    OwnRecipe,
    LibraryRecipe,
]


def family_of(network: str, freeze: float) -> type[Recipe]:
    return next(family for family in FAMILIES if family.claims(network, freeze))


def _in_its_family(stored: Any) -> Any:
    if isinstance(stored, Recipe):
        return stored
    return family_of(stored["network"], stored.get("freeze") or 0).model_validate(stored)


AnyRecipe = Annotated[SerializeAsAny[Recipe], BeforeValidator(_in_its_family)]


class Proposal(BaseModel):
    """Optuna's parameters, and what they came to: one recipe for each network that takes turns."""

    params: dict[str, JsonValue]
    recipes: list[AnyRecipe]

    @cached_property
    def rotation(self) -> tuple[str, ...]:
        return tuple(recipe.name for recipe in self.recipes)
