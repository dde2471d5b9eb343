"""A column of lengths of time, as seconds."""

import re
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ecoc_tune.errors import InputError
from ecoc_tune.inputs.blocks import Slot
from ecoc_tune.inputs.columns.column import STRAY_SHARE, Column, report_unreadable, share
from ecoc_tune.inputs.dates import is_time_of_day
from ecoc_tune.inputs.numerals import MISSING, numbers_in
from ecoc_tune.inputs.table import Cells

_SECONDS_IN = {
    spelling: seconds
    for seconds, spellings in {
        0.001: "ms msec millisecond milliseconds",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86_400: "d day days",
        604_800: "w wk wks week weeks",
    }.items()
    for spelling in spellings.split()
}
# A comma before three digits could be a thousands mark, so such cells are left to the columns of numbers.
_TERM = re.compile(r"(\d+(?:\.\d+|,\d\d?)?)\s*([a-z]+)")
_TERMS = re.compile(rf"(?:{_TERM.pattern}\.?(?:,?\s*|\s+and\s+))+")
_CLOCK = re.compile(r"(?:(?P<days>-?\d+) days?,? \+?)?(?:(?P<h>\d+):)?(?P<m>\d+):(?P<s>[0-5]\d(?:\.\d+)?)")
_ISO = re.compile(r"p(?=\d|t\d)(?:\d+w)?(?:\d+d)?(?:t(?:[\d.]+[hms])+)?")
_LONGEST_TEXT = 80
_LONGEST_SECONDS = 1e15


class Duration(Column):
    shown_as = "number"

    kind: str = "duration"
    seconds: Slot
    unit: str | None  # that of a bare number, where all training cells had the same one
    # Whether the training cells had these spellings, whose unit is otherwise not certain.
    takes_bare_numbers: bool = True
    takes_short_clocks: bool = True  # `1:30` as minutes and seconds

    @classmethod
    def recognises(cls, cells: Cells) -> str | None:
        if pa.types.is_duration(cells.values.type):
            return "durations"
        if not cells.is_text or cells.is_categorical:
            return None
        filled = [text for text in cells.sample if text.lower() not in MISSING]
        if share(_seconds_of(text) is not None for text in filled[:10]) < 0.5:
            return None
        if share(_seconds_of(text) is not None for text in filled) < 0.95 or _units_in(filled) == {"m"}:  # metres
            return None
        durations = (text for text in cells.distinct[1] if _seconds_of(text) is not None)
        return None if share(not is_time_of_day(text) for text in durations) < 0.005 else "durations"

    @classmethod
    def fit(cls, cells: Cells, train: np.ndarray) -> Self | None:
        units = _units_in(cells.sample) if cells.is_text else set()
        unit = min(units) if len({_SECONDS_IN[unit] for unit in units}) == 1 else None
        if any(":" in text for text in cells.sample):
            unit = None
        seconds = _read(cells, unit)[train]
        if np.isnan(seconds).all():
            return None
        is_bare, is_short_clock = _doubtful_cells(cells)
        if unit is None and is_bare.mean() > STRAY_SHARE:
            raise _no_unit_error(cells, is_bare)
        return cls(
            name=cells.name,
            seconds=Slot.of_numbers(seconds),
            unit=unit,
            takes_bare_numbers=unit is not None or bool(is_bare.any()),
            takes_short_clocks=bool(is_short_clock.any()),
        )

    def encode(self, cells: Cells) -> np.ndarray:
        is_bare, is_short_clock = _doubtful_cells(cells)
        is_doubtful = (is_bare & (not self.takes_bare_numbers)) | (is_short_clock & (not self.takes_short_clocks))
        if is_doubtful.any():
            raise _no_unit_error(cells, is_doubtful)
        return _read(cells, self.unit)[:, None]

    def slots(self) -> list[Slot]:
        return [self.seconds]


def _read(cells: Cells, unit: str | None) -> np.ndarray:
    """Returns [m] seconds, with NaN for cells that are empty or cannot be read."""
    numbers, is_word = numbers_in(cells.values, ".")
    if pa.types.is_duration(cells.values.type):
        return numbers
    if unit is None:
        complaint = "is a duration without a unit, so it is read as seconds. To be sure, write it as 90 min or 1:30:00."
        cells.warn_once("unit", np.nan_to_num(numbers) != 0, complaint)
    seconds = numbers * _SECONDS_IN[unit or "s"]
    if is_word.any():
        codes, texts = cells.distinct
        seconds[is_word] = np.array([_seconds_of(text) for text in texts], np.float64)[codes][is_word]
    is_stray = (is_word & np.isnan(seconds)) | (np.abs(seconds) > _LONGEST_SECONDS)
    report_unreadable(cells, is_stray, "a duration", "90 min or 1:30:00")
    return np.where(is_stray, np.nan, seconds)


def _doubtful_cells(cells: Cells) -> tuple[np.ndarray, np.ndarray]:
    """Returns [m] which cells are bare numbers other than zero, and [m] which are such as `1:30`."""
    nowhere = np.zeros(len(cells.values), bool)
    if pa.types.is_duration(cells.values.type):
        return nowhere, nowhere
    is_bare = np.nan_to_num(numbers_in(cells.values, ".")[0]) != 0
    if not cells.is_text:
        return is_bare, nowhere
    return is_bare, np.asarray(pc.fill_null(pc.match_substring_regex(cells.values, r"^\s*\d+:\d\d\s*$"), False))


def _no_unit_error(cells: Cells, is_doubtful: np.ndarray) -> InputError:
    return InputError(f"{cells.quoted(is_doubtful.argmax())} does not show its unit. Write it as 90 min or 1:30:00.")


def _seconds_of(text: str) -> float | None:
    """Reads `1 days 02:03:04`, `26:03:04`, `3:04` (minutes and seconds), `1h 30m` and `PT1H30M`."""
    if len(text) > _LONGEST_TEXT:
        return None
    text = text.lower()
    parts = _CLOCK.fullmatch(text)
    if parts:
        return 86_400 * int(parts["days"] or 0) + 3600 * int(parts["h"] or 0) + 60 * int(parts["m"]) + float(parts["s"])
    if text.startswith("-") and not text.startswith("--"):
        seconds = _seconds_of(text[1:])
        return None if seconds is None else -seconds
    if _ISO.fullmatch(text):
        text = text[1:].replace("t", "")
    if not _TERMS.fullmatch(text):
        return None
    terms = _TERM.findall(text)
    if any(unit not in _SECONDS_IN for _, unit in terms):
        return None
    return sum(float(amount.replace(",", ".")) * _SECONDS_IN[unit] for amount, unit in terms)


def _units_in(texts: list[str]) -> set[str]:
    return {unit for text in texts for _, unit in _TERM.findall(text.lower()) if unit in _SECONDS_IN}
