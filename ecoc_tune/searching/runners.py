"""The recipes of a search as runners of its race, each with its cost and its limits."""

import dataclasses
import os

from ecoc_tune.errors import InputError
from ecoc_tune.learners.entry import Entry
from ecoc_tune.learners.families import Proposal
from ecoc_tune.searching.race import Runner
from ecoc_tune.searching.state import SearchState
from ecoc_tune.space.ranges import fixed

_SECONDS_OF_AN_UNKNOWN_LEARNER = 30.0
_SECONDS_FOR_ANY_LEARNER = 0.1  # to send, score and bank it
_SECONDS_TO_START = 15.0  # Ray, and torch in each worker


def listed_runners(state: SearchState) -> list[Runner]:
    """Returns the recipes that are known from the start, as far as they meet the limits."""
    space = state.recipe_space
    if space is None:
        recipes = {recipe.name: recipe for recipe in state.manifest.recipes}.values()
        proposals = [Proposal(params={}, recipes=[recipe]) for recipe in recipes]
    else:
        proposals = [Proposal(params=params, recipes=space.draw(fixed(params))) for params in space.listed or []]
    runners = [runner for proposal in proposals if (runner := runner_of(proposal, state))]
    if proposals and not runners:
        raise InputError("No recipe of this space meets the limit. Raise it, or narrow the ranges in training.")
    return runners


def runner_of(proposal: Proposal, state: SearchState) -> Runner | None:
    """Returns None if no ensemble of these recipes meets the limits."""
    grid = state.limits.within(state.grid, proposal.recipes)
    if not grid.sizes:
        return None
    entry = state.manifest.portfolio.get(str(proposal.params.get("recipe")), Entry())
    trainings = len(state.folds) + bool(state.space.refit)

    def seconds_at(n: int) -> float:
        problem = dataclasses.replace(state.problem, n_classes=n)
        seconds = entry.seconds or proposal.recipes[0].cost(problem).seconds or _SECONDS_OF_AN_UNKNOWN_LEARNER
        return trainings * (seconds + _SECONDS_FOR_ANY_LEARNER)

    seconds = {n: seconds_at(n) for n in {*grid.sizes, grid.n_classes}}
    return Runner(name_of(proposal), entry, proposal.params, proposal.rotation, grid, seconds)


def name_of(proposal: Proposal) -> str:
    """Returns the name of its entry, or of its network. A recipe that was drawn from ranges also gets its hash."""
    name = proposal.params.get("recipe") or os.path.basename(proposal.recipes[0].network)
    return f"{name} {proposal.rotation[0][:4]}" if proposal.params.keys() - {"recipe"} else str(name)


def seconds_to_start(state: SearchState) -> float:
    """Returns the cost of what comes before the race: starting, and the features of all the rows."""
    for_a_row = sum(encoder.seconds_for_a_row for encoder in state.manifest.encoders)
    return _SECONDS_TO_START + for_a_row * len(state.splits.labels)
