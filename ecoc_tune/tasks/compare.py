"""`compare`: finished runs of one task, on rows that none of them trained on."""

import functools
import statistics
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from ecoc_tune.ensemble.statistics import paired_difference
from ecoc_tune.errors import InputError, counted
from ecoc_tune.inputs.examples import Examples
from ecoc_tune.inputs.labels import match_labels
from ecoc_tune.inputs.table import ReadOptions
from ecoc_tune.learners.user_code import Functions
from ecoc_tune.model.predictor import Predictor
from ecoc_tune.notes import taking_notes
from ecoc_tune.report.comparison import ComparedRun, RunComparison, differing_settings
from ecoc_tune.runs.snapshot import RunSnapshot
from ecoc_tune.tasks.candidates import CandidateModels
from ecoc_tune.tasks.evaluate import labelled_rows
from ecoc_tune.tasks.preparing import PreparedSearch, data_of_run
from ecoc_tune.tasks.unseen_rows import NoComparisonError, relabelled_predictions, sides_in

_TIMINGS = 7


@dataclass(frozen=True)
class _Answers:
    is_right: list[np.ndarray]  # [m] for each run
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None


def compare(runs: Sequence[RunSnapshot], functions: Functions, data: Any, names: Sequence[str] = ()) -> RunComparison:
    """Without `data`, the rows come from the runs' own. The runs are shown under their `names`, or else their paths."""
    names = names or [run.path for run in runs]
    _require_one_task(runs)
    models = [CandidateModels(run, functions) for run in runs]
    predictors = [own.predictor(run.candidate(None, None)) for own, run in zip(models, runs, strict=True)]
    with ExitStack() as stack:
        # These warnings would be about one model's reading of another's rows.
        stack.enter_context(taking_notes(is_logged=False))
        parts: list[Examples] = []
        if data is not None:
            newest = max(predictors, key=lambda predictor: len(predictor.description.relabel))
            parts = [stack.enter_context(labelled_rows(newest.description, data, None, ReadOptions()))]
            answers = _on_unseen_rows(runs, predictors, parts, newest.description.relabel, None)
        elif largest := _largest_data(runs, functions, stack):
            run, prepared = largest
            parts = list(prepared.parts.values())
            if len({run.manifest.data_fingerprint for run in runs}) == 1:
                answers = _on_shared_test_rows(runs, models)
            else:
                groups = prepared.workload.dataset.splits.groups
                answers = _on_unseen_rows(runs, predictors, parts, run.manifest.given.data.relabel, groups)
        else:
            answers = _on_shared_test_rows(runs, models)
        latencies = [_latency(predictor, parts[0]) if parts else None for predictor in predictors]

    compared = [_compared(run, names[index], index, answers, latencies[index]) for index, run in enumerate(runs)]
    rows = len(answers.is_right[0])
    sentence = f"On {counted(rows, 'row')} that none of these runs trained on. Each lead is over {names[0]}."
    if not rows:
        sentence = (
            "There are no rows that none of these runs trained on, so their accuracy cannot be compared. "
            "Give newly labelled rows as --data."
        )
    return RunComparison(rows=rows, runs=compared, settings=differing_settings(runs), sentence=sentence)


def _require_one_task(runs: Sequence[RunSnapshot]) -> None:
    if len(runs) < 2:
        raise InputError("A comparison needs two runs or more.")
    first = runs[0].manifest.classes
    for run in runs:
        if run.results.state != "finished":
            raise InputError(f"A comparison needs finished searches, and {run.path} is {run.results.state}.")
        classes = run.manifest.classes
        _, only_its_own = match_labels(np.array(classes), first)
        if len(classes) - len(only_its_own) < min(len(classes), len(first)) / 2:
            raise InputError(f"{run.path} and {runs[0].path} share few of their classes, so they are not of one task.")


def _largest_data(
    runs: Sequence[RunSnapshot], functions: Functions, stack: ExitStack
) -> tuple[RunSnapshot, PreparedSearch] | None:
    """Returns the run with the most rows of those whose data are still at hand."""
    for run in sorted(runs, key=lambda run: -sum(run.results.rows.values())):
        with suppress(InputError):
            return run, stack.enter_context(data_of_run(run, None, functions))
    return None


def _on_unseen_rows(
    runs: Sequence[RunSnapshot],
    predictors: Sequence[Predictor],
    parts: Sequence[Examples],
    new_names: dict[str, str | None],
    groups: np.ndarray | None,
) -> _Answers:
    """`groups` are those of the rows of all the parts. A relative of a row that was trained on counts as seen."""
    is_seen = np.zeros(sum(len(part.labels) for part in parts), bool)
    for run, predictor in zip(runs, predictors, strict=True):
        try:
            is_seen |= np.concatenate([sides_in(run, predictor.functions, part.inputs).is_seen for part in parts])
        except NoComparisonError as reason:
            raise InputError(f"{run.path} cannot be compared: {reason}.") from None
    if groups is not None:
        is_seen = np.isin(groups, groups[is_seen])

    by_part = np.split(~is_seen, np.cumsum([len(part.labels) for part in parts])[:-1])
    unseen = [part[np.flatnonzero(rows)] for part, rows in zip(parts, by_part, strict=True) if rows.any()]
    if not unseen:
        return _Answers([np.zeros(0, bool) for _ in runs])

    def is_right(predictor: Predictor, examples: Examples) -> np.ndarray:
        predictor.allows_shift = True
        classes, labels = np.unique(examples.labels, return_inverse=True)
        return relabelled_predictions(predictor, new_names, examples.inputs, labels, classes.tolist()).classes == labels

    weights = [np.ones(len(part.labels)) if part.weights is None else part.weights for part in unseen]
    return _Answers(
        [np.concatenate([is_right(predictor, part) for part in unseen]) for predictor in predictors],
        np.concatenate(weights),
        None if groups is None else groups[~is_seen],
    )


def _on_shared_test_rows(runs: Sequence[RunSnapshot], models: Sequence[CandidateModels]) -> _Answers:
    """Each bank holds its answers for its own test rows, so this needs no data."""
    all_splits = [run.folder.splits() for run in runs]
    have_same_rows = len({run.manifest.data_fingerprint for run in runs}) == 1
    tested = []  # for each run, what its test rows are known by
    seen = []
    for splits in all_splits:
        known_by = np.arange(len(splits.labels)) if have_same_rows else splits.digests
        if known_by is None:
            return _Answers([np.zeros(0, bool) for _ in runs])
        tested.append(known_by[splits.test])
        seen += [known_by[splits.training(None)], tested[-1][splits.related_to_training(splits.test)]]
    shared = np.setdiff1d(functools.reduce(np.intersect1d, tested), np.concatenate(seen))
    if not len(shared):
        return _Answers([np.zeros(0, bool) for _ in runs])

    places = [np.intersect1d(shared, own, return_indices=True)[2] for own in tested]
    is_right = []
    for run, own, splits, at in zip(runs, models, all_splits, places, strict=True):
        on_test = own.evaluate(run.candidate(None, None)).on_test
        assert on_test
        is_right.append((on_test.classes == splits.labels[splits.test])[at])
    rows = all_splits[0].test[places[0]]
    return _Answers(is_right, all_splits[0].weights_of(rows), all_splits[0].groups_of(rows))


def _compared(run: RunSnapshot, name: str, index: int, answers: _Answers, latency: float | None) -> ComparedRun:
    pick = run.candidate(None, None)
    figures: dict[str, Any] = {}
    is_right = answers.is_right[index]
    if len(is_right):
        weights = np.ones(len(is_right)) if answers.weights is None else answers.weights / answers.weights.mean()
        gains = (is_right.astype(float) - answers.is_right[0]) * weights
        figures = paired_difference(gains, weights, answers.groups).model_dump()
        if index == 0:
            figures |= {"low": 0.0, "high": 0.0}
        figures["accuracy"] = float(np.average(is_right, weights=weights))
    return ComparedRun(
        name=name,
        n=pick.n,
        learners=pick.learners,
        trainings=run.results.trainings,
        train_seconds=run.results.train_seconds,
        model_bytes=pick.model_bytes,
        latency=latency,
        **figures,
    )


def _latency(predictor: Predictor, examples: Examples) -> float:
    predictor.allows_shift = True
    row = examples.first_input()
    timings = []
    for _ in range(_TIMINGS):
        began = time.perf_counter()
        list(predictor.batches(row))
        timings.append(time.perf_counter() - began)
    return statistics.median(timings)
