"""`export`: from a run and its options to an export folder. Every check comes before the first file is written."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ecoc_tune.errors import InputError
from ecoc_tune.learners.user_code import Functions
from ecoc_tune.runs.results import Candidate, Results
from ecoc_tune.runs.snapshot import RunSnapshot
from ecoc_tune.searching.executor import Executor
from ecoc_tune.space.loading import is_remote, local_inputs
from ecoc_tune.tasks.all_rows import UNTESTED, trained_on_all_rows
from ecoc_tune.tasks.candidates import CandidateModels
from ecoc_tune.tasks.distil import distil
from ecoc_tune.tasks.export import ExportFolder
from ecoc_tune.tasks.policy import PolicyFitter, PolicyKeys

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ExportOptions:
    n: int | None
    learners: int | None
    pareto: bool
    top: int | None
    onnx: bool
    test_scores: bool
    distil: bool
    all_rows: bool
    policy: PolicyKeys


def export_run(
    run: RunSnapshot, functions: Functions, folder: str, options: ExportOptions, data: Any, executor: Executor
) -> Path:
    results = run.results
    chosen = run.candidate(options.n, options.learners)
    _refuse_options_that_cannot_work(results, folder, options)
    front = _front_of(results) if options.pareto else []
    top = results.top(options.top) if options.top else []
    inputs = local_inputs(run.manifest.given)
    if isinstance(options.policy.costs, str | os.PathLike):
        inputs.append(Path(options.policy.costs).expanduser())
    out = Path(folder).expanduser()
    export = ExportFolder(out, inputs, onnx=options.onnx)
    export.require_replaceable(front, len(top), with_student=options.distil)

    models = CandidateModels(run, functions)
    policy = PolicyFitter(run, models, chosen, options.policy)
    student = distil(run, models, chosen, data, executor) if options.distil else None
    if options.all_rows:
        predictor = trained_on_all_rows(run, models, chosen, data, executor)
        log.warning(UNTESTED)
    else:
        predictor = models.predictor(policy.candidate)

    export.write_candidate(models, chosen, policy.applied_to(predictor))
    export.write_student(student)
    if options.pareto:
        export.write_front(models, front)
    if top:
        export.write_top(models, top)
    export.write_candidate_table(models, results.candidates, test_scores=options.test_scores)
    return out


def _refuse_options_that_cannot_work(results: Results, folder: str, options: ExportOptions) -> None:
    if options.test_scores and results.state != "finished":
        raise InputError(f"Test scores wait until the pick is final, and this run is {results.state}.")
    if options.test_scores and not results.rows["test"]:
        raise InputError("There are no test scores: this run kept no rows back (data.test: 0).")
    if options.all_rows and results.state != "finished":
        raise InputError(f"--all-rows waits until the pick is final, and this run is {results.state}.")
    if options.all_rows and options.policy.makes_a_promise:
        raise InputError(
            "--all-rows cannot go with --precision or --coverage: it trains on the test rows, which a promise needs."
        )
    if options.top is not None and options.top < 1:
        raise InputError(f"top should be 1 or more; got {options.top}.")
    if is_remote(folder):
        raise InputError(f"An export goes to a local folder; got {folder}.")


def _front_of(results: Results) -> list[Candidate]:
    """A folder is named by N and L, so of several recipes at one point, the best is kept."""
    worst_first = sorted(
        (candidate for candidate in results.candidates if candidate.pareto), key=results.loss_of, reverse=True
    )
    return list({(candidate.n, candidate.learners): candidate for candidate in worst_first}.values())
