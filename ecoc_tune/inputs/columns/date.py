"""A column of dates or times, as calendar features."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from ecoc_tune.errors import InputError
from ecoc_tune.inputs import dates
from ecoc_tune.inputs.blocks import Slot
from ecoc_tune.inputs.columns.column import Column, Probe, Spelled, report_unreadable, share
from ecoc_tune.inputs.columns.identifier import is_counter, names_an_amount, names_an_id
from ecoc_tune.inputs.columns.number import rough_numbers
from ecoc_tune.inputs.dates import DAY, DAY_FIRST, HOUR, MONTH_FIRST, DateFormat, Times
from ecoc_tune.inputs.numerals import MISSING, Evidence, numbers_in
from ecoc_tune.inputs.table import Cells, ReadOptions, Table

_TIME_WORDS = {
    *("time", "timestamp", "ts", "date", "datetime", "dt", "epoch", "unixtime", "utc", "at", "day", "when"),
    *("created", "updated", "modified", "opened", "closed", "posted", "published", "born", "dob"),
}
_SERIAL_OF_1970 = 25_569  # in spreadsheets, which count days
_ORDER_ADVICE = "Set data.day_first (for a model, --day-first or --month-first), or write dates as 2024-01-31."


def _month(seconds: np.ndarray) -> np.ndarray:
    return seconds.astype(np.int64).astype("datetime64[s]").astype("datetime64[M]")


def _day_of_month(seconds: np.ndarray) -> np.ndarray:
    return seconds // DAY - _month(seconds).astype("datetime64[D]").astype(int)


class _Feature(NamedTuple):
    of: Callable[[np.ndarray], np.ndarray]
    levels: int = 0  # for a category
    fewest_days: int = 0  # that the training rows must span, for it to say more than the time itself does


_FEATURES = {
    "clock_sine": _Feature(lambda seconds: np.sin(seconds % DAY / DAY * 2 * np.pi)),
    "clock_cosine": _Feature(lambda seconds: np.cos(seconds % DAY / DAY * 2 * np.pi)),
    "weekday": _Feature(lambda seconds: (seconds // DAY + 3) % 7, levels=7, fewest_days=6),
    "day_of_month": _Feature(_day_of_month, fewest_days=56),
    "month": _Feature(lambda seconds: _month(seconds).astype(int) % 12, levels=12, fewest_days=330),
}


class Date(Spelled):
    """Times are taken on the local clock, since the hour of the day there is what usually matters."""

    shown_as = "date"

    kind: str = "date"
    day_first: bool | None  # None where no cell had day and month in an order that could be either
    dots_follow_order: bool = False
    zone: str | None = None  # where the training rows name theirs, every time with an offset is moved to it
    offsets: list[float] = []  # of the training rows, in seconds, the commonest first
    first: float  # seconds since 1970
    last: float
    features: dict[str, Slot]  # "days" since the first; then some of _FEATURES
    since: str | None = None  # another column of dates, whose "days" are taken off its own

    @classmethod
    def recognises(cls, cells: Cells) -> str | None:
        if dates.is_temporal(cells.values.type):
            return "dates or times"
        if found := rough_numbers(cells):
            numbers, _ = found
            return _why_numbers_are_dates(cells, numbers[~np.isnan(numbers)])
        filled = [text for text in cells.sample if text.lower() not in MISSING] if cells.is_text else []
        if share(map(dates.parts_of, filled)) < 0.9:
            return None
        date_format, evidence = _format_shown(cells)
        times = dates.read_times(cells, date_format)
        if times.is_stray.sum() > 0.1 * (~np.isnan(times.seconds)).sum():
            return None
        if evidence.majority:
            return f"dates or times, {evidence.majority}"
        return "dates or times, with day and month in a doubtful order" if times.is_doubtful.any() else "dates or times"

    @classmethod
    def fit(cls, cells: Cells, train: np.ndarray) -> Self | None:
        times, date_format = training_times(cells)
        seconds = times.seconds[train]
        known = seconds[~np.isnan(seconds)]
        if len(known) == 0:
            return None
        first = known.min()
        last = known.max()
        features = {"days": Slot.of_numbers((seconds - first) / DAY)}
        for name, feature in _FEATURES.items():
            values = feature.of(known)
            if last - first >= feature.fewest_days * DAY and np.ptp(values) > 1e-3:
                features[name] = Slot(levels=feature.levels) if feature.levels else Slot.of_numbers(values)

        offsets, counts = np.unique(times.offsets[~np.isnan(times.offsets)], return_counts=True)
        is_in_utc = offsets.tolist() == [0]
        return cls(
            name=cells.name,
            day_first=date_format.day_first,
            dots_follow_order=date_format.dots_follow_order,
            zone="UTC" if is_in_utc else getattr(cells.values.type, "tz", None),
            offsets=offsets[np.argsort(-counts, kind="stable")].tolist(),
            first=first,
            last=last,
            features=features,
        )

    def encode(self, cells: Cells) -> np.ndarray:
        times = _checked_times(cells, self.date_format, self._serial_days)
        if times.is_doubtful.any():
            raise InputError(
                f"{cells.quoted(times.is_doubtful.argmax())} could have its day or its month first. {_ORDER_ADVICE}"
            )
        seconds = self._on_training_clock(cells, times)
        is_known = ~np.isnan(seconds)
        known = seconds[is_known]
        days = (known - self.first) / DAY
        calendar = [_FEATURES[name].of(known) for name in self.features if name != "days"]
        empty_row = [-1 if slot.levels else np.nan for slot in self.features.values()]
        encoded = np.tile(empty_row, (len(seconds), 1))
        encoded[is_known] = np.column_stack([days, *calendar])
        return encoded

    def slots(self) -> list[Slot]:
        return list(self.features.values())

    def probes(self) -> list[Probe]:
        """Later dates are ordinary."""
        return [Probe(0, is_bounded=False)]

    @property
    def has_days(self) -> bool:
        """Whether it holds more than times of day."""
        return not 0 <= self.first <= self.last < DAY

    @property
    def _serial_days(self) -> tuple[float, float]:
        """The numbers that are taken for a spreadsheet's days: those within a few decades of the training rows."""
        first, last = (seconds / DAY + _SERIAL_OF_1970 for seconds in (self.first, self.last))
        return (max(first - 10_000, 10_000), last + 10_000) if self.has_days else (0, 0)

    @property
    def date_format(self) -> DateFormat:
        first_year, last_year = (_month(np.array([self.first, self.last])).astype(int) // 12 + 1970).tolist()
        return DateFormat(self.day_first, self.dots_follow_order, (first_year, last_year))

    @property
    def spelling(self) -> str | None:
        return _order(self.day_first)

    def spelling_in(self, options: ReadOptions) -> str | None:
        return _order(options.day_first)

    def spelling_for_separator(self, separator: str, doubtful_cell: str) -> str | None:
        return None

    def evidence_in(self, cells: Cells) -> Evidence:
        return dates.order_evidence(cells, self.dots_follow_order)

    def refuse_mixed_spellings(self, evidence: Evidence, origin: str) -> None:
        refuse_both_orders(evidence, origin, self.name)

    def with_spelling(self, spelling: Any) -> Self:
        return self.model_copy(update={"day_first": spelling == DAY_FIRST, "dots_follow_order": True})

    def describe_spelling(self, spelling: str | None) -> str:
        return f"with the {spelling}"

    def _on_training_clock(self, cells: Cells, times: Times) -> np.ndarray:
        """Returns [m] seconds. Where the training rows come from one time zone, times from another are moved to it."""
        seconds = times.seconds.copy()
        instants = times.seconds - times.offsets
        has_offset = ~np.isnan(instants)
        if self.zone:
            seconds[has_offset] = dates.on_clock_of(self.zone, instants[has_offset])
        elif not self.offsets:
            complaint = "has a time zone, and the training rows had none. It is read as the local time that it shows."
            cells.warn_once("zone", has_offset & (times.offsets != 0), complaint)
        elif np.ptp(self.offsets) <= HOUR:  # one zone, with its summer time
            is_elsewhere = np.abs(times.offsets - self.offsets[0]) > HOUR
            seconds[is_elsewhere] = instants[is_elsewhere] + self.offsets[0]
            complaint = (
                f"is from another time zone than the training rows, and is moved to UTC{self.offsets[0] / HOUR:+g}."
            )
            cells.warn_once("zone", is_elsewhere, complaint)
        return seconds


def training_times(cells: Cells) -> tuple[Times, DateFormat]:
    """Returns the times of a column to train on, and the format that they were read by."""
    date_format, evidence = _format_shown(cells)
    if cells.source.day_first is None:
        refuse_both_orders(evidence, cells.source.origin, cells.name)
        if date_format.day_first is None and evidence.doubtful:
            row = (cells.texts == evidence.doubtful.strip()).argmax()
            raise InputError(
                f"{cells.quoted(row)} could have its day or its month first, and no other row tells. {_ORDER_ADVICE}"
            )
    return _checked_times(cells, date_format), date_format


def refuse_both_orders(evidence: Evidence, origin: str, column: str) -> None:
    """Where some cells show each order, those that allow both cannot be read."""
    if len(+evidence.cells_for) > 1 and evidence.doubtful:
        shown = " and ".join(
            f"the {order} in row {row()} ({text!r})" for order, (text, row) in evidence.examples.items()
        )
        raise InputError(
            f"{origin}: column {column!r} has {shown}, so {evidence.doubtful!r} could be either. {_ORDER_ADVICE}"
        )


def with_gaps_between_dates(columns: list[Column], table: Table, train: np.ndarray) -> list[Column]:
    """The fullest column of dates keeps its days. Each other one gets its distance from that, which outlasts time."""
    dated = [column for column in columns if isinstance(column, Date) and column.has_days]
    if len(dated) < 2:
        return columns
    days = {column.name: column.encode(table.cells(column.name))[train, 0] for column in dated}
    anchor = min(days, key=lambda name: np.isnan(days[name]).sum())

    def related(column: Column) -> Column:
        if not isinstance(column, Date) or column.name not in days or column.name == anchor:
            return column
        features = column.features | {"days": Slot.of_numbers(days[column.name] - days[anchor])}
        return column.model_copy(update={"since": anchor, "features": features})

    return list(map(related, columns))


def relate_dates(columns: list[tuple[Column, slice]], values: np.ndarray) -> None:
    """Turns days into gaps, and stops the others at the training rows' range: no row says what lies beyond it."""
    dated = {column.name: (column, place.start) for column, place in columns if isinstance(column, Date)}
    for column, position in dated.values():
        if column.since:
            values[:, position] -= values[:, dated[column.since][1]]
    for column, position in dated.values():
        if not column.since:
            values[:, position] = values[:, position].clip(0, np.float32((column.last - column.first) / DAY))


def _format_shown(cells: Cells) -> tuple[DateFormat, Evidence]:
    evidence = dates.order_evidence(cells, dots_follow_order=True)
    texts = cells.distinct[1] if cells.is_text else []
    every_parts = [parts for text in texts[:: 1 + len(texts) // 20_000] if (parts := dates.parts_of(text))]
    has_dots = share(parts["dot"] for parts in every_parts if "first" in parts) > 0.5
    day_first = None
    if cells.source.day_first is not None and (evidence.majority or evidence.doubtful):
        day_first = cells.source.day_first
    elif evidence.majority:
        day_first = evidence.majority == DAY_FIRST
    elif has_dots:
        day_first = True
    return DateFormat(day_first, has_dots, dates.years_shown(every_parts)), evidence


def _checked_times(cells: Cells, date_format: DateFormat, serial_days: tuple[float, float] = (0, 0)) -> Times:
    times = dates.read_times(cells, date_format)
    if times.is_stray.any():
        numbers, _ = numbers_in(cells.values, ".")
        is_serial = times.is_stray & (numbers > serial_days[0]) & (numbers < serial_days[1])
        times.seconds[is_serial] = ((numbers[is_serial] - _SERIAL_OF_1970) * DAY).round()
        times = dataclasses.replace(times, is_stray=times.is_stray & ~is_serial)
    report_unreadable(cells, times.is_stray, "a date", "2024-01-31 23:59")
    complaint = f"is a date only with its day and month swapped, so it is read that way. {_ORDER_ADVICE}"
    cells.warn_once("other order", times.has_other_order, complaint)
    return times


def _order(day_first: bool | None) -> str | None:
    if day_first is None:
        return None
    return DAY_FIRST if day_first else MONTH_FIRST


def _why_numbers_are_dates(cells: Cells, numbers: np.ndarray) -> str | None:
    """Size alone says nothing, so a time since 1970 needs a time's name. Few numbers are days by chance."""
    if names_an_id(cells) or names_an_amount(cells):
        return None
    for some in (numbers[:20], numbers):
        seconds, offsets = dates.counted_seconds(some)
        if np.isnan(seconds).any():
            return None
    names_a_time = not _TIME_WORDS.isdisjoint(cells.name_words)
    if not np.isnan(offsets).all():
        return "time since 1970, under a time's name" if names_a_time else None
    is_by_chance = is_counter(numbers) or len(np.unique(numbers)) < 5
    return "days, as in 20240131" if names_a_time or not is_by_chance else None
