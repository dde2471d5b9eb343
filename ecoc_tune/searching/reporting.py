"""A search's state as results, with validation figures only. Test rows wait until the pick is final."""

import numpy as np

from ecoc_tune.ensemble.diversity import LARGER_IS_MORE_DIVERSE, pareto_front
from ecoc_tune.ensemble.pools import Ensemble
from ecoc_tune.errors import counted, some_of
from ecoc_tune.learners.classic import CLASSIC_MODELS
from ecoc_tune.learners.recipe import training_keys
from ecoc_tune.runs.folder import FORMAT_VERSION
from ecoc_tune.runs.results import Candidate, Failure, FirstModel, Results, State, TriedRecipe
from ecoc_tune.searching.curves import as_loss
from ecoc_tune.searching.grid import Grid
from ecoc_tune.searching.mix_figures import candidate_of, with_members
from ecoc_tune.searching.recipe_space import first_ensemble
from ecoc_tune.searching.stages.stage import Choice
from ecoc_tune.searching.state import SearchState
from ecoc_tune.searching.training_plan import Plan


def interim_results(plan: Plan, run_state: State = "running", ended_because: str | None = None) -> Results:
    state = plan.state
    bank = state.bank
    choice = plan.stage.choice()
    grid = grid_within_limits(state)
    points = _scored_points(plan, grid, choice)
    candidates = _candidates(state, points, choice if plan.is_finished else None)
    best, baseline = (
        _pick_and_baseline(state, choice, dict(zip(points, candidates, strict=True))) if choice else (None, None)
    )
    if plan.race and candidates and state.ledger.first_model is None:
        first = candidates[0]
        state.ledger.first_model = FirstModel(
            name=first.name, accuracy=first.accuracy, seconds=state.budget.seconds_spent
        )
    untried_n = [n for n in grid.sizes if all(candidate.n != n for candidate in candidates)]

    trainings_left = 0
    seconds_left = None
    if run_state == "running":
        trainings_left = plan.stage.trainings_left()
        seconds_left = state.budget.pace.forecast(
            trainings_left, choice.pick.recipes if choice else state.ledger.rotation or None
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
        recipes=_tried_recipes(state, choice),
        untried_n=untried_n,
        is_a_race=plan.race is not None,
        first_model=state.ledger.first_model,
        gain_from_codes=plan.race.gain_from_codes(choice.pick) if plan.race and choice and plan.is_finished else None,
        notes=_notes(state, choice, candidates) if choice and plan.is_finished else [],
        ledger=state.ledger.model_copy(update={"seconds": state.budget.seconds_spent, "failures": failures}),
    )


def grid_within_limits(state: SearchState) -> Grid:
    """Returns the whole grid until the recipes are chosen."""
    if not state.ledger.rotation:
        return state.grid
    return state.limits.within(state.grid, state.recipes_of(state.ledger.rotation))


def _scored_points(plan: Plan, grid: Grid, choice: Choice | None) -> list[Ensemble]:
    state = plan.state
    if plan.race:
        return [
            Ensemble(longest.pool, size)
            for longest in plan.race.scored()
            for size in range(state.grid.shortest.get(longest.pool.n, 1), longest.size + 1)
        ]
    if not state.ledger.rotation:  # while a study's recipe is chosen, the best so far is all there is to export
        return list(choice.pick.members) if choice else []
    return state.aggregator.scored_points([grid.pool(n, state.ledger.rotation) for n in grid.sizes], grid)


def _candidates(state: SearchState, points: list[Ensemble], final_choice: Choice | None) -> list[Candidate]:
    space = state.space
    smoothed_losses = state.aggregator.smoothed_losses(points)
    scored = [candidate_of(point, state) for point in points]

    quality = np.array([-as_loss(getattr(candidate, space.score), space.score) for candidate in scored])
    diversity = np.array([candidate.diversity for candidate in scored])
    is_on_front = pareto_front(quality, diversity if LARGER_IS_MORE_DIVERSE[space.diversity] else -diversity)

    refitted = [*final_choice.pick.members, final_choice.plain] if final_choice and final_choice.fold is None else []
    candidates = []
    for point, candidate, on_front in zip(points, scored, is_on_front, strict=True):
        additions = {
            "smoothed_score": as_loss(smoothed_losses[point], space.score),
            "pareto": bool(on_front),
            "refit": any(point.pool == ensemble.pool and point.size <= ensemble.size for ensemble in refitted),
        }
        candidates.append(candidate.model_copy(update=additions))
    return candidates


def _pick_and_baseline(
    state: SearchState, choice: Choice, candidates: dict[Ensemble, Candidate]
) -> tuple[Candidate, Candidate | None]:
    best = with_members(candidates[choice.pick.members[0]], choice.pick, state)
    plain = choice.plain
    scored = min(plain.size, len(state.aggregator.candidates[plain.pool]))
    if scored < plain.size and not state.manifest.makes_a_mix:
        return best, None

    # A mix's baseline may have more learners than were scored on validation rows.
    baseline = candidate_of(Ensemble(plain.pool, scored), state)
    additions = {
        "learners": plain.size,
        "model_bytes": state.model_bytes([plain]),
        "train_seconds": baseline.train_seconds * plain.size / scored,
        "recipe": training_keys(state.recipes_of(plain.pool.recipes)),
        "test_accuracy": None,
        "refit": False,
    }
    return best, baseline.model_copy(update=additions)


def _tried_recipes(state: SearchState, choice: Choice | None) -> list[TriedRecipe]:
    chosen = set(state.ledger.rotation or (choice.pick.recipes if choice and state.manifest.makes_a_mix else ()))
    tried = []
    for proposal in state.bank.proposals:
        first = first_ensemble(proposal.rotation, state.grid.n_classes)
        if state.validation.has(first):  # a resumed run has not scored it yet
            state.aggregator.update(first.pool, first.size)
        candidate = state.aggregator.candidate(first)
        tried.append(
            TriedRecipe(
                name=first.pool.label,
                params=proposal.params,
                recipe=training_keys(proposal.recipes),
                score=getattr(candidate, state.space.score) if candidate else None,
                standard_error=candidate.standard_error if candidate else None,
                chosen=set(proposal.rotation) <= chosen,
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
    is_cut_short = "used up" in str(state.ledger.ended_because)
    if state.recipe_space and not state.space.limit.is_set and is_cut_short:
        tried = [proposal.params for proposal in state.bank.proposals]
        untried_presets = [name for name in state.manifest.portfolio if all(p.get("recipe") != name for p in tried)]
        if untried_presets:
            left_out.append(f"the recipes {some_of(untried_presets)}")
        elif len(tried) < state.recipe_space.size:
            left_out.append(counted(state.recipe_space.size - len(tried), "more recipe"))
    if unused_folds := state.manifest.folds - len(state.folds):
        left_out.append(f"{unused_folds} of the {state.manifest.folds} folds")
    if left_out:
        notes.append(f"Within this budget, the search did not try {', nor '.join(left_out)}.")
    if left_out or (choice.fold is not None and notes and not state.failures):
        notes.append("Run the same search with a larger budget to resume it; no learner is trained twice.")
    return notes
