"""The HTTP service."""

import base64
import contextlib
import io
import json
import os
import re
import socket
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
import requests
from fastapi.testclient import TestClient

from ecoc_tune import InputError, create_app, load_model
from ecoc_tune.inputs.sources import requests as serving_rows
from ecoc_tune.tasks.export import requirements_text
from tests.cluster.local import free_port, kill_family
from tests.model import heavy_requests
from tests.support import (
    COMMAND,
    ROOT,
    answers,
    blobs,
    messages,
    quick_space,
    table,
    wait_for,
    write_encoder,
    write_pictures,
)

pytestmark = pytest.mark.slow  # they share an ONNX export, which is slow to make

ROWS = table().assign(colour=["red", "blue"] * 120)
RECORDS = ROWS.drop(columns="kind").to_dict("records")
POINT = {"n": [3], "learners": [3]}
SERVING_PYTHON = Path(sys.prefix) / "serving/bin/python"
TEXT_SERVING_PYTHON = Path(sys.prefix) / "serving-text/bin/python"


@pytest.fixture(scope="module")
def export(search_here, tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    run = search_here(quick_space(data={"label": "kind"}, space=POINT), data=ROWS, out=folder / "run")
    return run.export(folder / "export", onnx=True)


@pytest.fixture
def client(export):
    return TestClient(create_app(export))


def test_answers_abstentions_warnings_and_metrics(client, export):
    rows = [RECORDS[0] | {"colour": "green"}, RECORDS[1] | {"a": "tbd"}, *RECORDS[2:10]]
    labels, probabilities = load_model(export).predict_top(rows, 2)
    least = float(np.median(probabilities[:, 0]))
    answer = client.post("/predict", json={"rows": rows, "top": 2, "min_probability": least}).json()
    assert [row["label"] for row in answer["predictions"]] == load_model(export).predict(
        rows, min_probability=least
    ).tolist()
    assert [[top["label"] for top in row["top"]] for row in answer["predictions"]] == labels.tolist()
    assert [row["probability"] for row in answer["predictions"]] == pytest.approx(probabilities[:, 0])
    assert "'tbd' in column 'a' is not a number" in answer["warnings"][0]
    assert client.post("/predict", json={"rows": []}).json() == {"predictions": [], "warnings": []}

    metrics = client.get("/metrics").text
    assert "ecoc_tune_abstention_share 0.5" in metrics
    assert "ecoc_tune_unknown_value_share 0.1" in metrics
    assert client.get("/health").status_code == client.get("/docs").status_code == 200
    assert "/predict" in client.get("/openapi.json").json()["paths"]


@pytest.mark.parametrize("row", [{"a": 1}, "rows.csv", [1, 2], None, RECORDS[0] | {"colour": {"x": 1}}])
def test_a_bad_row_is_named(client, row):
    answer = client.post("/predict", json={"rows": [*RECORDS[:2], row]})
    assert (answer.status_code, answer.json()["row"]) == (422, 2)
    assert "rows[2]" in answer.json()["detail"]


@pytest.mark.parametrize(
    "body", ['{"rows": "rows.csv"}', '{"rows": [], "top": 0}', '{"rows": [], "min_probability": NaN}', "{"]
)
def test_a_bad_body_is_refused(client, body):
    assert client.post("/predict", content=body, headers={"content-type": "application/json"}).status_code == 422


def test_a_body_past_the_limit_is_refused_however_it_is_sent(client):
    pieces = (b" " * 2**20 for _ in range(11))
    assert client.post("/predict", content=pieces, headers={"content-type": "application/json"}).status_code == 413
    assert client.post("/predict", json={"rows": [{}] * 10_001}).status_code == 413


def test_texts_arrays_and_images_are_served_and_never_taken_as_paths(search_here):
    def served(name, data, **keys):
        run = search_here(quick_space(space=POINT, **keys), data=data, out=name)
        client = TestClient(create_app(run.export(f"{name}-export")))
        return run.model(), lambda rows: client.post("/predict", json={"rows": rows})

    def probabilities(answer):
        return [row["probability"] for row in answer.json()["predictions"]]

    messages().to_csv("texts.csv", index=False)
    model, post = served("text", (messages()[["text"]], messages().kind))
    assert probabilities(post(["texts.csv"])) == pytest.approx(model.predict_proba(["texts.csv"]).max(axis=1))
    with pytest.raises(InputError, match="pass a list"):
        model.predict("my card has not arrived")

    x, y = blobs()
    model, post = served("array", (x, y))
    assert probabilities(post(x[:3].tolist())) == pytest.approx(model.predict_proba(x[:3]).max(axis=1))
    assert post([x[0].tolist(), [1.0]]).json()["row"] == 1

    model, post = served("images", write_pictures(Path("pictures"), "abcd"))
    file = "pictures/a/000.png"
    image = {"image": base64.b64encode(Path(file).read_bytes()).decode()}
    assert probabilities(post([image])) == pytest.approx(model.predict_proba([file]).max(axis=1))
    other_alphabet = image["image"].replace("+", "-").replace("/", "_").rstrip("=")
    for text in (f"data:image/png;base64,{image['image']}", other_alphabet):
        assert probabilities(post([{"image": text}])) == probabilities(post([image]))
    assert [post([image, row]).json()["row"] for row in (file, {"image": file}, {"image": "AAAA"})] == [1, 1, 1]


def test_kept_columns_come_through_unchanged(export, run_command):
    ids = ["007", " a, b ", "=1+1", "", "1.50"]
    ROWS[:5].assign(id=ids).to_parquet("new.parquet")
    out = run_command("predict", export, "new.parquet", "--keep", "id", "--keep", "colour")[1]
    written = pd.read_csv(io.StringIO(out), dtype=str, keep_default_na=False)
    assert list(written) == ["label", "probability", "id", "colour"]
    assert written.id.tolist() == ["007", " a, b ", "'=1+1", "", "1.50"]
    assert run_command("predict", export, "new.parquet", "--keep", "ids")[0] == 2


def check_a_real_server(command, export):
    with real_server(export, command) as (_, port), ThreadPoolExecutor(16) as clients:
        url = f"http://127.0.0.1:{port}/predict"
        responses = clients.map(lambda row: requests.post(url, json={"rows": [row]}, timeout=60).json(), RECORDS)
        labels = [answer["predictions"][0]["label"] for answer in responses]
    assert labels == load_model(export).predict(RECORDS).tolist()


def test_sixteen_clients_get_the_answers_of_predict(export):
    check_a_real_server(COMMAND, export)


def test_the_requirements_have_the_packages_own_lower_bounds(export):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = {*project["dependencies"], *project["optional-dependencies"]["onnx"]}
    assert (export / "requirements.txt").read_text() == requirements_text(has_encoder=False)
    # The export adds upper bounds, such as pyarrow>=23,<25, to keep its install small.
    lower_bounds = {line.partition(",<")[0] for line in requirements_text(has_encoder=False).splitlines()[1:]}
    assert lower_bounds < declared


@pytest.mark.skipif(not SERVING_PYTHON.exists(), reason="needs `make serving-env`")
def test_the_requirements_alone_predict_evaluate_and_serve_in_under_500_mb(export):
    environment = SERVING_PYTHON.parents[1]
    assert (environment / "requirements.txt").read_text().split() == (export / "requirements.txt").read_text().split()
    assert sum(file.lstat().st_size for file in environment.rglob("*")) < 500e6
    assert not [name for name in ("torch", "ray", "optuna") if list(environment.glob(f"lib/*/site-packages/{name}"))]
    command = [str(SERVING_PYTHON), "-m", "ecoc_tune"]
    ROWS.to_csv("rows.csv", index=False)
    predicted = pd.read_csv(io.BytesIO(subprocess.check_output([*command, "predict", export, "rows.csv"])))
    figures = json.loads(subprocess.check_output([*command, "evaluate", export, "rows.csv", "--json"]))
    assert figures["accuracy"] == (predicted.label == ROWS.kind).mean() > 0.5
    check_a_real_server(command, export)


@pytest.mark.skipif(not TEXT_SERVING_PYTHON.exists(), reason="needs `make serving-env`")
def test_the_requirements_alone_predict_with_a_text_encoder(search_here):
    rows = messages()
    rows.to_csv("rows.csv", index=False)
    run = search_here(quick_space(data={"label": "kind", "encoder": write_encoder()}, space=POINT), data=rows)
    export = run.export("export", onnx=True)
    installed = TEXT_SERVING_PYTHON.parents[1] / "requirements.txt"
    assert installed.read_text().split() == (export / "requirements.txt").read_text().split()
    output = subprocess.check_output([TEXT_SERVING_PYTHON, "-m", "ecoc_tune", "predict", export, "rows.csv"])
    assert pd.read_csv(io.BytesIO(output)).label.tolist() == run.model().predict(rows).tolist()


def test_the_ray_serve_example(export):
    Path("export").symlink_to(export)
    page = (ROOT / "docs/serving.md").read_text(encoding="utf-8")
    Path("app.py").write_text(re.findall(r"```python\n(from ray import serve.*?)```", page, re.S)[0])
    script = (
        "import app, json, ray, requests, sys; ray.init('local', num_cpus=2, include_dashboard=False);"
        "port = int(sys.argv[1]); app.serve.start(http_options={'port': port}); app.serve.run(app.app);"
        "body = {'rows': json.loads(sys.argv[2])};"
        "answer = requests.post(f'http://127.0.0.1:{port}/predict', json=body, timeout=60);"
        "open('answer.json', 'w').write(answer.text)"
    )
    command = [sys.executable, "-c", script, str(free_port()), json.dumps(RECORDS[:6])]
    subprocess.run(command, check=True, timeout=300, env=os.environ | {"RAY_USAGE_STATS_ENABLED": "0"})
    labels = [row["label"] for row in json.loads(Path("answer.json").read_text())["predictions"]]
    assert labels == load_model(export).predict(RECORDS[:6]).tolist()


@pytest.mark.parametrize("depth", [2, 500, 5000])
def test_a_nested_cell_is_refused_and_counted(client, depth):
    body = json.dumps({"rows": [RECORDS[0] | {"a": "CELL"}]}).replace('"CELL"', "[" * depth + "]" * depth)
    assert client.post("/predict", content=body).status_code == 422
    assert 'ecoc_tune_requests_total{status="422"} 1.0' in client.get("/metrics").text


def test_a_fault_of_the_server_is_counted(export, monkeypatch):
    client = TestClient(create_app(export), raise_server_exceptions=False)
    monkeypatch.setattr("ecoc_tune.model.answering.encoded_rows", None)
    assert client.post("/predict", json={"rows": RECORDS[:1]}).status_code == 500
    assert 'ecoc_tune_requests_total{status="500"} 1.0' in client.get("/metrics").text


def test_a_bad_last_row_is_found_without_encoding_each_row_alone(client, monkeypatch):
    calls = []
    encode = serving_rows._as_table
    monkeypatch.setattr(serving_rows, "_as_table", lambda *arguments: calls.append(1) or encode(*arguments))
    rows = [*RECORDS * 20, RECORDS[0] | {"colour": ["red"]}]
    assert client.post("/predict", json={"rows": rows}).json()["row"] == len(rows) - 1
    assert len(calls) < 30


def test_a_long_answer_is_whole(client, export):
    answer = client.post("/predict", json={"rows": RECORDS * 10, "top": 6}).json()
    assert [row["label"] for row in answer["predictions"]] == load_model(export).predict(RECORDS * 10).tolist()


@contextlib.contextmanager
def real_server(export, command=COMMAND):
    port = free_port()
    process = subprocess.Popen([*command, "serve", str(export), "--port", str(port)])
    try:
        wait_for(lambda: answers(f"http://127.0.0.1:{port}/health"))
        yield process, port
    finally:
        if process.poll() is None:
            kill_family(process)


def test_a_stalled_upload_does_not_keep_the_server_up(export, monkeypatch):
    monkeypatch.setenv("WEB_CONCURRENCY", "2")  # hosts set it, and the server must start all the same
    with real_server(export) as (process, port), socket.create_connection(("127.0.0.1", port)) as stalled:
        stalled.sendall(b"POST /predict HTTP/1.1\r\nHost: x\r\nContent-Length: 99\r\n\r\n{")
        assert answers(f"http://127.0.0.1:{port}/health")
        process.terminate()
        assert process.wait(25) is not None


@pytest.mark.skipif(sys.platform != "linux", reason="the cap is Linux's")
@pytest.mark.parametrize("kind", ["table", "images"])
def test_the_heaviest_requests_of_sixteen_clients_fit_under_a_cap_of_1_gb(search_here, kind):
    import resource

    if kind == "table":
        frame = messages(4, 120).assign(kind=[f"class {row % 120}" for row in range(480)], tags=["a, b", "b, c"] * 240)
        keys = {"label": "kind", "columns": {"tags": "list"}}
        run = search_here(quick_space(data=keys, space={"n": "all", "learners": 2}), data=frame)
    else:
        run = search_here(quick_space(space=POINT), data=write_pictures(Path("pictures"), "abcd"))
    bodies = heavy_requests.of_tables() if kind == "table" else heavy_requests.of_images()

    with real_server(run.export("export", onnx=True)) as (process, port):

        def status(body):
            return requests.post(f"http://127.0.0.1:{port}/predict", data=body, timeout=600).status_code

        idle = psutil.Process(process.pid).memory_info()
        resource.prlimit(process.pid, resource.RLIMIT_DATA, (idle.data + 10**9,) * 2)
        requests_and_statuses = (bodies * 16)[: max(16, 2 * len(bodies))]
        with ThreadPoolExecutor(16) as clients:
            statuses = list(clients.map(status, [body for body, _ in requests_and_statuses]))
        peak = 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[0])
    print(f"{kind}: {(peak - idle.rss) / 1e6:.0f} MB above idle")
    assert statuses == [expected for _, expected in requests_and_statuses]
    assert peak - idle.rss < 10**9
