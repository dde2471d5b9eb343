"""A label is what it means, and not how it is stored."""

import json
from pathlib import Path

import datasets
import numpy as np
import pytest

import ecoc_tune
from ecoc_tune.errors import InputError
from ecoc_tune.space.keys import Data
from ecoc_tune.space.loading import load_space
from tests.support import load_dataset, quick_space, table

NAMES = ["ant", "bee", "cat", "dog"]


def classes_of(labels, **keys):
    frame = table(len(labels), 12).assign(kind=list(labels) * 12)
    return load_dataset(Data(label="kind", **keys), frame).classes


def hub_dataset(names, unlabelled=0, seed=0):
    frame = table(4, seed=seed, names=NAMES)
    numbers = [-1] * unlabelled + [names.index(name) for name in frame.kind[unlabelled:]]
    dataset = datasets.Dataset.from_pandas(frame.assign(kind=numbers))
    return dataset.cast_column("kind", datasets.ClassLabel(names=names))


@pytest.mark.parametrize("form", ["in memory", "on disk", "parquet"])
def test_the_names_in_a_schema_match_the_parts_and_minus_one_is_no_label(form, caplog):
    parts = datasets.DatasetDict(
        train=hub_dataset(NAMES, unlabelled=8).shuffle(seed=0),
        validation=hub_dataset(NAMES[::-1]),
        test=hub_dataset(NAMES, unlabelled=160),
    )
    if form == "on disk":
        parts.save_to_disk("set")
    elif form == "parquet":
        for part, rows in parts.items():
            rows.to_parquet(f"set/{part}-00000-of-00001.parquet")
    dataset = load_dataset(Data(source="set", label="kind", group="none"), parts if form == "in memory" else None)

    assert dataset.classes == NAMES
    assert len(dataset.splits.labels) == 152 + 160
    assert dataset.splits.labels[dataset.splits.validation].tolist() == [0, 1, 2, 3] * 40
    assert "is left out, because it has no labels" in caplog.text


def test_later_files_are_matched_by_name_and_a_model_of_numbers_by_number(search_here):
    space = quick_space(data={"label": "kind"}, space={"n": "all", "learners": [2]})
    later = hub_dataset(["aphid", *NAMES], seed=1)
    by_name = search_here(space, data=hub_dataset(NAMES)).model()
    assert ecoc_tune.evaluate(by_name, later).accuracy > 0.6
    assert set(by_name.predict(later)) == set(NAMES)

    by_number = search_here(space, data=hub_dataset(NAMES).to_pandas(), out="numbers").model()
    evaluation = ecoc_tune.evaluate(by_number, hub_dataset(NAMES, unlabelled=4, seed=1))
    assert (evaluation.rows, evaluation.unseen_classes) == (156, [])


def test_a_mark_for_no_label_is_asked_about_or_left_out():
    with pytest.raises(InputError, match=r"\{-1: null\}"):
        classes_of([-1, 0, 1, 2])
    for setting in ("data.relabel={-1: null}", "data.relabel.-1=null"):
        assert classes_of([-1, 0, 1, 2], relabel=load_space({}, [setting]).data.relabel) == [0, 1, 2]
    assert classes_of([-1, 0, 1, 2], exact_labels=True) == [-1, 0, 1, 2]
    assert classes_of(["a", "b", "Unlabeled"]) == ["a", "b"]
    assert classes_of(["a", "b", "unlabeled"], exact_labels=True) == ["a", "b", "unlabeled"]


@pytest.mark.parametrize(
    "labels",
    [
        [-1, 1],
        [-1, 0, 1],
        [-2, -1, 0, 1, 2],
        ["none", "other", "unknown"],
        ["(0, 10]", "[10, 20]", "[20, 30)"],
        ["marketing", "sales", "sales/marketing", "support"],
        ["C", "C#", "C++", "F#"],
        ["shop", "shop > hats", "shop > shoes"],
    ],
)
def test_ordinary_labels_are_classes(labels):
    assert classes_of(labels) == sorted(labels)


@pytest.mark.parametrize(
    "labels",
    [
        [["a"], ["b"], []],
        ["['a']", '["b"]', "[]"],
        ["a", json.dumps({"choices": ["b"]}), ""],
        ["a", {"choices": ["b"]}, None],
    ],
)
def test_a_list_of_one_name_is_that_name(labels):
    assert classes_of(labels) == ["a", "b"]


@pytest.mark.parametrize(
    "labels", [["a", "b", "a#b", "b#a"], ["1", "2", "3", "1, 2", "2, 3"], [["a"], ["b"], ["b", "a"]]]
)
def test_several_labels_in_a_cell_are_refused_unless_they_are_meant(labels):
    with pytest.raises(InputError, match=r"only one class.*data\.exact_labels"):
        classes_of(labels)
    assert len(classes_of(labels, exact_labels=True)) == len(labels)


def test_spaces_round_a_sign_do_not_count_and_exact_labels_keep_every_digit():
    assert len(classes_of(["a > b", "a>b", "a > c"])) == 2
    assert classes_of(["250", "250.0", "V70.0"], exact_labels=True) == ["250", "250.0", "V70.0"]
    assert classes_of(["250", "250.0", "V70.0"], exact_labels=True, relabel={"250": "x"}) == ["250.0", "V70.0", "x"]


def test_a_labelling_tools_columns_are_no_inputs_but_one_such_name_is():
    rng = np.random.default_rng(0)
    frame = table().assign(lead_time=rng.random(240), created_at="2026-03-02T09:00:00Z")
    assert {"lead_time", "created_at"} <= set(load_dataset(Data(label="kind"), frame).input_format.names)

    exported = frame.assign(annotator=np.arange(240) % 6, annotation_id=np.arange(240))
    assert load_dataset(Data(label="kind"), exported).input_format.names == list("abcde")

    Path("full.json").write_text(json.dumps([{"data": {"text": "x"}, "annotations": []}]))
    with pytest.raises(InputError, match="Label Studio's full export"):
        load_dataset(Data(source="full.json", label="kind"))
