"""A plan's state as results."""

import numpy as np

from ecoc_tune.ensemble.diversity import LARGER_IS_MORE_DIVERSE, pareto_front
from ecoc_tune.errors import EcocTuneError
from ecoc_tune.planning.judging import Judge
from ecoc_tune.planning.plan import Plan
from ecoc_tune.storage.results import Candidate, Failure, Results, State
from ecoc_tune.storage.run_folder import FORMAT_VERSION, Manifest
from ecoc_tune.training.classic import CLASSIC_MODELS


def interim_results(plan: Plan, state: State = "running", ended_because: str | None = None) -> Results:
    """Validation figures only: test rows wait until the pick is final."""
    space, bank, splits, candidates = plan.space, plan.bank, plan.splits, _candidates(plan)
    best = baseline = None
    if pick := plan.pick():
        best = next(row for row in candidates if (row.n, row.learners) == (pick.pool.n, pick.size))
        plain = plan.aggregator.candidates[plan.grid.pool(plan.grid.n_classes, pick.pool.recipes)]
        baseline = plain[pick.size - 1] if len(plain) >= pick.size else None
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
        rows={"train": len(splits.train), "validation": len(splits.validation), "test": len(splits.test)},
        score=space.score,
        combiner=space.combiner,
        diversity_measure=space.diversity,
        trainings=sum(learner.pool not in CLASSIC_MODELS for learner in bank.entries) + plan.ledger.retrained,
        trainings_left=left,
        seconds=plan.seconds,
        seconds_left=seconds_left,
        train_seconds=sum(entry.seconds for entry in bank.entries.values()),
        best=best and best.model_copy(update={"test_accuracy": None}),
        baseline=baseline and baseline.model_copy(update={"test_accuracy": None}),
        verdict=None,
        comparisons=[],
        confusions=[],
        candidates=candidates,
        ledger=plan.ledger.model_copy(update={"seconds": plan.seconds, "failures": failures}),
    )


def final_results(plan: Plan, manifest: Manifest) -> Results:
    pick = plan.pick()
    if pick is None:
        raise EcocTuneError(f"No ensemble could be completed: {next(iter(plan.failures.values())).reason}.")
    results = interim_results(plan, "finished", plan.ledger.ended_because)
    return Judge(plan.bank, plan.splits, manifest).conclude(pick, results)


def _candidates(plan: Plan) -> list[Candidate]:
    aggregator, space = plan.aggregator, plan.space
    losses = sorted(aggregator.smoothed_losses().items(), key=lambda item: (item[0].pool.n, item[0].size))
    rows = [aggregator.candidates[ensemble.pool][ensemble.size - 1] for ensemble, _ in losses]
    quality = np.array([-aggregator.as_loss(getattr(row, space.score)) for row in rows])
    diversity = np.array([row.diversity for row in rows]) * (1 if LARGER_IS_MORE_DIVERSE[space.diversity] else -1)
    return [
        row.model_copy(update={"smoothed_score": aggregator.as_loss(loss), "pareto": bool(mark)})
        for row, (_, loss), mark in zip(rows, losses, pareto_front(quality, diversity), strict=True)
    ]
