"""The command line, with the Ray that it starts itself."""

import json
import signal
import sys
from pathlib import Path

import pytest

from ecoc_tune import open_run
from tests.cluster.local import family_of, is_running
from tests.support import banked, cli, finish, pause_midway, scores, start, wait_for, write_gated_space


@pytest.mark.skipif(sys.platform == "win32", reason="it sends POSIX signals")
def test_a_search_survives_ctrl_c_and_kill_9(search_here):
    project = Path("project")
    space = write_gated_space(project, space={"n": [3], "learners": [12]})
    kept, processes = {}, []
    for signal_number, status in ((signal.SIGINT, 130), (signal.SIGKILL, -9)):
        search = start("search", space, "--out", "run")
        pause_midway(project, "run", learners=3)
        assert json.loads(cli("show", "run", "--json").stdout)["state"] == "running"
        assert "Another search" in cli("search", space, "--out", "run", status=2).stderr
        processes += family_of(search)
        search.send_signal(signal_number)
        finish(search, status)
        assert open_run("run").state == "interrupted" and kept.items() < banked("run").items()
        kept = banked("run")

    (project / "gate").unlink()
    done = cli("search", space, "--out", "run")
    assert kept.items() < banked("run").items() and open_run("run").trainings == 24
    assert "Ray dashboard: http://" in done.stderr and done.stdout.startswith("Finished")
    for text in (done.stderr, Path("run/search.log").read_text()):
        assert not any(noise in text for noise in ("\x1b", "INFO", "WARNING", ".cc:", "pid=", "Trial "))
    undisturbed = search_here(space, out="undisturbed")
    assert scores(open_run("run")) == scores(undisturbed)
    assert open_run("run").best.test_log_loss == undisturbed.best.test_log_loss
    assert "Ray dashboard" not in cli("search", space, "--out", "run").stderr
    wait_for(lambda: not any(map(is_running, processes)))  # after kill -9, Ray's agents take a minute
