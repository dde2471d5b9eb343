import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ecoc_tune import InputError
from ecoc_tune.inputs.blocks import VALUES
from ecoc_tune.inputs.columns import KINDS
from ecoc_tune.inputs.columns.identifier import Id
from ecoc_tune.inputs.input_format import InputFormat
from ecoc_tune.inputs.numerals import parse_number
from ecoc_tune.inputs.table import BARE, Table
from ecoc_tune.space.keys import Data
from tests.support import assert_read_alike, encoded_matrix, load_dataset, matrix, messages, pictures

ROWS = 200
RNG = np.random.default_rng(0)
STEP = np.arange(ROWS)
MOMENTS = pd.Timestamp("2023-01-01") + pd.to_timedelta(RNG.integers(0, 500 * 1440, ROWS), "min")
AMOUNTS = RNG.integers(-40, 120, ROWS) * 25.5
GENRES = [RNG.choice(["Dramas", "Stand-Up Comedy", "Horror", "Kids' TV"], 1 + row % 3, False).tolist() for row in STEP]
EXAMPLES = {
    "number": [
        AMOUNTS,
        RNG.permutation(np.arange(20_000, 900_000))[:ROWS],  # distinct amounts
        np.sort(RNG.permutation(np.arange(10_001, 11_697))[:ROWS]),  # postcodes
        [f"{row} min" if row % 4 else f"{row % 3} Seasons" for row in STEP],
        [RNG.normal(size=3).round(3).tolist() for _ in STEP],
        ["unknown" if row % 5 == 0 else str(row % 97 / 4) for row in STEP],
        5e12 + STEP % 60,
    ],
    "boolean": [STEP % 2 == 0, STEP % 2, np.array(["yes", "No"])[STEP % 2]],
    "category": [np.array(["Old Mill", "007", "Ford"])[STEP % 3], [f"shop {row % 90}" for row in STEP]],
    "date": [MOMENTS, MOMENTS.tz_localize("Asia/Tokyo"), MOMENTS.date, MOMENTS.time],
    "text": [messages(4, 50).text, ["".join(RNG.choice(list("我的卡还没有到账单错误退款"), 12)) for _ in STEP]],
    "list": [GENRES, [", ".join(row) for row in GENRES]],
    "id": [RNG.permutation(ROWS), 64_000_000 + RNG.permutation(ROWS), [f"T-{row:x}9" for row in STEP]],
}


def frame_with(values, name="c"):
    return pd.DataFrame({"a": np.sin(STEP).round(3), name: values, "kind": STEP % 2})


def fitted(given, **keys):
    return load_dataset(Data(label="kind", **keys), given)


def encoded(given, dataset):
    return encoded_matrix(given, dataset.input_format)


@pytest.mark.parametrize(("kind", "values"), [(kind, values) for kind in EXAMPLES for values in EXAMPLES[kind]])
def test_a_column_is_the_same_however_it_arrives(kind, values):
    frame = frame_with(values)
    frame.to_csv("t.csv", index=False), frame.to_parquet("t.parquet")
    for source in (frame, "t.csv", "t.parquet"):
        dataset = fitted(source)
        assert dataset.input_format.findings["c"].kind == kind
        assert matrix(dataset).shape[1:] == dataset.input_format.shapes()[VALUES]
        assert (
            len(np.unique(np.nan_to_num(matrix(dataset)[:, 1:]), axis=0)) >= min(frame.c.astype(str).nunique(), 14)
            or kind == "id"
        )
        stored = InputFormat.model_validate_json(dataset.input_format.model_dump_json())
        for given in (frame, "t.csv", "t.parquet", frame.to_dict("records")):
            np.testing.assert_array_equal(encoded_matrix(given, stored), matrix(dataset))
        np.testing.assert_array_equal(encoded(frame.iloc[7].to_dict(), dataset), matrix(dataset)[7:8])


def cells_of_every_kind():
    """An example of each kind in the registry, by the kind that recognises it first."""
    durations = [f"{row % 30}:{row % 60:02}:00" for row in STEP]
    tables = [Table.of_frame(frame_with(values), "") for values in [durations, *itertools.chain(*EXAMPLES.values())]]
    examples = [table.cells("c") for table in tables] + [Table.bare(pictures(rows=50)[0], "").cells(BARE)]
    return {next(kind for kind in KINDS if kind.recognises(cells)): cells for cells in examples}


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)
def test_every_kind_is_stored_fills_its_block_and_reads_each_row_alone(kind):
    cells = cells_of_every_kind()[kind]
    column = kind.fit(cells, STEP[:150])
    if kind is Id:
        assert column is None
        return
    (restored,) = InputFormat.model_validate_json(InputFormat(columns=[column]).model_dump_json()).columns
    assert type(restored) is kind
    encoded = column.encode(cells)
    assert encoded.shape == (ROWS, *next(iter(InputFormat(columns=[column]).shapes().values())))
    np.testing.assert_array_equal(restored.encode(cells), encoded)
    np.testing.assert_array_equal(restored.encode(cells.table[np.array([170])].cells(cells.name)), encoded[170:171])
    assert bytes(column.raw_content(cells)) != bytes(column.raw_content(cells.table[STEP[::-1]].cells(cells.name)))


@pytest.mark.parametrize("mark", ",.")
def test_an_id_with_thousands_marks_is_still_an_id(mark):
    counted = [f"{row + 950:,}".replace(",", mark) for row in STEP]
    assert fitted(frame_with(counted, "ticket")).input_format.unused == ["ticket"]
    assert fitted(frame_with(counted, "weight"), decimal=".").input_format.unused == []


def test_the_user_has_the_last_word():
    frame = frame_with(STEP).assign(zip=STEP % 7, note=np.array(["a b", "c d"])[STEP % 2])
    findings = fitted(frame, columns={"c": "number", "a": "id", "note": "text"}).input_format.findings
    assert [finding.kind for finding in findings.values()] == ["id", "number", "category", "text"]
    with pytest.raises(InputError, match="no column 'nte'"):
        fitted(frame, columns={"nte": "text"})
    with pytest.raises(InputError, match=r"'a b' in column 'note' is not a date"):
        fitted(frame, columns={"note": "date"})


@pytest.mark.parametrize(
    ("text", "mark", "number"),
    [
        *[(text, ".", -1234.5) for text in ("-$1,234.50", "$-1,234.5", "(1,234.50)", "($1,234.50)", "1,234.5-")],
        *[
            (text, ".", 1234567)
            for text in ("₹12,34,567", "1'234'567 CHF", "USD 1 234 567", "¥1,234,567", "\uff11234567")
        ],
        *[(text, ",", 1234.5) for text in ("R$ 1.234,50", "1\u00a0234,5 €", "1234,5 zł")],
        ("12.5%", ".", 0.125),
        *[(text, ".", None) for text in ("5²", "1,23", "(5", "SKU 12", "1.2.3", "12-14")],
    ],
)
def test_numbers_as_people_write_them(text, mark, number):
    assert parse_number(text, mark) == number


def test_each_column_has_its_own_decimal_mark():
    frame = frame_with([f"{row},5" for row in STEP]).assign(title=["2,215", *messages(4, 50).text[1:]])
    frame.to_csv("t.csv", index=False)
    np.testing.assert_allclose(matrix(fitted("t.csv"))[:, :2], np.column_stack([frame.a, STEP + 0.5]), rtol=1e-6)


@pytest.mark.parametrize(
    "style",
    [
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y/%m/%d %H:%M",
        "%d/%m/%Y %H:%M",
        "%m/%d/%y %I:%M %p",
        "%d.%m.%Y %H:%M",
        "%B %d, %Y %H:%M",
        "%a, %d %b %Y %H:%M:%S GMT",
        "%d-%b-%y %H:%M",
        "%s",
    ],
)
def test_dates_in_any_common_spelling(style):
    spelled = (MOMENTS - pd.Timestamp(0)) // pd.Timedelta(seconds=1) if style == "%s" else MOMENTS.strftime(style)
    typed = fitted(frame_with(MOMENTS, "opened"))
    assert_read_alike(fitted(frame_with(spelled, "opened")), typed)
    np.testing.assert_array_equal(encoded(frame_with(spelled, "opened"), typed), matrix(typed))


def test_day_against_month_is_settled_by_the_column_or_named(caplog):
    day_first, row = fitted(frame_with(MOMENTS.strftime("%d/%m/%Y"))), {"a": 0, "c": "03/04/2023"}
    np.testing.assert_array_equal(encoded(row, day_first), encoded(row | {"c": "2023-04-03"}, day_first))
    with pytest.raises(InputError, match="day or its month first"):
        encoded(row, fitted(frame_with(MOMENTS)))
    assert "month first" not in caplog.text
    doubtful = frame_with([f"{1 + row % 12}/{1 + row % 7}/2024" for row in STEP])
    with pytest.raises(InputError, match=r"could have its day or its month first.*data\.day_first"):
        fitted(doubtful)
    told = fitted(doubtful, day_first=True)
    np.testing.assert_array_equal(encoded(row, told), encoded(row | {"c": "2023-04-03"}, told))


def test_calendar_features_are_those_of_the_calendar():
    dataset = fitted(frame_with(MOMENTS))
    by_name = dict(zip(dataset.input_format.columns[1].features, matrix(dataset)[:, 1:].T, strict=True))
    assert (by_name["weekday"] == MOMENTS.day_of_week).all()
    assert (by_name["month"] == MOMENTS.month - 1).all()
    assert (by_name["day_of_month"] == MOMENTS.day - 1).all()


def test_values_keep_their_meaning_after_pandas_or_a_spreadsheet():
    frame = frame_with(np.array(["None", "Old Mill", "007", "2.50"])[STEP % 4]).assign(flag=STEP % 2 == 0)
    dataset = fitted(frame)
    rows = [
        {"a": 0, "c": c, "flag": flag} for c, flag in ((None, 1), ("Old\u00a0Mill", "FALSE"), (7, "true"), (2.5, "0"))
    ]
    np.testing.assert_array_equal(encoded(rows, dataset)[:, 1:], matrix(dataset)[:4, 1:])


def test_trouble_at_prediction_is_named():
    frame = frame_with(np.array(["red", "green"])[STEP % 2])
    dataset = fitted(frame)
    with pytest.raises(InputError, match=r"row 0: 'high' in column 'a' is not a number, nor are many"):
        encoded(frame.assign(a="high"), dataset)


def test_other_nested_columns_are_refused_by_name():
    frame = frame_with([{"x": row} for row in STEP])
    with pytest.raises(InputError, match=r"column 'c' holds struct.*data\.drop"):
        fitted(frame)
    assert matrix(fitted(frame, drop="c")).shape == (ROWS, 1)


def test_a_file_of_one_text_column_keeps_its_commas():
    frame = messages(4, 50)
    dataset = fitted(frame)
    Path("new.csv").write_text(f'text\n{frame.text[0]}\n"a; b, c"\na; b, c\n')
    x = encoded("new.csv", dataset)
    assert (x[0] == matrix(dataset)[0]).all()
    assert (x[1] == x[2]).all()
    assert (x == encoded([frame.text[0], *["a; b, c"] * 2], dataset)).all()
