"""Images that do not fit in memory."""

import os
import shutil
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import ecoc_tune
from ecoc_tune import InputError
from ecoc_tune.inputs import shard_cache
from ecoc_tune.inputs.blocks import PIXELS
from ecoc_tune.space.keys import Data
from tests.in_process import InProcess
from tests.support import banked, load_dataset, matrix, quick_space, write_pictures

TRAINING = {"network": "small_cnn", "options": {"width": 4}, "epochs": 3, "batch_size": 8}
SPACE = quick_space(data={"source": "pictures"}, training=TRAINING, space={"n": [2], "learners": [2]})


@pytest.fixture(autouse=True)
def _pictures(monkeypatch):
    write_pictures(Path("pictures"), "abcd", rows=30)
    monkeypatch.setattr("ecoc_tune.inputs.shards._MOST_SHARD_ROWS", 16)


def with_little_memory(monkeypatch):
    """The sample that fits the channels' scale is then all the training rows, as it is in memory."""
    monkeypatch.setattr("ecoc_tune.inputs.columns.image.has_room", lambda size: size != 120 * 16 * 16 * 3)


@pytest.mark.slow
def test_learners_are_the_same_from_shards_as_from_memory_and_a_run_resumes_from_either(search_here, monkeypatch):
    in_memory = search_here(SPACE, out="in-memory")
    assert not Path("shards").exists()
    with_little_memory(monkeypatch)
    sharded = search_here(SPACE)
    assert search_here(SPACE, out="in-memory").trainings == in_memory.trainings
    expected = in_memory.model().predict_proba("pictures")
    np.testing.assert_allclose(sharded.model().predict_proba("pictures"), expected, atol=1e-3)


def test_an_image_is_known_by_its_content(search_here, monkeypatch):
    with_little_memory(monkeypatch)
    search_here(SPACE)
    before = banked("run")
    os.utime("pictures/b/001.png", (0, 0))
    monkeypatch.setattr("ecoc_tune.inputs.images._decode", None)  # nothing is decoded again
    search_here(SPACE | {"space": {"n": [2], "learners": [3]}})
    assert before.items() < banked("run").items()

    content = bytearray(Path("pictures/b/001.png").read_bytes())
    content[-20] ^= 1
    Path("pictures/b/001.png").write_bytes(content)
    os.utime("pictures/b/001.png", (0, 0))
    with pytest.raises(InputError, match="what changed: the data"):
        search_here(SPACE)


def stored_shards(monkeypatch):
    with_little_memory(monkeypatch)
    return InProcess().placed(load_dataset(Data(source="pictures")).blocks)[PIXELS]


def test_damaged_pixels_are_never_read(monkeypatch):
    images = stored_shards(monkeypatch)
    whole = images[:]
    file = Path("shards", images.names[1])
    content = bytearray(file.read_bytes())
    content[100] ^= 0xFF
    file.write_bytes(content)
    np.testing.assert_array_equal(images[:], whole)


@pytest.mark.skipif(os.name != "posix", reason="modes are POSIX's")
def test_shards_are_private(monkeypatch):
    stored_shards(monkeypatch)
    assert {file.stat().st_mode & 0o077 for file in [Path("shards"), *Path("shards").iterdir()]} == {0}


def test_the_sets_that_were_used_longest_ago_make_room_and_other_files_stay(monkeypatch):
    monkeypatch.setenv("ECOC_TUNE_SHARDS_GB", "2.5e-6")
    oldest, used_again, newest = (f"{digit * 32}.pixels" for digit in "123")
    for age, name in ((200, used_again), (100, oldest)):
        shard_cache.write(name, np.zeros((1, 1000), np.uint8))
        os.utime(Path("shards", name), (time.time() - age,) * 2)
    Path("shards/notes.txt").write_text("mine")
    shard_cache.make_room({used_again: (1, 1000)}, "this machine")
    shard_cache.make_room({newest: (1, 1000)}, "this machine")
    assert {file.name for file in Path("shards").iterdir()} == {used_again, "notes.txt"}


def test_removing_a_file_changes_few_shards(monkeypatch):
    monkeypatch.setattr("ecoc_tune.inputs.columns.image.has_room", lambda size: size < 20_000)
    before = matrix(load_dataset(Data(source="pictures"))).names
    Path("pictures/a/000.png").unlink()
    assert set(before) & set(matrix(load_dataset(Data(source="pictures"))).names)


@pytest.mark.slow
def test_plan_forecasts_the_disk_and_refuses_too_little(monkeypatch, run_command):
    with_little_memory(monkeypatch)
    arguments = ["plan", "pictures", "--set", "training.options.width=4"]
    assert "Disk for decoded images: 92" in run_command(*arguments)[1]
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    status, _, err = run_command(*arguments)
    assert status == 2
    assert "ECOC_TUNE_SHARDS" in err


@pytest.mark.slow
def test_audit_and_retrain_work_and_what_needs_memory_is_refused(search_here, monkeypatch, without_ray):
    with_little_memory(monkeypatch)
    run = search_here(SPACE)
    assert run.audit().rows == 96
    assert "On 24 test rows that neither" in str(
        ecoc_tune.retrain(run, "pictures", out="new", settings={"data.split_seed": 1})
    )
    with pytest.raises(InputError, match="all the images in memory"):
        run.export("out", distil=True)
    with pytest.raises(InputError, match="all the images in memory"):
        search_here(SPACE | {"compare": ["linear"]}, out="other")
