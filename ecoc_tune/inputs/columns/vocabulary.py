"""The terms that a column knows, such as a text's n-grams or a list's items.

Models go to other teams, so a term is stored only as a short hash, which many other texts share.
"""

import sys
import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from typing import Self

import numpy as np
from pydantic import BaseModel

from ecoc_tune.inputs.blocks import Slot
from ecoc_tune.inputs.table import Cells

MANY_ROWS_CUT = 0.1

_WIDEST = 1024
_ROWS_KEPT_WHOLE = 20_000
_SMALL_VOCABULARY = 2000


def term_hash(term: str) -> int:
    """It is part of the stored format."""
    return zlib.crc32(term.encode())


class Vocabulary(BaseModel):
    hashes: list[int]  # of the terms, the commonest first
    rarity: list[float]  # each term's inverse document frequency
    width: int  # a row with more terms keeps its rarest

    @classmethod
    def fit(cls, rows: Iterable[Collection[str]], most: int) -> Self:
        """Terms of a single row are kept only while the vocabulary is small."""
        counts: Counter[str] = Counter()
        row_count = 0
        sample = []  # the rows are too many to keep
        for row_count, row in enumerate(rows, 1):
            counts.update(row)
            if row_count <= _ROWS_KEPT_WHOLE or row_count % 20 == 0:
                sample.append(tuple(map(sys.intern, row)))
        least = 1 if len(counts) <= min(most, _SMALL_VOCABULARY) else 2
        frequent = [term for term in counts if counts[term] >= least]
        terms = sorted(frequent, key=lambda term: (-counts[term], term))[:most] or [""]
        known = set(terms)
        usual_width = np.percentile([len(known.intersection(row)) for row in sample], 99)
        rarity = 1 + np.log((1 + row_count) / (1 + np.array([counts[term] for term in terms])))
        width = min(max(1.25 * usual_width, 16), _WIDEST, len(terms))
        return cls(hashes=list(map(term_hash, terms)), rarity=rarity.round(2).tolist(), width=int(width))

    @cached_property
    def _places(self) -> dict[int, int]:
        """Where two terms have one hash, which is rare, the commoner stands for both."""
        return {known: place for place, known in reversed(list(enumerate(self.hashes)))}

    def padded(self, rows: Sequence[Collection[int]]) -> tuple[np.ndarray, np.ndarray]:
        """Returns [m, width] places, and [m] which rows lost most of their terms."""
        block = np.full((len(rows), self.width), -1, np.float32)
        for row, places in zip(block, rows, strict=True):
            row[: len(places)] = sorted(places)[-self.width :]
        return block, np.array([len(places) > 2 * self.width for places in rows])

    def warn_of_cuts(self, cells: Cells, is_cut: np.ndarray, terms: str) -> None:
        if is_cut.mean() >= MANY_ROWS_CUT:
            cells.warn_once("terms", is_cut, f"is long, so only its {self.width:,} rarest {terms} are used.")

    def places_of(self, terms: Iterable[str]) -> set[int]:
        places = self._places
        return {places[known] for known in map(term_hash, terms) if known in places}

    def slot(self) -> Slot:
        return Slot(levels=len(self.hashes), width=self.width, rarity=self.rarity)
