"""What a search has found so far: the content of results.json and of `show --json`."""

from typing import Any

import numpy as np

from ecoc_tune.ensemble.diversity import LARGER_IS_MORE_DIVERSE, pareto_front
from ecoc_tune.errors import EcocTuneError
from ecoc_tune.planning.judging import Judge
from ecoc_tune.planning.planner import Planner
from ecoc_tune.training.tree_baselines import TREE_METHODS

Results = dict[str, Any]


def interim_results(planner: Planner, state: str = "running", ended_because: str | None = None) -> Results:
    """Validation figures only: test rows wait until the pick is final."""
    planner.tick()
    space, bank, ledger = planner.space, planner.bank, planner.ledger
    candidates = _candidates(planner)
    best = baseline = None
    if pick := planner.pick():
        best = next(row for row in candidates if (row["n"], row["learners"]) == (pick[0].n, pick[1]))
        plain = planner.aggregator.figures[planner.grid.plain]
        baseline = plain[pick[1] - 1] if len(plain) >= pick[1] else None
    left = len(planner.queue.unfinished) + (0 if ledger.ended_because else planner.budget.unplanned())
    splits = planner.splits
    return {
        "state": state,
        "ended_because": ended_because,
        "classes": planner.grid.n_classes,
        "rows": {"train": len(splits.train), "validation": len(splits.validation), "test": len(splits.test)},
        "score": space.score,
        "combiner": space.combiner,
        "diversity_measure": space.diversity,
        "trainings": sum(len(pool) for name, pool in bank.entries.items() if name not in TREE_METHODS)
        + ledger.retrained,
        "trainings_left": left if state == "running" else 0,
        "seconds": ledger.seconds,
        "seconds_left": planner.budget.seconds_for(left) if state == "running" else None,
        "train_seconds": sum(entry.seconds for pool in bank.entries.values() for entry in pool.values()),
        "best": best and best | {"test_accuracy": None},
        "baseline": baseline and baseline | {"test_accuracy": None},
        "verdict": None,
        "comparisons": [],
        "confusions": [],
        "candidates": candidates,
        "ledger": ledger.model_dump(),
    }


def final_results(planner: Planner) -> Results:
    planner.close()
    pick = planner.pick()
    if pick is None:
        failures = planner.ledger.failures
        raise EcocTuneError(f"No ensemble could be completed: {failures[0].reason}.")
    results = interim_results(planner, "finished", planner.ledger.ended_because)
    conclusion = Judge(planner.bank, planner.splits, planner.space, planner.grid.n_classes).conclude(*pick)
    return results | conclusion | {key: results[key] | conclusion[key] for key in ("best", "baseline")}


def _candidates(planner: Planner) -> list[dict[str, Any]]:
    aggregator, space = planner.aggregator, planner.space
    rows: list[dict[str, Any]] = [
        aggregator.figures[pool][learners - 1] | {"smoothed_score": aggregator.as_loss(loss)}
        for (pool, learners), loss in aggregator.smoothed_losses().items()
    ]
    rows.sort(key=lambda row: (row["n"], row["learners"]))
    quality = np.array([-aggregator.as_loss(row[space.score]) for row in rows])
    diversity = np.array([row["diversity"] for row in rows]) * (1 if LARGER_IS_MORE_DIVERSE[space.diversity] else -1)
    return [row | {"pareto": bool(mark)} for row, mark in zip(rows, pareto_front(quality, diversity), strict=True)]
