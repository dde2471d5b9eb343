import os
import subprocess
import sys
from pathlib import Path

import pytest

from ecoc_tune import open_run
from tests.support import ROOT


@pytest.mark.slow
def test_the_demo_runs_from_a_wheel():
    def python(*words, **options):
        return subprocess.run([sys.executable, *map(str, words)], check=True, capture_output=True, text=True, **options)

    python("-m", "build", "--no-isolation", "--outdir", "dist", ROOT)
    python("-m", "pip", "install", "--no-deps", "--no-index", "--target", "site", *Path("dist").glob("*.whl"))
    env = os.environ | {"PYTHONPATH": str(Path("site").absolute())}
    where = python(
        "-c", "from ecoc_tune.space.loading import shipped_spaces; print(shipped_spaces()['digits'])", env=env
    )
    assert Path(where.stdout.strip()).is_relative_to(Path("site").absolute())
    python("site/bin/ecoc-tune", "search", "digits", env=env)
    assert open_run("runs/digits").best.test_accuracy > 0.95
