"""`track: mlflow`, against a real server."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

import ecoc_tune
from tests.cluster.local import free_port, kill_family
from tests.support import QUICK, answers, blobs, messages, pictures, quick_space, table, wait_for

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
    assert tracked.info.status == "FINISHED"
    assert tracked.data.params["training.epochs"] == "4"
    assert tracked.data.metrics["test_accuracy"] == run.best.test_accuracy
    assert sorted(point.step for point in client.get_metric_history(run_id, "n3/accuracy")) == [4, 6, 8]
    assert "report.html" in {artifact.path for artifact in client.list_artifacts(run_id)}
    model = mlflow.pyfunc.load_model(f"runs:/{run_id}/model")
    assert (model.predict(table(seed=1)) == run.model().predict(table(seed=1))).all()


@pytest.fixture
def logged_model(monkeypatch, tmp_path):
    """Returns the newest model of a local store, as a function that answers as MLflow's server does."""
    import mlflow
    from mlflow.pyfunc.scoring_server import invocations

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")

    def load():
        model = mlflow.pyfunc.load_model(f"runs:/{mlflow.search_runs(output_format='list')[0].info.run_id}/model")

        def post(body):
            content = (body, "text/csv") if isinstance(body, str) else (json.dumps(body), "application/json")
            return json.loads(invocations(*content, model, model.metadata.get_input_schema()).response)["predictions"]

        return model, post

    return load


@pytest.mark.slow
@pytest.mark.parametrize("columns", [["code", "a", "colour"], ["colour"], ["text"]])
def test_mlflows_server_answers_a_table_rightly_in_every_form(search_here, logged_model, columns):
    frame = messages(3, 40)
    frame = frame.assign(code=["007", "7", "07"] * 40, colour=["red", "blue", "green"] * 40, a=np.arange(120) % 7)
    keys = {"label": "kind", "columns": {"code": "category"} if "code" in columns else {}}
    space = SPACE | {"data": keys, "space": {"n": 3, "learners": 1}, "training": QUICK | {"epochs": 30}}
    if "code" in columns:
        frame["colour"] = np.repeat(["red", "blue"], 60)
    run = search_here(space, data=frame[[*columns, "kind"]])
    model, post = logged_model()
    rows = frame[columns][:6]
    records = rows.to_dict("records")
    expected = run.model().predict(rows).tolist()
    assert set(expected) == {0, 1, 2}
    for body in (
        {"instances": records},
        {"inputs": records},
        {"inputs": rows.to_dict("list")},
        {"dataframe_records": records},
        rows.to_csv(index=False),
    ):
        assert post(body) == expected, body
    assert post({"instances": records[1:2]}) == expected[1:2]
    assert model.predict(rows).tolist() == expected


@pytest.mark.slow
@pytest.mark.parametrize("data", [blobs(), pictures()], ids=["numbers", "images"])
def test_mlflows_server_answers_arrays(search_here, logged_model, data):
    run = search_here(quick_space(track="mlflow", space={"n": 3, "learners": 3}), data=data)
    model, post = logged_model()
    x = data[0][:8]
    expected = run.model().predict(x).tolist()
    assert post({"instances": x.tolist()}) == expected
    assert model.predict(x).tolist() == expected
    if x.ndim == 4:
        with pytest.raises(Exception, match="unexpected error"):
            post({"inputs": (x / 255).tolist()})


@pytest.mark.slow
def test_the_note_of_a_retrained_run_is_its_advice(search_here, logged_model, without_ray):
    import mlflow

    run = search_here(SPACE, data=table())
    new = ecoc_tune.retrain(run, table(seed=3), out="new", settings={"training.lr": 1e-6})
    assert mlflow.search_runs(output_format="list")[0].data.tags["mlflow.note.content"] == new.retraining.sentence
    assert new.retraining.replace is False


def test_a_server_that_is_down_does_not_end_the_search(search_here, monkeypatch, capsys):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{free_port()}")
    assert search_here(SPACE, data=table()).state == "finished"
    assert "MLflow could not be updated" in capsys.readouterr().err
