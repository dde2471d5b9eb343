"""A column of categories."""

import logging
from typing import Literal, Self

import numpy as np
import pandas as pd

from ecoc_tune.data.cells import Cells, as_text, warn_of_respellings
from ecoc_tune.data.columns.column import Column, Slot

log = logging.getLogger(__name__)

MAX_LEVELS = 200


class Category(Column):
    kind: Literal["category"] = "category"
    levels: list[str]

    @classmethod
    def recognises(cls, cells: Cells) -> bool:
        return True

    @classmethod
    def fit(cls, cells: Cells, train: np.ndarray) -> Self | None:
        # In order of first appearance, so that respelling a category changes nothing.
        codes, levels = pd.factorize(as_text(cells.values)[train])
        if len(train) >= 10 and len(levels) > 0.9 * len(train):
            log.warning(
                f"Column {cells.name!r} looks like row ids or free text, and is left out. List it in data.drop."
            )
            return None
        if len(levels) > MAX_LEVELS:
            log.warning(f"Column {cells.name!r} has {len(levels):,} categories; the {MAX_LEVELS} commonest are used.")
        warn_of_respellings(list(levels), f"Column {cells.name!r} has categories")
        commonest = np.sort(np.argsort(-np.bincount(codes), kind="stable")[:MAX_LEVELS])
        return cls(name=cells.name, levels=list(levels[commonest]))

    def encode(self, cells: Cells) -> np.ndarray:
        codes, distinct = pd.factorize(as_text(cells.values))
        known = {_level_key(level): index for index, level in enumerate(self.levels)}
        return np.array([known.get(_level_key(text), -1) for text in distinct])[codes, None]

    def slots(self) -> list[Slot]:
        return [Slot(levels=len(self.levels))]


def _level_key(text: str) -> str:
    """Spreadsheets and pandas rewrite `true` as `TRUE`, and `3` as `3.0` in a column with gaps."""
    return text.lower() if text.lower() in ("true", "false") else text.removesuffix(".0")
