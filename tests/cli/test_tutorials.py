"""Every command of the tutorials, run as written, with real Ray."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from ecoc_tune import open_run
from tests.cluster.local import free_port
from tests.support import ROOT, quick_space, table


def page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="the tutorials are written for a POSIX shell")
@pytest.mark.parametrize(("name", "rows", "accuracy"), [("table", 20, 0.85), ("images", 60, 0.85), ("text", 60, 0.6)])
def test_tutorial(name, rows, accuracy):
    script = "\n".join(re.findall(r"```sh\n(.*?)```", page(f"tutorial-{name}.md"), re.S))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(["sh", "-ec", script], capture_output=True, text=True, env=os.environ | {"PATH": path})
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stdout + done.stderr
    run = open_run(f"runs/{name}")
    assert run.verdict.sentence in done.stdout and run.best.test_accuracy > accuracy
    assert len(pd.read_csv("predictions.csv")) == rows and Path(f"runs/{name}/report.html").exists()


@pytest.mark.slow
def test_the_ray_serve_example(search_here):
    rows = table()
    run = search_here(quick_space(data={"label": "kind"}), data=rows)
    run.export("export", onnx=True)
    Path("app.py").write_text(re.findall(r"```python\n(from ray import serve.*?)```", page("models.md"), re.S)[0])
    script = (
        "import app, ray, requests, sys; ray.init('local', num_cpus=2, include_dashboard=False);"
        "port = int(sys.argv[1]); app.serve.start(http_options={'port': port}); app.serve.run(app.app);"
        "open('answer.json', 'w').write(requests.post(f'http://127.0.0.1:{port}', data=sys.argv[2], timeout=60).text)"
    )
    command = [sys.executable, "-c", script, str(free_port()), rows[:6].drop(columns="kind").to_json(orient="records")]
    subprocess.run(command, check=True, timeout=300, env=os.environ | {"RAY_USAGE_STATS_ENABLED": "0"})
    assert json.loads(Path("answer.json").read_text()) == run.model().predict(rows[:6]).tolist()
