"""Comparing recipes by a learner or two of their plain ensembles, before pools are grown on the best."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ecoc_tune.ensemble.pools import Ensemble, Pool
from ecoc_tune.ensemble.scores import Scores
from ecoc_tune.learners.recipe import Recipe
from ecoc_tune.searching.validation import ValidationSet
from ecoc_tune.space.ranges import Choose, Params

DrawRecipes = Callable[[Choose], list[Recipe]]  # one recipe for each network that takes turns
Rotation = tuple[str, ...]  # the names of the recipes that take turns in a pool

MOST_RECIPES = 24  # from the user's own ranges
MOST_VARIED_RECIPES = 100  # from ranges round the presets
_FINALISTS = 3
_FINALISTS_AMONG_MANY = 5
_LEAD_FOR_A_MIX = 0.5  # standard errors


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


def finalist_count(recipes: int) -> int:
    return min(recipes, _FINALISTS) if recipes <= MOST_RECIPES else _FINALISTS_AMONG_MANY


def first_look(rotation: Rotation, n_classes: int) -> Ensemble:
    """Returns the plain ensemble with one learner of each recipe."""
    return Ensemble(Pool("plain", n_classes, recipes=rotation), len(rotation))


def second_looks(first_looks: list[Ensemble], validation: ValidationSet) -> list[Ensemble]:
    """Returns the finalists with twice their learners, the best first."""
    ranked = sorted(first_looks, key=lambda look: validation.row_losses(_mean_scores([look], validation)).mean())
    return [Ensemble(look.pool, 2 * look.size) for look in ranked[: finalist_count(len(ranked))]]


def best_rotation(
    finalists: list[Ensemble], validation: ValidationSet, most_learners: Callable[[Rotation], int]
) -> Rotation:
    """Returns the recipe, or the mix of recipes, that is forecast to lose least with the most learners it may have."""
    noise = {finalist: _loss_from_noise(finalist, validation) for finalist in finalists}

    def forecast_row_losses(mix: tuple[Ensemble, ...]) -> np.ndarray:
        learners_now = sum(finalist.size for finalist in mix)
        mean_noise = np.mean([noise[finalist] for finalist in mix])
        gain_to_come = mean_noise * (1 / learners_now - 1 / most_learners(_rotation_of(mix)))
        return validation.row_losses(_mean_scores(mix, validation)) - gain_to_come

    singles: list[tuple[Ensemble, ...]] = [(finalist,) for finalist in finalists]
    mixable = [finalist for finalist in finalists if len(finalist.pool.recipes) == 1]
    mixes = [mix for count in range(2, len(mixable) + 1) for mix in itertools.combinations(mixable, count)]
    mixes = [mix for mix in mixes if most_learners(_rotation_of(mix)) >= len(mix)]
    losses = {mix: forecast_row_losses(mix) for mix in [*singles, *mixes]}

    best = min(losses, key=lambda mix: losses[mix].mean())
    best_single = min(singles, key=lambda mix: losses[mix].mean())
    lead = losses[best_single] - losses[best]
    standard_error = lead.std() / math.sqrt(len(lead))
    return _rotation_of(best if lead.mean() > _LEAD_FOR_A_MIX * standard_error else best_single)


def _loss_from_noise(ensemble: Ensemble, validation: ValidationSet) -> float:
    """Returns the part of one learner's loss that is due to its own randomness. In an ensemble it falls as 1 / L."""
    if ensemble.size == 1:
        return 0.0
    outputs = validation.outputs(ensemble)
    alone = np.mean([validation.row_losses(validation.mean_scores([output])).mean() for output in outputs])
    together = validation.row_losses(_mean_scores([ensemble], validation)).mean()
    return float(max(alone - together, 0) / (1 - 1 / ensemble.size))


def _rotation_of(mix: tuple[Ensemble, ...]) -> Rotation:
    return tuple(name for finalist in mix for name in finalist.pool.recipes)


def _mean_scores(ensembles: Sequence[Ensemble], validation: ValidationSet) -> Scores:
    """A recipe that was judged by one learner counts as much as one with two, as it would in a rotation."""
    most = max(ensemble.size for ensemble in ensembles)
    outputs = [list(validation.outputs(ensemble)) * (most // ensemble.size) for ensemble in ensembles]
    return validation.mean_scores(list(itertools.chain(*outputs)))
