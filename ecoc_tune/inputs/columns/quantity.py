"""A column of numbers with a few units, such as `99 min` and `2 Seasons`: the number, and then the unit."""

import dataclasses
import re
from collections import Counter
from typing import Any, Self

import numpy as np
import pyarrow as pa

from ecoc_tune.inputs.blocks import Slot
from ecoc_tune.inputs.columns.column import Spelled, share
from ecoc_tune.inputs.columns.number import MANY_VALUES, Number
from ecoc_tune.inputs.numerals import Evidence
from ecoc_tune.inputs.table import Cells, ReadOptions

_WITH_UNIT = re.compile(r"(?P<number>-?[\d.,]*\d)\s*(?P<unit>°?[^\W\d_]+(?:/[^\W\d_]+)?[²³]?)\.?")
_MOST_UNITS = 4


class Quantity(Spelled):
    shown_as = "number"

    kind: str = "quantity"
    number: Number
    units: list[str]

    @classmethod
    def recognises(cls, cells: Cells) -> str | None:
        if not cells.is_text or cells.is_categorical:
            return None
        found = [_WITH_UNIT.fullmatch(text) for text in cells.sample]
        units = sorted({parts["unit"] for parts in found if parts})
        numbers = {parts["number"] for parts in found if parts}
        if share(found) > 0.95 and len(units) <= _MOST_UNITS and len(numbers) > MANY_VALUES:
            return f"numbers in {', '.join(units)}"
        return None

    @classmethod
    def fit(cls, cells: Cells, train: np.ndarray) -> Self | None:
        found = (_WITH_UNIT.fullmatch(text) for text in cells.texts[train])
        counts = Counter(parts["unit"].lower() for parts in found if parts)
        units = [unit for unit, _ in counts.most_common(_MOST_UNITS)]
        numbers, _ = _numbers_and_units(cells, units)
        number = Number.fit(numbers, train)
        return cls(name=cells.name, number=number, units=units) if number else None

    def encode(self, cells: Cells) -> np.ndarray:
        numbers, units = _numbers_and_units(cells, self.units)
        return np.column_stack([self.number.encode(numbers), units])

    def slots(self) -> list[Slot]:
        return [*self.number.slots(), Slot(levels=len(self.units))]

    @property
    def spelling(self) -> str | None:
        return self.number.spelling

    def spelling_in(self, options: ReadOptions) -> str | None:
        return self.number.spelling_in(options)

    def spelling_for_separator(self, separator: str, doubtful_cell: str) -> str | None:
        return self.number.spelling_for_separator(separator, doubtful_cell)

    def evidence_in(self, cells: Cells) -> Evidence:
        numbers, _ = _numbers_and_units(cells, self.units)
        return self.number.evidence_in(numbers)

    def with_spelling(self, spelling: Any) -> Self:
        return self.model_copy(update={"number": self.number.with_spelling(spelling)})

    def describe_spelling(self, spelling: str | None) -> str:
        return self.number.describe_spelling(spelling)


def _numbers_and_units(cells: Cells, units: list[str]) -> tuple[Cells, np.ndarray]:
    """Returns the cells without their units, and [m] the place of each unit in `units`, or -1.

    A cell in another unit stays whole, and so unreadable. A bare number is in the only unit, if there is just one.
    """
    bare_unit = -1 if len(units) > 1 else 0
    if not cells.is_text:
        return cells, np.full(len(cells.values), bare_unit)
    codes, texts = cells.distinct
    numbers = []
    places = []
    for text in texts:
        parts = _WITH_UNIT.fullmatch(text)
        if parts and parts["unit"].lower() in units:
            numbers.append(parts["number"])
            places.append(units.index(parts["unit"].lower()))
        else:
            numbers.append(text)
            places.append(bare_unit)
    return dataclasses.replace(cells, values=pa.array(numbers).take(codes)), np.array(places)[codes]
