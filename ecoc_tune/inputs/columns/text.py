"""A column of free text in any script, as its word and character n-grams."""

import functools
import itertools
import re
import unicodedata
from collections.abc import Iterable
from html.parser import HTMLParser
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ecoc_tune.errors import counted
from ecoc_tune.inputs.blocks import Slot
from ecoc_tune.inputs.columns.column import Column, Probe, share
from ecoc_tune.inputs.columns.vocabulary import MANY_ROWS_CUT, Vocabulary
from ecoc_tune.inputs.table import Cells
from ecoc_tune.inputs.values import without_marks

_USUAL_CHARACTERS = 10_000
_MOST_FITTED_CHARACTERS = 200_000_000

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
_TAG = re.compile(r"</(?:[a-z]+|h[1-6])>|<(?:br|p|div|html|!doctype)(?:\s[^<>]*|/)?>", re.I)
_HIDDEN = ("style", "script")
_WITHIN_A_LINE = ("a", "b", "i", "u", "em", "strong", "span", "font", "mark", "sub", "sup")


class Text(Column):
    shown_as = "text"
    has_vocabulary = True

    kind: str = "text"
    words: Vocabulary  # and pairs of them
    characters: Vocabulary  # runs of 2 to 5 within a word
    # Of a cell. Training cells are read whole, and the bound keeps a huge request from taking the server's memory.
    most_characters: int = _USUAL_CHARACTERS

    @classmethod
    def recognises(cls, cells: Cells) -> str | None:
        if not cells.is_text or share(any(map(_is_letter_or_emoji, text)) for text in cells.sample) < 0.5:
            return None
        rows = cls._words(cls.readable(text)[:_USUAL_CHARACTERS] for text in cells.sample)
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
        texts = cells.texts[train]
        lengths = list(map(len, texts))
        texts = texts[:: 1 + max(len(train) // _MOST_FITTED_ROWS, sum(lengths) // _MOST_FITTED_CHARACTERS)]
        rows = cls._words(map(cls.readable, texts))
        if not any(rows):
            return None
        most = min(max(len(train), _FEWEST_TERMS), _MOST_TERMS)
        most = most * _COLUMNS_WITH_ALL_TERMS // max(text_columns, _COLUMNS_WITH_ALL_TERMS)
        grams = functools.lru_cache(_CACHED_WORDS)(_character_grams)
        return cls(
            name=cells.name,
            words=Vocabulary.fit(map(_word_grams, rows), most),
            characters=Vocabulary.fit((set().union(*map(grams, row)) for row in rows), most),
            most_characters=max(2 * max(lengths), _USUAL_CHARACTERS),
        )

    def encode(self, cells: Cells) -> np.ndarray:
        texts = [self.readable(text) for text in cells.texts]
        is_long = np.array([len(text) > self.most_characters for text in texts])
        if is_long.mean() >= MANY_ROWS_CUT:
            complaint = f"is very long, so only its first {self.most_characters:,} characters are read."
            cells.warn_once("long", is_long, complaint)
        texts = [text[: self.most_characters] for text in texts]

        @functools.lru_cache(_CACHED_WORDS)
        def places_in(word: str) -> set[int]:
            return self.characters.places_of(_character_grams(word))

        encoded = np.empty((len(texts), self.words.width + self.characters.width), np.float32)
        is_cut = np.empty(len(texts), bool)
        characters_before = np.cumsum([0, *(len(text) + 1 for text in texts[:-1])])
        _, starts = np.unique(characters_before // _CHARACTERS_AT_ONCE, return_index=True)
        for piece in itertools.starmap(slice, itertools.pairwise([*starts, len(texts)])):
            rows = self._words(texts[piece])
            words, is_cut[piece] = self.words.padded([self.words.places_of(_word_grams(row)) for row in rows])
            characters, _ = self.characters.padded([set().union(*map(places_in, row)) for row in rows])
            encoded[piece] = np.hstack([words, characters])
        self.words.warn_of_cuts(cells, is_cut, "words and pairs of words")
        return encoded

    def slots(self) -> list[Slot]:
        return [self.words.slot(), self.characters.slot()]

    def probes(self) -> list[Probe]:
        """A new text may well have no known word, but it has some known characters."""
        return [Probe(self.words.width, is_level=True)]

    @staticmethod
    def readable(text: str) -> str:
        """Returns what a reader sees of a cell."""
        return _without_markup(text)

    @staticmethod
    def _normalised(text: str) -> str:
        return without_marks(unicodedata.normalize("NFKC", text).casefold())

    @classmethod
    def _words(cls, texts: Iterable[str]) -> list[list[str]]:
        lowered = pa.array([cls._normalised(text) for text in texts], pa.large_string())
        spaced = pc.replace_substring_regex(lowered, _STANDS_ALONE, r" \1 ")
        return [text.split() for text in spaced.to_pylist()]


def _is_letter_or_emoji(character: str) -> bool:
    return character.isalpha() or (character > "\u2300" and unicodedata.category(character) == "So")


def _word_grams(words: list[str]) -> set[str]:
    return {*words, *map(" ".join, itertools.pairwise(words))}


def _character_grams(word: str) -> set[str]:
    edged = f" {word} "
    return {edged[start : start + size] for size in _GRAM_SIZES for start in range(len(edged) - size + 1)}


def has_markup(text: str) -> bool:
    return "<" in text and _TAG.search(text) is not None


def _without_markup(text: str) -> str:
    if not has_markup(text):
        return text
    parser = _VisibleText()
    try:
        parser.feed(text)
        parser.close()
    except AssertionError:  # how it refuses some declarations
        return text
    return " ".join("".join(parser.pieces).split())


class _VisibleText(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.pieces: list[str] = []
        self._is_hidden = False

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self.handle_endtag(tag)
        self._is_hidden = tag in _HIDDEN

    def handle_endtag(self, tag: str) -> None:
        self._is_hidden = False
        if tag not in _WITHIN_A_LINE:
            self.pieces.append(" ")

    def handle_data(self, data: str) -> None:
        if not self._is_hidden:
            self.pieces.append(data)
