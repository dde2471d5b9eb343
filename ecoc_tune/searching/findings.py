"""What a verdict rests on, beside the comparisons with baselines: the pick's answers on each held-out part."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from ecoc_tune.ensemble.measuring import taken
from ecoc_tune.ensemble.statistics import Predictions, accuracy_interval, lead_of
from ecoc_tune.inputs.splits import Splits
from ecoc_tune.runs.results import Candidate, FirstModel, Results
from ecoc_tune.searching.evaluation import EvaluatedEnsemble
from ecoc_tune.searching.state import SearchState

_ROWS_THAT_SHOW_A_MISSED_CLASS = 5
_USUAL_ROWS_FOR_A_CLASS = 30  # with fewer on average, a class that the folds miss is no surprise
_FEW_ROWS = 2500
_NOTABLE_SHARE = 0.1


@dataclass(frozen=True)
class PartScore:
    """The pick's score on some held-out rows."""

    rows: int
    accuracy: float
    low: float  # its 95% interval
    high: float
    beats_commonest_class: bool  # significantly, against always predicting the commonest training class

    def differs_from(self, other: "PartScore") -> bool:
        return not self.low <= other.accuracy <= self.high and not other.low <= self.accuracy <= other.high


@dataclass(frozen=True)
class Findings:
    validation: PartScore
    test: PartScore | None
    strangers: PartScore | None  # the test rows with no relative in training
    returning: PartScore | None  # held-out relatives of training rows
    grouped_by: list[str]
    commonest_share: float  # of the training rows
    left_out_columns: list[str]
    leaking_columns: list[str]
    unpredicted_classes: dict[object, int]  # each with its held-out rows
    user_set_training: bool
    has_codes: bool  # the space has an N below K
    best_code: Candidate | None  # on validation rows
    tolerance: float | None
    ended_because: str | None
    # These are set only after a race.
    baseline_name: str | None = None
    gain_from_codes: float | None = None
    first_model: FirstModel | None = None
    has_few_rows: bool = False  # so that the test rows would be worth training on

    @property
    def beats_commonest_class(self) -> bool:
        final = self.test or self.validation
        return final.beats_commonest_class or bool(self.returning and self.returning.beats_commonest_class)


def findings_of(state: SearchState, pick: EvaluatedEnsemble, results: Results) -> Findings:
    splits = state.splits
    manifest = state.manifest
    score = state.space.score
    training = splits.training(None)
    class_shares = np.bincount(splits.labels[training], splits.weights_of(training), splits.labels.max() + 1)
    class_shares = np.maximum(class_shares, 1) / class_shares.sum()

    def scored(predictions: Predictions, rows: np.ndarray) -> PartScore:
        return _part_score(predictions, rows, splits, class_shares, state.grid.n_classes, score)

    test = strangers = returning = None
    if pick.on_test:
        test = scored(pick.on_test, splits.test)
        is_stranger = ~splits.related_to_training(splits.test)
        if is_stranger.any():
            strangers = scored(taken(pick.on_test, is_stranger), splits.test[is_stranger])
    if pick.on_returning:
        returning = scored(pick.on_returning, splits.tested_parts()["returning"])

    codes = [candidate for candidate in results.candidates if candidate.n < state.grid.n_classes]
    best_of = min if score == "log_loss" else max
    return Findings(
        validation=scored(pick.on_validation, state.validation.rows),
        test=test,
        strangers=strangers,
        returning=returning,
        grouped_by=manifest.grouped_by,
        commonest_share=float(class_shares.max()),
        left_out_columns=[*manifest.given.data.drop, *manifest.input_format.unused],
        leaking_columns=manifest.leaking_columns,
        unpredicted_classes=_unpredicted_classes(state, pick),
        user_set_training=any(keys.epochs or keys.steps or keys.lr for keys in manifest.given.training.members()),
        has_codes=bool(state.grid.sizes_with_a_code()),
        best_code=best_of(codes, key=lambda candidate: getattr(candidate, score), default=None),
        tolerance=state.space.tolerance,
        ended_because=state.ledger.ended_because,
        baseline_name=results.baseline.name if results.is_a_race and results.baseline else None,
        gain_from_codes=results.gain_from_codes,
        first_model=results.first_model,
        has_few_rows=len(training) < _FEW_ROWS and len(splits.test) >= _NOTABLE_SHARE * len(training),
    )


def _part_score(
    predictions: Predictions, rows: np.ndarray, splits: Splits, class_shares: np.ndarray, n_classes: int, score: str
) -> PartScore:
    labels = splits.labels[rows]
    weights = splits.weights_of(rows)
    is_right = predictions.classes == labels
    low, high = accuracy_interval(is_right, weights, splits.groups_of(rows))
    commonest = dataclasses.replace(
        predictions, classes=np.full(len(rows), class_shares.argmax()), log_losses=-np.log(class_shares[labels])
    )
    lead = lead_of(predictions, commonest, labels, n_classes, score, None, weights)
    return PartScore(len(rows), float(np.average(is_right, weights=weights)), low, high, lead.outcome == "better")


def _unpredicted_classes(state: SearchState, pick: EvaluatedEnsemble) -> dict[object, int]:
    """Returns the classes that the pick never predicts, where enough held-out rows show that."""
    classes = state.manifest.classes
    splits = state.splits

    def count_by_class(numbers: np.ndarray) -> np.ndarray:
        return np.bincount(numbers[numbers >= 0], minlength=len(classes))[: len(classes)]

    final = [predictions for predictions in (pick.on_test, pick.on_returning) if predictions] or [pick.on_validation]
    is_predicted = count_by_class(np.concatenate([predictions.classes for predictions in final])) > 0

    evidence = np.unique(np.concatenate(list(splits.tested_parts().values()) or [state.validation.rows]))
    rows = count_by_class(splits.labels[evidence])
    if pick.on_test and len(splits.training(None)) >= _USUAL_ROWS_FOR_A_CLASS * len(classes):
        labels = state.validation.labels
        is_never_found = count_by_class(labels[pick.on_validation.classes == labels]) == 0
        rows += count_by_class(labels) * is_never_found

    is_shown = ~is_predicted & (rows >= _ROWS_THAT_SHOW_A_MISSED_CLASS)
    return {classes[index]: int(rows[index]) for index in np.flatnonzero(is_shown)}
