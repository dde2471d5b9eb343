"""A column of numbers."""

import functools
from collections import Counter
from typing import ClassVar, Literal, Self

import numpy as np

from ecoc_tune.data.cells import Cells, Decimal
from ecoc_tune.data.columns.column import STRAY_SHARE, Column, Slot, excuse_strays, share
from ecoc_tune.data.numerals import MISSING, decimal_mark, is_numeral, is_numeric, numbers_in, shown_mark
from ecoc_tune.spec.schema import ColumnKind

MANY_VALUES = 20

_LARGEST = float(np.finfo(np.float32).max)
_CODE_WORDS = {"id", "code", "zip", "zipcode", "postcode", "postalcode", "plz"}
_MOST_WORDS_AMONG_NUMBERS = 0.1
_MOST_BLANK_WORDS = 3
_SPREADS_THAT_FLOAT32_HOLDS = 10_000


class Number(Column):
    shown_as: ClassVar[ColumnKind] = "number"

    kind: Literal["number"] = "number"
    levels: None = None  # readers of an ONNX export's metadata know a number by this
    mean: float
    scale: float
    has_gaps: bool
    robust: tuple[float, float] | None = None
    offset: float = 0.0  # subtracted first, where float32 could not tell the values apart
    decimal: Decimal | None = None
    blanks: list[str] = []  # the column's own words for an empty cell

    @classmethod
    def recognises(cls, cells: Cells) -> str | None:
        if (found := rough_numbers(cells)) is None:
            return None
        numbers, words = found[0][~np.isnan(found[0])], int(found[1].sum())
        if cells.name_words[-1] in _CODE_WORDS and (numbers % 1 == 0).all() and 2 * cells.variety[0] < len(numbers):
            return None
        if words == 0:
            return "numbers"
        if words > max(1, STRAY_SHARE * len(cells.values)):
            has_blank_words = len(set(cells.texts[found[1]])) <= _MOST_BLANK_WORDS
            most = len(numbers) if has_blank_words else _MOST_WORDS_AMONG_NUMBERS * (len(numbers) + words)
            if words > most or len(np.unique(numbers)) <= MANY_VALUES:
                return None
        return f"numbers, but for {words:,} cells that count as empty"

    @classmethod
    def fit(cls, cells: Cells, train: np.ndarray) -> Self | None:
        mark = decimal_mark(cells, None)
        numbers, is_word = cls._read(cells, mark)
        is_word |= np.abs(numbers) > _LARGEST
        excuse_strays(cells, numbers, is_word, "a number", "1234.5")
        numbers = np.where(is_word, np.nan, numbers)[train]
        if len(known := numbers[~np.isnan(numbers)]) == 0:
            return None
        is_far = abs(known.mean()) > _SPREADS_THAT_FLOAT32_HOLDS * known.std() and known.max() > known.min()
        offset = float(np.median(known)) if is_far else 0.0
        slot = Slot.of_numbers(numbers - offset)
        words = Counter(cells.texts[is_word] if is_word.any() else []).most_common(_MOST_BLANK_WORDS)
        return cls(
            name=cells.name,
            mean=slot.mean,
            scale=slot.scale,
            has_gaps=slot.has_gaps,
            robust=slot.robust,
            offset=offset,
            decimal=mark,
            blanks=[word for word, count in words if count > max(1, STRAY_SHARE * len(is_word))],
        )

    def encode(self, cells: Cells) -> np.ndarray:
        numbers, is_word = self._read(cells, decimal_mark(cells, self.decimal))
        if (is_word := is_word | (np.abs(numbers) > _LARGEST)).any():
            numbers = np.where(is_word, np.nan, numbers)
            is_stray = is_word & ~np.isin(cells.texts, np.array(self.blanks, object))
            excuse_strays(cells, numbers, is_stray, "a number", "1234.5")
        return (numbers - self.offset if self.offset else numbers)[:, None]

    def slots(self) -> list[Slot]:
        return [Slot(self.mean, self.scale, self.has_gaps, robust=self.robust)]

    @classmethod
    def _read(cls, cells: Cells, mark: Decimal | None) -> tuple[np.ndarray, np.ndarray]:
        return numbers_in(cells.values, mark)


@functools.lru_cache(maxsize=1)  # several kinds ask in turn
def rough_numbers(cells: Cells) -> tuple[np.ndarray, np.ndarray] | None:
    """Enough to judge the column's kind by, if it is mostly numbers. A doubtful mark is no error yet."""
    mark = cells.table.source.decimal
    if cells.is_categorical or not (cells.is_text or is_numeric(cells.values.type)):
        return None
    if cells.is_text:
        if share(not is_numeral(text) for text in cells.sample[::5] if text.lower() not in MISSING) > 0.6:
            return None
        mark = mark or shown_mark(cells.values)[0]
    numbers, is_word = numbers_in(cells.values, mark)
    return (np.where(np.isinf(numbers), np.nan, numbers), is_word) if np.isfinite(numbers).any() else None
