"""Test rows have no relatives among the training and validation rows, and rows that are merely alike are unrelated."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from ecoc_tune.errors import InputError
from ecoc_tune.space.keys import Data
from tests.support import blobs, load_dataset, messages, quick_space, table

RNG = np.random.default_rng(0)


def share_of_strangers(dataset, truth):
    """Of the test rows, to the learners that score them."""
    splits = dataset.splits
    truth = np.asarray(truth)
    return 1 - np.isin(truth[splits.test], truth[np.r_[splits.train, splits.validation]]).mean()


def subjects(noise=0.05):
    x, y = blobs(3, 20, features=6, noise=2)
    truth = np.repeat(np.arange(60), 6)
    return pd.DataFrame(x[truth] + noise * RNG.normal(size=(360, 6))).add_prefix("m").assign(kind=y[truth]), truth


def edited_messages():
    rows = [[f"w{word}x" for word in RNG.integers(2000, size=14)] for _ in range(150)]
    texts = [" ".join([*row, ending]) for ending in ("thanks", "bye") for row in rows]
    return pd.DataFrame({"text": texts, "kind": np.arange(300) % 3}), np.arange(300) % 150


RELATED = {
    "copies": lambda: (pd.concat([table()] * 2).assign(ticket_id=range(480)), np.arange(480) % 240),
    "near copies": subjects,
    "near copies of text": edited_messages,
    "patient_id": lambda: (table().assign(patient_id=np.arange(240) % 48), np.arange(240) % 48),
}


@pytest.mark.parametrize("folds", [1, 3])
@pytest.mark.parametrize("reason", RELATED)
def test_test_rows_are_strangers_unless_that_is_turned_off(reason, folds):
    frame, truth = RELATED[reason]()
    dataset = load_dataset(Data(label="kind", folds=folds), frame)
    assert dataset.grouped_by == [reason]
    assert share_of_strangers(dataset, truth) > 0.97
    assert share_of_strangers(load_dataset(Data(label="kind", folds=folds, group="none"), frame), truth) < 0.7


@pytest.mark.parametrize(
    "frame",
    [
        table(rows=200),
        table(rows=200)[["a", "b", "kind"]].round(1),
        table().assign(store_id=np.arange(240) % 20),
        pd.DataFrame(RNG.integers(4, size=(900, 4)), columns=["a", "b", "c", "kind"]),
        pd.DataFrame(
            {"text": [f"please help me with my order number {row} today" for row in range(300)], "kind": [0, 1] * 150}
        ),
        messages(rows=100),
    ],
)
def test_rows_that_are_alike_by_chance_are_no_group(frame):
    assert load_dataset(Data(label="kind"), frame).grouped_by == []


def test_very_many_groups_are_split_as_rows_are():
    frame = pd.concat([table(rows=600)] * 2)
    for folds in (1, 3):
        dataset = load_dataset(Data(label="kind", folds=folds), frame)
        assert share_of_strangers(dataset, np.arange(7200) % 3600) == 1
        assert np.bincount(dataset.splits.labels[dataset.splits.test]).tolist() == [120] * 6  # and as many copies


def write_clips(name_of, noise=4):
    """Returns the clip of each file, in the order of reading."""
    clips = {}
    for clip in range(24):
        scene = np.kron(RNG.integers(60, 200, (4, 4, 3)), np.ones((4, 4, 1)))
        for frame in range(5):
            file = Path("frames", str(clip % 2), f"{name_of(clip, frame)}.png")
            file.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray((scene + RNG.normal(0, noise, scene.shape)).clip(0, 255).astype(np.uint8)).save(file)
            clips[file] = clip
    return [clips[file] for file in sorted(clips)]


@pytest.mark.parametrize("in_shards", [False, True])
def test_frames_of_a_clip_stay_together(in_shards, monkeypatch):
    truth = write_clips(lambda clip, frame: f"{RNG.integers(10**9):09}")
    monkeypatch.setattr("ecoc_tune.inputs.columns.image.has_room", lambda size: not in_shards)
    assert share_of_strangers(load_dataset(Data(source="frames")), truth) == 1


@pytest.mark.parametrize(
    ("name", "group", "reason"),
    [
        ("{:02}_{}", None, "file names"),
        ("{:02}/{}", None, "folders"),
        ("{:02}_{}", r"(.*)_\d+", None),
        ("{:02}/{}", "folder", None),
    ],
)
def test_names_group_frames_that_differ_too_much_for_the_pixels_alone(name, group, reason):
    truth = write_clips(name.format, noise=50)
    dataset = load_dataset(Data(source="frames", group=group))
    assert dataset.grouped_by == [reason or group]
    assert share_of_strangers(dataset, truth) == 1


def test_test_rows_are_later_and_of_new_groups_or_an_error_says_why():
    keys = Data(label="kind", time="day", group="owner")
    frame = table().assign(day=np.arange(240), owner=np.arange(240) // 7)
    splits = load_dataset(keys, frame).splits
    assert splits.test.min() > splits.training(None).max()
    assert set(frame.owner[splits.test]).isdisjoint(frame.owner[splits.training(None)])
    with pytest.raises(InputError, match="cannot be both later"):
        load_dataset(keys, frame.assign(owner=np.arange(240) % 7))


def test_a_class_of_copies_alone_trains_and_is_named(caplog):
    frame = pd.concat([table(), *[table()[:1].assign(kind="lone", a=7.77)] * 6])
    load_dataset(Data(label="kind"), frame)
    assert "have no test rows: 'lone'" in caplog.text


def test_given_parts_stay_as_they_are_and_are_scored_with_and_without_relatives(search_here, run_command):
    test = pd.concat([table()[:30], table(rows=10, seed=1)])
    run = search_here(quick_space(data={"label": "kind"}), data={"train": table(), "test": test})
    assert "of 90 test rows" in str(run)
    assert re.search(r"30 of the test rows that you gave are related.*right on [\d.]+% of 60 rows", str(run))
    assert json.loads(run_command("show", "run", "--json")[1])["grouped_by"] == ["copies"]
