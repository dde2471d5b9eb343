"""The recipes that a search may try."""

from collections.abc import Callable
from dataclasses import dataclass

from ecoc_tune.ensemble.pools import Ensemble, Pool
from ecoc_tune.learners.recipe import Recipe
from ecoc_tune.space.ranges import Choose, Params

DrawRecipes = Callable[[Choose], list[Recipe]]  # one recipe for each network that takes turns
Rotation = tuple[str, ...]  # the names of the recipes that take turns in a pool

MOST_RECIPES = 24  # from the user's own ranges
MOST_VARIED_RECIPES = 100  # from ranges round the presets


@dataclass(frozen=True)
class RecipeSpace:
    draw: DrawRecipes
    listed: list[Params] | None  # every recipe, where there are few enough to try them all
    corners: list[Params]  # each choice and each end of a range
    most_networks: int  # in one draw
    draw_varied: DrawRecipes | None = None  # from ranges round the presets, if the user left the network open

    @property
    def size(self) -> int:
        """How many recipes the default budget tries."""
        return len(self.listed) if self.listed else MOST_RECIPES

    def is_varied(self, params: Params) -> bool:
        return self.draw_varied is not None and "width_factor" in params

    def drawer_of(self, params: Params) -> DrawRecipes:
        """Returns the function that drew these parameters."""
        return self.draw_varied if self.draw_varied and self.is_varied(params) else self.draw


def first_ensemble(rotation: Rotation, n_classes: int) -> Ensemble:
    """Returns the plain ensemble with one learner of each recipe."""
    return Ensemble(Pool("plain", n_classes, recipes=rotation), len(rotation))
