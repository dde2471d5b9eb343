"""What every kind of column does."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from pydantic import BaseModel

from ecoc_tune.data.cells import Cells
from ecoc_tune.errors import InputError
from ecoc_tune.spec.schema import ColumnKind

STRAY_SHARE = 0.01
MOST_ONE_HOT_LEVELS = 200

_ROWS_FOR_QUANTILES = 50_000


@dataclass(frozen=True)
class Slot:
    """A place in an encoded row. It holds one of three things.

    A number to standardise, NaN if empty. An index among `levels`, -1 if new. Or a bag: up to `width` indices
    among `levels`, padded with -1, each of which counts by its `rarity`.
    """

    mean: float = 0.0
    scale: float = 1.0
    has_gaps: bool = False
    levels: int = 0
    robust: tuple[float, float] | None = None  # a centre and a spread that outliers do not move
    width: int = 1
    rarity: Sequence[float] = ()

    @staticmethod
    def of_numbers(numbers: np.ndarray) -> "Slot":
        known = numbers[~np.isnan(numbers)].astype(np.float32).astype(np.float64)
        if len(known) == 0:
            return Slot(has_gaps=True)
        median, spread = robust_scaling(known[:: 1 + len(known) // _ROWS_FOR_QUANTILES])
        gaps = len(known) < len(numbers)
        return Slot(float(known.mean()), float(known.std()) or 1.0, gaps, robust=(float(median), float(spread)))

    @property
    def is_sparse(self) -> bool:
        """Its indices are looked up, since they would make too wide a row of zeros and ones."""
        return bool(self.rarity) or self.levels > MOST_ONE_HOT_LEVELS


def robust_scaling(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The median and a spread along the first axis. Where most values are equal, the quartiles say too little."""
    lowest, low, median, high, highest = np.percentile(values, [1, 25, 50, 75, 99], axis=0)
    spread = np.maximum((high - low) / 1.349, values.clip(lowest, highest).std(axis=0) / 2)
    spread = np.where(high > low, spread, np.where(highest > lowest, 2 * spread, values.std(axis=0)))
    return median, np.where(spread > 1e-7 * np.abs(median), spread, 1.0)


class Column(BaseModel):
    shown_as: ClassVar[ColumnKind]

    name: str

    @classmethod
    @abstractmethod
    def recognises(cls, cells: Cells) -> str | None:
        """Why the column is of this kind, if it is."""

    @classmethod
    @abstractmethod
    def fit(cls, cells: Cells, train: np.ndarray) -> Self | None:
        """From the `train` rows alone. None if there is nothing to learn from."""

    @abstractmethod
    def encode(self, cells: Cells) -> np.ndarray:
        """[m, the width of its slots]"""

    @abstractmethod
    def slots(self) -> list[Slot]: ...


def excuse_strays(cells: Cells, values: np.ndarray, is_stray: np.ndarray, what: str, example: str) -> None:
    """Cells that cannot be read count as empty, unless they are most of the column."""
    if not is_stray.any():
        return
    strays = np.flatnonzero(is_stray)
    if len(strays) > max(STRAY_SHARE * len(values), (~np.isnan(values) & ~is_stray).sum()):
        raise InputError(
            f"{cells.quoted(strays[0])} is not {what}, nor is most of that column. "
            f"Write those cells as in {example}, or empty them."
        )
    cells.warn_once(
        "strays",
        lambda: (
            f"{cells.quoted(strays[0])} is not {what}, so it counts as empty"
            + (f", as in {cells.row_names(strays[1:])}." if len(strays) > 1 else ".")
        ),
    )


def share(flags: Iterable[object]) -> float:
    return float(np.mean([bool(flag) for flag in flags] or [False]))
