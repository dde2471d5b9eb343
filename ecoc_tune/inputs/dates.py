"""Dates and times as people write them. Each cell is read alone, as seconds since 1970 on the clock that it shows."""

import calendar
import datetime
import functools
import re
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ecoc_tune.inputs.numerals import MISSING, Evidence, is_numeric, numbers_in, plain_numbers
from ecoc_tune.inputs.table import Cells

DAY_FIRST = "day first"
MONTH_FIRST = "month first"
DAY = 86_400
HOUR = 3600

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
# Names that stand for several zones, such as CST and IST, are read as times without an offset.
_HOURS_OF_ZONE = {
    **{"Z": 0, "UT": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "BST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3},
    **{"MSK": 3, "SGT": 8, "HKT": 8, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13},
    **{"EDT": -4, "EST": -5, "CDT": -5, "MDT": -6, "MST": -7, "PDT": -7, "PST": -8, "AKDT": -8, "AKST": -9, "HST": -10},
}

# These shapes bound what counts as a date. A general parser would also find dates in sentences and codes.
_ZONE_NAME = r"(?:z|utc|gmt|(?-i:[A-Z]{1,4}T|MSK|[A-Z][a-z]+(?:/[A-Za-z_-]+)+))"
_CLOCK = (
    r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?(?:\s*(?P<half>[ap])\.?m\.?)?"
    rf"\s*(?P<zone>{_ZONE_NAME})?(?:\s*(?P<sign>[+-])(?P<zone_hours>\d\d?):?(?P<zone_minutes>\d\d)?)?"
    rf"(?P<remark>\s*[(\[]?{_ZONE_NAME}[)\]]?)?"
)
_TIME = rf"(?:(?:t|,?\s+(?:at\s+)?){_CLOCK})?"
_LONG_YEAR = r"(?P<year>(?:1[6-9]|2[0-2])\d\d)"
_YEAR = r"(?P<year>(?:1[6-9]|2[0-2])\d\d|\d\d)"
_MONTH = rf"(?P<month>{'|'.join(_MONTHS)})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\.?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\s+)?"
_DOT_IN_A_DATE = r"\.(?=\d\d?\.\d{4})|(?<=\d\d)\.(?=\d\d)"  # 1.2.24 is more likely a version
_SHAPES = [
    re.compile(shape, re.I)
    for shape in (
        rf"{_LONG_YEAR}[/.年-](?P<month>\d\d?)[/.月-](?P<day>\d\d?)日?{_TIME}",
        rf"(?P<first>\d\d?)(?:[/-]|(?P<dot>{_DOT_IN_A_DATE}))\s?(?P<next>\d\d?)[/.-]\s?{_YEAR}{_TIME}",
        rf"{_LONG_YEAR}-(?P<month>\d\d){_TIME}",
        rf"{_WEEKDAY}{_DAY}[\s/-]*{_MONTH}[,\s/-]+{_YEAR}{_TIME}",
        rf"{_WEEKDAY}{_MONTH}\s*{_DAY}[,\s/-]+{_YEAR}{_TIME}",
        rf"{_WEEKDAY}{_MONTH}[\s-]{_LONG_YEAR}{_TIME}",
        rf"{_WEEKDAY}{_MONTH}\s+{_DAY}\s{_CLOCK}\s{_LONG_YEAR}",
        rf"{_LONG_YEAR}-?q(?P<quarter>[1-4])",
        _CLOCK,
    )
]
_LONGEST_TEXT = 100
_EPOCH_SECONDS = (6.3e8, 2.3e9)  # the years 1990 to 2042
_DAY_NUMBERS = (19000101, 21001231)
_LATEST_SHORT_YEAR = 2049
_EPOCH_DAY = datetime.date(1970, 1, 1).toordinal()

Parts = dict[str, str | None]


@dataclass(frozen=True)
class DateFormat:
    day_first: bool | None  # None if it is not known
    dots_follow_order: bool  # otherwise the day comes first in 03.04.2024, as it does wherever people write so
    years: tuple[int, int]  # a year of two digits takes the century that brings it nearest to these


@dataclass(frozen=True)
class Times:
    """Each field is [m]."""

    seconds: np.ndarray  # on the clock that the cell shows; NaN if the cell is empty or stray
    offsets: np.ndarray  # the seconds that this clock is ahead of UTC; NaN if the cell does not say
    is_stray: np.ndarray
    has_other_order: np.ndarray  # only the other order of day and month gives a date
    is_doubtful: np.ndarray  # both orders do, and the format does not say which to take


class _Time(NamedTuple):
    seconds: float = np.nan
    offset: float = np.nan
    has_other_order: bool = False
    is_doubtful: bool = False


def is_temporal(kind: pa.DataType) -> bool:
    return pa.types.is_temporal(kind) and not pa.types.is_duration(kind) and not pa.types.is_interval(kind)


def parts_of(text: str) -> Parts | None:
    """Returns the named parts of a cell that has the shape of a date or a time."""
    if len(text) > _LONGEST_TEXT:
        return None
    text = " ".join(text.split())
    for shape in _SHAPES:
        if found := shape.fullmatch(text):
            return found.groupdict()
    return None


def is_time_of_day(text: str) -> bool:
    parts = parts_of(text)
    return parts is not None and "year" not in parts and _clock_seconds(parts) is not None


def order_evidence(cells: Cells, dots_follow_order: bool) -> Evidence:
    evidence = Evidence()
    if not cells.is_text:
        return evidence
    candidates = cells.values.filter(pc.match_substring_regex(cells.values, r"^\s*\d\d?[/.-]"))
    first_texts: dict[str, str] = {}
    for text, count in Counter(candidates.to_pylist()).items():
        parts = parts_of(text)
        if not parts or "first" not in parts or _clock_seconds(parts) is None:
            continue
        if parts["dot"] and not dots_follow_order:
            continue
        year = _year(parts, (2000, 2099))
        day_first, month_first = _days_in_both_orders(parts, year)
        if (day_first is None) != (month_first is None):
            order = DAY_FIRST if month_first is None else MONTH_FIRST
            evidence.cells_for[order] += count
            first_texts.setdefault(order, text)
        elif day_first != month_first:
            evidence.doubtful = evidence.doubtful or text
    for order, text in first_texts.items():
        row = pc.index(cells.values, text).as_py()
        evidence.examples[order] = text, functools.partial(cells.source.row_name, int(cells.rows[row]))
    return evidence


def years_shown(every_parts: list[Parts]) -> tuple[int, int]:
    """Returns the first and last year of a column to train on. Years of two digits get the shortest span they can."""
    years = {int(year) for parts in every_parts if (year := parts.get("year"))}
    if long_years := [year for year in years if year >= 100]:
        return min(long_years), max(long_years)
    if not years:
        return 1970, 1970
    short = np.array(sorted(years))
    gaps = np.diff(short, append=short[0] + 100)
    last = _LATEST_SHORT_YEAR - (_LATEST_SHORT_YEAR - int(short[gaps.argmax()])) % 100
    return last - (100 - int(gaps.max())), last


def read_times(cells: Cells, date_format: DateFormat) -> Times:
    values = cells.values
    nowhere = np.zeros(len(values), bool)
    if pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
        instants = _seconds_since_1970(values)
        if getattr(values.type, "tz", None) is None:
            return Times(instants, np.full(len(values), np.nan), nowhere, nowhere, nowhere)
        seconds = _seconds_since_1970(pc.local_timestamp(values))
        return Times(seconds, (seconds - instants).round(), nowhere, nowhere, nowhere)

    numbers = plain_numbers(values) if cells.is_text else values
    if numbers is not None and is_numeric(numbers.type):
        counts, _ = numbers_in(numbers, None)
        seconds, offsets = counted_seconds(counts)
        return Times(seconds, offsets, np.isnan(seconds) & ~np.isnan(counts), nowhere, nowhere)

    codes, texts = cells.distinct
    seconds, offsets, has_other_order, is_doubtful = np.array([_time_of(text, date_format) for text in texts]).T
    unread = np.flatnonzero(np.isnan(seconds))
    counts, _ = numbers_in(pa.array([texts[index] for index in unread], pa.string()), ".")
    seconds[unread], offsets[unread] = counted_seconds(counts)
    is_stray = np.isnan(seconds) & np.array([text.lower() not in MISSING for text in texts])
    return Times(seconds[codes], offsets[codes], is_stray[codes], has_other_order[codes] > 0, is_doubtful[codes] > 0)


def counted_seconds(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns seconds and offsets, from seconds or their fractions since 1970, or from days written as 20240131."""
    seconds = np.full(len(numbers), np.nan)
    for unit in (1, 1e3, 1e6, 1e9):
        fits = (numbers > _EPOCH_SECONDS[0] * unit) & (numbers < _EPOCH_SECONDS[1] * unit)
        seconds[fits] = numbers[fits] / unit
    offsets = np.where(np.isnan(seconds), np.nan, 0.0)

    is_day = (numbers >= _DAY_NUMBERS[0]) & (numbers <= _DAY_NUMBERS[1]) & (numbers == np.floor(numbers))
    written, places = np.unique(numbers[is_day].astype(int), return_inverse=True)
    days = [_day_number(day // 10000, day // 100 % 100, day % 100) for day in written.tolist()]
    seconds[is_day] = np.array(days, np.float64)[places] * DAY
    return seconds, offsets


def on_clock_of(zone: str, instants: np.ndarray) -> np.ndarray:
    """Returns what a clock in the zone shows at these seconds since 1970."""
    whole = np.floor(instants)
    aware = pa.array(whole.astype(np.int64), pa.timestamp("s", zone))
    return _seconds_since_1970(pc.local_timestamp(aware)) + (instants - whole)


def _seconds_since_1970(values: pa.Array) -> np.ndarray:
    return (np.asarray(values).astype("datetime64[us]") - np.datetime64(0, "s")) / np.timedelta64(1, "s")


def _time_of(text: str, date_format: DateFormat) -> _Time:
    parts = parts_of(text)
    clock = None if parts is None else _clock_seconds(parts)
    if parts is None or clock is None:
        return _Time()
    if "year" not in parts:
        return _Time(clock, _offset(parts))

    year = _year(parts, date_format.years)
    if "first" not in parts:
        day = _day_number(year, _month(parts), int(parts.get("day") or 1))
        return _Time() if day is None else _Time(day * DAY + clock, _offset(parts))

    day_first = True if parts["dot"] and not date_format.dots_follow_order else date_format.day_first
    day, other_day = _days_in_both_orders(parts, year)
    if not day_first:
        day, other_day = other_day, day
    if day is not None:
        is_doubtful = day_first is None and other_day not in (None, day)
        return _Time(day * DAY + clock, _offset(parts), is_doubtful=is_doubtful)
    if other_day is not None:
        return _Time(other_day * DAY + clock, _offset(parts), has_other_order=day_first is not None)
    return _Time()


def _year(parts: Parts, years: tuple[int, int]) -> int:
    year = int(parts["year"] or 0)
    if year >= 100:
        return year
    first, last = years
    # In a tie, the years 1969 to 2068 come first, as in C's strptime.
    candidates = sorted(range(1600 + year, 2300, 100), key=lambda candidate: abs(candidate - 2018.5))
    return min(candidates, key=lambda candidate: max(first - candidate, candidate - last, 0))


def _month(parts: Parts) -> int:
    if quarter := parts.get("quarter"):
        return 3 * int(quarter) - 2
    month = (parts["month"] or "").casefold()
    return int(month) if month.isdigit() else _MONTHS.index(month) + 1


def _days_in_both_orders(parts: Parts, year: int) -> tuple[int | None, int | None]:
    """Returns the days since 1970 with the day first, and with the month first."""
    first = int(parts["first"] or 0)
    second = int(parts["next"] or 0)
    return _day_number(year, second, first), _day_number(year, first, second)


def _day_number(year: int, month: int, day: int) -> int | None:
    if not (1 <= month <= 12 and 1 <= day <= calendar.monthrange(year, month)[1]):
        return None
    return datetime.date(year, month, day).toordinal() - _EPOCH_DAY


def _clock_seconds(parts: Parts) -> float | None:
    """Returns the seconds since midnight, or None if no clock shows such a time."""
    hour = int(parts.get("hour") or 0)
    minute = int(parts.get("minute") or 0)
    second = float((parts.get("second") or "0").replace(",", "."))
    half = parts.get("half")
    if half and hour <= 12:
        hour = hour % 12 + (12 if half.lower() == "p" else 0)
    return hour * HOUR + minute * 60 + second if hour < 24 and minute < 60 and second < 60 else None


def _offset(parts: Parts) -> float:
    if parts.get("sign"):
        seconds = int(parts["zone_hours"] or 0) * HOUR + int(parts["zone_minutes"] or 0) * 60
        return -seconds if parts["sign"] == "-" else seconds
    return _HOURS_OF_ZONE.get((parts.get("zone") or "").upper(), np.nan) * HOUR
