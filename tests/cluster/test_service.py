"""One real Ray node with two simulated GPUs: joining it, and submitting jobs to it."""

import http.server
import json
import os
import re
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import torch

from ecoc_tune import InputError, open_run
from ecoc_tune.cluster.jobs import JobClient
from ecoc_tune.space.loading import load_space
from tests.cluster.local import Cluster, free_port
from tests.support import (
    WITH_SIMULATED_GPUS,
    banked,
    cli,
    finish,
    scores,
    start,
    wait_for,
    workers_seen,
    write_gated_space,
    write_pictures,
    write_space,
)

TWO_CPUS = {"max_trials": 2, "gpus": 0}


@pytest.fixture(scope="module")
def cluster():
    with Cluster("--num-cpus=4", "--num-gpus=2") as running:
        yield running


@pytest.mark.slow
def test_trials_share_simulated_gpus(cluster):
    project = Path("project")
    space = write_gated_space(project, resources={"gpus": 0.5})
    (project / "gate").touch()
    options = ["--out", "run", "--address", cluster.address]
    search = start("search", space, *options, env=cluster.env, command=WITH_SIMULATED_GPUS)
    wait_for(lambda: len([gpu for gpu in workers_seen(project).values() if gpu]) == 4 or search.poll())
    (project / "gate").unlink()
    assert "Room for 4 trials" in finish(search)
    assert sorted(workers_seen(project).values()) == ["0", "0", "1", "1"]
    assert open_run("run").trainings == 12


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU that works")
@pytest.mark.slow
def test_a_gpu_that_torch_cannot_use_ends_the_search(cluster):
    space = write_space(Path("project"), resources={"max_trials": 1})
    said = cli("search", space, "--out", "run", "--address", cluster.address, env=cluster.env, status=1).stderr
    assert "a GPU that it cannot use" in said
    assert "resources.gpus: 0" in said
    assert not list(Path("run").glob("bank/*/*.*"))


@pytest.mark.slow
def test_rays_private_calls_still_work(cluster):
    script = (
        "import ray, sys; from ecoc_tune.cluster.private_ray import *; ray.init(sys.argv[1]);"
        "print((log_folder() / 'raylet.out').exists(), *token_headers().values(), failed_launches())"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, cluster.address], env=os.environ | cluster.env, capture_output=True, text=True
    )
    assert f"True Bearer {cluster.token} {{}}" in done.stdout, done.stderr


@pytest.mark.slow
def test_what_no_node_has_is_refused(cluster):
    space = write_space(Path("project"), resources={"cpus": 64})
    refusal = cli("search", space, "--out", "run", "--address", cluster.address, env=cluster.env, status=2).stderr
    assert "asks for 64 CPUs" in refusal
    assert "is 4 CPUs and 2 GPUs" in refusal
    assert not banked("run")


@pytest.mark.slow
def test_a_job_is_submitted_stopped_resumed_and_fetched(cluster, search_here):
    def command(*arguments, status=0):
        return cli(*arguments, "--address", cluster.url, env=cluster.env, status=status)

    project = Path("project")
    space = write_gated_space(project, space={"n": [3], "learners": [10]}, resources=TWO_CPUS)
    (project / "slow").touch()
    first = command("submit", space, "--name", "trial").stdout.splitlines()[-1]
    on_cluster = cluster.folder / "ecoc-tune-runs" / "trial"
    for name in ("train.csv", "gated.py"):  # the cluster cannot be reading the client's files
        (project / name).rename(name + ".away")
    wait_for(lambda: len(banked(on_cluster)) >= 3)
    (project / "gate").touch()
    for name in ("train.csv", "gated.py"):
        Path(name + ".away").rename(project / name)

    command("fetch", first, "--out", "home")
    assert open_run("home").state == "running"
    assert len(banked("home")) >= 3
    assert "still running" in command("submit", space, "--name", "trial", status=2).stderr
    assert "stopped" in command("stop", "trial").stdout
    assert "it was stopped" in str(open_run(on_cluster))  # in the search's own words, so it was not killed
    kept = banked(on_cluster)
    (project / "gate").unlink()

    second = command("submit", space, "--name", "trial", "--wait").stdout.splitlines()[-1]
    assert kept.items() < banked(on_cluster).items()
    assert [line.split()[:3] for line in command("jobs").stdout.splitlines()[1:3]] == [
        [first, "trial", "stopped"],
        [second, "trial", "succeeded"],
    ]
    log = command("logs", second).stdout
    command("fetch", second, "--out", "home")
    run = open_run("home")
    assert run.verdict.sentence in log
    assert scores(run) == scores(search_here(space, out="here"))
    assert load_space(run.export("out") / "best.yaml").data.source == str(project.absolute() / "train.csv")
    written = [file.read_bytes() for folder in ("home", "out") for file in Path(folder).rglob("*") if file.is_file()]
    assert not any(cluster.token.encode() in content for content in [log.encode(), *written])
    command("fetch", first, "--out", "as-it-was")
    assert open_run("as-it-was").state == "interrupted"
    assert "belongs to" in command("submit", space, "--name", "trial", "--owner", "other", status=2).stderr
    assert "another run" in command("fetch", second, "--out", "here", status=2).stderr


@pytest.mark.slow
def test_the_job_commands_have_counterparts_in_python(cluster):
    script = f"""
import ecoc_tune
address = {cluster.url!r}
job = ecoc_tune.submit({str(write_space(Path("project"), resources=TWO_CPUS))!r}, address=address, name="py", wait=True)
assert ecoc_tune.jobs(address=address)[-1].status == "succeeded"
ecoc_tune.stop("py", address=address)
run = ecoc_tune.fetch(job, address=address, out="home")
assert run.verdict.sentence in ecoc_tune.logs("py", address=address)
"""
    finish(start("-c", script, env=cluster.env, command=[sys.executable]))
    assert open_run("home").state == "finished"


@pytest.mark.slow
def test_data_that_only_the_cluster_sees_is_checked_there(cluster):
    space = write_space(Path("project"), data={"source": "/absent/rows.csv", "label": "kind"})
    done = cli("submit", space, "--address", cluster.url, "--wait", env=cluster.env, status=2)
    assert "Error: /absent/rows.csv does not exist" in done.stderr


@pytest.mark.slow
def test_a_submission_shows_as_one_job_in_which_nothing_fails(cluster):
    def submissions():
        return {job["submission_id"]: job for job in cluster.get("/api/jobs/") if job["submission_id"]}

    before = submissions()
    project = Path("project")
    space = write_gated_space(project, resources=TWO_CPUS)
    job = cli("submit", space, "--name", "one", "--address", cluster.url, "--wait", env=cluster.env).stdout.split()[-1]
    new = {name: details for name, details in submissions().items() if name not in before}
    assert {name: details["status"] for name, details in new.items()} == {job: "SUCCEEDED"}
    assert not cluster.listed("tasks", job_id=new[job]["job_id"], state="FAILED")
    trainers = cluster.listed("actors", job_id=new[job]["job_id"], class_name="LearnerTrial")
    assert any(actor["repr_name"].startswith("Trainer on node") for actor in trainers)
    assert set(workers_seen(project).values()) == {""}  # trials that ask for no GPU see none


@pytest.mark.slow
def test_a_wrong_token_and_a_silent_address_each_get_one_line(cluster):
    space = write_space(Path("project"))
    wrong = cluster.env | {"RAY_AUTH_TOKEN": "not-the-token"}
    for arguments, env, words in [
        (["jobs", "--address", cluster.url], wrong, "refused the token"),
        (["jobs", "--address", f"http://127.0.0.1:{free_port()}"], cluster.env, "No Ray dashboard answers"),
        (["search", space, "--address", cluster.address], wrong, "refused the token"),
        (["search", space, "--address", f"127.0.0.1:{free_port()}"], cluster.env, "No Ray cluster answers"),
    ]:
        lines = cli(*arguments, env=env, status=2).stderr.splitlines()
        said = [line for line in lines if not line.startswith(("Data:", "Network:", "Space:", "Run:"))]
        assert len(said) == 1, lines
        assert words in said[0], lines
        assert "not-the-token" not in said[0], lines


def test_an_old_cluster_is_refused_with_both_versions(monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", "any")

    class OldDashboard(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"ray_version": "2.9.3"}).encode())

    with http.server.HTTPServer(("127.0.0.1", 0), OldDashboard) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        with pytest.raises(InputError, match=r"Ray version 2\.9\.3 and this machine 2\."):
            JobClient(f"127.0.0.1:{server.server_port}")


def test_the_space_is_checked_before_any_cluster_is_asked(run_command):
    space = write_space(Path("project"))
    for options, words in [
        (["--set", "data.label=knid"], "'kind'"),
        (["--name", "a; b"], "--name"),
        (["--out", "here"], "absolute"),
    ]:
        status, _, err = run_command("submit", space, "--address", f"127.0.0.1:{free_port()}", *options)
        assert status == 2
        assert words in err


@pytest.mark.slow
def test_data_arrive_whole_and_nothing_is_sent_twice(cluster):
    script = """
import sys, zlib
from pathlib import Path
from ecoc_tune.cluster import run_store, shipping, uploads
from ecoc_tune.space.keys import Data

def listing(shipment):
    sizes = {digest: piece.size for digest, piece in shipment.pieces.items()}
    return uploads.Contents(folders=shipment.folders, sizes=sizes).model_dump_json().encode()

shipping.PIECE_BYTES, uploads._CHUNK_BYTES = 500, 1000  # the list of files alone takes several chunks
with run_store.ClusterRunStore(sys.argv[1]) as runs:
    sizes = []
    request = runs.cluster.request

    def counted(method, endpoint, body=None, **keys):
        assert len(body or b"") <= 1500
        sizes.extend([len(body)] if body else [])
        return request(method, endpoint, body, **keys)

    runs.cluster.request = counted
    for change in (None, None, "images/a/000.png"):
        if change:
            Path(change).write_bytes(Path(change).read_bytes() + b"more")
        with shipping.Shipment(sends_files=True) as shipment:
            copy = shipment.add_input("source", str(Path("images").absolute()), Data())
            uploads.upload(shipment, runs)
        print(copy, sum(sizes) and sum(sizes) - len(zlib.compress(listing(shipment))))
        sizes.clear()
"""
    images = write_pictures(Path("images"))
    total = sum(file.stat().st_size for file in images.rglob("*.png"))
    done = subprocess.run(
        [sys.executable, "-c", script, cluster.url], env=os.environ | cluster.env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    copies, sent = zip(*map(str.split, done.stdout.splitlines()), strict=True)
    assert [int(size) for size in sent[:2]] == [total, 0]
    assert 0 < int(sent[2]) <= 500

    def contents(folder):
        return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*.png")}

    assert contents(cluster.folder / copies[2].removeprefix("~/")) == contents(images)


@pytest.mark.slow
def test_the_dashboard_shows_the_job_its_trials_and_its_metrics(cluster, page):
    project = Path("project")
    space = write_gated_space(project, space={"n": [3], "learners": {"low": 2, "high": 12}}, resources=TWO_CPUS)
    (project / "slow").touch()
    job = cli("submit", space, "--name", "watched", "--address", cluster.url, env=cluster.env).stdout.strip()
    wait_for(lambda: len(banked(cluster.folder / "ecoc-tune-runs" / "watched")) >= 8)
    (project / "gate").touch()
    # The page reads the log only once, so the leaders must be there first.
    wait_for(lambda: "standard error" in cluster.get(f"/api/jobs/{job}/logs")["logs"])

    page.goto(f"{cluster.url}/#/jobs/{job}")
    page.get_by_role("dialog").locator("input").fill(cluster.token)
    page.get_by_role("dialog").get_by_role("button", name="Submit").click()
    page.get_by_text("standard error").first.wait_for(timeout=90_000)  # the leaderboard, in the log
    assert "watched" in page.inner_text("body")
    wait_for(lambda: any("Leader" in task["name"] for task in cluster.listed("tasks", state="RUNNING")))
    page.get_by_text("Hide finished").click()
    page.get_by_test_id("progress-bar-segment").first.click()
    page.locator("tr", has_text="The search and its trials").locator("svg").first.click(timeout=90_000)
    page.get_by_text(re.compile(r"^N=\d learner \d+, fold 1, gated:net \w+$")).first.wait_for(timeout=90_000)
    page.get_by_text(re.compile(r"^Search: \d+ learners trained.*Leader: N=")).first.wait_for(timeout=90_000)
    assert cluster.get(f"/api/jobs/{job}")["metadata"]["space.n"] == "[3]"

    def metrics():
        lines = cluster.metrics().splitlines()
        found = {line.split("{")[0]: float(line.split()[-1]) for line in lines if 'run="watched"' in line}
        return found.get("ray_ecoc_tune_learners_trained", 0) >= 8 and found

    assert 0 < wait_for(metrics, 60)["ray_ecoc_tune_best_accuracy"] <= 1
    cli("stop", job, "--address", cluster.url, env=cluster.env)
