"""What every kind of column does."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Self

import numpy as np
from pydantic import BaseModel

from ecoc_tune.data.cells import Cells


@dataclass(frozen=True)
class Slot:
    """One encoded value: a number to standardise, NaN if empty; or else an index among `levels`, -1 if new."""

    mean: float = 0.0
    scale: float = 1.0
    has_gaps: bool = False
    levels: int = 0
    robust: tuple[float, float] | None = None  # a centre and a spread that outliers do not move


def robust_scaling(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The median and a spread along the first axis. Where most values are equal, the quartiles say too little."""
    lowest, low, median, high, highest = np.percentile(values, [1, 25, 50, 75, 99], axis=0)
    spread = np.maximum((high - low) / 1.349, values.clip(lowest, highest).std(axis=0) / 2)
    spread = np.where(high > low, spread, np.where(highest > lowest, 2 * spread, values.std(axis=0)))
    return median, np.where(spread > 1e-7 * np.abs(median), spread, 1.0)


class Column(BaseModel):
    name: str

    @classmethod
    @abstractmethod
    def recognises(cls, cells: Cells) -> bool: ...

    @classmethod
    @abstractmethod
    def fit(cls, cells: Cells, train: np.ndarray) -> Self | None:
        """From the `train` rows alone. None if there is nothing to learn from."""

    @abstractmethod
    def encode(self, cells: Cells) -> np.ndarray:
        """[m, slots]"""

    @abstractmethod
    def slots(self) -> list[Slot]: ...
