"""A row's answer depends on that row alone, but for a file or a frame that shows another spelling."""

import datetime
import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from ecoc_tune import InputError
from ecoc_tune.inputs.table import ReadOptions
from ecoc_tune.space.keys import Data
from tests.support import encoded_matrix, load_dataset, messages

ROWS = 120
RNG = np.random.default_rng(0)
DAYS = pd.Timestamp("2023-01-01") + pd.to_timedelta(RNG.integers(0, 365 * 1440, ROWS), "min")
AMOUNTS = RNG.integers(1000, 9000, ROWS)
CENTS = np.arange(ROWS) % 2
COLUMNS = {
    "plain": RNG.normal(size=ROWS).round(3).tolist(),
    "grouped": [f"{amount:,}" + ".50" * cents for amount, cents in zip(AMOUNTS, CENTS, strict=True)],
    "european": [f"{amount:,}".replace(",", ".") + ",50" * cents for amount, cents in zip(AMOUNTS, CENTS, strict=True)],
    "weight": [f"{amount:,}" + ".5" * cents + " kg" for amount, cents in zip(AMOUNTS, CENTS, strict=True)],
    "flag": RNG.choice(["yes", "no"], ROWS).tolist(),
    "day_first": DAYS.strftime("%d/%m/%Y").tolist(),
    "month_first": DAYS.strftime("%m/%d/%y %H:%M").tolist(),
    "zoned": [f"{day:%Y-%m-%dT%H:%M:%S}{RNG.choice(['-08:00', '+09:00', ''])}" for day in DAYS],
    "waited": [f"{amount // 100}:{amount % 60:02}:07" for amount in AMOUNTS],
    "colour": RNG.choice(["red", "007", "Old Mill"], ROWS).tolist(),
    "tags": [", ".join(RNG.choice(["a", "b c", "d", "e"], 2, replace=False)) for _ in range(ROWS)],
    "vector": [str(RNG.normal(size=3).round(2).tolist()) for _ in range(ROWS)],
    "text": messages(4, 30).text.tolist(),
}
DAMAGE = [
    *("tbd", "", "03/45/2023", "25/03/2023", "03/25/2023", "1,23", "0.5", "1,23 kg", "0.5 kg", "\ud83d", "1e999"),
    *("1650-01-01 00:00:00.123456789+05:00", "[1, 2]", "<p>x</p>", None, 1.234, 7, 10**30, True),
    *(datetime.datetime(2023, 5, 6, tzinfo=datetime.UTC), datetime.timedelta(hours=1), b"\xff"),
]


@pytest.fixture(scope="module")
def table_format():
    frame = pd.DataFrame(COLUMNS | {"kind": CENTS})
    fitted = load_dataset(Data(label="kind"), frame).input_format
    assert len({column.kind for column in fitted.columns}) == 9
    assert not fitted.unused
    return fitted


def encoded(given, table_format, **options):
    return encoded_matrix(given, table_format, ReadOptions(**options))


def doubtful_rows():
    """Rows that show nothing about their spelling, so that a neighbour could sway them."""
    rows = pd.DataFrame(COLUMNS)[(DAYS.day <= 12) & (CENTS == 0)]
    return rows.to_dict("records")


def as_files_and_frames(records):
    frame = pd.DataFrame(records, dtype=object)
    Path("rows.csv").write_text(frame.to_csv(index=False), encoding="utf-8", errors="replace")
    Path("rows.jsonl").write_text("\n".join(json.dumps(record, default=str) for record in records))
    return [frame, "rows.csv", "rows.jsonl"]


def test_a_row_is_the_same_alone_in_any_batch_and_in_any_container(table_format):
    records = pd.DataFrame(COLUMNS).to_dict("records")
    alone = np.concatenate([encoded(record, table_format) for record in records[:40]])
    rng = np.random.default_rng(1)
    for size in (1, 2, 3, 7, 40):
        rows = rng.permutation(40)[:size]
        batch = [records[row] for row in rows]
        pd.DataFrame(batch).to_parquet("rows.parquet")
        for given in [
            batch,
            *as_files_and_frames(batch),
            "rows.parquet",
            pl.DataFrame(batch),
            pa.Table.from_pylist(batch),
        ]:
            np.testing.assert_array_equal(encoded(given, table_format), alone[rows])


@pytest.mark.parametrize("damage", DAMAGE, ids=ascii)
def test_a_damaged_row_changes_no_other_and_is_the_same_alone(table_format, damage):
    records = doubtful_rows()[:6]
    records[0]["european"] = 1.234  # a typed number must not be read as text because a neighbour is
    clean = encoded(records, table_format)
    damaged = dict.fromkeys([*COLUMNS, "unused"], damage)
    try:
        encoded(damaged, table_format)
    except InputError as error:  # a number without its unit is refused, since it would change its meaning
        assert "does not show its unit" in str(error)
        damaged["waited"] = None
    together = encoded([*records, damaged], table_format)
    np.testing.assert_array_equal(together, np.vstack([clean, encoded(damaged, table_format)]))

    for given in as_files_and_frames([*records[1:], damaged]):
        np.testing.assert_array_equal(encoded(given, table_format)[:-1], clean[1:])


def test_keys_are_matched_in_each_record_and_a_missing_one_is_always_an_error(table_format):
    first, second = doubtful_rows()[:2]
    shouted = {key.upper(): value for key, value in second.items()}
    np.testing.assert_array_equal(encoded([first, shouted], table_format), encoded([first, second], table_format))
    del second["colour"]
    for given in (second, [first, second]):
        with pytest.raises(InputError, match=r"lacks columns.*'colour'"):
            encoded(given, table_format)


def test_several_cells_with_none_against_show_another_spelling(table_format, caplog, monkeypatch):
    monkeypatch.setattr("ecoc_tune.inputs.sources.delimited._CELLS_AT_ONCE", 200)
    frame = pd.DataFrame(COLUMNS).iloc[np.argsort(DAYS.day, kind="stable")]  # the evidence comes in the last pieces
    respelled = frame.assign(day_first=DAYS.strftime("%m/%d/%Y")[frame.index], grouped=frame.european)
    respelled.to_csv("respelled.csv", index=False)
    for given in (respelled, "respelled.csv"):
        caplog.clear()
        np.testing.assert_array_equal(encoded(given, table_format), encoded(frame, table_format))
        assert "read with the month first" in caplog.text
        assert "read with a decimal comma" in caplog.text

    records = respelled.to_dict("records")
    np.testing.assert_array_equal(encoded(records, table_format)[0], encoded(records[0], table_format)[0])
    assert "--day-first or --month-first" in caplog.text
    assert "--decimal" in caplog.text


def test_the_options_override_the_stored_formats(table_format):
    record = doubtful_rows()[0] | {"day_first": "03/04/2023", "month_first": "2023-01-01"}
    written_out = record | {"day_first": "2023-03-04"}
    np.testing.assert_array_equal(encoded(record, table_format, day_first=False), encoded(written_out, table_format))


def test_a_separator_shows_the_decimal_mark():
    frame = pd.DataFrame({"size": AMOUNTS / 1000, "count": AMOUNTS, "kind": CENTS})
    fitted = load_dataset(Data(label="kind"), frame).input_format
    for line in ("1,234;1.234", "1.234;1234"):
        Path("new.csv").write_text(f"size;count\n{line}\n")
        np.testing.assert_allclose(encoded("new.csv", fitted), [[1.234, 1234]], rtol=1e-6)
