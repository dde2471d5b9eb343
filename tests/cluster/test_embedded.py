"""The command line, with the Ray that it starts itself."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

from ecoc_tune import EcocTuneError, open_run, search
from tests.cluster.local import family_of, is_running
from tests.support import (
    COMMAND,
    ROOT,
    banked,
    blobs,
    cli,
    finish,
    messages,
    pause_midway,
    pictures,
    quick_space,
    scores,
    start,
    wait_for,
    write_encoder,
    write_gated_space,
    write_space,
)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="it sends POSIX signals")
@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGKILL", -9)])
def test_a_search_survives_ctrl_c_and_kill_9(search_here, name, status):
    project = Path("project")
    space = write_gated_space(project, space={"n": [3], "learners": [12]})
    command = start("search", space, "--out", "run")
    pause_midway(project, "run", learners=3)
    assert json.loads(cli("show", "run", "--json").stdout)["state"] == "running"
    assert "Another search" in cli("search", space, "--out", "run", status=2).stderr
    processes = family_of(command)
    command.send_signal(signal.Signals[name])
    finish(command, status)
    assert open_run("run").state == "interrupted"
    kept = banked("run")

    (project / "gate").unlink()
    done = cli("search", space, "--out", "run")
    assert kept.items() < banked("run").items()
    assert open_run("run").trainings == 24
    assert "Ray dashboard: http://" in done.stderr
    assert "\nFinished" in done.stdout
    for text in (done.stderr, Path("run/search.log").read_text()):
        assert not any(noise in text for noise in ("\x1b", "INFO", "WARNING", ".cc:", "pid=", "Trial "))
    undisturbed = search_here(space, out="undisturbed")
    assert scores(open_run("run")) == scores(undisturbed)
    assert open_run("run").best.test_log_loss == undisturbed.best.test_log_loss
    assert "Ray dashboard" not in cli("search", space, "--out", "run").stderr
    wait_for(lambda: not any(map(is_running, processes)))  # after kill -9, Ray's agents take a minute


def test_a_ray_that_cannot_start_gets_a_clear_error_and_the_run_goes_on_later(search_here, monkeypatch):
    def too_slow(**options):
        raise Exception("The current node timed out during startup.")

    monkeypatch.setattr("ray.is_initialized", lambda: False)
    monkeypatch.setattr("ray.init", too_slow)
    space = write_space(Path("project"))
    with pytest.raises(EcocTuneError, match=r"Ray did not start here .*timed out"):
        search(space, out="run")
    assert search_here(space, out="run").state == "finished"


@pytest.mark.skipif(sys.platform == "win32", reason="it uses a POSIX shell")
@pytest.mark.slow
def test_a_search_under_a_long_tmpdir_has_a_dashboard_outlasts_its_reader_and_leaves_no_scratch():
    (temporary := Path("t" * 71).absolute()).mkdir()
    before, command = set(Path("/tmp").glob("ecoc-*")), [*COMMAND, "search", write_space(Path("project"))]
    script = ["sh", "-c", '"$@" --out run 2>&1 | head -1', "sh", *command]
    done = subprocess.run(script, env=os.environ | {"TMPDIR": str(temporary)}, capture_output=True, text=True)
    assert done.stdout.startswith("Data:")
    assert "Ray dashboard: http://" in Path("run/search.log").read_text()
    assert open_run("run").state == "finished"
    assert not list(temporary.glob("ecoc-*"))
    new_folders = set(Path("/tmp").glob("ecoc-*")) - before  # tests that run beside this one may own some
    wait_for(lambda: not any(folder.exists() for folder in new_folders), 60)


def test_a_search_through_tune_scores_as_in_one_process(search_here):
    space = quick_space(space={"n": [2], "learners": [3]}, resources={"max_trials": 1})
    Path("space.yaml").write_text(json.dumps(space))
    script = "import ecoc_tune, tests.support; ecoc_tune.search('space.yaml', data=tests.support.blobs(), out='run')"
    finish(start("-c", script, command=[sys.executable], env={"PYTHONPATH": str(ROOT)}))
    assert scores(open_run("run")) == scores(search_here(space, data=blobs(), out="here"))


@pytest.mark.slow
def test_a_second_search_in_one_program_scores_as_in_one_process(search_here):
    space = quick_space(space={"n": [2], "learners": [3]}, resources={"max_trials": 1})
    of_images = space | {"training": {"network": "small_cnn", "options": {"width": 4}, "steps": 10}}
    script = (
        "import ecoc_tune; from tests.support import blobs, pictures;"
        f"ecoc_tune.search({space!r}, data=blobs(), out='table');"
        f"ecoc_tune.search({of_images!r}, data=pictures(), out='images')"
    )
    finish(start("-c", script, command=[sys.executable], env={"PYTHONPATH": str(ROOT)}))
    assert scores(open_run("images")) == scores(search_here(of_images, data=pictures(), out="images-here"))


@pytest.mark.slow
def test_an_encoder_runs_on_workers_and_gives_the_features_of_one_process(search_here):
    messages(4, 150).to_csv("messages.csv", index=False)  # more than one block of rows
    space = quick_space(data={"source": "messages.csv", "label": "kind", "encoder": write_encoder()})
    Path("space.yaml").write_text(json.dumps(space | {"space": {"n": [4], "learners": [2]}}))
    assert "Features: 600 of 600 rows" in cli("search", "space.yaml", "--out", "run").stderr
    search_here("space.yaml", out="here")
    there, here = (load_file(next(Path(run).glob("shared/features-*")))["features"] for run in ("run", "here"))
    np.testing.assert_allclose(there, here, atol=1e-4)


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU that works")
def test_a_machine_whose_gpu_cannot_be_used_trains_on_its_cpus():
    # Ray finds GPUs through NVIDIA's management library, so this one shows it a GPU that torch cannot see.
    Path("sitecustomize.py").write_text(
        "from ray._private.accelerators import NvidiaGPUAcceleratorManager as gpus\n"
        "gpus.get_current_node_num_accelerators = staticmethod(lambda: 1)\n"
    )
    said = cli("search", write_space(Path("project")), "--out", "run", env={"PYTHONPATH": os.getcwd()}).stderr
    assert "GPU cannot be used, so its CPUs will train" in said
    assert open_run("run").state == "finished"
