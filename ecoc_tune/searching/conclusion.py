"""The final results: the pick and its baselines on test rows, and the verdict."""

import numpy as np

from ecoc_tune.ensemble.pools import Ensemble, Mix
from ecoc_tune.ensemble.statistics import (
    Predictions,
    class_figures,
    coverage_curve,
    lead_of,
    most_confused,
)
from ecoc_tune.errors import EcocTuneError, some_of
from ecoc_tune.runs.results import Comparison, LossCurve, Results
from ecoc_tune.searching.baselines import baselines_of
from ecoc_tune.searching.evaluation import EvaluatedEnsemble
from ecoc_tune.searching.findings import Findings, findings_of
from ecoc_tune.searching.reporting import interim_results
from ecoc_tune.searching.stages.stage import Choice
from ecoc_tune.searching.state import SearchState
from ecoc_tune.searching.training_plan import Plan
from ecoc_tune.searching.verdict import advice_for, verdict_of

_CONFUSIONS_KEPT = 15
_MISTAKES_KEPT = 200
_MOST_EPOCHS_SHOWN = 200


def final_results(plan: Plan) -> Results:
    state = plan.state
    choice = plan.stage.choice()
    if choice is None:
        first_failure = next(iter(state.failures.values()))
        raise EcocTuneError(f"No ensemble could be completed: {first_failure.reason}.")
    results = interim_results(plan, "finished", state.ledger.ended_because)
    assert results.best
    assert results.baseline

    evaluator = state.evaluator()
    pick = evaluator.evaluate(choice.pick, choice.fold)
    baselines = {
        name: evaluator.evaluate(Mix((baseline,)), choice.fold)
        for name, baseline in _trained_baselines(state, choice).items()
    }
    findings = findings_of(state, pick, results)
    best = results.best.model_copy(update=pick.scored.figures() | _further_figures(findings))
    comparisons = _comparisons(state, pick, baselines)
    n_classes = state.grid.n_classes
    advice = advice_for(comparisons, findings, results.score)

    predictions, labels = _final_predictions(state, pick)
    is_known = labels < n_classes
    validation_labels = state.validation.labels
    encoders = state.manifest.encoders_read_by(state.recipes_of(choice.pick.recipes))
    return results.model_copy(
        update={
            "best": best,
            "baseline": results.baseline.model_copy(update={"refit": pick.scored.refit}),
            "comparisons": comparisons,
            "advice": advice,
            "encoders": [encoder.network for encoder in encoders if encoder.network],
            "worst_mistakes": _worst_mistakes(state, pick) if state.manifest.input_format.images else [],
            "notes": [*_notes_on_related_rows(findings, has_time=bool(state.space.data.time)), *results.notes],
            "rows": results.rows | ({"returning": findings.returning.rows} if findings.returning else {}),
            "is_weighted": state.splits.weights is not None,
            "verdict": verdict_of(best, comparisons, findings, advice, results.score) if comparisons else None,
            "model_rows": len(state.splits.training(choice.fold)),
            "per_class": class_figures(predictions.classes, labels, state.manifest.classes),
            "validation_per_class": class_figures(pick.on_validation.classes, validation_labels, state.manifest.classes)
            if len(validation_labels) > len(labels)
            else [],
            "confusions": most_confused(predictions.classes[is_known], labels[is_known], _CONFUSIONS_KEPT),
            "coverage_curve": coverage_curve(
                pick.on_validation,
                validation_labels,
                state.validation.weights,
                state.splits.groups_of(state.validation.rows),
            ),
            "loss_curves": _loss_curves(state, choice),
        }
    )


def _trained_baselines(state: SearchState, choice: Choice) -> dict[str, Ensemble]:
    """A baseline with a failed learner is left out, but the plain ensemble is only cut short."""
    failures = [
        state.scheduler.first_failure(choice.plain.pool, in_refit=is_refit) for is_refit in {False, choice.fold is None}
    ]
    plain = Ensemble(choice.plain.pool, min(choice.plain.size, *failures))
    others = {
        name: baseline
        for name, baseline in baselines_of(choice.plain, state.manifest).items()
        if all(learner in state.bank for learner in baseline.learners([*state.folds, choice.fold]))
    }
    return {"plain_ensemble": plain} | others


def _comparisons(
    state: SearchState, pick: EvaluatedEnsemble, baselines: dict[str, EvaluatedEnsemble]
) -> list[Comparison]:
    splits = state.splits
    labels = splits.labels[splits.test]
    groups = splits.groups_of(splits.test)
    weights = splits.weights_of(splits.test)
    comparisons = []
    for name, baseline in baselines.items():
        if pick.on_test and baseline.on_test:
            lead = lead_of(
                pick.on_test, baseline.on_test, labels, state.grid.n_classes, state.space.score, groups, weights
            )
            comparisons.append(Comparison(name=name, **baseline.scored.figures(), **lead.model_dump()))
    return comparisons


def _further_figures(findings: Findings) -> dict[str, float]:
    figures: dict[str, float] = {}
    if findings.test:
        figures |= {"test_accuracy_low": findings.test.low, "test_accuracy_high": findings.test.high}
    if findings.returning:
        figures["test_accuracy_returning"] = findings.returning.accuracy
    return figures


def _notes_on_related_rows(findings: Findings, *, has_time: bool) -> list[str]:
    test, strangers = findings.test, findings.strangers
    if test and not strangers:
        return ["All the test rows are related to training rows, so the score says nothing of new ones."]
    if test and strangers and strangers.rows < test.rows:
        which = "latest rows" if has_time else "test rows that you gave"
        return [
            f"{test.rows - strangers.rows:,} of the {which} are related to training rows. "
            f"Without them, the pick is right on {strangers.accuracy:.2%} of {strangers.rows:,} rows."
        ]
    if test and findings.grouped_by:
        return [
            f"Rows are related by {some_of(findings.grouped_by)}. "
            "Each test row was answered by networks that saw none of its relatives."
        ]
    return []


def _final_predictions(state: SearchState, pick: EvaluatedEnsemble) -> tuple[Predictions, np.ndarray]:
    """Returns the predictions and labels of the test rows, or of the validation rows if there are no test rows."""
    if pick.on_test:
        return pick.on_test, state.splits.labels[state.splits.test]
    return pick.on_validation, state.validation.labels


def _worst_mistakes(state: SearchState, pick: EvaluatedEnsemble) -> list[tuple[int, int, int]]:
    predictions, labels = _final_predictions(state, pick)
    rows = state.splits.test if pick.on_test else state.validation.rows
    wrong = np.flatnonzero(
        (predictions.classes != labels) & (predictions.classes >= 0) & (labels < state.grid.n_classes)
    )
    worst = wrong[np.argsort(-predictions.log_losses[wrong], kind="stable")][:_MISTAKES_KEPT]
    return [(int(rows[index]), int(labels[index]), int(predictions.classes[index])) for index in worst]


def _loss_curves(state: SearchState, choice: Choice) -> list[LossCurve]:
    """Returns the training loss of each exported learner. Trees and probes have none."""
    curves = []
    for number, learner in enumerate(choice.pick.learners([choice.fold]), 1):
        losses = state.bank.loss_by_epoch(learner)
        if losses is not None and np.isfinite(losses).all():
            epochs = np.unique(np.linspace(1, len(losses), _MOST_EPOCHS_SHOWN).round().astype(int))
            shown = losses[epochs - 1].astype(float).round(5)
            curves.append(LossCurve(learner=number, epochs=epochs.tolist(), losses=shown.tolist()))
    return curves
