import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import banked, blobs, quick_space, table, write_pictures, write_space

DATA = {"train": blobs(), "test": blobs(rows=15, seed=1)}
FIGURES = {"n", "learners", "accuracy", "diversity", "base_accuracy"}


def test_show_json_holds_the_promised_keys(run_command, finished_run):
    status, out, _ = run_command("show", finished_run.path, "--json")
    shown = json.loads(out)
    assert (status, shown["state"], shown["classes"], shown["trainings"]) == (0, "finished", 6, 12)
    assert all(shown[role].keys() >= FIGURES | {"test_accuracy"} for role in ("best", "baseline"))
    assert all(row.keys() >= FIGURES | {"pareto"} and "test_accuracy" not in row for row in shown["candidates"])
    assert all(row.keys() >= {"name", "learners", "test_accuracy"} for row in shown["comparisons"])


def test_help_and_show_load_neither_torch_nor_ray(finished_run):
    for arguments in (["--help"], ["show", finished_run.path]):
        done = subprocess.run(
            [sys.executable, "-X", "importtime", "-m", "ecoc_tune", *arguments],
            capture_output=True,
            text=True,
            check=True,
        )
        loaded = set(re.findall(r"\| +(\w+)", done.stderr))
        assert "typer" in loaded
        assert not loaded & {"torch", "ray", "optuna"}


def test_runs_of_several_seeds_give_mean_and_spread(run_command, search_here, finished_run):
    other = search_here(quick_space(seed=1), data=DATA)
    summary = json.loads(run_command("show", finished_run.path, "run", "--json")[1])
    first, second = finished_run.best.test_accuracy, other.best.test_accuracy
    assert summary["best"]["test_accuracy"] == pytest.approx(
        {"mean": (first + second) / 2, "sd": abs(first - second) / 2**0.5}
    )
    assert len(summary["candidates"]) == 4
    assert "±" in run_command("show", finished_run.path, "run")[1]
    search_here(quick_space(seed=1, combiner="vote"), data=DATA)
    status, _, err = run_command("show", finished_run.path, "run")
    assert status == 2
    assert "more than its seed: combiner" in err


def test_plan_starts_nothing_and_foresees_the_disk(run_command, search_here):
    space = write_space(Path("project"), training={"options": {"hidden": [128]}, "epochs": 1})
    status, out, _ = run_command("plan", space)
    assert status == 0
    assert [path.name for path in Path().iterdir()] == ["project"]
    assert all(words in out for words in ("6 classes", "204 training", "'class 5'", "N [3, 6]", "up to 12 trainings"))
    search_here(space)
    real = sum(file.stat().st_size for file in Path("run").rglob("*.*"))
    assert len(banked("run")) == 12
    assert 0.5 < float(re.search(r"Disk: about ([\d.]+) kB", out)[1]) * 1000 / real < 2


def test_data_stand_in_for_a_search_space(run_command):
    table().rename(columns={"kind": "no: 1"}).assign(id=range(240)).to_csv("rows.csv", index=False)
    status, out, _ = run_command("plan", "rows.csv", "--label", "no: 1", "--set", "training.steps=3")
    assert status == 0
    assert re.search(r"\nid +id +.*left out", out)
    assert re.search(r"\na +number", out)
    assert "3 classes" in run_command("plan", write_pictures(Path("photos")), "--set", "training.steps=3")[1]
    status, _, err = run_command("search", "rows.csv")
    assert status == 2
    assert "--label" in err


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["search", "absent.yaml"], "neither a file nor"),
        (["search", "digits", "--set", "training.epoch=5"], "Did you mean 'epochs'"),
        (["search", "digits", "--set", "data.source=absent.csv"], "absent.csv does not exist"),
        (["search", "digits", "--out", "a-file"], "a-file is a file"),
        (["search", "digits", "--address", "http://127.0.0.1:1"], "use `ecoc-tune submit`"),
        (["plan", "digits", "--set", "budget.trainings=3"], "at least 4"),
        (["show", "."], "not a run folder"),
        (["export", "finished", "--out", "a-file"], "is a file"),
        (["predict", "finished", "a-file"], "not an exported model"),
    ],
)
def test_bad_input_exits_with_2_and_a_short_message(run_command, finished_run, arguments, words):
    Path("a-file").touch()
    shutil.copytree(finished_run.path, "finished")
    status, out, err = run_command(*arguments)
    assert (status, out) == (2, "")
    assert words in err.splitlines()[-1]
    assert not banked("runs/digits")
