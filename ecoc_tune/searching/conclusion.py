"""The final results: the pick and its baselines on test rows, and the verdict."""

import dataclasses

import numpy as np

from ecoc_tune.ensemble.statistics import (
    Predictions,
    accuracy_interval,
    class_figures,
    coverage_curve,
    lead_of,
    most_confused,
)
from ecoc_tune.errors import EcocTuneError, some_of
from ecoc_tune.runs.results import Comparison, LossCurve, Results
from ecoc_tune.searching.baselines import baselines_of
from ecoc_tune.searching.evaluation import EvaluatedEnsemble, Evaluator
from ecoc_tune.searching.reporting import interim_results
from ecoc_tune.searching.stages.stage import Choice
from ecoc_tune.searching.state import SearchState
from ecoc_tune.searching.training_plan import Plan
from ecoc_tune.searching.verdict import Findings, advice_for, verdict_of

_CONFUSIONS_KEPT = 15
_MISTAKES_KEPT = 200
_MOST_EPOCHS_SHOWN = 200
_ROWS_THAT_SHOW_A_MISSED_CLASS = 5
_USUAL_ROWS_FOR_A_CLASS = 30  # with fewer on average, a class that is missed once or twice is no surprise


def final_results(plan: Plan) -> Results:
    state = plan.state
    choice = plan.stage.choice()
    if choice is None:
        first_failure = next(iter(state.failures.values()))
        raise EcocTuneError(f"No ensemble could be completed: {first_failure.reason}.")
    results = interim_results(plan, "finished", state.ledger.ended_because)
    assert results.best
    assert results.baseline

    evaluator = Evaluator(state.bank, state.splits, state.validation)
    pick = evaluator.evaluate(choice.pick, choice.fold)
    baselines = {
        name: evaluator.evaluate(baseline, choice.fold)
        for name, baseline in baselines_of(choice.pick, state.manifest).items()
        if all(learner in state.bank for learner in baseline.learners([*state.folds, choice.fold]))
    }
    best = results.best.model_copy(update=pick.scored.figures() | _interval(state, pick))
    comparisons = _comparisons(state, pick, baselines)
    n_classes = state.grid.n_classes
    findings = Findings(
        beats_commonest_class=_beats_commonest_class(state, pick),
        leaking_columns=state.manifest.leaking_columns,
        unpredicted_classes=_unpredicted_classes(state, pick),
        has_codes=bool(state.grid.sizes_with_a_code()),
        tried_codes=any(candidate.n < n_classes for candidate in results.candidates),
    )
    advice = advice_for(comparisons, findings, results.score)

    predictions, labels = _final_predictions(state, pick)
    is_known = labels < n_classes
    validation_labels = state.validation.labels
    encoders = state.manifest.encoders_read_by(state.recipes_of(choice.pick.pool.recipes))
    return results.model_copy(
        update={
            "best": best,
            "baseline": results.baseline.model_copy(update={"refit": pick.scored.refit}),
            "comparisons": comparisons,
            "advice": advice,
            "encoders": [encoder.network for encoder in encoders if encoder.network],
            "worst_mistakes": _worst_mistakes(state, pick) if state.manifest.input_format.images else [],
            "notes": [*_notes_on_related_rows(state, pick), *results.notes],
            "verdict": verdict_of(best, comparisons, findings, advice, results.score) if comparisons else None,
            "model_rows": len(state.splits.training(choice.fold)),
            "per_class": class_figures(predictions.classes, labels, state.manifest.classes),
            "validation_per_class": class_figures(pick.on_validation.classes, validation_labels, state.manifest.classes)
            if len(validation_labels) > len(labels)
            else [],
            "confusions": most_confused(predictions.classes[is_known], labels[is_known], _CONFUSIONS_KEPT),
            "coverage_curve": coverage_curve(pick.on_validation, state.validation.labels, state.validation.weights),
            "loss_curves": _loss_curves(state, choice),
        }
    )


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


def _interval(state: SearchState, pick: EvaluatedEnsemble) -> dict[str, float]:
    if not pick.on_test:
        return {}
    splits = state.splits
    is_right = pick.on_test.classes == splits.labels[splits.test]
    low, high = accuracy_interval(is_right, splits.weights_of(splits.test), splits.groups_of(splits.test))
    return {"test_accuracy_low": low, "test_accuracy_high": high}


def _notes_on_related_rows(state: SearchState, pick: EvaluatedEnsemble) -> list[str]:
    splits = state.splits
    notes = []
    if grouped_by := state.manifest.grouped_by:
        notes.append(f"Related rows were kept on one side of each split that was drawn, by {some_of(grouped_by)}.")
    is_related = splits.related_to_training(splits.test)
    if pick.on_test and is_related.any():
        note = f"{is_related.sum():,} of the test rows that you gave are related to training rows"
        if is_related.all():
            return [*notes, f"{note}. That is all of them, so the score says nothing of new ones."]
        rows = splits.test[~is_related]
        accuracy = np.average(pick.on_test.classes[~is_related] == splits.labels[rows], weights=splits.weights_of(rows))
        notes.append(f"{note}. Without them, the pick is right on {accuracy:.2%} of {len(rows):,} rows.")
    return notes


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


def _beats_commonest_class(state: SearchState, pick: EvaluatedEnsemble) -> bool:
    predictions, labels = _final_predictions(state, pick)
    n_classes = state.grid.n_classes
    splits = state.splits
    training = splits.training(None)
    counts = np.bincount(splits.labels[training], splits.weights_of(training), labels.max() + 1)
    shares = np.maximum(counts, 1) / counts.sum()
    commonest = dataclasses.replace(
        predictions, classes=np.full(len(labels), counts.argmax()), log_losses=-np.log(shares[labels])
    )
    weights = splits.weights_of(splits.test) if pick.on_test else state.validation.weights
    return lead_of(predictions, commonest, labels, n_classes, state.space.score, None, weights).outcome == "better"


def _unpredicted_classes(state: SearchState, pick: EvaluatedEnsemble) -> list[object]:
    """Returns the classes that the pick never predicts. A missed row or two of a rare class do not show that."""
    classes = state.manifest.classes
    predictions, labels = _final_predictions(state, pick)
    validation_labels = state.validation.labels

    def count_by_class(numbers: np.ndarray) -> np.ndarray:
        return np.bincount(numbers[numbers >= 0], minlength=len(classes))[: len(classes)]

    rows = count_by_class(labels)
    is_shown = rows >= _ROWS_THAT_SHOW_A_MISSED_CLASS
    if len(state.splits.training(None)) >= _USUAL_ROWS_FOR_A_CLASS * len(classes):
        validation_hits = count_by_class(validation_labels[pick.on_validation.classes == validation_labels])
        is_shown |= (rows + count_by_class(validation_labels) > 0) & (validation_hits == 0)
    is_unpredicted = is_shown & (count_by_class(predictions.classes) == 0)
    return [classes[index] for index in np.flatnonzero(is_unpredicted)]


def _loss_curves(state: SearchState, choice: Choice) -> list[LossCurve]:
    """Returns the training loss of each exported learner. Those that an earlier release trained have none."""
    curves = []
    for learner in choice.pick.learners([choice.fold]):
        losses = state.bank.loss_by_epoch(learner)
        if losses is not None and np.isfinite(losses).all():
            epochs = np.unique(np.linspace(1, len(losses), _MOST_EPOCHS_SHOWN).round().astype(int))
            shown = losses[epochs - 1].astype(float).round(5)
            curves.append(LossCurve(learner=learner.index + 1, epochs=epochs.tolist(), losses=shown.tolist()))
    return curves
