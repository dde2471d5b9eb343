"""ecoc-tune replaces only what it wrote, and never an input."""

import os
import shutil
from pathlib import Path

import pytest

import ecoc_tune
from ecoc_tune import InputError, load_model, open_run
from tests.support import quick_space, table, write_space

OWN = "the user's own file\n"


def contents(folder="."):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


def put(name):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(OWN)


@pytest.fixture
def run(search_here, without_ray):
    return search_here(write_space(Path("project"), space={"n": [3], "learners": [2]}))


@pytest.mark.parametrize("command", ["audit", "report"])
def test_a_file_of_the_user_or_of_the_run_is_never_the_output(run, run_command, command):
    put("notes.txt")
    os.symlink("project/train.csv", "link.csv")
    before = contents()
    for out in ("project/train.csv", "link.csv", "project/space.yaml", "notes.txt", "notes.txt/x", "run/manifest.json"):
        status, _, err = run_command(command, "run", "--out", out)
        assert status == 2
        assert Path(out).name in err or "notes.txt" in err
    assert contents() == before


def test_an_input_is_kept_even_if_ecoc_tune_wrote_it(run, run_command):
    run.report("page.html")
    os.replace("page.html", "project/train.csv")
    assert "is an input" in run_command("report", "run", "--out", "project/train.csv")[2]


def test_commands_run_twice_until_their_output_is_edited(run, run_command):
    Path("empty.csv").touch()
    for arguments, edited in (
        (["audit", "run", "--out", "empty.csv"], "empty.csv"),
        (["report", "run"], "run/report.html"),
        (["export", "run", "--out", "out", "--pareto"], "out/best.yaml"),
    ):
        assert run_command(*arguments)[0] == 0
        assert run_command(*arguments)[0] == 0
        with open(edited, "a") as file:
            file.write("# checked\n")
        status, _, err = run_command(*arguments)
        assert status == 2
        assert edited in err
        assert Path(edited).read_text().endswith("# checked\n")


@pytest.mark.parametrize(
    "name",
    [
        "manifest.json",
        "results.json",
        "splits.safetensors",
        "optuna.journal",
        "search.log",
        ".lock",
        "bank",
        "audit/audit.json",
        "bank/recipes/soup.safetensors",
    ],
)
def test_a_search_stops_at_a_file_that_has_a_name_of_a_runs(search_here, name):
    put(f"out/{name}")
    before = contents()
    with pytest.raises(InputError, match=name):
        search_here(quick_space(data={"label": "kind"}), data=table(), out="out")
    assert contents() == before


def test_retraining_stops_there_too(run):
    put("new/results.json")
    with pytest.raises(InputError, match=r"results\.json"):
        ecoc_tune.retrain(run, "project/train.csv", out="new")


def test_a_search_shares_a_folder_with_other_files_and_outlives_a_kill_at_its_start(run, search_here):
    shutil.copy("run/splits.safetensors", "project")
    shutil.copy("run/results.json", "project")
    assert search_here("project/space.yaml", out="project").state == "finished"


@pytest.mark.parametrize(
    "name",
    [
        "best.yaml",
        "candidates.csv",
        "requirements.txt",
        "model",
        "model/model.json",
        "model/weights.safetensors",
        "model/model.onnx",
        "student.json",
        "student/model.json",
        "pareto/n3-l2/best.yaml",
    ],
)
def test_an_export_stops_before_it_writes_anything(run, name):
    put(f"out/{name}")
    before = contents()
    with pytest.raises(InputError, match=name):
        run.export("out", onnx=True, pareto=True, distil=True)
    assert contents() == before


def test_an_export_removes_only_its_own_stale_files(run):
    run.export("out", distil=True)
    run.export("out/pareto/n9-l9")
    kept = ["model.onnx", "requirements.txt", "student/essay.txt", "model/card.md", "pareto/n9-l9/notes.txt"]
    kept.append("pareto/n8-l8/model/model.json")
    for name in kept:
        put(f"out/{name}")
    run.export("out", pareto=True)
    assert [Path("out", name).read_text() for name in kept] == [OWN] * len(kept)
    assert not Path("out/student/model.json").exists()
    assert not Path("out/pareto/n9-l9/model").exists()


def test_exporting_again_mends_a_damaged_model(run):
    run.export("out")
    Path("out/model/weights.safetensors").write_bytes(b"cut")
    assert len(load_model(run.export("out")).classes_) == 6


@pytest.mark.parametrize("version", [1, 2])
def test_an_export_of_an_earlier_release_is_replaced(version):
    stored = Path(__file__).with_name("upgrades").joinpath(f"format_{version}")
    shutil.copytree(stored / "table", "out")
    open_run(shutil.copytree(stored / "run", "run")).export("out")
    assert "digests" in Path("out/model/model.json").read_text()
