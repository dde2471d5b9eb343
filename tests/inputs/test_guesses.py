"""Columns that a guess could lose, and values that could mean one thing in training and another in prediction."""

import numpy as np
import pandas as pd
import pytest

from ecoc_tune.errors import InputError
from ecoc_tune.inputs.columns.category import Category
from ecoc_tune.space.keys import Data
from tests.support import encoded_matrix, load_dataset, matrix, messages

ROWS = 200
RNG = np.random.default_rng(0)
MOMENTS = pd.Timestamp("2025-01-01") + pd.to_timedelta(RNG.integers(0, 300 * 1440, ROWS), "min")
SECONDS = RNG.integers(60, 72 * 3600, ROWS)
SHOPS = RNG.integers(10**18, 9 * 10**18, 6)[np.arange(ROWS) % 6]


def fitted(values, name="c", **keys):
    return load_dataset(Data(label="kind", **keys), pd.DataFrame({name: values, "kind": np.arange(ROWS) % 2}))


def encoded(values, dataset):
    frame = pd.DataFrame({dataset.input_format.columns[0].name: values})
    return encoded_matrix(frame, dataset.input_format)


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("northing", RNG.integers(4_400_000, 4_600_000, ROWS), "number"),
        ("file_bytes", RNG.integers(7 * 10**8, 2 * 10**9, ROWS), "number"),
        ("created_at", RNG.integers(7 * 10**8, 2 * 10**9, ROWS), "date"),
        ("shop_id", SHOPS, "category"),
        ("shop", SHOPS.astype(str), "category"),
        ("opened", MOMENTS.tz_localize("UTC").tz_convert("America/Los_Angeles").strftime("%Y-%m-%d %H:%M %Z"), "date"),
        ("opened", MOMENTS.strftime("%a %b %d %H:%M:%S IST %Y"), "date"),
        ("mood", ["".join(RNG.choice(list("😀😍🎉😢😭💔🚗🏠📦📱"), 4)) for _ in range(ROWS)], "text"),
    ],
)
def test_no_column_is_lost_to_a_guess(name, values, kind):
    assert fitted(values, name).input_format.findings[name].kind == kind


@pytest.mark.parametrize(
    "spelled",
    [
        pd.to_timedelta(SECONDS, "s"),
        pd.to_timedelta(SECONDS, "s").astype(str),
        [f"{s // 3600}:{s // 60 % 60:02}:{s % 60:02}" for s in SECONDS],
        [f"{s // 3600}h {s // 60 % 60}m {s % 60}s" for s in SECONDS],
        [pd.Timedelta(seconds=s).isoformat() for s in SECONDS],
    ],
)
def test_durations_are_seconds_however_they_are_written(spelled):
    np.testing.assert_array_equal(matrix(fitted(spelled))[:, 0], SECONDS)
    np.testing.assert_array_equal(encoded(spelled, fitted(pd.to_timedelta(SECONDS, "s")))[:, 0], SECONDS)


def test_another_unit_of_time_gives_the_same_value_or_an_error():
    minutes = fitted([f"{s // 60} min" for s in SECONDS])
    assert encoded(["90 min", "1.5 h", "90", "1:30:00"], minutes)[:, 0].tolist() == [5400] * 4
    hours_and_minutes = fitted([f"{s // 3600}h {s // 60 % 60}m" for s in SECONDS])
    for cell in ("90", "1:30"):
        with pytest.raises(InputError, match="does not show its unit"):
            encoded([cell], hours_and_minutes)


def test_times_keep_their_local_hour(caplog):
    aware = MOMENTS.tz_localize("UTC").tz_convert("America/Los_Angeles")
    typed = fitted(aware)
    for later in (aware.tz_localize(None), aware.tz_convert("Asia/Tokyo"), aware.astype(str)):
        np.testing.assert_array_equal(encoded(later, typed), matrix(typed))
    offsets = RNG.choice(["-08:00", "+00:00", "+09:00"], ROWS)
    np.testing.assert_array_equal(matrix(fitted(MOMENTS.strftime("%Y-%m-%dT%H:%M") + offsets)), matrix(fitted(MOMENTS)))

    assert not caplog.text
    encoded(aware.tz_convert("UTC"), fitted(aware.astype(str)))
    assert "from another time zone" in caplog.text
    encoded(aware, fitted(MOMENTS))
    assert "the training rows had none" in caplog.text


@pytest.mark.parametrize("style", ["%m/%d/%y", "%d-%b-%y"])
def test_a_short_year_takes_the_century_that_fits(style):
    born = pd.Timestamp("1945-01-01") + pd.to_timedelta(RNG.integers(0, 60 * 365, ROWS), "D")
    dataset = fitted(born)
    np.testing.assert_array_equal(encoded(born.strftime(style), dataset), matrix(dataset))
    np.testing.assert_array_equal(matrix(fitted(born.strftime(style))), matrix(dataset))


@pytest.mark.parametrize(
    ("word", "respelled"),
    [("giriş alıcı", "GİRİŞ ALICI"), ("οδός", "ΟΔΟΣ"), ("café", "CAFE"), ("كتب", "كَتَبَ"), ("שלום", "שָׁלוֹם")],  # noqa: RUF001
)
def test_a_word_is_the_same_in_capitals_and_with_optional_marks(word, respelled):
    for values in (messages(4, 50).text + f" {word}", [word, "other"] * 100, [f"{word}, x", "y, x"] * 100):
        dataset = fitted(values)
        known, unknown = encoded([word, "zzz"], dataset)
        assert (encoded([respelled], dataset) == known).all()
        assert (known != unknown).any()


def test_html_is_read_as_its_text_and_cut_texts_are_named(caplog):
    texts = messages(4, 50).text
    style = ".a { margin: 0; font-family: Arial, serif; }\n" * 300
    mail = f"<html><head><style>{style}</style></head><body><p>" + texts + "</p></body></html>"
    np.testing.assert_array_equal(matrix(fitted(mail)), matrix(fitted(texts)))
    assert "long" not in caplog.text
    load_dataset(Data(label="kind"), {"train": messages(), "test": messages().assign(text="padding " * 1300)})
    assert "only its first 10,000 characters are read" in caplog.text


def test_many_text_columns_share_one_budget_of_terms(monkeypatch):
    monkeypatch.setattr("ecoc_tune.inputs.columns.text._MOST_TERMS", 100)
    frame = pd.DataFrame({f"text {index}": messages(4, 50, seed=index).text for index in range(12)})
    slots = load_dataset(Data(label="kind"), frame.assign(kind=np.arange(ROWS) % 2)).input_format.slots()
    assert sum(slot.levels for slot in slots) == 3 * 2 * 100


def test_with_a_split_by_time_late_categories_are_known_and_late_classes_named_once(caplog):
    frame = pd.DataFrame({"day": MOMENTS.sort_values(), "product": "old", "kind": np.arange(ROWS) % 2})
    frame.loc[145::3, ["product", "kind"]] = "new", 9
    frame.loc[199, "product"] = "only in test rows"
    dataset = load_dataset(Data(label="kind", time="day"), frame)
    assert dataset.input_format.columns[1].levels == ["old", Category.hashes_of("new")]
    assert "first occur in the validation rows: 9" in caplog.text
    assert "are trained on" not in caplog.text
