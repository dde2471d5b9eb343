"""Images that do not fit in memory."""

import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import ecoc_tune
from ecoc_tune import InputError
from ecoc_tune.spec.schema import Data
from tests.support import banked, load_dataset, quick_space, write_pictures

TRAINING = {"network": "small_cnn", "options": {"width": 4}, "epochs": 3, "batch_size": 8}
SPACE = quick_space(data={"source": "pictures"}, training=TRAINING, space={"n": [2], "learners": [2]})


@pytest.fixture(autouse=True)
def _pictures(monkeypatch):
    write_pictures(Path("pictures"), "abcd", rows=30)
    monkeypatch.setattr("ecoc_tune.data.shards._MOST_SHARD_ROWS", 16)


def with_little_memory(monkeypatch):
    """The sample that fits the channels' scale is then all the training rows, as it is in memory."""
    monkeypatch.setattr("ecoc_tune.data.dataset.has_room", lambda size: size != 120 * 16 * 16 * 3)


def test_learners_are_the_same_from_shards_as_from_memory_and_a_run_keeps_its_path(search_here, monkeypatch):
    in_memory = search_here(SPACE, out="in-memory")
    assert not Path("shards").exists()
    with monkeypatch.context() as patch:
        with_little_memory(patch)
        sharded = search_here(SPACE)
        assert not search_here(SPACE, out="in-memory")._snapshot.manifest.is_sharded
    assert sum(file.stat().st_size for file in Path("shards").iterdir()) == 120 * 16 * 16 * 3
    expected = in_memory.model().predict_proba("pictures")
    np.testing.assert_allclose(sharded.model().predict_proba("pictures"), expected, atol=1e-3)

    before = banked("run")
    monkeypatch.setattr("ecoc_tune.data.images._decode", None)  # nothing is decoded again
    search_here(SPACE | {"space": {"n": [2], "learners": [3]}})
    assert before.items() < banked("run").items()
    os.utime("pictures/b/001.png", (0, 0))
    with pytest.raises(InputError, match="what changed: the data"):
        search_here(SPACE)


def test_removing_a_file_changes_few_shards(monkeypatch):
    monkeypatch.setattr("ecoc_tune.data.dataset.has_room", lambda size: size < 20_000)
    before = load_dataset(Data(source="pictures")).x.names
    Path("pictures/a/000.png").unlink()
    assert set(before) & set(load_dataset(Data(source="pictures")).x.names)


def test_plan_forecasts_the_disk_and_refuses_too_little(monkeypatch, run_command):
    with_little_memory(monkeypatch)
    arguments = ["plan", "pictures", "--set", "training.options.width=4"]
    assert "Disk for decoded images: 92" in run_command(*arguments)[1]
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    status, _, err = run_command(*arguments)
    assert status == 2 and "ECOC_TUNE_SHARDS" in err


def test_audit_and_retrain_work_and_what_needs_memory_is_refused(search_here, monkeypatch, without_ray):
    with_little_memory(monkeypatch)
    run = search_here(SPACE)
    assert run.audit().rows == 96
    assert "too few test rows" in str(ecoc_tune.retrain(run, "pictures", out="new", settings={"data.split_seed": 1}))
    with pytest.raises(InputError, match="all the images in memory"):
        run.export("out", distil=True)
    with pytest.raises(InputError, match="all the images in memory"):
        search_here(SPACE | {"compare": ["linear"]}, out="other")
