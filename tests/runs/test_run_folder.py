import errno
import json
import shutil
from pathlib import Path

import pytest

from ecoc_tune import EcocTuneError, InputError, open_run
from ecoc_tune.runs import bank
from ecoc_tune.runs.folder import RunFolder
from tests.support import banked, blobs, quick_space, scores

DATA = {"train": blobs(), "test": blobs(rows=15, seed=1)}


@pytest.fixture
def folder(finished_run):
    """A copy, so each test also shows that a run works wherever it is moved."""
    return Path(shutil.copytree(finished_run.path, "run"))


def cut_short(file):
    file.write_bytes(file.read_bytes()[:-9])


@pytest.mark.parametrize("pattern", ["bank/plain/0005-*.outputs.*", "bank/ecoc-3-*/0001-*.weights.*"])
def test_a_damaged_learner_is_noticed_and_trained_again(search_here, finished_run, folder, pattern, capsys):
    cut_short(next(folder.glob(pattern)))
    before = banked(folder)
    run = search_here(quick_space(), data=DATA)
    assert "damaged" in capsys.readouterr().err
    assert len(banked(folder).items() - before.items()) == 1
    assert scores(run) == scores(finished_run)
    assert run.trainings == finished_run.trainings + 1


def test_derived_files_are_rebuilt_from_the_bank(search_here, finished_run, folder):
    cut_short(folder / "optuna.journal")
    cut_short(folder / "results.json")
    (folder / "optuna.journal.lock").touch()
    before = banked(folder)
    assert scores(search_here(quick_space(), data=DATA)) == scores(finished_run)
    assert banked(folder) == before


@pytest.mark.parametrize("names", [["manifest.json"], ["splits.safetensors"], ["manifest.json", "splits.safetensors"]])
def test_a_cut_manifest_or_splits_is_restored(search_here, finished_run, folder, names):
    for name in names:
        cut_short(folder / name)
    with pytest.raises(InputError, match="Run the search again"):
        open_run(folder).model()
    before = banked(folder)
    with pytest.raises(InputError, match="what changed: seed"):
        search_here(quick_space(seed=1), data=DATA)
    assert scores(search_here(quick_space(), data=DATA)) == scores(finished_run)
    assert banked(folder) == before


def test_a_full_disk_stops_in_a_state_that_resumes(search_here, finished_run, monkeypatch):
    write, written = bank.write_whole, []

    def until_full(path, content):
        written.append(path)
        if len(written) > 9:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(bank, "write_whole", until_full)
        with pytest.raises(EcocTuneError, match="disk is full"):
            search_here(quick_space(), data=DATA)
    before = banked("run")
    assert open_run("run").state == "failed"
    assert len(before) == 4
    assert scores(search_here(quick_space(), data=DATA)) == scores(finished_run)
    assert before.items() <= banked("run").items()
    assert len(list(Path("run").glob("bank/*/*"))) == 24


def test_a_second_search_is_refused_while_readers_are_not(search_here, folder):
    results = json.loads((folder / "results.json").read_text())
    (folder / "results.json").write_text(json.dumps(results | {"state": "running"}))
    with RunFolder(folder).locked():
        with pytest.raises(InputError, match="Another search"):
            search_here(quick_space(), data=DATA)
        assert open_run(folder).state == "running"
    assert open_run(folder).state == "interrupted"


def test_a_later_format_and_a_stranger_are_refused(folder):
    manifest = json.loads((folder / "manifest.json").read_text())
    (folder / "manifest.json").write_text(json.dumps(manifest | {"format_version": 99}))
    with pytest.raises(InputError, match="format version 99"):
        open_run(folder)
    with pytest.raises(InputError, match="not a run folder"):
        open_run(".")


def test_a_refusal_leaves_a_folder_of_the_users_own(search_here):
    Path("run").mkdir()
    with pytest.raises(InputError, match="no point left"):
        search_here(quick_space(space={"n": 50}), data=DATA)
    assert Path("run").is_dir()
