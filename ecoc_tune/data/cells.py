"""The cells of one column, as text and as numbers."""

import logging
import unicodedata
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from ecoc_tune.data.table_text import Decimal, folded, parse_number
from ecoc_tune.errors import some_of

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Cells:
    name: str
    values: pd.Series  # the index is what messages call a row
    origin: str
    decimal: Decimal

    @cached_property
    def parsed(self) -> tuple[np.ndarray, np.ndarray]:
        """[m] the numbers, and [m] which cells are words."""
        if pd.api.types.is_numeric_dtype(self.values):
            return self.values.to_numpy(np.float64, na_value=np.nan), np.zeros(len(self.values), bool)
        codes, distinct = pd.factorize(self.values)
        read = [v if isinstance(v, int | float) else parse_number(str(v).strip(), self.decimal) for v in distinct]
        read.append(np.nan)  # where factorize points for an empty cell
        return np.array(read, np.float64)[codes], np.array([number is None for number in read])[codes]

    def quoted(self, row: int | np.integer) -> str:
        return f"{self.origin}, row {self.values.index[row]}: {str(self.values.iloc[row])!r} in column {self.name!r}"


def as_text(values: pd.Series) -> np.ndarray:
    """Cells as text, so that 3, 3.0 and "3" are one category wherever they come from. Empty is ""."""

    def text(value: object) -> str:
        whole = isinstance(value, float | np.floating) and float(value).is_integer()
        return unicodedata.normalize("NFC", str(int(value) if whole else value).strip())  # type: ignore[call-overload]

    codes, distinct = pd.factorize(values)
    return np.array([*map(text, distinct), ""], dtype=object)[codes]


def warn_of_respellings(texts: list[str], subject: str) -> None:
    """They stay apart, since `a` and `A` may well be two things. Single letters usually are."""
    counts = Counter(map(folded, texts))
    if alike := [text for text in texts if counts[folded(text)] > 1 and len(text) > 2]:
        log.warning(f"{subject} that differ only in spelling, and are kept apart: {some_of(alike, 6)}.")
