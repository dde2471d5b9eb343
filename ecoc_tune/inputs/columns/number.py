"""Columns of numbers, and of yes and no."""

import functools
import re
from collections import Counter
from typing import Any, Self, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ecoc_tune.errors import InputError, some_of
from ecoc_tune.inputs.blocks import MOST_ONE_HOT_LEVELS, Slot
from ecoc_tune.inputs.columns.column import STRAY_SHARE, Spelled, report_unreadable, share
from ecoc_tune.inputs.numerals import (
    MISSING,
    OTHER_MARK,
    Evidence,
    are_one_unit,
    is_numeral,
    is_numeric,
    mark_evidence,
    numbers_in,
    plain_numbers,
    unit_of,
)
from ecoc_tune.inputs.table import Cells, Decimal, ReadOptions, Table
from ecoc_tune.inputs.values import canonical

MANY_VALUES = 20

_LARGEST = float(np.finfo(np.float32).max)
_CODE_WORDS = {"id", "code", "zip", "zipcode", "postcode", "postalcode", "plz"}
_LONG_CODE = 1e10
_MOST_WORDS_AMONG_NUMBERS = 0.1
_MOST_BLANK_WORDS = 3
_SPREADS_THAT_FLOAT32_HOLDS = 10_000
_MARK_OF_SEPARATOR: dict[str, Decimal] = {",": ".", ";": ","}
_MARK_ADVICE = 'Set data.decimal (for a model, --decimal) to "." or ",".'
TRUTHS = dict.fromkeys(["true", "t", "yes", "y", "1"], 1) | dict.fromkeys(["false", "f", "no", "n", "0"], 0)

_MOST_OTHER_WORDS = 3


class Number(Spelled):
    shown_as = "number"

    kind: str = "number"
    mean: float
    scale: float
    has_gaps: bool
    robust: tuple[float, float] | None = None
    offset: float = 0.0  # subtracted first, where float32 could not tell the values apart
    decimal: Decimal | None = None
    blanks: list[str] = []  # the column's own words for an empty cell
    # Those of the training rows: "%", currencies, or "" for bare numbers. Where they are not known, it is empty.
    units: list[str] = []

    @classmethod
    def recognises(cls, cells: Cells) -> str | None:
        found = rough_numbers(cells)
        if found is None:
            return None
        numbers, is_word = found
        numbers = numbers[~np.isnan(numbers)]
        if _are_repeated_codes(cells, numbers):
            return None
        words = int(is_word.sum())
        if words == 0:
            return "numbers"
        if words > max(1, STRAY_SHARE * len(cells.values)):
            are_blanks = len(set(cells.texts[is_word])) <= _MOST_BLANK_WORDS
            most_words = len(numbers) if are_blanks else _MOST_WORDS_AMONG_NUMBERS * (len(numbers) + words)
            if words > most_words or len(np.unique(numbers)) <= MANY_VALUES:
                return None
        return f"numbers, but for {words:,} cells that count as empty"

    @classmethod
    def fit(cls, cells: Cells, train: np.ndarray) -> Self | None:
        mark = decimal_mark(cells)
        numbers, is_word = cls._read(cells, mark)
        words = Counter(cells.texts[is_word] if is_word.any() else []).most_common(_MOST_BLANK_WORDS)
        blanks = [word for word, count in words if count > max(1, STRAY_SHARE * len(is_word))]
        if is_word.any():
            report_unreadable(cells, is_word & ~np.isin(cells.texts, np.array(blanks, object)), "a number", "1234.5")
            cells.warn_once(
                "blanks", np.isin(cells.texts, np.array(blanks, object)), "is not a number, so it counts as empty."
            )
        units = _training_units(cells, numbers)
        numbers = numbers[train]
        known = numbers[~np.isnan(numbers)]
        if len(known) == 0:
            return None
        is_far = abs(known.mean()) > _SPREADS_THAT_FLOAT32_HOLDS * known.std() and known.max() > known.min()
        offset = float(np.median(known)) if is_far else 0.0
        slot = Slot.of_numbers(numbers - offset)
        return cls(
            name=cells.name,
            mean=slot.mean,
            scale=slot.scale,
            has_gaps=slot.has_gaps,
            robust=slot.robust,
            offset=offset,
            decimal=mark,
            blanks=blanks,
            units=units,
        )

    def encode(self, cells: Cells) -> np.ndarray:
        if self.decimal is None and cells.is_text:
            _refuse_doubtful_commas(cells)
        numbers, is_word = self._read(cells, self.decimal)
        if self.blanks and cells.is_text:
            is_blank = np.isin(cells.texts, np.array(self.blanks, object))
            numbers[is_blank] = np.nan
            is_word &= ~is_blank
        report_unreadable(cells, is_word, "a number", "1234.5")

        places = self._places_of_units(cells, numbers)
        return np.column_stack([numbers - self.offset, places] if len(self.units) > 1 else [numbers - self.offset])

    def slots(self) -> list[Slot]:
        """Amounts in several currencies are followed by the currency."""
        number = Slot(self.mean, self.scale, self.has_gaps, robust=self.robust)
        return [number, Slot(levels=len(self.units))] if len(self.units) > 1 else [number]

    @property
    def spelling(self) -> str | None:
        return self.decimal

    def spelling_in(self, options: ReadOptions) -> str | None:
        return options.decimal

    def spelling_for_separator(self, separator: str, doubtful_cell: str) -> str | None:
        """Programs also write 1.234 between semicolons, so a column of small numbers is not read as thousands."""
        mark = _MARK_OF_SEPARATOR.get(separator)
        is_in_thousands = abs(self.offset + self.mean) >= 1000
        return mark if mark and (mark in doubtful_cell or is_in_thousands) else None

    def evidence_in(self, cells: Cells) -> Evidence:
        return mark_evidence(cells.values)

    def with_spelling(self, spelling: Any) -> Self:
        return self.model_copy(update={"decimal": spelling})

    def describe_spelling(self, spelling: str | None) -> str:
        return "with a decimal comma" if spelling == "," else "with a decimal point"

    def _places_of_units(self, cells: Cells, numbers: np.ndarray) -> np.ndarray:
        """Returns [m] places among `units`, or -1. It refuses a unit that would change what a number means."""
        places = np.full(len(numbers), -1)
        for unit, rows in _rows_of_units(cells, numbers).items() if self.units else []:
            matching = [place for place, known in enumerate(self.units) if are_one_unit(unit, known)]
            places[rows] = matching[0] if matching else -1
            # A currency's sign may be left out, or be added where training had none. Its place is then unknown.
            is_harmless = "%" not in (unit, *self.units) and (unit == "" or self.units == [""])
            if not matching and not is_harmless and numbers[rows].any():
                trained = f"are in {some_of(self.units)}" if any(self.units) else "have none"
                has = f"has the unit {unit}" if unit else "has no unit"
                raise InputError(
                    f"{cells.quoted(rows[numbers[rows] != 0][0])} {has}, but the training rows {trained}. "
                    "Write it as they do."
                )
        return places

    @classmethod
    def _read(cls, cells: Cells, mark: Decimal | None) -> tuple[np.ndarray, np.ndarray]:
        """Returns [m] the numbers, with NaN elsewhere, and [m] which cells are neither numbers nor empty."""
        numbers, is_word = numbers_in(cells.values, mark)
        if is_word.any() and cells.is_text:
            other_mark = OTHER_MARK[mark or "."]
            is_other = is_word.copy()
            numbers[is_other], is_word[is_other] = numbers_in(cells.values.filter(is_other), other_mark)
            cells.warn_once(
                "other mark",
                is_other & ~is_word,
                f"can only be read with the decimal mark {other_mark!r}, unlike the training rows. "
                f"If that holds for the whole column, set data.decimal (for a model, --decimal) to {other_mark!r}.",
            )
        is_word |= np.abs(numbers) > _LARGEST
        return np.where(is_word, np.nan, numbers), is_word


def _rows_of_units(cells: Cells, numbers: np.ndarray) -> dict[str, np.ndarray]:
    """Returns the rows of the numbers that have each unit."""
    rows = np.flatnonzero(~np.isnan(numbers))
    if not cells.is_text or not pc.any(pc.match_substring_regex(cells.values, r"[^\d.,\s+eE-]")).as_py():
        return {"": rows}
    codes, texts = cells.distinct
    units = np.array([unit_of(text) for text in texts], object)[codes[rows]]
    return {unit: rows[units == unit] for unit in dict.fromkeys(units)}


def _training_units(cells: Cells, numbers: np.ndarray) -> list[str]:
    """Zero is the same in any unit."""
    by_unit = {
        unit: rows for unit, rows in _rows_of_units(cells, np.where(numbers == 0, np.nan, numbers)).items() if len(rows)
    }
    if "%" in by_unit and len(by_unit) > 1:
        other = next(rows[0] for unit, rows in by_unit.items() if unit != "%")
        raise InputError(
            f"{cells.quoted(other)} has no per cent sign, unlike {cells.row_names(by_unit['%'][:1])}. "
            "Write them all with it or all without, or read the column as a category with data.columns."
        )
    units: list[str] = []
    for unit in by_unit:
        if unit and not any(are_one_unit(unit, known) for known in units):
            units.append(unit)
    return units or [""]


@functools.lru_cache(maxsize=1)  # several kinds ask in turn
def rough_numbers(cells: Cells) -> tuple[np.ndarray, np.ndarray] | None:
    """Returns what `numbers_in` does, if the column is mostly numbers. A doubtful mark is no error yet."""
    if cells.is_categorical or not (cells.is_text or is_numeric(cells.values.type)):
        return None
    may_be_words = cells.is_text and plain_numbers(cells.values) is None
    if may_be_words and share(not is_numeral(text) for text in cells.sample[::5] if text.lower() not in MISSING) > 0.6:
        return None
    mark = cells.source.decimal or _evidence(cells).majority
    numbers, is_word = numbers_in(cells.values, cast(Decimal | None, mark))
    if not np.isfinite(numbers).any():
        return None
    return np.where(np.isinf(numbers), np.nan, numbers), is_word


@functools.lru_cache(maxsize=1)
def _evidence(cells: Cells) -> Evidence:
    return mark_evidence(cells.values)


def forget_last_column() -> None:
    """The caches would keep its whole table in memory."""
    rough_numbers.cache_clear()
    _evidence.cache_clear()


def decimal_mark(cells: Cells) -> Decimal | None:
    """Returns the mark of a column to train on. Its own cells decide, and the rest of the table only if they cannot."""
    source = cells.source
    if source.decimal:
        return source.decimal
    evidence = _evidence(cells)
    if evidence.majority or not evidence.doubtful:
        return cast(Decimal | None, evidence.majority)
    has_point = "," not in evidence.doubtful
    # Beside 950, 1.250 may well be in thousands. Money seldom has three decimals.
    may_be_thousands = has_point and any(re.fullmatch(r"[^\d.]*[1-9]\d{0,2}[^\d.]*", text) for text in cells.sample)
    if may_be_thousands and unit_of(evidence.doubtful.strip()) not in ("", "%"):
        raise _doubtful_mark_error(cells, evidence.doubtful)
    if has_point and source.separator == "," and not may_be_thousands:
        return "."
    if mark := _mark_of_table(cells.table):
        return mark
    if has_point and source.separator != ";" and not may_be_thousands:
        return "."
    raise _doubtful_mark_error(cells, evidence.doubtful)


def _mark_of_table(table: Table) -> Decimal | None:
    """Returns the mark that its first columns of numbers agree on, if they do."""
    marks: list[str] = []
    for cells in map(table.cells, table.columns):
        if cells.is_text and all(map(is_numeral, cells.sample[::10])):
            marks += filter(None, [mark_evidence(pa.array(cells.sample, pa.string())).majority])
        elif table.source.separator and not cells.is_array and pa.types.is_floating(cells.values.type):
            marks.append(".")
        if len(marks) == MANY_VALUES:
            break
    return cast(Decimal, marks[0]) if len(set(marks)) == 1 else None


def _refuse_doubtful_commas(cells: Cells) -> None:
    with_commas = cells.values.filter(pc.match_substring(cells.values, ","))
    if doubtful := mark_evidence(with_commas).doubtful:
        raise _doubtful_mark_error(cells, doubtful)


def _doubtful_mark_error(cells: Cells, doubtful: str) -> InputError:
    row = pc.index(cells.values, doubtful).as_py()
    return InputError(f"{cells.quoted(row)} could hold a decimal mark or a thousands mark. {_MARK_ADVICE}")


def _are_repeated_codes(cells: Cells, numbers: np.ndarray) -> bool:
    """Whole numbers that name things, such as postcodes or the ids of a few shops."""
    is_named = cells.name_words[-1] in _CODE_WORDS
    if not (is_named or numbers.min() >= _LONG_CODE) or (numbers % 1).any():
        return False
    rows_for_each = len(numbers) / cells.different_values
    if is_named or numbers.min() > 2**63 / 4:  # too long even for nanoseconds since 1970
        return rows_for_each > 2
    return rows_for_each >= 5 and cells.different_values <= MOST_ONE_HOT_LEVELS


class Boolean(Number):
    """Yes and no, however they are spelled, as the numbers 1 and 0."""

    shown_as = "boolean"

    kind: str = "boolean"

    @classmethod
    def recognises(cls, cells: Cells) -> str | None:
        if cells.is_text:
            other_words = {text.lower() for text in cells.sample} - MISSING - TRUTHS.keys()
            if cells.is_categorical or len(other_words) > _MOST_OTHER_WORDS:
                return None
            numbers, is_word = cls._read(cells, None)
        elif found := rough_numbers(cells):
            numbers, is_word = found
        else:
            return None
        is_binary = np.unique(numbers[~np.isnan(numbers)]).tolist() == [0, 1]
        return "yes or no" if is_binary and is_word.mean() <= STRAY_SHARE else None

    @classmethod
    def _read(cls, cells: Cells, mark: Decimal | None) -> tuple[np.ndarray, np.ndarray]:
        numbers, is_word = numbers_in(cells.values, mark)
        is_word |= np.abs(numbers) > np.finfo(np.float32).max
        if not is_word.any():
            return numbers, is_word
        codes, texts = cells.distinct
        truths = np.array([TRUTHS.get(canonical(text.lower()), np.nan) for text in texts])[codes]
        return np.where(is_word, truths, numbers), is_word & np.isnan(truths)
