"""Judging recipes by a learner or two of their plain ensembles, before pools are grown on the best."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ecoc_tune.ensemble.pools import Ensemble, Pool
from ecoc_tune.planning.held_out import HeldOut
from ecoc_tune.spec.ranges import Choose, Params
from ecoc_tune.spec.recipe import Recipe

MOST_RECIPES = 24
FINALISTS = 3
_LEAD_FOR_A_MIX = 0.5  # standard errors


@dataclass(frozen=True)
class RecipeSpace:
    draw: Callable[[Choose], list[Recipe]]  # one for each network that takes turns
    every: list[Params] | None  # where there are few enough to try them all

    @property
    def size(self) -> int:
        return len(self.every) if self.every else MOST_RECIPES

    @property
    def trainings(self) -> int:
        """In each fold, for each network that takes turns."""
        return self.size + min(self.size, FINALISTS)


def first_look(rotation: tuple[str, ...], n_classes: int) -> Ensemble:
    return Ensemble(Pool("plain", n_classes, recipes=rotation), len(rotation))


def second_looks(first_looks: list[Ensemble], held_out: HeldOut) -> list[Ensemble]:
    """Twice the learners, for the best few. The best comes first."""
    ranked = sorted(first_looks, key=lambda look: held_out.row_losses(_mean_scores(look, held_out)).mean())
    return [Ensemble(look.pool, 2 * look.size) for look in ranked[:FINALISTS]]


def best_rotation(
    finalists: list[Ensemble], held_out: HeldOut, horizon: Callable[[tuple[str, ...]], int]
) -> tuple[str, ...]:
    """The recipe, or the mix of them, that is forecast to lose least with as many learners as it may have."""
    scores = {one: _mean_scores(one, held_out) for one in finalists}
    # What is due to a learner's own randomness falls as 1 / L, and going from one to two shows half of it.
    own_noise = {}
    for one in finalists:
        alone = np.mean([held_out.row_losses(output.log_probabilities).mean() for output in held_out.outputs(one)])
        own_noise[one] = max(alone - held_out.row_losses(scores[one]).mean(), 0) / (1 - 1 / one.size)

    def forecast(mix: tuple[Ensemble, ...]) -> np.ndarray:
        to_come = np.mean([own_noise[one] for one in mix]) * (
            1 / sum(one.size for one in mix) - 1 / horizon(_rotation(mix))
        )
        return held_out.row_losses(np.mean([scores[one] for one in mix], axis=0)) - to_come

    mixable = [one for one in finalists if len(one.pool.recipes) == 1]
    mixes = [mix for count in range(2, len(mixable) + 1) for mix in itertools.combinations(mixable, count)]
    mixes = [mix for mix in mixes if horizon(_rotation(mix)) >= len(mix)]
    losses = {mix: forecast(mix) for mix in [*((one,) for one in finalists), *mixes]}
    best = min(losses, key=lambda mix: losses[mix].mean())
    single = min((mix for mix in losses if len(mix) == 1), key=lambda mix: losses[mix].mean())
    lead = losses[single] - losses[best]
    chosen = best if lead.mean() > _LEAD_FOR_A_MIX * lead.std() / math.sqrt(len(lead)) else single
    return _rotation(chosen)


def _rotation(mix: tuple[Ensemble, ...]) -> tuple[str, ...]:
    return tuple(name for one in mix for name in one.pool.recipes)


def _mean_scores(plain: Ensemble, held_out: HeldOut) -> np.ndarray:
    return held_out.combination(plain, "log_likelihood").scores / plain.size
