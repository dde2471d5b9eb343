"""A column of numbers with a few units, such as `99 min` and `2 Seasons`: the number, and then the unit."""

import dataclasses
import re
from collections import Counter
from typing import Literal, Self

import numpy as np
import pyarrow as pa

from ecoc_tune.data.cells import Cells
from ecoc_tune.data.columns.column import Column, Slot, share
from ecoc_tune.data.columns.number import MANY_VALUES, Number

_WITH_UNIT = re.compile(r"(-?[\d.,]*\d)\s*(°?[^\W\d_]+(?:/[^\W\d_]+)?[²³]?)\.?")
_MOST_UNITS = 4


class Quantity(Column):
    shown_as = "number"

    kind: Literal["quantity"] = "quantity"
    number: Number
    units: list[str]

    @classmethod
    def recognises(cls, cells: Cells) -> str | None:
        if not cells.is_text or cells.is_categorical:
            return None
        found = [_WITH_UNIT.fullmatch(text) for text in cells.sample]
        units = sorted({parts[2] for parts in found if parts})
        if share(found) > 0.95 and len(units) <= _MOST_UNITS and len({p[1] for p in found if p}) > MANY_VALUES:
            return f"numbers in {', '.join(units)}"
        return None

    @classmethod
    def fit(cls, cells: Cells, train: np.ndarray) -> Self | None:
        found = (_WITH_UNIT.fullmatch(text) for text in cells.texts[train])
        units = [unit for unit, _ in Counter(parts[2].lower() for parts in found if parts).most_common(_MOST_UNITS)]
        number = Number.fit(_apart(cells, units)[0], train)
        return cls(name=cells.name, number=number, units=units) if number else None

    def encode(self, cells: Cells) -> np.ndarray:
        numbers, units = _apart(cells, self.units)
        return np.column_stack([self.number.encode(numbers), units])

    def slots(self) -> list[Slot]:
        return [*self.number.slots(), Slot(levels=len(self.units))]


def _apart(cells: Cells, units: list[str]) -> tuple[Cells, np.ndarray]:
    """A cell in another unit stays whole, and so unreadable. A bare number is in the only unit, if there is one."""
    codes, texts = cells.distinct
    found = [parts if (parts := _WITH_UNIT.fullmatch(text)) and parts[2].lower() in units else None for text in texts]
    bare = pa.array([parts[1] if parts else text for parts, text in zip(found, texts, strict=True)]).take(codes)
    places = [units.index(parts[2].lower()) if parts else -(len(units) > 1) for parts in found]
    return dataclasses.replace(cells, values=bare), np.array(places)[codes]
