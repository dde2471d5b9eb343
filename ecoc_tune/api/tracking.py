"""`track: mlflow`: a search as one MLflow run, wherever MLflow's own variables point."""

import importlib.util
import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ecoc_tune.api.run import Run
from ecoc_tune.errors import InputError, first_line
from ecoc_tune.scratch import scratch_folder
from ecoc_tune.settings import environment
from ecoc_tune.spec.loading import flattened
from ecoc_tune.storage.results import Results
from ecoc_tune.storage.run_folder import Manifest
from ecoc_tune.training.tasks import Functions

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


def track_start(manifest: Manifest, folder: Path) -> None:
    with _mlflow_run(manifest, folder, "RUNNING") as mlflow:
        if mlflow:
            settings = flattened(manifest.resolved.model_dump(mode="json", exclude_none=True))
            logged = mlflow.get_run(mlflow.active_run().info.run_id).data.params
            settings = {key: value[:_LONGEST_PARAMETER] for key, value in settings.items()}
            mlflow.log_params({key: value for key, value in settings.items() if key not in logged})
            # MLflow never changes a parameter, so those that a resumed search has changed become tags.
            mlflow.set_tags({key: value for key, value in settings.items() if logged.get(key, value) != value})


def track_failure(manifest: Manifest, folder: Path, *, was_interrupted: bool) -> None:
    with _mlflow_run(manifest, folder, "KILLED" if was_interrupted else "FAILED"):
        pass


def track_results(manifest: Manifest, results: Results, folder: Path, functions: Functions) -> None:
    with _mlflow_run(manifest, folder, "FINISHED") as mlflow, scratch_folder() as scratch:
        if not mlflow:
            return
        assert results.best
        _log_candidates(mlflow, results)
        figures = results.best.figures()
        mlflow.log_metrics({name: value for name, value in figures.items() if type(value) in (int, float)})
        mlflow.log_metric("trainings", results.trainings)
        if results.verdict:
            mlflow.set_tag("mlflow.note.content", results.verdict.sentence)

        run = Run(folder, dict(functions))
        export = run.export(scratch / "export")
        for file in (run.report(scratch), export / "best.yaml", export / "candidates.csv"):
            mlflow.log_artifact(str(file))
        model = mlflow.pyfunc.log_model(
            name="model",
            loader_module="ecoc_tune.mlflow_model",
            data_path=str(export / "model"),
            pip_requirements=["mlflow", "ecoc-tune"],
        )
        log.info(f"MLflow has the model at {model.model_uri}")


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
        Metric(f"n{candidate.n}/{name}", value, now, candidate.learners)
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
