"""`audit`: mislabelled rows, overlapping classes and the columns that matter, all judged on held-out rows."""

import dataclasses
import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ecoc_tune.ensemble.calibration import losses_and_confidence
from ecoc_tune.ensemble.mixing import mixed_scores
from ecoc_tune.ensemble.pools import Ensemble, Mix, Pool
from ecoc_tune.ensemble.statistics import class_figures, most_confused
from ecoc_tune.errors import InputError
from ecoc_tune.inputs.examples import Examples
from ecoc_tune.inputs.splits import Splits, in_folds
from ecoc_tune.learners.user_code import Functions
from ecoc_tune.report.predictions import csv_line
from ecoc_tune.report.progress import Progress
from ecoc_tune.runs.audit import Audit, Confusion, audit_folder, name_of_pick, save_audit
from ecoc_tune.runs.bank import Bank
from ecoc_tune.runs.folder import RunFolder
from ecoc_tune.runs.results import Candidate
from ecoc_tune.runs.snapshot import RunSnapshot
from ecoc_tune.searching.executor import Executor, TaskList
from ecoc_tune.searching.validation import ValidationSet
from ecoc_tune.tasks.candidates import CandidateModels
from ecoc_tune.tasks.features import ready_to_train_more
from ecoc_tune.tasks.importance import column_importance
from ecoc_tune.tasks.pictures import save_suspects, source_of
from ecoc_tune.tasks.preparing import PreparedSearch, data_of_run

log = logging.getLogger(__name__)

_SUSPECT_COLUMNS = ("row", "label", "suggested", "probability")

_FOLDS = 5
_LEARNERS_IN_A_FOLD = 2
_TIMES_LIKELIER = 2  # the suggested class must be, than the row's own
_CONFUSIONS = 20
_SOURCES_KEPT = 24


@dataclass(frozen=True)
class _Judges:
    """A mix whose learners never saw the validation rows of their own fold."""

    bank: Bank
    splits: Splits
    folds: int
    mix: Mix


def audit(run: RunSnapshot, functions: Functions, data: Any, keep: Sequence[str], executor: Executor) -> Audit:
    """Saves what it finds in the run, for the report. The `keep` columns are only in what it returns."""
    pick = run.results.best
    if pick is None or run.results.state != "finished":
        raise InputError(f"An audit needs a finished search, and {run.path} is {run.results.state}.")
    models = CandidateModels(run, functions)
    with (
        Progress(),
        data_of_run(run, data, functions, keep) as prepared,
        RunFolder(audit_folder(run)).locked(),
    ):
        parts = {part: examples for part, examples in prepared.parts.items() if part != "test"}
        for examples in parts.values():
            examples.require_columns(keep)
        judges = _all_judges(run, models, pick, prepared, executor)
        rows, suggested, probability, losses = map(np.concatenate, zip(*(_judge(run, j) for j in judges), strict=True))

        dataset = prepared.workload.dataset
        splits = dataset.splits
        classes = dataset.classes
        labels = splits.labels[rows]
        is_suspect = (suggested != labels) & (probability >= _TIMES_LIKELIER * np.exp(-losses))
        suspects = np.flatnonzero(is_suspect)[np.argsort(-losses[is_suspect], kind="stable")]
        places = [_place_of(parts, int(rows[index])) for index in suspects]

        first = judges[0]
        held_out = first.splits.held_out(0)
        predictor = models.predictor_of(first.mix, first.bank, first.splits, first.folds)
        found = Audit(
            pick=name_of_pick(run, pick),
            rows=len(rows),
            unjudged_rows=len(splits.training(None)) - len(rows),
            suspects=[
                {
                    "row": int(parts[part].rows[row]) + 1,
                    "label": classes[labels[index]],
                    "suggested": classes[suggested[index]],
                    "probability": round(float(probability[index]), 6),
                }
                for index, (part, row) in zip(suspects, places, strict=True)
            ],
            confusions=[
                Confusion(label=classes[true], taken_for=classes[taken], rows=count)
                for true, taken, count in most_confused(suggested, labels, _CONFUSIONS)
            ],
            importance=column_importance(predictor, dataset, held_out, run.results.score),
            per_class=class_figures(suggested, labels, classes),
        )
        if dataset.input_format.images:
            found.sources = [source_of(int(row), run, parts) for row in rows[suspects][:_SOURCES_KEPT]]
        save_audit(run, found)
        save_suspects(run, parts, rows[suspects], found.suspects)
        for suspect, (part, row) in zip(found.suspects, places, strict=True):
            suspect |= _cells_to_keep(parts, part, row, keep)
    return found


def csv_header(keep: Sequence[str]) -> list[str]:
    return [*_SUSPECT_COLUMNS, *map(_kept_name, keep)]


def beginning_of_csv(keep: Sequence[str]) -> bytes:
    """Returns a regular expression for the first line that this audit would write."""
    return re.escape(csv_line(csv_header(keep)).rstrip().encode(errors="replace")) + rb"(,file)?(,part)?\n"


def _kept_name(name: str) -> str:
    return f"input_{name}" if name in _SUSPECT_COLUMNS else name


def _all_judges(
    run: RunSnapshot, models: CandidateModels, pick: Candidate, prepared: PreparedSearch, executor: Executor
) -> list[_Judges]:
    """Returns the pick's own learners, and new ones for the rows that those were all trained on."""
    splits = prepared.workload.dataset.splits
    mix = models.mix(pick)
    judges = []
    judged = splits.validation[:0]
    if all(models.bank[learner].weights_file.exists() for learner in mix.learners([0])):
        judges.append(_Judges(models.bank, splits, run.results.folds, mix))
        judged = np.concatenate([splits.held_out(fold) for fold in range(run.results.folds)])

    missing = np.setdiff1d(splits.training(None), judged)
    new_splits = in_folds(missing, splits.test[:0], splits.labels, splits.groups, _FOLDS, np.random.default_rng(0))
    if new_splits is None:
        if not judges:
            raise InputError(f"{run.path} has too few rows of each class for an audit.")
        return judges
    new_splits = dataclasses.replace(new_splits, train=np.union1d(new_splits.train, judged), weights=splits.weights)
    plain = _few_plain_learners(mix, len(run.manifest.classes))
    tasks = models.tasks_of(plain, new_splits.folds)
    bank = Bank(audit_folder(run) / f"bank-{run.manifest.run_id}-{len(judged)}")
    plan = TaskList(tasks, bank, run.manifest.resolved.resources.pack or 1, _FOLDS)
    if not plan.is_finished:
        log.info(f"Training {len(tasks)} learners, so that each row is judged by some that never saw it.")
        workload = ready_to_train_more(run, prepared, executor, len(tasks))
        dataset = dataclasses.replace(workload.dataset, splits=new_splits)
        executor.run(plan, dataclasses.replace(workload, dataset=dataset), lambda: None)
    return [*judges, _Judges(bank, new_splits, _FOLDS, plain)]


def _few_plain_learners(mix: Mix, n_classes: int) -> Mix:
    """Returns a mix of the same recipes that is cheap to train."""
    fewest = _LEARNERS_IN_A_FOLD if len(mix.members) == 1 else 1
    rotations = [member.pool.recipes for member in mix.members]
    members = (Ensemble(Pool("plain", n_classes, recipes=names), max(fewest, len(names))) for names in rotations)
    return Mix(tuple(members), mix.weights)


def _judge(run: RunSnapshot, judges: _Judges) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Returns row numbers, the likeliest class of each, its probability, and the log-loss of the row's own label."""
    validation = ValidationSet(judges.bank, judges.splits, run.manifest, judges.folds)
    of_members = [validation.combination(member, "log_likelihood").class_scores() for member in judges.mix.members]
    scores = of_members[0]
    if len(of_members) > 1:
        scores = mixed_scores(of_members, list(map(validation.temperature, of_members)), np.array(judges.mix.weights))
    losses, confidence = losses_and_confidence(scores, validation.temperature(scores))
    return validation.rows, scores.classes_at(scores.values.argmax(axis=1)), confidence, losses


def _place_of(parts: dict[str, Examples], row: int) -> tuple[str, int]:
    """Returns the part that a row of the data set comes from, and its place there."""
    training_rows = len(parts["train"].labels)
    return ("train", row) if row < training_rows else ("validation", row - training_rows)


def _cells_to_keep(parts: dict[str, Examples], part: str, row: int, keep: Sequence[str]) -> dict[str, str]:
    cells = {_kept_name(name): cell for name, (cell,) in parts[part].cells_to_keep(np.array([row]), keep).items()}
    return cells | {"part": part} if len(parts) > 1 else cells
