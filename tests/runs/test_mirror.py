"""Runs and data at s3:// addresses, against a real S3 server."""

import shutil
from pathlib import Path

import pytest
from pyarrow import fs

from ecoc_tune import EcocTuneError, InputError, open_run
from ecoc_tune.runs.mirror import Mirror
from ecoc_tune.space.keys import Data
from tests.support import banked, blobs, load_dataset, quick_space, scores, table, write_pictures

pytestmark = pytest.mark.slow  # they need an S3 server

DATA = {"train": blobs(), "test": blobs(rows=15, seed=1)}


@pytest.fixture(autouse=True)
def store(s3_environment, monkeypatch, tmp_path):
    for name, value in (s3_environment | {"HOME": str(tmp_path / "home")}).items():
        monkeypatch.setenv(name, value)
    return fs.FileSystem.from_uri("s3://bucket")[0]


def test_a_run_is_extended_read_and_exported_from_other_machines(search_here, finished_run, store):
    address = "s3://bucket/runs/extended"
    search_here(quick_space(space={"n": [3], "learners": [4]}), data=DATA, out=address)
    first = {entry.path for entry in store.get_file_info(fs.FileSelector("bucket/runs/extended/bank", recursive=True))}
    shutil.rmtree("home")
    search_here(quick_space(), data=DATA, out=address)
    shutil.rmtree("home")
    run = open_run(address)
    assert (run.state, run.trainings, scores(run)) == ("finished", 12, scores(finished_run))
    assert all(store.get_file_info(path).type != fs.FileType.NotFound for path in first)
    assert (run.model().predict(DATA["test"][0]) == DATA["test"][1]).mean() == run.best.test_accuracy


def test_a_key_is_taken_as_it_is_written(search_here, store):
    key = "bucket/runs/été 50% #2"
    search_here(quick_space(space={"n": [3], "learners": [4]}), data=DATA, out=f"s3://{key}")
    shutil.rmtree("home")
    assert store.get_file_info(f"{key}/manifest.json").is_file
    assert open_run(f"s3://{key}").state == "finished"


def test_a_deleted_run_does_not_come_back_from_the_local_copy(search_here, store):
    address = "s3://bucket/runs/deleted"
    search_here(quick_space(), data=DATA, out=address)
    store.delete_dir("bucket/runs/deleted")
    with pytest.raises(InputError, match="no run at"):
        open_run(address)
    assert search_here(quick_space(seed=1), data=DATA, out=address).trainings == 12
    assert len(banked(*Path("home").glob(".cache/ecoc-tune/runs/deleted-*-replaced-*"))) == 12


def test_a_run_whose_first_upload_failed_is_kept_and_uploaded(search_here, monkeypatch):
    address, write = "s3://bucket/runs/unsent", Mirror._write

    def only_heartbeats(mirror, name, content):
        if name != "heartbeat":
            raise OSError("the connection was reset")
        write(mirror, name, b"0")  # long silent, so that the second search need not wait

    with monkeypatch.context() as patch, pytest.raises(EcocTuneError, match="run it again to upload"):
        patch.setattr(Mirror, "_write", only_heartbeats)
        search_here(quick_space(), data=DATA, out=address)
    (local,) = Path("home").glob(".cache/ecoc-tune/runs/*")
    before = banked(local)
    search_here(quick_space(), data=DATA, out=address)
    assert before
    assert banked(local) == before
    shutil.rmtree("home")
    assert len(open_run(address).model().predict(DATA["test"][0])) == 90


def test_a_second_search_is_refused(search_here):
    with Mirror("s3://bucket/runs/busy", "elsewhere").mirroring(), pytest.raises(InputError, match="Another search"):
        search_here(quick_space(), data=DATA, out="s3://bucket/runs/busy")


def test_tables_and_folders_are_read_from_the_store(store):
    Path("data").mkdir()
    table().to_csv("data/rows.csv", index=False)
    for file in [Path("data/rows.csv"), *write_pictures(Path("data/images")).rglob("*.png")]:
        with store.open_output_stream(f"bucket/{file.as_posix()}") as stream:
            stream.write(file.read_bytes())
    for name, label in (("data/rows.csv", "kind"), ("data/images", None)):
        here, there = (load_dataset(Data(source=source, label=label)) for source in (name, f"s3://bucket/{name}"))
        assert here.fingerprint == there.fingerprint
    with pytest.raises(InputError, match="does not exist"):
        load_dataset(Data(source="s3://bucket/data/absent.csv"))
