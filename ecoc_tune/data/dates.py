"""Dates and times as people write them, as seconds since 1970. One with a time zone is taken in UTC."""

import re
import warnings

import numpy as np
import pyarrow as pa

from ecoc_tune.data.cells import Cells
from ecoc_tune.data.numerals import MISSING, is_numeric, numbers_in, plain_numbers

# What may follow a date. Without this bound, the parser would find dates in sentences and codes.
_CLOCK = r"\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)?(?:\s*[ap]\.?m\.?)?(?:\s*(?:z|utc|gmt)?(?:[+-]\d\d:?(?:\d\d)?)?)"
_TIME = rf"(?:(?:t|,?\s+(?:at\s+)?){_CLOCK})?"
_YEAR = r"(?:1[6-9]|2[0-2])\d\d"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\.?"
_DAY, _WEEKDAY = r"\d{1,2}(?:st|nd|rd|th|\.)?", r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\s+)?"
_EITHER_ORDER = re.compile(
    rf"(\d\d?)(?:([/-])|\.(?=\d\d?\.\d{{4}})|(?<=\d\d)\.(?=\d\d))\s?(\d\d?)[/.-]\s?({_YEAR}|\d\d)({_TIME})", re.I
)
_YEAR_FIRST = re.compile(rf"({_YEAR})(?:[/.年-](\d\d?)[/.月-](\d\d?)日?|-(\d\d))({_TIME})", re.I)
_NAMED_MONTH = re.compile(
    rf"{_WEEKDAY}(?:(?:{_DAY}[\s/-]*{_MONTH}|{_MONTH}\s*{_DAY})[,\s/-]+(?:{_YEAR}|\d\d)|{_MONTH}[\s-]{_YEAR}){_TIME}"
    rf"|{_WEEKDAY}{_MONTH}\s+{_DAY}\s{_CLOCK}\s{_YEAR}",
    re.I,
)
_CLOCK_ALONE = re.compile(_CLOCK, re.I)
_EPOCH_SECONDS = (6.3e8, 2.3e9)  # the years 1990 to 2042
_DAY_NUMBERS = (19000101, 21001231)


def looks_like_a_moment(text: str) -> bool:
    return any(shape.fullmatch(text) for shape in (_YEAR_FIRST, _EITHER_ORDER, _NAMED_MONTH, _CLOCK_ALONE))


def is_temporal(kind: pa.DataType) -> bool:
    return pa.types.is_temporal(kind) and not pa.types.is_duration(kind)


def shown_order(cells: Cells) -> tuple[bool | None, int | None]:
    """Whether the day comes before the month, where the column shows it; or else a row that allows both."""
    if not cells.is_text:
        return None, None
    codes, texts = cells.distinct
    found = {code: parts for code, text in enumerate(texts) if (parts := _EITHER_ORDER.fullmatch(text))}
    if not found:
        return None, None
    first, second = np.array([(int(parts[1]), int(parts[3])) for parts in found.values()]).T
    if lead := int((first > 12).sum() - (second > 12).sum()):
        return lead > 0, None
    if not any(parts[2] for parts in found.values()):  # with full stops, the day is always first
        return True, None
    return None, int((codes == list(found)[(first != second).argmax()]).argmax()) if (first != second).any() else None


def seconds_in(cells: Cells, *, day_first: bool) -> tuple[np.ndarray, np.ndarray]:
    """[m] the seconds, NaN elsewhere; and [m] which cells are neither moments nor empty."""
    values = cells.values
    if pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
        seconds = (np.asarray(values).astype("datetime64[us]") - np.datetime64(0, "s")) / np.timedelta64(1, "s")
        return seconds, np.zeros(len(seconds), bool)
    if (numbers := plain_numbers(values) if cells.is_text else values) is not None and is_numeric(numbers.type):
        counts, _ = numbers_in(numbers, None)
        seconds = counted_seconds(counts)
        return seconds, np.isnan(seconds) & ~np.isnan(counts)
    codes, texts = cells.distinct
    seconds = _parsed([_unambiguous(text, day_first) for text in texts])
    unread = np.flatnonzero(np.isnan(seconds))
    seconds[unread] = counted_seconds(numbers_in(pa.array([texts[at] for at in unread], pa.string()), ".")[0])
    is_stray = np.isnan(seconds) & np.array([text.lower() not in MISSING for text in texts])
    return seconds[codes], is_stray[codes]


def counted_seconds(numbers: np.ndarray) -> np.ndarray:
    """From seconds, or thousandths and so on, since 1970; or from days written as 20240131."""
    seconds = np.full(len(numbers), np.nan)
    for unit in (1, 1e3, 1e6, 1e9):
        fits = (numbers > _EPOCH_SECONDS[0] * unit) & (numbers < _EPOCH_SECONDS[1] * unit)
        seconds[fits] = numbers[fits] / unit
    if (is_day := (numbers >= _DAY_NUMBERS[0]) & (numbers <= _DAY_NUMBERS[1]) & (numbers == np.floor(numbers))).any():
        days, places = np.unique(numbers[is_day].astype(int), return_inverse=True)
        seconds[is_day] = _parsed([f"{day // 10000}-{day // 100 % 100:02}-{day % 100:02}" for day in days])[places]
    return seconds


def _unambiguous(text: str, day_first: bool) -> str:
    text = " ".join(text.split())
    if parts := _YEAR_FIRST.fullmatch(text):
        return f"{parts[1]}-{parts[2] or parts[4]:0>2}-{parts[3] or 1:0>2}{parts[5]}"
    if parts := _EITHER_ORDER.fullmatch(text):
        day, month = (parts[1], parts[3]) if day_first else (parts[3], parts[1])
        year = parts[4] if len(parts[4]) == 4 else ("19" if parts[4] >= "69" else "20") + parts[4]
        return f"{year}-{month:0>2}-{day:0>2}{parts[5]}" if int(month) <= 12 else ""
    return f"1970-01-01 {text}" if _CLOCK_ALONE.fullmatch(text) else text if _NAMED_MONTH.fullmatch(text) else ""


def _parsed(texts: list[str]) -> np.ndarray:
    import pandas as pd

    seconds, spelled = np.full(len(texts), np.nan), np.array(texts, object)
    for style in ("ISO8601", "mixed"):  # the second is a hundred times slower
        if (todo := np.isnan(seconds) & (spelled != "")).any():
            with warnings.catch_warnings(action="ignore"):
                moments = pd.to_datetime(spelled[todo], format=style, errors="coerce", utc=True)
            seconds[todo] = (moments - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(seconds=1)
    return seconds
