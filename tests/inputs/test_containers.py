"""Frames and files of other libraries, and the limits on their size."""

import datetime
import gzip
import json
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from ecoc_tune import InputError
from ecoc_tune.inputs.images import Fitting, decode_images
from ecoc_tune.space.keys import Data
from tests.support import assert_read_alike, encoded_matrix, load_dataset, matrix, table

FRAME = table(3, 20).assign(colour=["red", "dark blue"] * 30)
STEP = np.arange(len(FRAME))


def load(given):
    return load_dataset(Data(label="kind"), given)


def encoded(given, dataset):
    return encoded_matrix(given, dataset.input_format)


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas, pa.RecordBatch.from_pandas])
def test_other_frames_are_read_by_name(convert):
    dataset = load(FRAME)
    assert load(convert(FRAME)).fingerprint == dataset.fingerprint
    np.testing.assert_array_equal(encoded(convert(FRAME.iloc[:, ::-1]), dataset), matrix(dataset))


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (pd.cut(STEP, [-1, 20, 40, 60]), "category"),
        (pd.IntervalIndex(pd.cut(STEP, [-1, 20, 40, 60])), "category"),
        (pd.period_range("2020-01", periods=60, freq="M"), "date"),
        (
            pd.arrays.ArrowExtensionArray(
                pa.array([uuid.UUID(int=7**40 * (row % 3)).bytes for row in range(60)], pa.uuid())
            ),
            "category",
        ),
        ([datetime.date(1650 + 11 * row, 1, 1) for row in range(60)], "date"),
    ],
)
def test_unusual_types_are_read(values, kind):
    frame = FRAME.assign(odd=values)
    dataset = load(frame)
    assert dataset.input_format.findings["odd"].kind == kind
    assert len(np.unique(matrix(dataset)[:, 6])) >= 3
    np.testing.assert_array_equal(encoded(frame.to_dict("records"), dataset), matrix(dataset))
    if not isinstance(frame.odd.dtype, pd.CategoricalDtype):  # which Parquet cannot hold
        frame.to_parquet("t.parquet")
        assert load("t.parquet").fingerprint == dataset.fingerprint


def test_string_views_are_text():
    arrow = pa.Table.from_pandas(FRAME.drop(columns="colour"))
    arrow = arrow.append_column("colour", pa.array(FRAME.colour.tolist(), pa.string_view()))
    pq.write_table(arrow, "t.parquet")
    assert load(arrow).fingerprint == load("t.parquet").fingerprint == load(FRAME).fingerprint


def test_parquet_parts_with_other_schemas_are_unified():
    Path("parts").mkdir()
    whole = FRAME.assign(a=STEP % 7 + (STEP >= 20) / 2, colour=FRAME.colour.where(STEP >= 20))
    whole[:20].drop(columns="colour").astype({"a": int}).to_parquet("parts/0.parquet")
    whole[20:].astype({"b": str}).to_parquet("parts/1.parquet")
    dataset = load(whole)
    assert load("parts").fingerprint == dataset.fingerprint
    np.testing.assert_array_equal(encoded("parts", dataset), matrix(dataset))


def test_json_lines_are_read_as_the_same_rows_are_as_dicts(monkeypatch):
    monkeypatch.setattr("ecoc_tune.inputs.sources.records._CHARACTERS_AT_ONCE", 1000)
    records = table(2, 30, names=["2020-01-01", "2021-01-01"]).to_dict("records")
    records[3]["a"] = float("nan")
    records[50]["b"] = str(records[50]["b"])
    Path("t.jsonl").write_text("\n".join(map(json.dumps, records)))
    dataset = load("t.jsonl")
    assert dataset.classes == ["2020-01-01", "2021-01-01"]
    np.testing.assert_array_equal(encoded(records, dataset), matrix(dataset))
    np.testing.assert_array_equal(encoded("t.jsonl", dataset), matrix(dataset))
    Path("t.jsonl").write_text(json.dumps(records[0]) + "\n{oops")
    with pytest.raises(InputError, match="line 2, is not JSON"):
        load("t.jsonl")


def test_a_workbooks_only_visible_table_is_read_and_several_are_asked_about(caplog):
    with pd.ExcelWriter("t.xlsx") as workbook:
        pd.DataFrame({"About": ["An export", "of today"]}).to_excel(workbook, sheet_name="cover", index=False)
        FRAME[:20].to_excel(workbook, sheet_name="stale")
        workbook.sheets["stale"].sheet_state = "hidden"
        FRAME.to_excel(workbook, sheet_name="rows", index=False, startrow=2)
        workbook.sheets["rows"]["A1"] = "A title"
    dataset = load("t.xlsx")
    assert_read_alike(dataset, load(FRAME))
    assert "'stale' is left out, because it is hidden" in caplog.text
    np.testing.assert_array_equal(encoded("t.xlsx", dataset), matrix(dataset))

    with pd.ExcelWriter("months.xlsx") as workbook:
        FRAME[:30].to_excel(workbook, sheet_name="May", index=False)
        FRAME[30:].to_excel(workbook, sheet_name="June", index=False)
    with pytest.raises(InputError, match=r"'May', 'June'.*data\.sheet"):
        load("months.xlsx")
    assert_read_alike(load_dataset(Data(source="months.xlsx", label="kind", sheet="all")), dataset)
    assert load_dataset(Data(source="months.xlsx", label="kind", sheet="May")).blocks.rows == 30


def test_small_files_that_decode_to_too_much_are_refused_as_they_are_read(monkeypatch):
    monkeypatch.setattr("ecoc_tune.inputs.limits.memory_limit", lambda: 100e6)
    monkeypatch.setattr("ecoc_tune.inputs.sources.parquet._PIECE_BYTES", 1 << 22)
    repeated = pa.DictionaryArray.from_arrays(np.zeros(200_000, np.int32), ["x" * 1_000_000])  # 200 GB
    pq.write_table(pa.table({"text": repeated, "kind": np.arange(200_000) % 2}), "texts.parquet", store_schema=False)
    pq.write_table(pa.table({"kind": np.zeros(10_000_000, np.int8)}), "rows.parquet")
    with gzip.open("t.jsonl.gz", "wt", compresslevel=1) as file:
        file.write((json.dumps({"kind": 1, "text": "x" * 10_000}) + "\n") * 3000)
    for name in ("texts.parquet", "rows.parquet", "t.jsonl.gz"):
        with pytest.raises(InputError, match="the limit is"):
            load(name)


@pytest.mark.parametrize("cell", ["x" * 5000, '"' + "x\n" * 2500 + '"'])
def test_a_line_or_a_cell_past_the_limit_is_named_as_that(monkeypatch, cell):
    monkeypatch.setattr("ecoc_tune.inputs.sources.delimited._LONGEST_LINE", 4000)
    monkeypatch.setattr("ecoc_tune.inputs.sources.delimited._CELLS_AT_ONCE", 100)
    Path("t.csv").write_text(FRAME.to_csv(index=False) + f"1,2,3,4,5,class 0,{cell}\n")
    with pytest.raises(InputError, match=r"line 62.*longer than the limit of 4,000 characters"):
        load("t.csv")


def test_a_huge_image_is_refused_with_the_limit(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    Image.new("L", (100, 100)).save("huge.png")
    with pytest.raises(InputError, match=r"huge\.png has more than the limit of 2,000 pixels"):
        decode_images(["huge.png"], (8, 8, 1), Fitting())
