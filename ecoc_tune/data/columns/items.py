"""A column of lists, such as `Dramas, Comedies`."""

import re
from typing import Literal, Self

import numpy as np
import pyarrow as pa

from ecoc_tune.data.cells import Cells, folded, meaning, text_of
from ecoc_tune.data.columns.bags import Bag
from ecoc_tune.data.columns.column import Column, Slot, share
from ecoc_tune.data.columns.vector import is_list

_SEPARATOR = re.compile(r"[,;|]")
_QUOTED = re.compile(r"""'([^']*)'|"([^"]*)"|([^\s,'"]+)""")
_MOST_ITEMS = 10_000
_MOST_WORDS_IN_AN_ITEM = 3


class Items(Column):
    shown_as = "list"

    kind: Literal["list"] = "list"
    items: Bag

    @classmethod
    def recognises(cls, cells: Cells) -> str | None:
        if is_list(cells.values.type) and not pa.types.is_nested(cells.values.type.value_type):
            return "lists"
        if not cells.is_text or cells.is_categorical:
            return None
        rows = [_items(text) for text in cells.sample]
        if share(text[0] + text[-1] == "[]" for text in cells.sample) > 0.9:
            return "lists in brackets"
        if share(len(row) > 1 for row in rows) < 0.05:
            return None
        if (
            np.mean(
                [
                    len(item.split()) if item.isascii() else max(len(item) / 8, len(item.split()))
                    for row in rows
                    for item in row
                ]
            )
            > _MOST_WORDS_IN_AN_ITEM
        ):
            return None
        # Items come back in other company, which the parts of a sentence or of `Smith, John` as a whole do not.
        mentions = [item for text in cells.distinct[1][:20_000] for item in _items(text)]
        return f"lists of {len(set(mentions)):,} items" if len(set(mentions)) < 0.9 * len(mentions) else None

    @classmethod
    def fit(cls, cells: Cells, train: np.ndarray) -> Self | None:
        codes, rows = _distinct_lists(cells)
        trained = [rows[code] for code in codes[train]]
        return cls(name=cells.name, items=Bag.fit(trained, _MOST_ITEMS)) if any(trained) else None

    def encode(self, cells: Cells) -> np.ndarray:
        codes, rows = _distinct_lists(cells)
        return self.items.padded(map(self.items.places_of, rows), len(rows))[codes]

    def slots(self) -> list[Slot]:
        return [self.items.slot()]


def _distinct_lists(cells: Cells) -> tuple[np.ndarray, list[set[str]]]:
    if is_list(cells.values.type) and not pa.types.is_nested(cells.values.type.value_type):
        rows = [{_key(text_of(item)) for item in row or []} - {""} for row in cells.values.to_pylist()]
        return np.arange(len(rows)), rows
    codes, texts = cells.distinct
    return codes, [_items(text) for text in texts]


def _items(text: str) -> set[str]:
    is_bracketed = text.startswith("[") and text.endswith("]")
    if is_bracketed and ("," not in text or "'" in text or '"' in text):  # as Python, NumPy and JSON write them
        parts = ["".join(groups) for groups in _QUOTED.findall(text[1:-1])]
    else:
        parts = _SEPARATOR.split(text[1:-1] if is_bracketed else text)
    return set(map(_key, parts)) - {""}


def _key(item: str) -> str:
    return meaning(folded(item))
