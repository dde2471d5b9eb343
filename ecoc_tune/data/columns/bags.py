"""Sets of terms, such as a text's n-grams or a list's items, as padded indices."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from typing import Self

import numpy as np
from pydantic import BaseModel

from ecoc_tune.data.columns.column import Slot

MOST_FITTED_ROWS = 20_000

_WIDEST = 1024
_SMALL_VOCABULARY = 2000


class Bag(BaseModel):
    terms: list[str]  # the commonest first
    rarity: list[float]  # each term's inverse document frequency
    width: int  # a row with more terms keeps its rarest

    @classmethod
    def fit(cls, rows: Sequence[Collection[str]], most: int) -> Self:
        """Terms of a single row are kept only while the vocabulary is small."""
        counts = Counter(term for row in rows for term in row)
        least = 1 if len(counts) <= min(most, _SMALL_VOCABULARY) else 2
        terms = sorted((term for term in counts if counts[term] >= least), key=lambda t: (-counts[t], t))[:most] or [""]
        known = set(terms)
        usual = np.percentile([len(known.intersection(row)) for row in rows], 99)
        return cls(
            terms=terms,
            rarity=(1 + np.log((1 + len(rows)) / (1 + np.array([counts[term] for term in terms])))).round(2).tolist(),
            width=int(min(max(1.25 * usual, 16), _WIDEST, len(terms))),
        )

    @cached_property
    def places(self) -> dict[str, int]:
        return {term: place for place, term in enumerate(self.terms)}

    def padded(self, rows: Iterable[Collection[int]], count: int) -> np.ndarray:
        block = np.full((count, self.width), -1, np.float32)
        for row, places in zip(block, rows, strict=True):
            row[: len(places)] = sorted(places)[-self.width :]
        return block

    def places_of(self, terms: Iterable[str]) -> set[int]:
        places = self.places
        return {places[term] for term in terms if term in places}

    def slot(self) -> Slot:
        return Slot(levels=len(self.terms), width=self.width, rarity=self.rarity)
