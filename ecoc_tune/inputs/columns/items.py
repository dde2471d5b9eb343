"""A column of lists, such as `Dramas, Comedies`."""

import re
from typing import Self

import numpy as np
import pyarrow as pa

from ecoc_tune.inputs.blocks import Slot
from ecoc_tune.inputs.columns.column import Column, Probe, share
from ecoc_tune.inputs.columns.text import has_markup
from ecoc_tune.inputs.columns.vocabulary import Vocabulary
from ecoc_tune.inputs.table import Cells
from ecoc_tune.inputs.values import canonical, folded, is_list, text_of, without_marks

_SEPARATOR = re.compile(r"[,;|]")
_QUOTED = re.compile(r"""'([^']*)'|"([^"]*)"|([^\s,'"]+)""")
_MOST_ITEMS = 10_000
_USUAL_NEW_SHARE = 0.01  # of rows, with no known item
_MOST_WORDS_IN_AN_ITEM = 3


class Items(Column):
    shown_as = "list"
    has_vocabulary = True
    takes_lists = True

    kind: str = "list"
    items: Vocabulary

    @classmethod
    def recognises(cls, cells: Cells) -> str | None:
        if _is_flat_list(cells.values.type):
            return "lists"
        if not cells.is_text or cells.is_categorical or share(map(has_markup, cells.sample)) > 0.2:
            return None
        if share(text[0] + text[-1] == "[]" for text in cells.sample) > 0.9:
            return "lists in brackets"
        rows = [cls._keys(items_in(text)) for text in cells.sample]
        if share(len(row) > 1 for row in rows) < 0.05:
            return None
        if np.mean([_words_in(item) for row in rows for item in row]) > _MOST_WORDS_IN_AN_ITEM:
            return None
        # Items come back in other company, which the parts of a sentence or of `Smith, John` as a whole do not.
        mentions = [item for text in cells.distinct[1][:20_000] for item in cls._keys(items_in(text))]
        return f"lists of {len(set(mentions)):,} items" if len(set(mentions)) < 0.9 * len(mentions) else None

    @classmethod
    def fit(cls, cells: Cells, train: np.ndarray) -> Self | None:
        codes, rows = cls.distinct_lists(cells)
        trained = [rows[code] for code in codes[train]]
        return cls(name=cells.name, items=Vocabulary.fit(trained, _MOST_ITEMS)) if any(trained) else None

    def encode(self, cells: Cells) -> np.ndarray:
        codes, rows = self.distinct_lists(cells)
        block, is_cut = self.items.padded([self.items.places_of(row) for row in rows])
        self.items.warn_of_cuts(cells, is_cut[codes], "items")
        return block[codes]

    def slots(self) -> list[Slot]:
        return [self.items.slot()]

    def probes(self) -> list[Probe]:
        return [Probe(0, is_level=True, expected_new=_USUAL_NEW_SHARE)]

    @classmethod
    def distinct_lists(cls, cells: Cells) -> tuple[np.ndarray, list[set[str]]]:
        """Returns [m] the place of each cell among some sets of items, and those sets."""
        if _is_flat_list(cells.values.type):
            rows = [[text_of(item) for item in row or []] for row in cells.values.to_pylist()]
            codes = np.arange(len(rows))
        else:
            codes, texts = cells.distinct
            rows = [items_in(text) for text in texts]
        return codes, [cls._keys(row) for row in rows]

    @staticmethod
    def _keys(items: list[str]) -> set[str]:
        return {without_marks(canonical(folded(item))) for item in items} - {""}


def _is_flat_list(kind: pa.DataType) -> bool:
    return is_list(kind) and not pa.types.is_nested(kind.value_type)


def _words_in(item: str) -> float:
    words = len(item.split())
    return words if item.isascii() else max(words, len(item) / 8)  # some scripts have no spaces


def items_in(text: str) -> list[str]:
    is_bracketed = text.startswith("[") and text.endswith("]")
    if not is_bracketed:
        return _SEPARATOR.split(text)
    if "," not in text or "'" in text or '"' in text:  # as Python, NumPy and JSON write them
        return ["".join(groups) for groups in _QUOTED.findall(text[1:-1])]
    return _SEPARATOR.split(text[1:-1])
