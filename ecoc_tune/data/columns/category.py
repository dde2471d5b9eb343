"""A column of categories."""

from collections import Counter
from functools import cached_property
from typing import Literal, Self

import numpy as np

from ecoc_tune.data.cells import Cells, folded, meaning, warn_of_respellings
from ecoc_tune.data.columns.boolean import TRUTHS
from ecoc_tune.data.columns.column import MOST_ONE_HOT_LEVELS, Column, Slot
from ecoc_tune.data.numerals import MISSING

_MOST_WITH_LONE_LEVELS = 20_000
_SURPRISING_SHARE, _SURPRISING_ROWS = 0.2, 3  # of new values, beyond those that the training rows foretell


class Category(Column):
    shown_as = "category"

    kind: Literal["category"] = "category"
    levels: list[str]
    expected_new: float  # the share of new values that the training rows foretell
    matches_loosely: bool = True

    @classmethod
    def recognises(cls, cells: Cells) -> str | None:
        return f"{cells.variety[0]:,} different values" if cells.variety[0] > 1 else "a single value"

    @classmethod
    def fit(cls, cells: Cells, train: np.ndarray) -> Self | None:
        # In order of first appearance, so that respelling a category changes nothing.
        codes, texts = cells.distinct
        spelling: dict[str, str] = {}
        counts: Counter[str] = Counter()
        for code, count in Counter(codes[train].tolist()).items():
            counts[spelling.setdefault(_key(texts[code]), texts[code])] += count
        if not any(counts):
            return None
        levels = [level for level in counts if counts[level] > 1 or len(counts) <= _MOST_WITH_LONE_LEVELS]
        if len(levels) <= MOST_ONE_HOT_LEVELS:
            warn_of_respellings(levels, f"Column {cells.name!r} has categories")
        lone = sum(count == 1 for count in counts.values())
        return cls(name=cells.name, levels=levels, expected_new=lone / len(train)) if levels else None

    def encode(self, cells: Cells) -> np.ndarray:
        codes, texts = cells.distinct
        places = np.array([self._place(text) for text in texts])[codes]
        new = np.flatnonzero(places < 0)
        if len(new) >= _SURPRISING_ROWS and len(new) / len(places) > self.expected_new + _SURPRISING_SHARE:
            cells.warn_once(
                "new",
                lambda: (
                    f"{cells.quoted(new[0])} was never seen in training, nor were {len(new) / len(places):.0%} "
                    "of that column's values. They tell the model nothing; check their spelling."
                ),
            )
        return places[:, None]

    def slots(self) -> list[Slot]:
        return [Slot(levels=len(self.levels))]

    def _place(self, text: str) -> int:
        if not self.matches_loosely:
            return self._places.get(_strict_key(text), -1)
        place = self._places.get(_key(text))
        return self._loose_places.get(_loose_key(text), -1) if place is None else place

    @cached_property
    def _places(self) -> dict[str, int]:
        key = _strict_key if not self.matches_loosely else _key
        return {key(level): place for place, level in enumerate(self.levels)}

    @cached_property
    def _loose_places(self) -> dict[str, int]:
        """Only where a single level could be meant."""
        keys = [_loose_key(level) for level in self.levels]
        counts = Counter(keys)
        return {key: place for place, key in enumerate(keys) if counts[key] == 1}


def _key(text: str) -> str:
    return meaning(" ".join(text.split()))


def _loose_key(text: str) -> str:
    """The same after pandas or a spreadsheet has read `007` as 7, `None` as empty, or `true` as 1."""
    key = folded(text)
    try:
        return repr(float(TRUTHS[key] if key in ("true", "false") else "nan" if key in MISSING else key))
    except ValueError:
        return key.removesuffix(" 00:00:00")


def _strict_key(text: str) -> str:
    return text.lower() if text.lower() in ("true", "false") else text.removesuffix(".0")
