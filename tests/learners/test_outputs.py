"""Scoring a learner of many classes, in a process that is set up as a worker is."""

import subprocess
import sys

import pytest

from tests.support import ROOT

SCORES_TWO_GIGABYTES = """
import resource
import numpy as np
from tests.in_process import search_in_process

y = np.arange(120_000) % 60_000
x = np.random.default_rng(0).normal(size=(len(y), 4))
training = {"network": "mlp", "options": {"hidden": [8]}, "steps": 1}
data = {"folds": 1, "validation": 0.001}
space = {"training": training, "data": data, "space": {"n": "all", "learners": [1]}, "refit": False}
search_in_process(space, data={"train": (x, y), "test": (x[:8000], y[:8000])}, out="run")
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it is about glibc's heap")
def test_memory_does_not_grow_with_rows_times_classes(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    script = f"from ecoc_tune.learners.worker import _keep_freed_memory; _keep_freed_memory(){SCORES_TWO_GIGABYTES}"
    # Through a shell that forks, since a process inherits the peak of the one that it was forked from.
    command = ["sh", "-c", '"$0" -c "$1"; exit $?', sys.executable, script]
    assert int(subprocess.check_output(command)) < 1_700_000  # kilobytes
