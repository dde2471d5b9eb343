"""Every command of the tutorials, run as written, with real Ray."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from ecoc_tune import open_run
from tests.support import ROOT


def page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="the tutorials are written for a POSIX shell")
@pytest.mark.parametrize(
    ("name", "rows", "accuracy"),
    [("table", 20, 0.85), ("images", 60, 0.85), ("text", 60, 0.6), ("life", 20, 0.9), ("decisions", 200, 0.8)],
)
def test_tutorial(name, rows, accuracy):
    script = "\n".join(re.findall(r"```sh\n(.*?)```", page(f"tutorial-{name}.md"), re.S))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(["sh", "-ec", script], capture_output=True, text=True, env=os.environ | {"PATH": path})
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Traceback" not in done.stderr, done.stdout + done.stderr
    run = open_run(f"runs/{name}")
    assert run.verdict.sentence in done.stdout
    assert run.best.test_accuracy > accuracy
    assert len(pd.read_csv("predictions.csv")) == rows
    assert Path(f"runs/{name}/report.html").exists()
