"""Which ways to learn images are worth trying now. Heads come first, then pilots, and then the ways that take long."""

from ecoc_tune.learners.families.image_presets import FLIPPED, PILOT
from ecoc_tune.searching.screening import RecipeSpace, Rotation, first_look
from ecoc_tune.searching.state import SearchState
from ecoc_tune.space.ranges import Params, fixed

_ERRORS_NOT_WORTH_MENDING = 0.01
_MOST_TIMES_THE_LEADERS_ERRORS = 2.0  # for a pilot, since its whole training will do better


def worth_trying(listed: list[Params], space: RecipeSpace, state: SearchState) -> list[Params]:
    """Returns those of the listed recipes, given the results so far. Where ways are not weighed, that is all."""
    expensive = [params for params in listed if any(map(state.limits.is_expensive, space.draw(fixed(params))))]
    chosen = [params for params in listed if params not in expensive]
    if not expensive or not chosen:
        return listed
    errors = _errors_of(chosen, state)
    if errors is None or min(errors) <= _ERRORS_NOT_WORTH_MENDING:
        return chosen

    ways = [params for params in expensive if not str(params["recipe"]).endswith((PILOT, FLIPPED))]
    chosen += [_variant(way, PILOT) if _variant(way, PILOT) in expensive else way for way in ways]
    if (errors := _errors_of(chosen, state)) is None:
        return chosen

    most_errors = _MOST_TIMES_THE_LEADERS_ERRORS * min(errors)
    chosen += [way for way in ways if way not in chosen and errors[chosen.index(_variant(way, PILOT))] <= most_errors]
    if (errors := _errors_of(chosen, state)) is None:
        return chosen

    # Flips help on natural photos and ruin signs and letters, so the leading way is tried with them too.
    flipped = _variant(chosen[errors.index(min(errors))], FLIPPED)
    return [*chosen, flipped] if flipped in expensive else chosen


def out_of_the_running(state: SearchState) -> set[Rotation]:
    """Returns the pilots, and of each way and its flipped twin, the one with more errors. A tie goes against flips."""
    rotations = set()
    tried = [proposal.params for proposal in state.bank.proposals]
    for proposal in state.bank.proposals if state.limits.weighs_ways else []:
        if str(proposal.params.get("recipe")).endswith(PILOT):
            rotations.add(proposal.rotation)
        twins = [proposal.params, _variant(proposal.params, FLIPPED)]
        if twins[1] in tried and (errors := _errors_of(twins, state)):
            loser = twins[0] if errors[1] < errors[0] else twins[1]
            rotations.add(state.bank.proposals[tried.index(loser)].rotation)
    return rotations


def _variant(params: Params, ending: str) -> Params:
    return params | {"recipe": f"{params.get('recipe')}{ending}"}


def _errors_of(recipes: list[Params], state: SearchState) -> list[float] | None:
    """Returns each one's share of wrong validation rows, which is 1 if it failed. None while some are not trained."""
    errors = []
    for params in recipes:
        proposal = next((proposal for proposal in state.bank.proposals if proposal.params == params), None)
        if proposal is None:
            return None
        look = first_look(proposal.rotation, state.grid.n_classes)
        candidate = state.aggregator.candidate(look)
        if candidate is None and state.scheduler.first_failure(look.pool) >= look.size:
            return None
        errors.append(1 - candidate.accuracy if candidate else 1.0)
    return errors
