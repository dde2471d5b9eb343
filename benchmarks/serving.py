"""How fast an ensemble of 27 small MLPs predicts, beside its bare ONNX graph, and how fast it serves over HTTP."""

import contextlib
import http.client
import json
import os
import shutil
import socket
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import onnxruntime
import pandas as pd
from common import arguments, print_table, searched, space_of

import ecoc_tune


def median_seconds(work, repeats):
    def once():
        began = time.perf_counter()
        work()
        return time.perf_counter() - began

    return statistics.median(once() for _ in range(repeats))


def predict_command(model, file):
    """Seconds and peak megabytes. A small process starts it, since a child inherits its parent's peak."""
    command = [sys.executable, "-m", "ecoc_tune", "predict", str(model), str(file)]
    script = (
        "import resource, subprocess, sys, time; began = time.perf_counter();"
        "subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True);"
        "print(time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1000)"
    )
    return [*map(float, subprocess.check_output([sys.executable, "-c", script, *command]).split())]


def letters_ensemble(places):
    return searched(places, "letters-27", space_of(places, "letters", space={"n": [3], "learners": [27]}))


def speed(places):
    run = letters_ensemble(places)
    folder = run.export(places.out / "letters-27", onnx=True)
    shutil.copytree(folder / "model", folder / "torch", ignore=shutil.ignore_patterns("*.onnx"), dirs_exist_ok=True)
    frame = pd.read_csv(places.source("letters")["test"]).drop(columns="lettr")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    graph, row, x = (
        onnxruntime.InferenceSession(folder / "model" / "model.onnx", options),
        frame.iloc[0].to_dict(),
        frame.to_numpy(np.float32),
    )
    ways = {"the bare graph": lambda: graph.run(None, {"inputs": x[:1]})}
    for title, name in (("with ONNX", "model"), ("under torch", "torch")):
        ways[title] = lambda model=ecoc_tune.load_model(folder / name): model.predict(row)  # noqa: B008
    print_table(
        ["one raw row, ms", *ways], [["", *(f"{1000 * median_seconds(way, 2000):.2f}" for way in ways.values())]]
    )

    frame[:1].to_csv(folder / "one.csv", index=False)
    figures = {
        name: np.median([predict_command(folder / name, folder / "one.csv") for _ in range(5)], axis=0)
        for name in ("model", "torch")
    }
    print_table(
        ["predict on one row", "seconds", "MB"],
        [[name, f"{cost[0]:.2f}", f"{cost[1]:.0f}"] for name, cost in figures.items()],
    )

    pd.concat([frame] * 250).to_csv(folder / "million.csv", index=False)
    bare = min(
        250
        * median_seconds(
            lambda step=step: [graph.run(None, {"inputs": x[at : at + step]}) for at in range(0, 4000, step)], 9
        )
        for step in (250, 1000, 4000)
    )
    ours, _ = predict_command(folder / "model", folder / "million.csv")
    print_table(
        ["1,000,000 rows: the bare graph, s", "predict, s", "rate"],
        [[f"{bare:.1f}", f"{ours:.1f}", f"{bare / ours:.0%}"]],
    )


def check_of_input(places):
    """The same model with and without its profile of the training data. The two take turns."""
    folder = letters_ensemble(places).export(places.out / "letters-27", onnx=True)
    frame = pd.read_csv(places.source("letters")["test"]).drop(columns="lettr")
    checked, unchecked = (ecoc_tune.load_model(folder) for _ in range(2))
    unchecked._predictor.description.input_format.profile = None
    rows = []
    for title, inputs, turns in (("one row", frame.iloc[0].to_dict(), 2000), ("4,000 rows", frame, 100)):
        seconds = [
            [median_seconds(partial(model.predict, inputs), 1) for model in (checked, unchecked)] for _ in range(turns)
        ]
        with_check, without = np.median(seconds, axis=0)
        rows.append([title, f"{with_check / without - 1:+.1%}"])
    print_table(["", "time that the check of new input adds"], rows)


def service(places):
    """The clients are threads of this process, on the same cores as the server."""
    folder = letters_ensemble(places).export(places.out / "letters-27", onnx=True)
    rows = pd.read_csv(places.source("letters")["test"]).drop(columns="lettr").to_dict("records")[:1600]
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    server = subprocess.Popen([sys.executable, "-m", "ecoc_tune", "serve", folder, "--port", str(port)])

    def ask(row):
        began = time.perf_counter()
        connection = http.client.HTTPConnection("127.0.0.1", port)
        connection.request("POST", "/predict", json.dumps({"rows": [row]}), {"content-type": "application/json"})
        label = json.load(connection.getresponse())["predictions"][0]["label"]
        return label, 1000 * (time.perf_counter() - began)

    table = []
    try:
        while server.poll() is None:
            with contextlib.suppress(ConnectionError):
                ask(rows[0])
                break
            time.sleep(0.2)
        for clients in (1, 16):
            began = time.perf_counter()
            with ThreadPoolExecutor(clients) as threads:
                labels, milliseconds = zip(*threads.map(ask, rows), strict=True)
            rate = len(rows) / (time.perf_counter() - began)
            is_same = list(labels) == ecoc_tune.load_model(folder).predict(rows).tolist()
            table.append(
                [clients, f"{rate:.0f}", *(f"{ms:.1f}" for ms in np.percentile(milliseconds, [50, 99])), is_same]
            )
    finally:
        server.terminate()
    print_table(["clients", "requests a second", "median, ms", "99th percentile, ms", "the answers of predict"], table)


def main():
    given = arguments(__doc__, parts=["speed", "check", "service"])
    if "speed" in given.parts:
        speed(given.places)
    if "check" in given.parts:
        check_of_input(given.places)
    if "service" in given.parts:
        service(given.places)


if __name__ == "__main__":
    main()
