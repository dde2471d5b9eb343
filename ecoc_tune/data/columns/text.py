"""A column of free text in any script, as its word and character n-grams."""

import functools
import itertools
import unicodedata
from collections.abc import Iterable
from typing import Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ecoc_tune.data.cells import Cells
from ecoc_tune.data.columns.bags import MANY_ROWS_CUT, Bag
from ecoc_tune.data.columns.column import Column, Slot, share
from ecoc_tune.data.markup import without_markup
from ecoc_tune.data.values import without_marks
from ecoc_tune.errors import counted

MOST_CHARACTERS = 10_000

# Scripts without spaces go a character at a time, so that pairs of words are pairs of characters.
_STANDS_ALONE = r"([^\p{L}\p{M}\p{N}\s]|[\p{Han}\p{Hiragana}\p{Katakana}])"
_GRAM_SIZES = (2, 3, 4, 5)
# A vocabulary of words, and one of characters, each has as many terms as there are rows, within these bounds.
_FEWEST_TERMS = 16_000
_MOST_TERMS = 150_000
_MOST_FITTED_ROWS = 250_000
_CACHED_WORDS = 20_000
_COLUMNS_WITH_ALL_TERMS = 3  # more columns of text share the terms of this many
_CHARACTERS_AT_ONCE = 100_000


class Text(Column):
    shown_as = "text"
    has_vocabulary = True

    kind: Literal["text"] = "text"
    words: Bag  # and pairs of them
    characters: Bag  # runs of 2 to 5 within a word
    ignores_marks: bool = True
    strips_markup: bool = True

    @classmethod
    def recognises(cls, cells: Cells) -> str | None:
        if not cells.is_text or share(any(map(_is_letter_or_emoji, text)) for text in cells.sample) < 0.5:
            return None
        rows = _words(map(without_markup, cells.sample), ignores_marks=True)
        words = np.mean([sum(1 + len(word) // 15 for word in row if _is_letter_or_emoji(word[0])) for row in rows])
        if words >= 5:
            most_categories = 10.0
        elif words >= 3:
            most_categories = max(20, cells.filled_cells / 20)
        else:
            most_categories = max(20, cells.filled_cells / 2)
        if cells.different_values <= most_categories:
            return None
        return f"about {counted(round(words), 'word')} each"

    @classmethod
    def fit(cls, cells: Cells, train: np.ndarray, text_columns: int = 1) -> Self | None:
        texts = cells.texts[train[:: 1 + len(train) // _MOST_FITTED_ROWS]]
        rows = _words(map(without_markup, texts), ignores_marks=True)
        if not any(rows):
            return None
        most = min(max(len(train), _FEWEST_TERMS), _MOST_TERMS)
        most = most * _COLUMNS_WITH_ALL_TERMS // max(text_columns, _COLUMNS_WITH_ALL_TERMS)
        grams = functools.lru_cache(_CACHED_WORDS)(_character_grams)
        return cls(
            name=cells.name,
            words=Bag.fit(map(_word_grams, rows), most),
            characters=Bag.fit((set().union(*map(grams, row)) for row in rows), most),
        )

    def encode(self, cells: Cells) -> np.ndarray:
        texts = [without_markup(text) for text in cells.texts] if self.strips_markup else cells.texts
        is_long = np.array([len(text) > MOST_CHARACTERS for text in texts])
        if is_long.mean() >= MANY_ROWS_CUT:
            cells.warn_once("long", is_long, f"is long, so only its first {MOST_CHARACTERS:,} characters are read.")

        @functools.lru_cache(_CACHED_WORDS)
        def places_in(word: str) -> set[int]:
            return self.characters.places_of(_character_grams(word))

        encoded = np.empty((len(texts), self.words.width + self.characters.width), np.float32)
        is_cut = np.empty(len(texts), bool)
        characters_before = np.cumsum([0, *(min(len(text), MOST_CHARACTERS) + 1 for text in texts[:-1])])
        _, starts = np.unique(characters_before // _CHARACTERS_AT_ONCE, return_index=True)
        for piece in itertools.starmap(slice, itertools.pairwise([*starts, len(texts)])):
            rows = _words(texts[piece], self.ignores_marks)
            words, is_cut[piece] = self.words.padded([self.words.places_of(_word_grams(row)) for row in rows])
            characters, _ = self.characters.padded([set().union(*map(places_in, row)) for row in rows])
            encoded[piece] = np.hstack([words, characters])
        self.words.warn_of_cuts(cells, is_cut, "words and pairs of words")
        return encoded

    def slots(self) -> list[Slot]:
        return [self.words.slot(), self.characters.slot()]


def _is_letter_or_emoji(character: str) -> bool:
    return character.isalpha() or (character > "\u2300" and unicodedata.category(character) == "So")


def _words(texts: Iterable[str], ignores_marks: bool) -> list[list[str]]:
    lowered = [unicodedata.normalize("NFKC", text[:MOST_CHARACTERS]).casefold() for text in texts]
    if ignores_marks:
        lowered = [without_marks(text) for text in lowered]
    spaced = pc.replace_substring_regex(pa.array(lowered, pa.string()), _STANDS_ALONE, r" \1 ")
    return [text.split() for text in spaced.to_pylist()]


def _word_grams(words: list[str]) -> set[str]:
    return {*words, *map(" ".join, itertools.pairwise(words))}


def _character_grams(word: str) -> set[str]:
    edged = f" {word} "
    return {edged[start : start + size] for size in _GRAM_SIZES for start in range(len(edged) - size + 1)}
