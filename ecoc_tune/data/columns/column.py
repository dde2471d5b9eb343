"""What every kind of column does."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import BaseModel

from ecoc_tune.data.cells import Cells, ReadOptions
from ecoc_tune.data.numerals import Evidence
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
        return Slot(
            mean=float(known.mean()),
            scale=float(known.std()) or 1.0,
            has_gaps=len(known) < len(numbers),
            robust=(float(median), float(spread)),
        )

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
    has_vocabulary: ClassVar[bool] = False  # `fit` lists the values that it knows, and others tell the model nothing

    name: str

    @classmethod
    @abstractmethod
    def recognises(cls, cells: Cells) -> str | None:
        """Returns why the column is of this kind, if it is."""

    @classmethod
    @abstractmethod
    def fit(cls, cells: Cells, train: np.ndarray) -> Self | None:
        """Decides the format, and learns from the `train` rows. Returns None if there is nothing to learn from."""

    @abstractmethod
    def encode(self, cells: Cells) -> np.ndarray:
        """Returns [m, the width of its slots]. Each row depends on its own cell alone."""

    @abstractmethod
    def slots(self) -> list[Slot]: ...


class Spelled(Column):
    """A kind with two spellings, which read some cells differently. `spelling.py` chooses between them for a file."""

    @property
    @abstractmethod
    def spelling(self) -> str | None:
        """The stored one. It is None where the training rows did not show any."""

    @abstractmethod
    def spelling_in(self, options: ReadOptions) -> str | None: ...

    @abstractmethod
    def spelling_for_separator(self, separator: str, doubtful_cell: str) -> str | None: ...

    @abstractmethod
    def evidence_in(self, cells: Cells) -> Evidence: ...

    @abstractmethod
    def with_spelling(self, spelling: Any) -> Any:
        """Returns a copy of the column."""

    @abstractmethod
    def describe_spelling(self, spelling: str | None) -> str: ...


def excuse_strays(cells: Cells, is_stray: np.ndarray, what: str, example: str) -> None:
    """Cells that cannot be read count as empty. A file or a frame is refused if they are most of its column."""
    strays = int(is_stray.sum())
    if strays == 0:
        return
    # A long file comes in pieces, and the last may be a row or two.
    is_first_piece = cells.table.rows[0] < len(cells.table)
    if strays > 1 and is_first_piece and not cells.source.is_records:
        column = cells.table.cells(cells.name)
        filled = column.filled_cells if column.is_text else len(column.values) - column.values.null_count
        if strays > max(STRAY_SHARE * len(cells.table), filled / 2):
            raise InputError(
                f"{cells.quoted(is_stray.argmax())} is not {what}, nor is most of that column. "
                f"Write those cells as in {example}, or empty them."
            )
    cells.warn_once("strays", is_stray, f"is not {what}, so it counts as empty.")


def share(flags: Iterable[object]) -> float:
    """Returns the share of them that are true, and 0 if there are none."""
    truths = [bool(flag) for flag in flags]
    return sum(truths) / max(len(truths), 1)
