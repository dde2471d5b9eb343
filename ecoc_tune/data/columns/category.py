"""A column of categories."""

from collections import Counter
from collections.abc import Callable
from functools import cached_property
from typing import Literal, Self

import numpy as np

from ecoc_tune.data.cells import Cells
from ecoc_tune.data.columns.boolean import TRUTHS
from ecoc_tune.data.columns.column import MOST_ONE_HOT_LEVELS, Column, Slot
from ecoc_tune.data.numerals import MISSING
from ecoc_tune.data.values import folded, meaning, warn_of_respellings, without_marks

_MOST_WITH_LONE_LEVELS = 20_000
_SURPRISING_SHARE = 0.2  # of new values, beyond those that the training rows foretell
_SURPRISING_ROWS = 3


class Category(Column):
    shown_as = "category"
    has_vocabulary = True

    kind: Literal["category"] = "category"
    levels: list[str]
    expected_new: float  # the share of new values that the training rows foretell
    matches_loosely: bool = True
    ignores_marks: bool = True

    @classmethod
    def recognises(cls, cells: Cells) -> str | None:
        return f"{cells.different_values:,} different values" if cells.different_values > 1 else "a single value"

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
        is_new = places < 0
        if is_new.sum() >= _SURPRISING_ROWS and is_new.mean() > self.expected_new + _SURPRISING_SHARE:
            complaint = (
                f"was never seen in training, nor were {is_new.mean():.0%} of that column's values. "
                "They tell the model nothing, so check their spelling."
            )
            cells.warn_once("new", is_new, complaint)
        return places[:, None]

    def slots(self) -> list[Slot]:
        return [Slot(levels=len(self.levels))]

    def _place(self, text: str) -> int:
        for key, places in self._lookups:
            place = places.get(key(text))
            if place is not None:
                return place
        return -1

    @cached_property
    def _lookups(self) -> list[tuple[Callable[[str], str], dict[str, int]]]:
        """Ways to find a level, the most exact first. A looser one counts only where a single level could be meant."""
        exact_key = _key if self.matches_loosely else _strict_key
        lookups: list[tuple[Callable[[str], str], dict[str, int]]] = [
            (exact_key, {exact_key(level): place for place, level in enumerate(self.levels)})
        ]
        loose_keys = [_loose_key, _key_without_marks] if self.ignores_marks else [_loose_key]
        for loose_key in loose_keys if self.matches_loosely else []:
            keys = [loose_key(level) for level in self.levels]
            counts = Counter(keys)
            lookups.append((loose_key, {key: place for place, key in enumerate(keys) if counts[key] == 1}))
        return lookups


def _key(text: str) -> str:
    return meaning(" ".join(text.split()))


def _loose_key(text: str) -> str:
    """The same after pandas or a spreadsheet has read `007` as 7, `None` as empty, or `true` as 1."""
    key = folded(text)
    if key in MISSING:
        return "nan"
    try:
        return repr(float(TRUTHS[key] if key in ("true", "false") else key))
    except ValueError:
        return key.removesuffix(" 00:00:00")


def _key_without_marks(text: str) -> str:
    return without_marks(folded(text))


def _strict_key(text: str) -> str:
    return text.lower() if text.lower() in ("true", "false") else text.removesuffix(".0")
