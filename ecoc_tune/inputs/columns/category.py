"""A column of categories."""

from collections import Counter, defaultdict
from collections.abc import Callable
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from ecoc_tune.inputs.blocks import Slot
from ecoc_tune.inputs.columns.column import Column, Probe
from ecoc_tune.inputs.columns.number import TRUTHS
from ecoc_tune.inputs.columns.vocabulary import term_hash
from ecoc_tune.inputs.numerals import MISSING
from ecoc_tune.inputs.table import Cells
from ecoc_tune.inputs.values import canonical, folded, spelling_key, without_marks

_MOST_WITH_LONE_LEVELS = 20_000
_FEWEST_ROWS_OF_A_COMMON_LEVEL = 10
_LEAST_SHARE_OF_A_COMMON_LEVEL = 0.01


def exact_key(text: str) -> str:
    return canonical(" ".join(text.split()))


def loose_key(text: str) -> str:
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


class Category(Column):
    shown_as = "category"
    has_vocabulary = True
    # Ways to find a cell's level, the most exact first. A looser one counts only where a single level could be meant.
    matching_keys: ClassVar[tuple[Callable[[str], str], ...]] = (exact_key, loose_key, _key_without_marks)

    kind: str = "category"
    # A rare level may be a person's name or address, so it is stored only as the hashes of its matching keys.
    levels: list[str | list[int]]
    expected_new: float  # the share of new values that the training rows foretell

    @classmethod
    def recognises(cls, cells: Cells) -> str | None:
        return f"{cells.different_values:,} different values" if cells.different_values > 1 else "a single value"

    @classmethod
    def fit(cls, cells: Cells, train: np.ndarray) -> Self | None:
        # In order of first appearance, so that respelling a category changes nothing.
        codes, texts = cells.distinct
        spellings: dict[str, Counter[str]] = defaultdict(Counter)
        for code, count in Counter(codes[train].tolist()).items():
            spellings[spelling_key(exact_key(texts[code]))][texts[code]] += count
        counts = {of_level.most_common(1)[0][0]: of_level.total() for of_level in spellings.values()}
        if not any(counts):
            return None
        levels = [level for level in counts if counts[level] > 1 or len(counts) <= _MOST_WITH_LONE_LEVELS]
        lone = sum(count == 1 for count in counts.values())
        fewest_rows = max(_FEWEST_ROWS_OF_A_COMMON_LEVEL, _LEAST_SHARE_OF_A_COMMON_LEVEL * len(train))
        stored = [level if counts[level] >= fewest_rows else cls.hashes_of(level) for level in levels]
        return cls(name=cells.name, levels=stored, expected_new=lone / len(train)) if levels else None

    @classmethod
    def hashes_of(cls, level: str) -> list[int]:
        return [term_hash(key(level)) for key in cls.matching_keys]

    def encode(self, cells: Cells) -> np.ndarray:
        codes, texts = cells.distinct
        return np.array([self.place_of(text) for text in texts])[codes, None]

    def slots(self) -> list[Slot]:
        return [Slot(levels=len(self.levels))]

    def probes(self) -> list[Probe]:
        return [Probe(0, is_level=True, empty_level=self.place_of(""), expected_new=self.expected_new)]

    def place_of(self, text: str) -> int:
        for key, places in zip(self.matching_keys, self._places_by_hash, strict=True):
            place = places.get(term_hash(key(text)))
            if place is not None:
                return place
        return -1

    @cached_property
    def _places_by_hash(self) -> list[dict[int, int]]:
        """Returns a table for each matching key."""
        by_level = [self.hashes_of(level) if isinstance(level, str) else level for level in self.levels]
        exact_hashes, *looser = zip(*by_level, strict=True)
        tables = [{known: place for place, known in enumerate(exact_hashes)}]
        for hashes in looser:
            counts = Counter(hashes)
            tables.append({known: place for place, known in enumerate(hashes) if counts[known] == 1})
        return tables


class Subjects(Category):
    """The ids of patients, vendors or the like. New rows may be of the same ones, or all of new ones."""

    kind: str = "subjects"

    @classmethod
    def fit(cls, cells: Cells, train: np.ndarray) -> Self | None:
        fitted = super().fit(cells, train)
        if fitted is None:
            return None
        hashed = [cls.hashes_of(level) if isinstance(level, str) else level for level in fitted.levels]
        return fitted.model_copy(update={"levels": hashed, "expected_new": 1.0})

    def slots(self) -> list[Slot]:
        return [Slot(levels=len(self.levels), names_subjects=True)]
