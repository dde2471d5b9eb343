"""Which ways to learn images are worth trying now. Heads come first, then pilots, and then the ways that take long."""

from ecoc_tune.learners.families.image_presets import PILOT
from ecoc_tune.searching.screening import RecipeSpace, first_look
from ecoc_tune.searching.state import SearchState
from ecoc_tune.space.ranges import Params, fixed

_ERRORS_NOT_WORTH_MENDING = 0.01
_MOST_TIMES_THE_LEADERS_ERRORS = 2.0  # for a pilot, since its whole training will do better


def worth_trying(listed: list[Params], space: RecipeSpace, state: SearchState) -> list[Params]:
    """Returns those of the listed recipes, given the results so far. Where ways are not weighed, that is all."""
    dear = [params for params in listed if any(map(state.limits.is_dear, space.draw(fixed(params))))]
    heads = [params for params in listed if params not in dear]
    if not dear or not heads:
        return listed
    errors = _errors_of(heads, state)
    if errors is None or min(errors) <= _ERRORS_NOT_WORTH_MENDING:
        return heads

    after_a_pilot = [params for params in dear if _pilot_of(params) in dear]
    earlier = [params for params in listed if params not in after_a_pilot]
    errors = _errors_of(earlier, state)
    if errors is None:
        return earlier
    most_errors = _MOST_TIMES_THE_LEADERS_ERRORS * min(errors)
    return earlier + [params for params in after_a_pilot if errors[earlier.index(_pilot_of(params))] <= most_errors]


def is_a_pilot(params: Params) -> bool:
    return str(params.get("recipe")).endswith(PILOT)


def _pilot_of(params: Params) -> Params:
    return params | {"recipe": f"{params['recipe']}{PILOT}"}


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
