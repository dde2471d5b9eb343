from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ecoc_tune import InputError
from ecoc_tune.inputs.blocks import VALUES
from ecoc_tune.inputs.columns.category import Category
from ecoc_tune.inputs.dataset import Preprocessing
from ecoc_tune.inputs.examples import relabelled
from ecoc_tune.inputs.labels import match_labels
from ecoc_tune.inputs.sources.unlabelled import encoded_pieces
from ecoc_tune.space.keys import Data
from tests.support import assert_read_alike, encoded_matrix, load_dataset, matrix, messages, table

CLEAN = table(3, 8).assign(colour=["red", "dark blue"] * 12).to_csv(index=False, lineterminator="\n")
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


def load(text, name="t.csv", **keys):
    Path(name).write_bytes(text.encode())
    return load_dataset(Data(source=name, **{"label": "kind"} | keys))


def each_line(text, change):
    return "".join(change(line) + "\n" for line in text.splitlines())


@pytest.mark.parametrize(
    "text",
    [
        SEMICOLONS,
        "sep=;\n" + SEMICOLONS,
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", "\t").replace(".", ","),
        "Survey of kinds, 2024\n\n" + CLEAN,
        "kind;;;;;;\n;;;;;;\n" + SEMICOLONS,
        CLEAN.replace("\n", "\n\n,,,,,,\n"),
        CLEAN.replace(",", " , "),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("-", "−"),
        CLEAN.replace("kind", "KIND"),
        CLEAN + "1,2,3,4,5,Total,\n",
        each_line(CLEAN, lambda line: line + ","),
        each_line(SEMICOLONS, lambda line: '"' + line.replace(";", '","') + '"'),
        each_line(CLEAN, lambda line: ("," if "kind" in line else "7,") + line),
    ],
)
def test_files_as_people_save_them_give_the_clean_result(text):
    clean, saved = load(CLEAN), load(text)
    assert_read_alike(saved, clean)
    assert saved.input_format.findings == clean.input_format.findings


def test_every_kind_of_table_gives_the_same_data():
    clean, frame = load(CLEAN), pd.read_csv("t.csv")
    frame.to_parquet("t.parquet")
    frame.to_json("t.jsonl", orient="records", lines=True)
    Path("parts").mkdir()
    for name in ("t.csv.gz", "t.csv.bz2", "t.csv.zip"):
        frame.to_csv(name, index=False)
    frame[:10].to_parquet("parts/0.parquet"), frame[10:].to_parquet("parts/1.parquet"), Path("parts/_SUCCESS").touch()
    others = [
        *(
            load_dataset(Data(source=name, label="kind"))
            for name in ("t.jsonl", "parts", "t.csv.gz", "t.csv.bz2", "t.csv.zip")
        ),
        load(CLEAN.replace(",", "\t"), "t.tsv"),
        load_dataset(Data(source="t.parquet", label="kind")),
        load_dataset(Data(label="kind"), frame),
        load_dataset(Data(), (frame.drop(columns="kind"), frame["kind"])),
    ]
    assert {other.fingerprint for other in others} == {clean.fingerprint}


def test_a_truly_ambiguous_mark_names_its_key():
    text = "kind;size\n" + "".join(f"{'ab'[row % 2]};1,{row:03}\n" for row in range(20))
    with pytest.raises(InputError, match=r"row 2: '1,000'.*data\.decimal"):
        load(text)
    assert matrix(load(text, decimal=","))[1, 0] == pytest.approx(1.001)
    assert matrix(load(text, decimal="."))[1, 0] == 1001
    assert matrix(load(text + "a;0,5\n"))[1, 0] == pytest.approx(1.001)


def test_labels_stay_as_typed_and_empty_ones_are_counted(caplog):
    dataset = load(table(4, 6, names=["NA", "None", "007", ""]).to_csv(index=False))
    assert dataset.classes == ["007", "NA", "None"]
    assert len(matrix(dataset)) == 18
    assert "left out 6 rows with no label" in caplog.text


def test_gaps_constants_and_new_categories_come_from_training_rows_alone():
    import torch

    from ecoc_tune.learners.row_scaler import RowScaler

    Path("test.csv").write_text("kind,size,flat,colour,void\nx,1000,5,violet,3\ny,,9,,\n")
    rows = "".join(f"{'xy'[row % 2]},{'' if row % 4 == 0 else row % 3},5,{'rgb'[row % 3]},\n" for row in range(24))
    dataset = load("kind,size,flat,colour,void\n" + rows, test="test.csv")
    size, flat, colour = dataset.input_format.columns
    assert size.mean == pytest.approx(np.nanmean(matrix(dataset)[dataset.splits.fitting, 0]))
    assert size.mean < 2
    assert (flat.mean, flat.scale, sorted(colour.levels)) == (5, 1, sorted(map(Category.hashes_of, "bgr")))
    scaled = RowScaler(dataset.input_format.slots(), robust=False)(torch.tensor(matrix(dataset)[dataset.splits.test]))
    assert scaled.tolist() == [[20, 0, 0, 0, 0, 0], [0, 4, 1, 0, 0, 0]]


@pytest.mark.parametrize("word", ["oops", "inf"])
def test_a_stray_word_counts_as_empty_and_is_named_with_its_line(word, caplog):
    lines = CLEAN.splitlines()
    lines[4] = "\n" + word + lines[4][lines[4].index(",") :]
    dataset = load("\n".join(lines))
    assert f"row 6: '{word}' in column 'a' is not a number" in caplog.text
    assert len(caplog.records) == 1
    assert np.isnan(matrix(dataset)[:, 0]).tolist() == [row == 3 for row in range(24)]


@pytest.mark.parametrize("separator", ",\t")
@pytest.mark.parametrize("lines", [[9], [9, 14], [24]])
def test_a_stray_quote_never_loses_rows(separator, lines):
    text = CLEAN.replace(",", separator).splitlines()
    for line in lines:
        text[line] = f'{separator}"'.join(text[line].rsplit(separator, 1))
    with pytest.raises(InputError, match=f"line {lines[0] + 1}: a quote"):
        load("\n".join(text) + "\n\n")


def test_cells_may_span_lines_and_files_may_be_joined(monkeypatch):
    monkeypatch.setattr("ecoc_tune.inputs.sources.delimited._CELLS_AT_ONCE", 20)
    clean, lines = load(CLEAN), CLEAN.splitlines(keepends=True)
    assert load("".join([*lines[:15], lines[0], *lines[15:]])).fingerprint == clean.fingerprint
    assert_read_alike(load("".join(lines[:15]) + "".join(lines[15:]).replace("dark blue", '"dark\nblue"')), clean)
    lines[20] = "oops" + lines[20][lines[20].index(",") :]
    assert np.argwhere(matrix(load("".join(lines))) != matrix(clean)).tolist() == [[19, 0]]


def test_an_empty_row_gets_a_prediction_and_a_blank_line_does_not():
    dataset = load(CLEAN)
    Path("new.csv").write_text("a,b,c,d,e,colour\n1,1,1,1,1,red\n,,,,,\n\n2,2,2,2,2,red\n")
    assert np.isnan(encoded_matrix("new.csv", dataset.input_format)[:, 0]).tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("text", "keys", "message"),
    [
        (CLEAN, {"label": "kinds"}, "no column 'kinds'. Did you mean 'kind'"),
        (CLEAN, {"label": None}, r"data\.label .* is required"),
        (CLEAN, {"drop": ["color"]}, "Did you mean 'colour'"),
        (CLEAN + "1,2\n", {}, "line 26: 2 cells where the header has 7"),
        (CLEAN.replace("a,b,", "a,a,"), {}, "more than one column named 'a'"),
        ("a,kind\n", {}, "no rows"),
        ("", {}, "is empty"),
        ("a,kind\n1,x\n2,x\n", {}, "1 distinct labels"),
        ("a,kind\n1,x\n2,y\n", {}, "too few rows"),
    ],
)
def test_mistakes_are_named(text, keys, message):
    with pytest.raises(InputError, match=message):
        load(text, **keys)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_named_by_its_key(encoding):
    text = CLEAN.replace("red", "röd")
    Path("other.csv").write_bytes(text.encode(encoding))
    with pytest.raises(InputError, match=r"not UTF-8.*data\.encoding"):
        load_dataset(Data(source="other.csv", label="kind"))
    dataset = load_dataset(Data(source="other.csv", label="kind", encoding=encoding))
    assert dataset.input_format.columns == load(text).input_format.columns
    assert (encoded_matrix("other.csv", dataset.input_format) == matrix(dataset)).all()


def test_prediction_input_is_matched_by_name(monkeypatch):
    monkeypatch.setattr("ecoc_tune.inputs.sources.unlabelled._ROWS_AT_ONCE", 10)
    dataset, frame = load(CLEAN), pd.read_csv("t.csv")
    frame.iloc[:, ::-1].rename(columns={"c": "C"}).assign(extra="x").drop(columns="kind").to_csv(
        "new.csv", index=False, sep=";", decimal=","
    )
    pieces = [blocks[VALUES] for blocks, *_ in encoded_pieces("new.csv", dataset.input_format)]
    assert len(pieces) == 3
    assert (np.concatenate(pieces) == matrix(dataset)).all()
    with pytest.raises(InputError, match=r"lacks columns.*'b'"):
        list(encoded_pieces(frame.drop(columns="b"), dataset.input_format))


def test_coded_categories_match_however_they_are_typed():
    dataset = load(table(3, 8).assign(code=[1, 2, 3] * 8).to_csv(index=False), columns={"code": "category"})
    frame = pd.read_csv("t.csv").astype({"code": float})
    frame.to_csv("floats.csv", index=False)
    for given in (frame, "floats.csv"):
        assert (encoded_matrix(given, dataset.input_format) == matrix(dataset)).all()


def test_spellings_of_one_name_are_one_class_or_level_under_the_commonest():
    respelled = (
        CLEAN.replace("class 0", "CLASS\u00a00", 1).replace("class 1", "\uff43lass 1", 2).replace("red", "Red", 3)
    )
    assert_read_alike(load(respelled), load(CLEAN))
    assert len(load(respelled, exact_labels=True).classes) == len(load(CLEAN).classes) + 2
    apart = ["a", "A", "hid", "hId"]
    assert load_dataset(Data(label="kind"), table(4, 8, names=apart)).classes == sorted(apart)
    assert match_labels(np.array(["BILLING"]), ["billing", "returns"])[0].tolist() == [0]
    assert relabelled(np.array(["Billing-EU"]), {"billing-eu": "billing"}).tolist() == ["billing"]


def test_na_is_no_label_among_numbers_and_a_class_among_names():
    assert load_dataset(Data(label="kind"), table(3, 8, names=["1", "2", "NA"])).classes == ["1", "2"]
    assert load_dataset(Data(label="kind"), table(3, 8, names=["EU", "US", "NA"])).classes == ["EU", "NA", "US"]


def test_a_column_with_no_name_is_used_unless_it_counts_the_rows():
    frame = messages().assign(size=1.5)
    assert load(frame.set_index("text").rename_axis(None).to_csv()).input_format.findings["(unnamed 1)"].kind == "text"
    assert list(load(frame.sample(frac=1, random_state=0).to_csv()).input_format.findings) == ["text", "size"]


@pytest.mark.parametrize(
    ("spellings", "classes"),
    [(["1", "1.0", "2", "2.00"], ["1", "2"]), (["True", "TRUE", "false"], ["True", "false"])]
    + [(names, names) for names in (["007", "7"], ["250.1", "250.10"], ["hId", "hid"])],
)
def test_only_spellings_of_one_value_are_one_class(spellings, classes, caplog):
    assert load(table(len(spellings), 8, names=spellings).to_csv(index=False)).classes == classes
    assert ("are one class" in caplog.text) == (len(classes) < len(spellings))


def test_a_stored_run_keeps_classes_that_would_now_be_one():
    frame = table(2, 8, names=["1", "1.0"])
    stored = Preprocessing(load_dataset(Data(label="kind"), table(2, 8)).input_format, ["1", "1.0"], None)
    assert load_dataset(Data(label="kind"), frame, stored).splits.labels.tolist() == [0, 1] * 8


def test_bytes_are_labels_too():
    assert load_dataset(Data(label="kind"), table(2, 8, names=[b"ash", b"elm"])).classes == ["ash", "elm"]


def test_the_latest_rows_are_held_out():
    days = np.random.default_rng(0).permutation(240) // 2
    frame = table().assign(opened=(pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")).strftime("%d/%m/%Y"))
    splits = load_dataset(Data(label="kind", time="opened"), frame).splits
    assert days[splits.train].max() < days[splits.validation].min()
    assert days[splits.validation].max() < days[splits.test].min()
    assert len(splits.test) == 48
    assert len(splits.folds) == 1
    with pytest.raises(InputError, match=r"data\.time should name a column of dates"):
        load_dataset(Data(label="kind", time="opened"), frame.assign(opened="soon"))


def test_a_resumed_run_notices_a_new_column():
    frame = table().assign(id=[f"row {index}" for index in range(240)])
    first = load_dataset(Data(label="kind"), frame)
    stored = Preprocessing(first.input_format, first.classes, first.splits)
    assert load_dataset(Data(label="kind"), frame.iloc[:, ::-1], stored).fingerprint == first.fingerprint
    with pytest.raises(InputError, match=r"gained columns.*'extra'"):
        load_dataset(Data(label="kind"), frame.assign(extra=1), stored)
