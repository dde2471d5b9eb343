"""`track: mlflow`: a search as one MLflow run, wherever MLflow's own variables point."""

import importlib.util
import logging
import os
import re
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ecoc_tune.errors import InputError, first_line
from ecoc_tune.inputs.columns.column import Column
from ecoc_tune.inputs.examples import Examples
from ecoc_tune.inputs.numerals import MISSING, is_numeral
from ecoc_tune.inputs.table import BARE, Cells
from ecoc_tune.report.page import write_report
from ecoc_tune.runs.folder import Manifest
from ecoc_tune.runs.results import Candidate, Results, State
from ecoc_tune.runs.snapshot import RunSnapshot
from ecoc_tune.searching.observer import Observer
from ecoc_tune.space.loading import flattened, with_names_for_paths
from ecoc_tune.space.yaml_text import format_yaml
from ecoc_tune.tasks.candidates import CandidateModels
from ecoc_tune.tasks.export import ExportFolder
from ecoc_tune.tasks.policy import PolicyFitter, PolicyKeys
from ecoc_tune.temporary import environment, scratch_folder

log = logging.getLogger(__name__)

_RUN_TAG = "ecoc_tune.run_id"
_LONGEST_PARAMETER = 5000
# MLflow would otherwise wait minutes for a server that is down, and report its usage.
_DEFAULT_VARIABLES = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}
_CANDIDATE_FIGURES = (
    "accuracy",
    "balanced_accuracy",
    "macro_f1",
    "log_loss",
    "diversity",
    "base_accuracy",
    "model_bytes",
)


def require_mlflow() -> None:
    if importlib.util.find_spec("mlflow") is None:
        raise InputError("track: mlflow needs ecoc-tune's `mlflow` extra. Install it.")


class MlflowTracker(Observer):
    def __init__(self, training_part: Examples) -> None:
        """The model's signature is made from the `training_part`."""
        self._training_part = training_part
        self._run: tuple[Manifest, Path] | None = None

    def began(self, manifest: Manifest, folder: Path) -> None:
        self._run = manifest, folder
        with _mlflow_run(manifest, folder, "RUNNING") as mlflow:
            if mlflow:
                settings = flattened(manifest.resolved.model_dump(mode="json", exclude_none=True))
                logged = mlflow.get_run(mlflow.active_run().info.run_id).data.params
                settings = {key: value[:_LONGEST_PARAMETER] for key, value in settings.items()}
                mlflow.log_params({key: value for key, value in settings.items() if key not in logged})
                # MLflow never changes a parameter, so those that a resumed search has changed become tags.
                mlflow.set_tags({key: value for key, value in settings.items() if logged.get(key, value) != value})

    def finished(self, results: Results) -> None:
        assert self._run
        _log_results(*self._run, results, self._training_part)

    def stopped(self, state: State) -> None:
        if self._run:
            with _mlflow_run(*self._run, "KILLED" if state == "interrupted" else "FAILED"):
                pass


def _log_results(manifest: Manifest, folder: Path, results: Results, examples: Examples) -> None:
    with _mlflow_run(manifest, folder, "FINISHED") as mlflow, scratch_folder() as scratch, warnings.catch_warnings():
        if not mlflow:
            return
        assert results.best
        _log_candidates(mlflow, results)
        figures = results.best.figures()
        mlflow.log_metrics({name: value for name, value in figures.items() if type(value) in (int, float)})
        mlflow.log_metric("trainings", results.trainings)
        if results.retraining:  # the verdict compares with baselines only, and may say to ship a worse model
            mlflow.set_tag("mlflow.note.content", results.retraining.sentence)
        elif results.verdict:
            mlflow.set_tag("mlflow.note.content", results.verdict.sentence)

        export = scratch / "export"
        run = RunSnapshot.of(str(folder))
        models = CandidateModels(run, {})
        predictor = PolicyFitter(run, models, results.best, PolicyKeys()).applied_to(models.predictor(results.best))
        exporting = ExportFolder(export, [], onnx=False)
        exporting.write_candidate(models, results.best, predictor)
        exporting.write_candidate_table(models, results.candidates, test_scores=False)
        space = with_names_for_paths(models.pinned_space(results.best))
        (export / "best.yaml").write_text(format_yaml(space), encoding="utf-8")  # it will lie nowhere near the data
        # The warnings quote cells of the data.
        report = write_report(
            manifest.model_copy(update={"notes": []}), results, None, scratch / "report.html", name=run.name
        )
        for file in (report, export / "best.yaml", export / "candidates.csv"):
            mlflow.log_artifact(str(file))
        warnings.filterwarnings("ignore", ".*input example")  # it would be a row of the data
        model = mlflow.pyfunc.log_model(
            name="model",
            loader_module="ecoc_tune.mlflow_model",
            data_path=str(export / "model"),
            signature=_signature(manifest, examples),
            pip_requirements=["mlflow", "ecoc-tune"],
        )
        log.info(f"MLflow has the model at {model.model_uri}")


def _signature(manifest: Manifest, examples: Examples) -> Any:
    from mlflow.models import ModelSignature
    from mlflow.types import ColSpec, Schema, TensorSpec
    from mlflow.types.schema import AnyType

    input_format = manifest.input_format
    specs: list[Any]
    table = input_format.matched(examples.inputs)
    if not input_format.is_bare:
        # The model reads a cell of any type. But unless a column is declared as text, MLflow reads `007` as 7.
        specs = [
            ColSpec("string" if _must_stay_text(column, table.cells(column.name)) else AnyType(), column.name)
            for column in {column.name: column for column in input_format.columns}.values()
        ]
    elif images := input_format.images:
        specs = [TensorSpec(np.dtype(images.dtype), (-1, -1, -1, images.shape[2]))]
    else:
        is_single = table.cells(BARE).values.dtype == np.float32
        specs = [TensorSpec(np.dtype(np.float32 if is_single else np.float64), (-1, input_format.values_in_a_row()))]
    labels = TensorSpec(np.array(manifest.classes[:1]).dtype.type().dtype, (-1,))
    return ModelSignature(Schema(specs), Schema([labels]))


def _must_stay_text(column: Column, cells: Cells) -> bool:
    """Returns whether a column of categories or text has a cell that a CSV reader would change into a number."""
    if cells.is_array:
        return False
    if not column.has_vocabulary or not cells.is_text:
        return False
    return column.shown_as == "text" or any(is_numeral(text) and not _is_plain(text) for text in cells.distinct[1])


def _is_plain(text: str) -> bool:
    return re.fullmatch(r"0|-?[1-9]\d{0,14}", text) is not None or text.lower() in MISSING


@contextmanager
def _mlflow_run(manifest: Manifest, folder: Path, status: str) -> Iterator[Any]:
    """Yields mlflow with this search's run active, or None if it is out of reach. No failure ends the search."""
    with environment({name: os.environ.get(name, value) for name, value in _DEFAULT_VARIABLES.items()}):
        import mlflow

        try:
            found = mlflow.search_runs(filter_string=f"tags.`{_RUN_TAG}` = '{manifest.run_id}'", output_format="list")
            mlflow.start_run(
                run_id=found[0].info.run_id if found else None,
                run_name=None if found else folder.name,
                nested=mlflow.active_run() is not None,
                tags={_RUN_TAG: manifest.run_id},
            )
        except Exception as error:  # of any library that MLflow uses to reach its store
            _warn(error)
            yield None
            return
        try:
            try:
                yield mlflow
            finally:
                mlflow.end_run(status)
        except Exception as error:
            _warn(error)


def _warn(error: Exception) -> None:
    log.warning(f"MLflow could not be updated ({first_line(error)[:200]}). Run the search again later to log it.")


def _log_candidates(mlflow: Any, results: Results) -> None:
    """Each N is a curve, with L as its step."""
    from mlflow.entities import Metric

    client = mlflow.MlflowClient()
    run_id = mlflow.active_run().info.run_id
    now = int(1000 * time.time())
    metrics = [
        Metric(f"{_prefix_of(candidate, results)}n{candidate.n}/{name}", value, now, candidate.learners)
        for candidate in results.candidates
        for name in _CANDIDATE_FIGURES
        if (value := getattr(candidate, name)) is not None
    ]
    logged = {
        (old.key, old.step, old.value)
        for key in {metric.key for metric in metrics} & client.get_run(run_id).data.metrics.keys()
        for old in client.get_metric_history(run_id, key)
    }
    client.log_batch(run_id, [metric for metric in metrics if (metric.key, metric.step, metric.value) not in logged])


def _prefix_of(candidate: Candidate, results: Results) -> str:
    """In a race, each recipe has curves of its own."""
    return re.sub(r"\W", "_", candidate.name) + "/" if results.is_a_race else ""
