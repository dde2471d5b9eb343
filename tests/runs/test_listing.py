import json
import shutil
from pathlib import Path

import pytest

from ecoc_tune import InputError, list_runs
from ecoc_tune.runs.folder import RunFolder
from tests.support import ROOT


def test_each_state_is_listed_and_other_folders_are_not(finished_run, run_command):
    for name in ("done", "cut", "no-manifest", "killed", "alive"):
        shutil.copytree(finished_run.path, f"runs/{name}")
    Path("runs/notes").mkdir()
    Path("runs/cut/results.json").write_bytes(Path("runs/cut/results.json").read_bytes()[:-200])
    Path("runs/no-manifest/manifest.json").unlink()
    for name in ("killed", "alive"):
        file = Path(f"runs/{name}/results.json")
        file.write_text(file.read_text().replace('"finished"', '"running"', 1))
    with RunFolder(Path("runs/alive")).locked(), RunFolder(Path("runs/new")).locked():
        runs = {run["name"]: run for run in json.loads(run_command("runs", "--json")[1])}

    assert {name: run["state"] for name, run in runs.items()} == {
        "done": "finished",
        "cut": "damaged",
        "no-manifest": "damaged",
        "killed": "interrupted",
        "alive": "running",
        "new": "running",
    }
    best = finished_run.best
    done = runs["done"]
    assert (done["accuracy"], done["n"], done["learners"]) == (best.accuracy, best.n, best.learners)
    assert done["trainings"] == finished_run.trainings
    assert done["budget"] == finished_run._snapshot.manifest.resolved.budget.trainings
    assert "damaged" in run_command("runs")[1]


def test_runs_of_every_format_are_listed_the_newest_first(finished_run):
    manifests = sorted((ROOT / "tests/upgrades").glob("format_*/**/manifest.json"))
    for index, manifest in enumerate(manifests):
        shutil.copytree(manifest.parent, f"runs/old-{index}")
    shutil.copytree(finished_run.path, "runs/a-new-one")
    manifest = Path("runs/a-new-one/manifest.json")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"started": "2999-01-01T00:00:00+00:00"}))
    runs = list_runs()
    assert runs[0].name == "a-new-one"
    assert len(runs) == len(manifests) + 1 > 3
    assert "damaged" not in {run.state for run in runs}


def test_a_wrong_place_is_refused_and_no_runs_are_no_fault(finished_run):
    assert list_runs() == []
    with pytest.raises(InputError, match="not a folder"):
        list_runs("absent")
    with pytest.raises(InputError, match="is one run"):
        list_runs(finished_run.path)
