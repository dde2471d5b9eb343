"""A column of free text in any script, as its word and character n-grams."""

import functools
import itertools
import unicodedata
from typing import Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ecoc_tune.data.cells import Cells
from ecoc_tune.data.columns.bags import MOST_FITTED_ROWS, Bag
from ecoc_tune.data.columns.column import Column, Slot, share

MOST_CHARACTERS = 10_000

# Scripts without spaces go a character at a time, so that pairs of words are pairs of characters.
_STANDS_ALONE = r"([^\p{L}\p{M}\p{N}\s]|[\p{Han}\p{Hiragana}\p{Katakana}])"
_GRAM_SIZES = (2, 3, 4, 5)
_MOST_WORD_TERMS, _MOST_CHARACTER_TERMS = 16_000, 16_000
_ROWS_AT_ONCE = 10_000


class Text(Column):
    shown_as = "text"

    kind: Literal["text"] = "text"
    words: Bag  # and pairs of them
    characters: Bag  # runs of 2 to 5 within a word

    @classmethod
    def recognises(cls, cells: Cells) -> str | None:
        if not cells.is_text or share(any(map(str.isalpha, text)) for text in cells.sample) < 0.5:
            return None
        (distinct, filled), rows = cells.variety, _words(cells.sample)
        words = np.mean([sum(word[0].isalpha() * (1 + len(word) // 15) for word in row) for row in rows])
        is_wordy = distinct > 10 if words >= 5 else distinct > max(20, filled / 20) and words >= 3
        return f"about {words:.0f} words each" if is_wordy or distinct > max(20, 0.8 * filled) else None

    @classmethod
    def fit(cls, cells: Cells, train: np.ndarray) -> Self | None:
        rows = _words(cells.texts[train[:: 1 + len(train) // MOST_FITTED_ROWS]].tolist())
        if not any(rows):
            return None
        grams = functools.cache(_character_grams)
        return cls(
            name=cells.name,
            words=Bag.fit([_word_grams(row) for row in rows], _MOST_WORD_TERMS),
            characters=Bag.fit([tuple(set().union(*map(grams, row))) for row in rows], _MOST_CHARACTER_TERMS),
        )

    def encode(self, cells: Cells) -> np.ndarray:
        texts, in_word = cells.texts, functools.cache(lambda word: self.characters.places_of(_character_grams(word)))
        encoded = np.empty((len(texts), self.words.width + self.characters.width), np.float32)
        for start in range(0, len(texts), _ROWS_AT_ONCE):
            rows = _words(texts[start : start + _ROWS_AT_ONCE].tolist())
            words = self.words.padded((self.words.places_of(_word_grams(row)) for row in rows), len(rows))
            characters = self.characters.padded((set().union(*map(in_word, row)) for row in rows), len(rows))
            encoded[start : start + len(rows)] = np.hstack([words, characters])
        return encoded

    def slots(self) -> list[Slot]:
        return [self.words.slot(), self.characters.slot()]


def _words(texts: list[str]) -> list[list[str]]:
    lowered = pa.array(
        [unicodedata.normalize("NFKC", text[:MOST_CHARACTERS]).casefold() for text in texts], pa.string()
    )
    return [text.split() for text in pc.replace_substring_regex(lowered, _STANDS_ALONE, r" \1 ").to_pylist()]


def _word_grams(words: list[str]) -> set[str]:
    return {*words, *map(" ".join, itertools.pairwise(words))}


def _character_grams(word: str) -> set[str]:
    edged = f" {word} "
    return {edged[at : at + size] for size in _GRAM_SIZES for at in range(len(edged) - size + 1)}
