"""`track: mlflow`, against a real server."""

import os
import subprocess
import sys

import pytest

from tests.cluster.local import free_port, kill_family
from tests.support import answers, quick_space, table, wait_for

SPACE = quick_space(data={"label": "kind"}, track="mlflow")


@pytest.fixture(autouse=True)
def _no_telemetry(monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")


@pytest.fixture
def server(monkeypatch):
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    command = [sys.executable, "-m", "mlflow", "server", "--port", str(port), "--workers", "1"]
    process = subprocess.Popen(command, env=os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"})
    try:
        wait_for(lambda: answers(f"{url}/health"))
        monkeypatch.setenv("MLFLOW_TRACKING_URI", url)
        yield
    finally:
        kill_family(process)


@pytest.mark.slow
def test_a_search_and_its_resume_are_one_run_whose_model_loads(search_here, server):
    import mlflow

    search_here(SPACE, data=table())
    run = search_here(SPACE | {"space": {"n": [3, 6], "learners": [4, 6, 8]}}, data=table())
    (tracked,) = mlflow.search_runs(output_format="list")
    client, run_id = mlflow.MlflowClient(), tracked.info.run_id
    assert tracked.info.status == "FINISHED" and tracked.data.params["training.epochs"] == "4"
    assert tracked.data.metrics["test_accuracy"] == run.best.test_accuracy
    assert sorted(point.step for point in client.get_metric_history(run_id, "n3/accuracy")) == [4, 6, 8]
    assert "report.html" in {artifact.path for artifact in client.list_artifacts(run_id)}
    model = mlflow.pyfunc.load_model(f"runs:/{run_id}/model")
    assert (model.predict(table(seed=1)) == run.model().predict(table(seed=1))).all()


def test_a_server_that_is_down_does_not_end_the_search(search_here, monkeypatch, capsys):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{free_port()}")
    assert search_here(SPACE, data=table()).state == "finished"
    assert "MLflow could not be updated" in capsys.readouterr().err
