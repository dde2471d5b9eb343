"""A value keeps its meaning, and a column is read in each way that it may be meant."""

import numpy as np
import pandas as pd
import pytest

from ecoc_tune.errors import InputError
from ecoc_tune.space.keys import Data
from tests.support import encoded_matrix, load_dataset, matrix, quick_space, table

RNG = np.random.default_rng(0)
STEP = np.arange(600)
AMOUNTS = RNG.uniform(1, 99, 600).round(1)


def fitted(values, kind=STEP % 2, **keys):
    return load_dataset(Data(label="kind", **keys), pd.DataFrame({"c": values, "kind": kind})).input_format


def encoded(cells, input_format):
    return encoded_matrix([{"c": cell} for cell in cells], input_format)


@pytest.mark.parametrize(
    ("trained", "given"), [("{}", "45%"), ("{}%", "45"), ("{}%", 0.45), ("${}", "45 €"), ("{} EUR", "45%")]
)
def test_another_unit_is_an_error(trained, given):
    with pytest.raises(InputError, match="unit"):
        encoded([given], fitted(list(map(trained.format, AMOUNTS))))


def test_a_currency_may_be_spelled_otherwise_and_several_are_told_apart():
    assert encoded(["45 €", "EUR 45", 45], fitted([f"€{amount}" for amount in AMOUNTS])).tolist() == [[45]] * 3
    several = fitted([f"{amount} {['EUR', 'JPY'][row % 2]}" for row, amount in enumerate(AMOUNTS)])
    in_euros, in_yen = encoded(["45 EUR", "45 JPY"], several).tolist()
    assert in_euros != in_yen


def test_dots_that_may_be_thousands_marks_are_asked_about():
    prices = [f"{int(amount * 20):,} €".replace(",", ".") for amount in AMOUNTS]
    with pytest.raises(InputError, match=r"data\.decimal"):
        fitted(prices)
    assert encoded(["1.250 €"], fitted(prices, decimal=",")).tolist() == [[1250]]


def test_a_bound_is_kept_and_many_unreadable_cells_are_refused():
    readings = fitted(["<5" if amount < 25 else str(amount) for amount in AMOUNTS])
    assert encoded(["<5", "> 95", "≤1"], readings)[:, 0].tolist() == [5, 95, 1]
    with pytest.raises(InputError, match="'~80'"):
        encoded_matrix(pd.DataFrame({"c": ["~80", "70", "60"] * 20}), readings)


def test_the_gap_between_dates_outlasts_the_training_days():
    opened = pd.Timestamp("2024-01-01") + pd.to_timedelta(RNG.integers(200, size=600), "D")
    frame = pd.DataFrame({"opened": opened, "due": opened + pd.to_timedelta(STEP % 40, "D"), "kind": STEP % 2})
    dataset = load_dataset(Data(label="kind"), frame)
    later = frame.assign(opened=frame.opened + pd.Timedelta(days=700), due=frame.due + pd.Timedelta(days=700))
    ((_, of_due),) = dataset.input_format.places()["due"]
    gaps = encoded_matrix(later, dataset.input_format)[:, of_due.start]
    np.testing.assert_array_equal(gaps, matrix(dataset)[:, of_due.start])
    assert np.ptp(gaps - STEP % 40) == 0


def test_a_spreadsheets_serial_numbers_are_dates():
    days = fitted(pd.date_range("2024-01-01", periods=600))
    np.testing.assert_array_equal(encoded([45366, "45366"], days), encoded(["2024-03-15"] * 2, days))


def test_a_file_that_shows_both_orders_of_day_and_month_is_refused():
    days = pd.date_range("2024-01-01", periods=600)
    mixed = [*days[:300].strftime("%d/%m/%Y"), *days[300:].strftime("%m/%d/%Y")]
    with pytest.raises(InputError, match=r"day first in row 12 .* month first in row 300"):
        fitted(mixed)
    pd.DataFrame({"c": mixed}).to_json("mixed.jsonl", orient="records", lines=True)
    with pytest.raises(InputError, match="could be either"):
        encoded_matrix("mixed.jsonl", fitted(days.strftime("%d/%m/%Y")))


def readings(input_format):
    return [column.kind for column in input_format.columns]


def test_a_column_is_read_in_the_ways_that_validation_rows_call_for():
    def word():
        return "".join(RNG.choice(list("abcdefghik"), 7))

    kind = STEP % 6
    names = [f"{word()}, brass" if row % 5 == 0 else f"brass {word()}" for row in STEP]
    assert "text" in readings(fitted(names))
    assert readings(fitted([word() if row % 4 == 0 else f"town {row % 9}" for row in STEP])) == ["category", "text"]
    assert readings(fitted([f"town {row % 9}" for row in STEP])) == ["category"]

    codes = RNG.integers(100, 160, 600)
    assert readings(fitted(codes, RNG.integers(6, size=160)[codes])) == ["number", "category"]
    assert readings(fitted(codes, codes // 10)) == ["number"]

    frame = pd.DataFrame({"size": AMOUNTS, "kind": kind})
    telling = frame.assign(part=[f"{['XK', 'QT', 'ZR'][row % 3]}-{row}" for row in STEP])
    assert readings(load_dataset(Data(label="kind"), telling).input_format) == ["number", "text"]
    serial = frame.sort_values("kind").assign(part=[f"T-{row}" for row in STEP])
    assert readings(load_dataset(Data(label="kind"), serial).input_format) == ["number"]


def test_a_leaked_label_is_not_shipped_until_its_column_is_named(search_here):
    frame = table(rows=100)
    frame["closed_by"] = np.where(STEP % 41 == 0, "desk 0", frame.kind.str.replace("class", "desk"))
    run = search_here(quick_space(data={"label": "kind"}), data=frame)
    assert run.verdict.ship == "nothing"
    assert "'closed_by'" in run.verdict.sentence
    named = search_here(quick_space(data={"label": "kind", "columns": {"closed_by": "category"}}), data=frame)
    assert named.verdict.ship != "nothing"
    assert named.trainings == run.trainings
