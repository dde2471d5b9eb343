"""Two people share one real cluster, with only its URL and its token."""

import json
import sys
from pathlib import Path

import pandas as pd
import pytest
import requests

from ecoc_tune import load_model, open_run
from tests.cluster.local import Cluster, free_port
from tests.support import answers, banked, cli, finish, start, table, wait_for, write_gated_space, write_space

ONE_CPU = {"max_trials": 1, "gpus": 0}


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="links need rights there")
def test_the_whole_story(page):
    with Cluster("--num-cpus=2") as cluster:

        def command(*arguments, status=0):
            return cli(*arguments, "--address", cluster.url, env=cluster.env, status=status)

        def listed():
            return {run["name"]: run for run in json.loads(command("runs", "--json").stdout)}

        quick = write_space(Path("first"), resources=ONE_CPU)
        gated = write_gated_space(
            Path("second"), space={"n": [3], "learners": {"low": 2, "high": 10}}, resources=ONE_CPU
        )
        Path("second/slow").touch()
        on_cluster = cluster.folder / "ecoc-tune-runs"
        port = free_port()
        start("ui", "--address", cluster.url, "--port", port, env=cluster.env)
        ui = f"http://127.0.0.1:{port}"
        wait_for(lambda: answers(ui))
        page.goto(ui)
        page.get_by_text("There are no runs here yet").wait_for()

        submissions = [
            start("submit", space, "--name", name, "--owner", owner, "--address", cluster.url, env=cluster.env)
            for space, name, owner in [(quick, "may", "first"), (gated, "wide", "second")]
        ]
        for submission in submissions:
            finish(submission)
        wait_for(lambda: len(banked(on_cluster / "wide")) >= 6)
        Path("second/gate").touch()
        page.get_by_role("link", name="wide").click()
        page.get_by_text("Training N=").first.wait_for(timeout=60_000)
        page.locator(".chart .scatterlayer .point").first.wait_for()
        assert "/#/jobs/wide-" in page.get_by_role("link", name="Its job").get_attribute("href")
        assert cluster.token not in page.content()
        assert "ecoc-tune ui --address" in command("logs", "wide").stdout

        command("stop", "wide")
        page.get_by_role("heading", name="Interrupted").wait_for()
        assert "belongs to second" in command("submit", quick, "--name", "wide", "--owner", "first", status=2).stderr
        command("submit", gated, "--name", "wide", "--owner", "second")
        wait_for(lambda: open_run(on_cluster / "wide").state == "running")
        wait_for(lambda: listed()["may"]["state"] == "finished")

        cluster.restart_head()
        states = {name: (run["owner"], run["state"]) for name, run in listed().items()}
        assert states == {"may": ("first", "finished"), "wide": ("second", "interrupted")}
        assert "belongs to first" in command("submit", quick, "--name", "may", "--owner", "second", status=2).stderr
        Path("second/gate").unlink()
        command("submit", gated, "--name", "wide", "--owner", "second", "--wait")
        page.get_by_role("heading", name="Baselines").wait_for(timeout=60_000)
        assert "learners:" in requests.get(f"{ui}/run/wide/best.yaml?n=3&learners=4", timeout=30).text

        # A submission that is rejected on the cluster leaves the good run as it was.
        shown = json.loads(command("show", "may", "--json").stdout)
        command("submit", quick, "--name", "may", "--owner", "first", "--set", "seed=7", "--wait", status=2)
        command("fetch", "may", "--out", "runs/may")
        assert open_run("runs/may").best.accuracy == shown["best"]["accuracy"]
        assert "--retrain NAME" in command("submit", "runs/may", status=2).stderr

        pd.concat([pd.read_csv("first/train.csv"), table(seed=3)]).to_csv("june.csv", index=False)
        Path("first/train.csv").rename("away.csv")
        command("submit", "june.csv", "--retrain", "may", "--name", "june", "--owner", "second", "--wait")
        command("submit", "--audit", "may", "--wait")
        for name in ("may", "wide", "june"):
            command("fetch", name, "--out", f"runs/{name}")
        assert Path("runs/may/audit/suspects.csv").read_text().startswith("row,label")
        assert open_run("runs/june").comparisons[-1].name == "previous_model"

    page.get_by_text("No Ray dashboard answers").wait_for()
    options = ["--json", "--network", "gated:net"]
    compared = json.loads(
        cli("compare", "runs/may", "runs/wide", "runs/june", *options, env={"PYTHONPATH": "second"}).stdout
    )
    assert compared["rows"] >= 20
    cli("export", "runs/june", "--out", "export")
    assert len(load_model("export").predict("june.csv")) == len(pd.read_csv("june.csv"))
