"""A column of numbers."""

import logging
from typing import Literal, Self

import numpy as np

from ecoc_tune.data.cells import Cells
from ecoc_tune.data.columns.column import Column, Slot, robust_scaling
from ecoc_tune.errors import InputError

log = logging.getLogger(__name__)


class Number(Column):
    kind: Literal["number"] = "number"
    levels: None = None  # readers of an ONNX export's metadata know a number by this
    mean: float
    scale: float
    has_gaps: bool
    robust: tuple[float, float] | None = None

    @classmethod
    def recognises(cls, cells: Cells) -> bool:
        numbers, is_word = cells.parsed
        return cells.values.dtype != "category" and is_word.sum() <= (~np.isnan(numbers)).sum()

    @classmethod
    def fit(cls, cells: Cells, train: np.ndarray) -> Self | None:
        numbers = _finite(cells)
        steps = np.diff(np.sort(numbers))
        is_whole_and_unique = len(numbers) >= 10 and (numbers % 1 == 0).all() and (steps > 0).all()
        if is_whole_and_unique and (np.median(steps) <= 2 or (np.diff(numbers) > 0).all()):
            log.warning(f"Column {cells.name!r} looks like row ids, which can leak the label. List it in data.drop.")
        known = numbers[train][~np.isnan(numbers[train])].astype(np.float32).astype(np.float64)
        if len(known) == 0:
            return None
        median, spread = robust_scaling(known)
        return cls(
            name=cells.name,
            mean=known.mean(),
            scale=known.std() or 1.0,
            has_gaps=len(known) < len(train),
            robust=(float(median), float(spread)),
        )

    def encode(self, cells: Cells) -> np.ndarray:
        return _finite(cells)[:, None]

    def slots(self) -> list[Slot]:
        return [Slot(self.mean, self.scale, self.has_gaps, robust=self.robust)]


def _finite(cells: Cells) -> np.ndarray:
    numbers, is_word = cells.parsed
    if (bad := is_word | (np.abs(numbers) > np.finfo(np.float32).max)).any():
        raise InputError(
            f"{cells.quoted(bad.argmax())} is not a finite number. "
            "Mend or empty the cell, or list the column in data.categorical or data.drop."
        )
    return numbers
