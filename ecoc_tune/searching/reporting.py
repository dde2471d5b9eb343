"""A search's state as results, with validation figures only. Test rows wait until the pick is final."""

import numpy as np

from ecoc_tune.ensemble.diversity import LARGER_IS_MORE_DIVERSE, pareto_front
from ecoc_tune.errors import counted, some_of
from ecoc_tune.learners.classic import CLASSIC_MODELS
from ecoc_tune.learners.recipe import training_keys
from ecoc_tune.runs.folder import FORMAT_VERSION
from ecoc_tune.runs.results import Candidate, Failure, Results, State, TriedRecipe
from ecoc_tune.searching.baselines import plain_ensemble_of
from ecoc_tune.searching.curves import as_loss
from ecoc_tune.searching.grid import Grid
from ecoc_tune.searching.screening import first_look
from ecoc_tune.searching.stages.stage import Choice
from ecoc_tune.searching.state import SearchState
from ecoc_tune.searching.training_plan import Plan


def interim_results(plan: Plan, run_state: State = "running", ended_because: str | None = None) -> Results:
    state = plan.state
    bank = state.bank
    choice = plan.stage.choice()
    grid = grid_within_limits(state)
    if choice and not state.ledger.rotation:  # while recipes are compared, the best so far is all there is to export
        candidates = [_with_folder_size(state, state.aggregator.candidates[choice.pick.pool][choice.pick.size - 1])]
    else:
        candidates = _candidates(state, grid, choice if plan.is_finished else None)
    best, baseline = _pick_and_baseline(state, choice, candidates) if choice else (None, None)
    untried_n = [n for n in grid.sizes if all(candidate.n != n for candidate in candidates)]

    trainings_left = 0
    seconds_left = None
    if run_state == "running":
        trainings_left = plan.stage.trainings_left()
        seconds_left = state.budget.pace.forecast(
            trainings_left, choice.pick.pool.recipes if choice else state.ledger.rotation or None
        )
        if seconds_left and state.space.budget.time:
            # Learners in training go on past the end of the budget, for a time that is not known here.
            budget_left = state.space.budget.time - state.budget.seconds_spent
            seconds_left = min(seconds_left, budget_left) if budget_left > 0 else None
    failures = [
        Failure(pool=learner.pool, learner=learner.index, reason=failed.reason, diverged=failed.diverged)
        for learner, failed in state.failures.items()
    ]
    return Results(
        format_version=FORMAT_VERSION,
        state=run_state,
        ended_because=ended_because,
        classes=grid.n_classes,
        rows={
            "train": len(state.splits.fitting),
            "validation": len(state.validation.labels),
            "test": len(state.splits.test),
        },
        score=state.space.score,
        combiner=state.space.combiner,
        diversity_measure=state.space.diversity,
        trainings=sum(learner.pool not in CLASSIC_MODELS for learner in bank.entries) + state.ledger.retrained,
        trainings_left=trainings_left,
        seconds=state.budget.seconds_spent,
        seconds_left=seconds_left,
        train_seconds=sum(entry.seconds for entry in bank.entries.values()),
        best=best,
        baseline=baseline,
        verdict=None,
        comparisons=[],
        confusions=[],
        candidates=candidates,
        stage="test" if plan.is_finished else plan.stage.name,
        folds=len(state.folds),
        recipes=_tried_recipes(state),
        untried_n=untried_n,
        notes=_notes(state, choice, candidates) if choice and plan.is_finished else [],
        ledger=state.ledger.model_copy(update={"seconds": state.budget.seconds_spent, "failures": failures}),
    )


def grid_within_limits(state: SearchState) -> Grid:
    """Returns the whole grid until the recipes are chosen."""
    if not state.ledger.rotation:
        return state.grid
    return state.limits.within(state.grid, state.recipes_of(state.ledger.rotation))


def _candidates(state: SearchState, grid: Grid, final_choice: Choice | None) -> list[Candidate]:
    if not state.ledger.rotation:
        return []
    space = state.space
    pools = [grid.pool(n, state.ledger.rotation) for n in grid.sizes]
    smoothed_losses = state.aggregator.smoothed_losses(state.aggregator.scored_points(pools, grid))
    scored = [state.aggregator.candidates[point.pool][point.size - 1] for point in smoothed_losses]
    scored = [_with_folder_size(state, candidate) for candidate in scored]

    quality = np.array([-as_loss(getattr(candidate, space.score), space.score) for candidate in scored])
    diversity = np.array([candidate.diversity for candidate in scored])
    is_on_front = pareto_front(quality, diversity if LARGER_IS_MORE_DIVERSE[space.diversity] else -diversity)
    refitted_learners = {}
    if final_choice and final_choice.fold is None:
        refitted_learners = dict.fromkeys([final_choice.pick.pool.n, grid.n_classes], final_choice.pick.size)

    candidates = []
    for candidate, loss, on_front in zip(scored, smoothed_losses.values(), is_on_front, strict=True):
        additions = {
            "smoothed_score": as_loss(loss, space.score),
            "pareto": bool(on_front),
            "refit": candidate.learners <= refitted_learners.get(candidate.n, 0),
        }
        candidates.append(candidate.model_copy(update=additions))
    return candidates


def _pick_and_baseline(
    state: SearchState, choice: Choice, candidates: list[Candidate]
) -> tuple[Candidate, Candidate | None]:
    pick = choice.pick
    additions = {"test_accuracy": None, "refit": False, "recipe": training_keys(state.recipes_of(pick.pool.recipes))}
    best = next(row for row in candidates if (row.n, row.learners) == (pick.pool.n, pick.size))
    baseline = state.aggregator.candidate(plain_ensemble_of(pick, state.grid.n_classes))
    if baseline:
        baseline = _with_folder_size(state, baseline).model_copy(update=additions)
    return best.model_copy(update=additions), baseline


def _with_folder_size(state: SearchState, candidate: Candidate) -> Candidate:
    """The aggregator adds up only the learners' weights, and a model folder holds more."""
    recipes = state.recipes_of(
        tuple(candidate.recipe_names.split("+")) if candidate.recipe_names else state.ledger.rotation
    )
    model_bytes = state.limits.model_bytes(recipes, candidate.n, candidate.learners, candidate.model_bytes)
    return candidate.model_copy(update={"model_bytes": model_bytes})


def _tried_recipes(state: SearchState) -> list[TriedRecipe]:
    tried = []
    for proposal in state.bank.proposals:
        look = first_look(proposal.rotation, state.grid.n_classes)
        if state.validation.has(look):  # a resumed run has not scored it yet
            state.aggregator.update(look.pool, look.size)
        candidate = state.aggregator.candidate(look)
        tried.append(
            TriedRecipe(
                name=look.pool.label,
                params=proposal.params,
                recipe=training_keys(proposal.recipes),
                score=getattr(candidate, state.space.score) if candidate else None,
                standard_error=candidate.standard_error if candidate else None,
                chosen=set(proposal.rotation) <= set(state.ledger.rotation),
            )
        )
    return tried


def _notes(state: SearchState, choice: Choice, candidates: list[Candidate]) -> list[str]:
    """Returns sentences on what the user's budget left undone."""
    notes = [state.ledger.refit_note] if state.ledger.refit_note else []
    if not state.budget.is_set_by_user:
        return notes
    left_out = []
    grid = grid_within_limits(state)
    if grid.sizes_with_a_code() and all(candidate.n == grid.n_classes for candidate in candidates):
        left_out.append("any code")
    if state.recipe_space and not state.space.limit.is_set:
        tried = [proposal.params for proposal in state.bank.proposals]
        untried_presets = [name for name in state.manifest.portfolio if all(p.get("recipe") != name for p in tried)]
        if untried_presets:
            left_out.append(f"the recipes {some_of(untried_presets)}")
        elif len(tried) < state.recipe_space.size and "used up" in str(state.ledger.ended_because):
            left_out.append(counted(state.recipe_space.size - len(tried), "more recipe"))
    if unused_folds := state.manifest.folds - len(state.folds):
        left_out.append(f"{unused_folds} of the {state.manifest.folds} folds")
    if left_out:
        notes.append(f"Within this budget, the search did not try {', nor '.join(left_out)}.")
    if left_out or (choice.fold is not None and notes and not state.failures):
        notes.append("Run the same search with a larger budget to resume it; no learner is trained twice.")
    return notes
