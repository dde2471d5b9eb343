"""A column of dates or times, as calendar features."""

from collections.abc import Callable
from typing import Literal, Self

import numpy as np

from ecoc_tune.data.cells import Cells
from ecoc_tune.data.columns.column import Column, Slot, excuse_strays, share
from ecoc_tune.data.columns.identifier import is_counter, names_an_amount, names_an_id
from ecoc_tune.data.columns.number import rough_numbers
from ecoc_tune.data.dates import counted_seconds, is_temporal, looks_like_a_moment, seconds_in, shown_order
from ecoc_tune.data.numerals import MISSING
from ecoc_tune.errors import InputError

_DAY = 86_400
_TIME_WORDS = {"time", "timestamp", "ts", "date", "datetime", "epoch", "at"}


def _month(seconds: np.ndarray) -> np.ndarray:
    return seconds.astype(np.int64).astype("datetime64[s]").astype("datetime64[M]")


# Each with its levels, and the days that the training rows must span for it to say more than the time itself does.
_FEATURES: dict[str, tuple[Callable[[np.ndarray], np.ndarray], int, int]] = {
    "clock_sine": (lambda seconds: np.sin(seconds % _DAY / _DAY * 2 * np.pi), 0, 0),
    "clock_cosine": (lambda seconds: np.cos(seconds % _DAY / _DAY * 2 * np.pi), 0, 0),
    "weekday": (lambda seconds: (seconds // _DAY + 3) % 7, 7, 6),
    "day_of_month": (lambda seconds: seconds // _DAY - _month(seconds).astype("datetime64[D]").astype(int), 0, 56),
    "month": (lambda seconds: _month(seconds).astype(int) % 12, 12, 330),
}


class Date(Column):
    shown_as = "date"

    kind: Literal["date"] = "date"
    day_first: bool | None  # None where no cell had day and month in an order that could be either
    first: float  # seconds since 1970
    last: float
    features: dict[str, Slot]  # "days" since the first, which stop at the last; then some of _FEATURES

    @classmethod
    def recognises(cls, cells: Cells) -> str | None:
        if is_temporal(cells.values.type):
            return "dates or times"
        if found := rough_numbers(cells):
            numbers = found[0][~np.isnan(found[0])]
            if names_an_id(cells) or names_an_amount(cells) or np.isnan(counted_seconds(numbers[:20])).any():
                return None
            if np.isnan(counted_seconds(numbers)).any() or (
                is_counter(numbers) and _TIME_WORDS.isdisjoint(cells.name_words)
            ):
                return None
            return "days, as in 20240131" if numbers[0] < 1e8 else "time since 1970"
        filled = [text for text in cells.sample if text.lower() not in MISSING] if cells.is_text else []
        if share(looks_like_a_moment(" ".join(text.split())) for text in filled) < 0.9:
            return None
        day_first, doubtful = shown_order(cells)
        seconds, is_stray = seconds_in(cells, day_first=bool(day_first))
        if is_stray.sum() > 0.1 * (~np.isnan(seconds)).sum():
            return None
        order = "" if day_first is None else ", day first" if day_first else ", month first"
        return "dates or times" + (order if doubtful is None else ", with day and month in a doubtful order")

    @classmethod
    def fit(cls, cells: Cells, train: np.ndarray) -> Self | None:
        seconds, day_first = read_moments(cells)
        if np.isnan(seconds := seconds[train]).all():
            return None
        known = seconds[~np.isnan(seconds)]
        first, last = known.min(), known.max()
        features = {"days": Slot.of_numbers((seconds - first) / _DAY)}
        for name, (feature, levels, days) in _FEATURES.items():
            if last - first >= days * _DAY and np.ptp(values := feature(known)) > 1e-3:
                features[name] = Slot(levels=levels) if levels else Slot.of_numbers(values)
        return cls(name=cells.name, day_first=day_first, first=first, last=last, features=features)

    def encode(self, cells: Cells) -> np.ndarray:
        day_first, doubtful = shown_order(cells)
        settled = cells.table.source.settled
        if day_first is None:
            day_first = settled.get((cells.name, "day first"), self.day_first)
        if day_first is None and doubtful is not None:
            raise InputError(f"{cells.quoted(doubtful)} could have its day or its month first. Write it as 2024-01-31.")
        settled[cells.name, "day first"] = day_first
        seconds = _seconds(cells, bool(day_first))
        is_known = ~np.isnan(seconds)
        known = seconds[is_known]
        encoded = np.tile([-1 if slot.levels else np.nan for slot in self.features.values()], (len(seconds), 1))
        # No training row says what lies beyond its last day.
        days = (known.clip(self.first, self.last) - self.first) / _DAY
        encoded[is_known] = np.column_stack([days, *(_FEATURES[name][0](known) for name in list(self.features)[1:])])
        return encoded

    def slots(self) -> list[Slot]:
        return list(self.features.values())


def read_moments(cells: Cells) -> tuple[np.ndarray, bool | None]:
    """[m] the seconds of a column to train on, and whether its days come first."""
    day_first, doubtful = shown_order(cells)
    if doubtful is not None:
        is_monthly = all(text.startswith(("1/", "01/", "01-")) for text in cells.sample)
        day_first = is_monthly or cells.table.source.separator == ";"
        cells.warn_once(
            "order",
            lambda: (
                f"{cells.quoted(doubtful)} could have its day or its month first, and no other row tells. "
                f"It is read with the {'day' if day_first else 'month'} first; to be sure, write dates as 2024-01-31."
            ),
        )
    return _seconds(cells, bool(day_first)), day_first


def _seconds(cells: Cells, day_first: bool) -> np.ndarray:
    seconds, is_stray = seconds_in(cells, day_first=day_first)
    excuse_strays(cells, seconds, is_stray, "a date", "2024-01-31 23:59")
    return seconds
