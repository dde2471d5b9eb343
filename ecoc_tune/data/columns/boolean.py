"""A column of yes and no, however they are spelled. It is encoded as the numbers 1 and 0."""

from typing import ClassVar, Literal

import numpy as np

from ecoc_tune.data.cells import Cells, Decimal
from ecoc_tune.data.columns.column import STRAY_SHARE
from ecoc_tune.data.columns.number import Number, rough_numbers
from ecoc_tune.data.numerals import MISSING, numbers_in
from ecoc_tune.data.values import meaning
from ecoc_tune.spec.schema import ColumnKind

TRUTHS = dict.fromkeys(["true", "t", "yes", "y", "1"], 1) | dict.fromkeys(["false", "f", "no", "n", "0"], 0)

_MOST_OTHER_WORDS = 3


class Boolean(Number):
    shown_as: ClassVar[ColumnKind] = "boolean"

    kind: Literal["boolean"] = "boolean"  # type: ignore[assignment]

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
        truths = np.array([TRUTHS.get(meaning(text.lower()), np.nan) for text in texts])[codes]
        return np.where(is_word, truths, numbers), is_word & np.isnan(truths)
