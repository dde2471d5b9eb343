"""A plan's state as results."""

import numpy as np

from ecoc_tune.ensemble.diversity import LARGER_IS_MORE_DIVERSE, pareto_front
from ecoc_tune.errors import EcocTuneError
from ecoc_tune.planning.judging import Judge
from ecoc_tune.planning.plan import Plan
from ecoc_tune.planning.screening import first_look
from ecoc_tune.spec.recipe import training_keys
from ecoc_tune.storage.results import Candidate, Failure, Results, State, TriedRecipe
from ecoc_tune.storage.run_folder import FORMAT_VERSION
from ecoc_tune.training.classic import CLASSIC_MODELS


def interim_results(plan: Plan, state: State = "running", ended_because: str | None = None) -> Results:
    """Validation figures only: test rows wait until the pick is final."""
    space, bank, splits, candidates = plan.space, plan.bank, plan.splits, _candidates(plan)
    best = baseline = None
    notes = [plan.ledger.refit_note] if plan.ledger.refit_note and plan.is_finished else []
    if choice := plan.choice:
        pick = choice[0]
        additions = {
            "test_accuracy": None,
            "refit": False,
            "recipe": training_keys(plan.recipes_of(pick.pool.recipes)),
        }
        best = next(row for row in candidates if (row.n, row.learners) == (pick.pool.n, pick.size))
        plain = plan.aggregator.candidates[plan.grid.pool(plan.grid.n_classes, pick.pool.recipes)]
        baseline = _with_whole_sizes(plan, [plain[pick.size - 1]])[0] if len(plain) >= pick.size else None
    left, seconds_left = plan.work_left() if state == "running" else (0, None)
    failures = [
        Failure(pool=learner.pool, learner=learner.index, reason=failed.reason, diverged=failed.diverged)
        for learner, failed in plan.failures.items()
    ]
    return Results(
        format_version=FORMAT_VERSION,
        state=state,
        ended_because=ended_because,
        classes=plan.grid.n_classes,
        rows={"train": len(splits.fitting), "validation": len(splits.validation), "test": len(splits.test)},
        score=space.score,
        combiner=space.combiner,
        diversity_measure=space.diversity,
        trainings=sum(learner.pool not in CLASSIC_MODELS for learner in bank.entries) + plan.ledger.retrained,
        trainings_left=left,
        seconds=plan.seconds,
        seconds_left=seconds_left,
        train_seconds=sum(entry.seconds for entry in bank.entries.values()),
        best=best and best.model_copy(update=additions),
        baseline=baseline and baseline.model_copy(update=additions),
        verdict=None,
        comparisons=[],
        confusions=[],
        candidates=candidates,
        stage=plan.stage,
        folds=len(splits.folds),
        recipes=_tried_recipes(plan),
        untried_n=[n for n in plan.grid.sizes if all(row.n != n for row in candidates)],
        notes=notes,
        ledger=plan.ledger.model_copy(update={"seconds": plan.seconds, "failures": failures}),
    )


def final_results(plan: Plan) -> Results:
    if plan.choice is None:
        raise EcocTuneError(f"No ensemble could be completed: {next(iter(plan.failures.values())).reason}.")
    results = interim_results(plan, "finished", plan.ledger.ended_because)
    return Judge(plan.bank, plan.splits, plan.manifest).conclude(*plan.choice, results)


def _with_whole_sizes(plan: Plan, rows: list[Candidate]) -> list[Candidate]:
    """The aggregator adds up only the learners' weights."""
    recipes = plan.recipes_of(plan.ledger.rotation)
    sizes = (plan.serving.model_bytes(recipes, row.n, row.learners, row.model_bytes) for row in rows)
    return [row.model_copy(update={"model_bytes": size}) for row, size in zip(rows, sizes, strict=True)]


def _tried_recipes(plan: Plan) -> list[TriedRecipe]:
    rows = []
    for proposal in plan.bank.proposals:
        look = first_look(proposal.rotation, plan.grid.n_classes)
        found = next(iter(plan.aggregator.candidates.get(look.pool, [])[look.size - 1 :]), None)
        rows.append(
            TriedRecipe(
                name=look.pool.label,
                params=proposal.params,
                recipe=training_keys(proposal.recipes),
                score=getattr(found, plan.space.score, None),
                standard_error=found.standard_error if found else None,
                chosen=set(proposal.rotation) <= set(plan.ledger.rotation),
            )
        )
    return rows


def _candidates(plan: Plan) -> list[Candidate]:
    aggregator, space, rotation = plan.aggregator, plan.space, plan.ledger.rotation
    scored = aggregator.scored((plan.grid.pool(n, rotation) for n in plan.grid.sizes), plan.grid)
    losses = list(aggregator.smoothed_losses(scored).items())
    pick, shipped = plan.choice if plan.choice and plan.is_finished else (None, 0)
    refitted = {pick.pool.n: pick.size, plan.grid.n_classes: pick.size} if pick and shipped is None else {}
    rows = _with_whole_sizes(plan, [aggregator.candidates[one.pool][one.size - 1] for one, _ in losses])
    quality = np.array([-aggregator.as_loss(getattr(row, space.score)) for row in rows])
    diversity = np.array([row.diversity for row in rows]) * (1 if LARGER_IS_MORE_DIVERSE[space.diversity] else -1)
    return [
        row.model_copy(
            update={
                "smoothed_score": aggregator.as_loss(loss),
                "pareto": bool(mark),
                "refit": row.learners <= refitted.get(row.n, 0),
            }
        )
        for row, (_, loss), mark in zip(rows, losses, pareto_front(quality, diversity), strict=True)
    ]
