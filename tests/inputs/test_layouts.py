"""What the user supplied is used, or the command stops: parts, tables of labels, files that cells name, and keys."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient
from PIL import Image

import ecoc_tune
from ecoc_tune.errors import InputError
from ecoc_tune.inputs.sources.labelled import files_read_in, read_parts
from ecoc_tune.space.keys import Data
from ecoc_tune.space.loading import load_space
from tests.support import QUICK, load_dataset, matrix, messages, pictures, quick_space, table, write_pictures

ONE_POINT = {"n": "all", "learners": [1]}


def sizes_of_parts(source=None, given=None, **keys):
    with read_parts(Data(source=source, **{"label": "kind"} | keys), given) as parts:
        return {part: len(examples.labels) for part, examples in parts.items()}


def write(frame, name):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        frame.to_parquet(path)
    elif path.suffix in (".json", ".jsonl"):
        frame.to_json(path, orient="records", lines=path.suffix == ".jsonl")
    else:
        frame.to_csv(path, index=False)


def write_photos(folder, rows=8, seed=0):
    """Returns a table of their names and classes."""
    x, y = pictures(3, rows, seed=seed)
    Path(folder).mkdir(parents=True, exist_ok=True)
    names = [f"{np.random.default_rng([seed, index]).bytes(5).hex()}x.png" for index in range(len(x))]
    for image, name in zip(x, names, strict=True):
        Image.fromarray(image).save(f"{folder}/{name}")
    return pd.DataFrame({"file_name": names, "kind": np.array(list("abc"))[y]})


@pytest.mark.parametrize(
    ("training", "validation", "test"),
    [
        (
            ["data/train-00000-of-00002.parquet", "data/train-00001-of-00002.parquet"],
            "data/validation-0.parquet",
            "data/test-0.parquet",
        ),
        (["train_1.csv", "train_2.csv"], "dev.csv", "my_test.csv"),
        (["train/0.jsonl", "train/1.jsonl"], "valid/0.jsonl", "testing/0.jsonl"),
        (["v1/train0.json", "v1/train1.json"], "v1/eval.json", "v1/test.json"),
    ],
)
def test_the_names_of_files_and_folders_give_the_parts(training, validation, test):
    for name, rows in {training[0]: 10, training[1]: 5, validation: 3, test: 4}.items():
        write(table(rows=rows), f"set/{name}")
    Path("set/README.md").write_text("About this set.")

    assert sizes_of_parts("set") == {"train": 90, "validation": 18, "test": 24}
    assert len(files_read_in(Path("set"), Data(label="kind"))) == 4


def test_tables_that_are_left_out_are_named(caplog):
    write(table(), "set/train.csv")
    write(table().drop(columns="kind"), "set/test.csv")
    write(table()[["kind"]], "set/sample_submission.csv")

    assert sizes_of_parts("set") == {"train": 240}
    assert "have no labels, and are left out: 'test.csv'" in caplog.text
    assert "belong to no part, and are left out: 'sample_submission.csv'" in caplog.text


@pytest.mark.parametrize(
    "names",
    [["blood_test.csv"], ["contest-1.parquet", "contest-2.parquet"], ["env=test/a.parquet", "env=dev/a.parquet"]],
)
def test_names_that_only_resemble_parts_are_one_table(names):
    for name in names:
        write(table(), f"set/{name}")
    assert sizes_of_parts("set") == {"train": 240 * len(names)}


def test_unlike_tables_are_not_pooled_and_a_bad_row_names_its_file():
    write(table(), "set/orders.csv")
    write(table(), "set/returns.csv")
    with pytest.raises(InputError, match="several tables that could be its train part"):
        sizes_of_parts("set")

    write(table().assign(w=1), "pieces/1.csv")
    write(table().assign(w=[1, 1, -1] * 80), "pieces/2.csv")
    with pytest.raises(InputError, match=r"row 4 of pieces/2\.csv"):
        sizes_of_parts("pieces", weight="w")


def test_a_column_gives_the_parts_and_is_no_input():
    frame = table().assign(fold=["Train", "train", "val", "test"] * 60)
    dataset = load_dataset(Data(label="kind"), frame)
    assert (len(dataset.splits.train), len(dataset.splits.test)) == (120, 60)
    assert "fold" not in dataset.input_format.findings

    assert sizes_of_parts(given=frame, split="none") == {"train": 240}
    with pytest.raises(InputError, match="also holds 'spare'"):
        sizes_of_parts(given=table().assign(split=["train", "spare"] * 120))


@pytest.mark.parametrize("values", [["train", "bus"], ["dev", "test"], ["left", "right"]])
def test_an_ordinary_column_gives_no_parts(values):
    assert sizes_of_parts(given=table().assign(mode=values * 120, split=["yes", "no"] * 120)) == {"train": 240}


@pytest.mark.parametrize("name", ["metadata.csv", "metadata.jsonl"])
def test_labels_beside_the_images_are_read_or_asked_for(name):
    for seed, part in enumerate(["train", "test"]):
        write(write_photos(f"set/{part}", seed=seed), f"set/{part}/{name}")

    dataset = load_dataset(Data(source="set", label="kind"))
    assert (dataset.classes, len(dataset.splits.test)) == (list("abc"), 24)
    assert dataset.input_format.images
    with pytest.raises(InputError, match=r"--label\) is required"):
        load_dataset(Data(source="set"))


def test_a_column_for_each_class_is_read():
    for seed, part in enumerate(["train", "valid"]):
        rows = write_photos(f"set/{part}", seed=seed)
        write(pd.concat([rows.file_name, pd.get_dummies(rows.kind, dtype=int)], axis=1), f"set/{part}/_classes.csv")
    dataset = load_dataset(Data(source="set"))
    assert dataset.classes == list("abc")
    assert dataset.splits.labels[:24].tolist() == [0, 1, 2] * 8

    write(pd.read_csv("set/train/_classes.csv").assign(a=1), "set/train/_classes.csv")
    with pytest.raises(InputError, match="is marked as 'a', 'b'"):
        load_dataset(Data(source="set"))


def test_parts_are_never_taken_for_classes():
    write_photos("set/train")
    write_photos("set/test", seed=1)
    with pytest.raises(InputError, match="but no labels"):
        load_dataset(Data(source="set"))


def test_a_list_that_repeats_the_class_folders_changes_nothing():
    files = sorted(write_pictures(Path("set")).rglob("*.png"))
    write(
        pd.DataFrame({"file": [f.relative_to("set") for f in files], "name": [f.parent.name for f in files]}),
        "set/index.csv",
    )
    assert load_dataset(Data(source="set")).input_format.is_bare


@pytest.mark.parametrize("without_ending", [False, True])
def test_photos_are_found_by_their_names_alone(without_ending):
    rows = write_photos("set/train_images")
    write(rows.assign(file_name="train_images/" + rows.file_name), "set/paths.csv")
    expected = matrix(load_dataset(Data(source="set/paths.csv", label="kind")))
    Path("set/test_images").mkdir()
    for name in rows.file_name:  # the other part has other photos under the same names
        Image.new("RGB", (16, 16)).save(f"set/test_images/{name}")
    write(rows.assign(file_name=rows.file_name.str[:-4] if without_ending else rows.file_name), "set/train.csv")

    np.testing.assert_array_equal(matrix(load_dataset(Data(source="set/train.csv", label="kind"))), expected)
    Path("set/train.csv").rename("set/rows.csv")
    with pytest.raises(InputError, match="could be any of the images"):
        load_dataset(Data(source="set/rows.csv", label="kind"))


def test_numbers_that_name_photos_are_asked_about_and_lost_paths_are_refused():
    Path("photos").mkdir()
    for number, image in enumerate(pictures(3, 8)[0]):
        Image.fromarray(image).save(f"photos/{number}.png")
    write(table(3, 8).assign(id=range(24)), "rows.csv")
    with pytest.raises(InputError, match="also name images"):
        load_dataset(Data(source="rows.csv", label="kind"))
    assert load_dataset(Data(source="rows.csv", label="kind", columns={"id": "image"})).input_format.images

    write(table(3, 80).assign(id=range(240)), "rows.csv")  # most of these ids name no photo
    assert not load_dataset(Data(source="rows.csv", label="kind")).input_format.images
    write(table().assign(photo=[f"gone/p{row}.jpg" for row in range(240)]), "rows.csv")
    with pytest.raises(InputError, match=r"do not exist.*data\.drop"):
        load_dataset(Data(source="rows.csv", label="kind"))


def write_documents(folder, seed=0):
    rows = messages(seed=seed)
    rows["file"] = [f"{folder}/{kind}/{index:03}.txt" for index, kind in enumerate(rows.kind)]
    for text, _, file in rows.values:
        Path(file).parent.mkdir(parents=True, exist_ok=True)
        Path(file).write_text(text)
    write(rows[["file", "kind"]], f"{folder}.csv")
    return rows


@pytest.mark.parametrize("data", [{"source": "old"}, {"source": "old.csv", "label": "kind"}])
def test_documents_are_read_from_their_files(search_here, data):
    write_documents("old")
    new = write_documents("new", seed=1)
    run = search_here(quick_space(data=data, training=QUICK | {"epochs": 20}, space=ONE_POINT))
    model = ecoc_tune.load_model(export := run.export("export"))

    assert ecoc_tune.evaluate(model, data["source"].replace("old", "new")).accuracy > 0.6
    assert len(model.predict("new")) == len(model.predict(list(new.text))) == len(new)
    assert len(files_read_in(Path(data["source"]), Data(**data))) == len(new) + ("label" in data)
    if "label" in data:
        assert (
            "Give the text itself"
            in TestClient(ecoc_tune.create_app(export)).post("/predict", json={"rows": [new.file[0]]}).text
        )


def test_the_names_of_files_beside_their_texts_stay_an_ordinary_column():
    frame = messages().assign(file=[f"{row:05}.txt" for row in range(120)])
    assert load_dataset(Data(label="kind"), frame).input_format.documents == []


def test_the_end_of_a_long_document_is_read():
    frame = messages(rows=10).assign(text=lambda rows: "and so on " * 2000 + rows.text)
    assert len(np.unique(matrix(load_dataset(Data(label="kind", group="none"), frame)), axis=0)) == len(frame)


def test_a_json_array_and_a_fasttext_file_are_read_and_a_missing_header_is_named():
    rows = messages().assign(kind=lambda rows: "k" + rows.kind.astype(str))
    expected = matrix(load_dataset(Data(label="kind"), rows))
    write(rows, "array.json")
    Path("lines.txt").write_text("".join(f"__label__{kind} {text}\n" for text, kind in rows.values))
    for name, label in (("array.json", "kind"), ("lines.txt", "kind"), ("lines.txt", None)):
        np.testing.assert_array_equal(matrix(load_dataset(load_space(name, label=label).data)), expected)

    rows.to_csv("bare.tsv", sep="\t", header=False, index=False)
    for label in ("kind", None):
        with pytest.raises(InputError, match="no header"):
            load_dataset(load_space("bare.tsv", label=label).data)
    Path("space.json").write_text(json.dumps({"data": {"source": "array.json"}}))
    assert load_space("space.json", label="kind").data.source.endswith("array.json")


def test_a_named_index_is_a_column_and_a_bare_one_is_not():
    table().set_index("a").to_parquet("named.parquet")
    table().sample(frac=1, random_state=0).to_parquet("bare.parquet")
    for source in ("named.parquet", "bare.parquet"):
        assert sorted(load_dataset(Data(source=source, label="kind")).input_format.findings) == list("abcde")

    input_format = load_dataset(Data(label="kind"), table().set_index("a")).input_format
    assert sorted(input_format.names) == list("abcde")


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"source": "images", "label": "kind"}, "data.label"),
        ({"source": "images", "decimal": ","}, "data.decimal"),
        ({"source": "rows.csv", "label": "kind", "sheet": "May"}, "data.sheet"),
        ({"source": "rows.csv", "label": "kind", "image_size": 32}, "data.image_size"),
        ({"source": "rows.csv", "label": "kind", "split": "part"}, "data.split"),
        ({"source": "rows.csv", "label": "kind", "relabel": {"clas 1": "one"}}, "data.relabel"),
    ],
)
def test_a_key_with_no_effect_is_refused(keys, named):
    write_pictures(Path("images"))
    write(table(), "rows.csv")
    with pytest.raises(InputError, match=named):
        load_dataset(Data(**keys))


def test_an_audit_names_a_photo_by_its_path_in_the_zip(search_here, without_ray):
    write_pictures(Path("images"), rows=20)
    for file in sorted(Path("images/b").iterdir())[:3]:
        file.rename(Path("images/a", file.name))
    with zipfile.ZipFile("photos.zip", "w") as archive:
        for file in Path("images").rglob("*.png"):
            archive.write(file)

    suspects = search_here(quick_space(data={"source": "photos.zip"}, space=ONE_POINT)).audit().suspects
    assert suspects
    assert {suspect["file"] for suspect in suspects} <= set(zipfile.ZipFile("photos.zip").namelist())
