"""What the parts of a source hold, before any row is split off: their classes, and the kind of each column."""

from dataclasses import dataclass
from typing import Any

import joblib
import numpy as np

from ecoc_tune.errors import InputError
from ecoc_tune.inputs.columns.image import Images
from ecoc_tune.inputs.examples import Examples
from ecoc_tune.inputs.fitting import Kinds, kinds_of
from ecoc_tune.inputs.images import content_digests
from ecoc_tune.inputs.input_format import Label
from ecoc_tune.inputs.labels import number_classes
from ecoc_tune.inputs.photos import with_pictures
from ecoc_tune.inputs.table import Cells, Table
from ecoc_tune.space.keys import Data


@dataclass(frozen=True)
class Survey:
    parts: dict[str, Examples]  # the training part comes first
    keys: Data
    classes: list[Label]
    labels: np.ndarray  # the class number of each row of every part
    kinds: Kinds
    image_cells: list[Cells]  # of each part; empty if the data have no images

    @staticmethod
    def of(parts: dict[str, Examples], keys: Data) -> "Survey":
        classes, labels = number_classes(parts, None, is_exact=keys.exact_labels)
        train = parts["train"]
        _refuse_keys_of_columns(train.inputs, keys)
        kinds = kinds_of(train.inputs, keys, train.documents)
        image_cells = _image_cells([examples.inputs for examples in parts.values()], kinds)
        return Survey(parts, keys, classes, labels, kinds, image_cells)

    @property
    def tables(self) -> list[Table]:
        return [examples.inputs for examples in self.parts.values()]

    def digest(self) -> str:
        """Returns a name for these data. Other data get another, and the same data in another form may too."""
        image_columns = {cells.name for cells in self.image_cells}
        content: list[Any] = [self.classes, self.labels]
        for examples in self.parts.values():
            columns = examples.inputs.columns
            content += [examples.weights, examples.groups, examples.times]
            content.append({name: values for name, values in columns.items() if name not in image_columns})
        for cells in self.image_cells:
            content.append(content_digests(list(cells.values))[0] if cells.holds_pictures else cells.values)
        return joblib.hash(content)


def _image_cells(tables: list[Table], kinds: Kinds) -> list[Cells]:
    name = next((name for name, kind in kinds.items() if kind.column is Images), None)
    if name is None:
        return []
    tables = [table.respelled([name]) for table in tables]
    if not all(name in table.columns for table in tables):
        raise InputError("The training part holds images, so the other parts should too.")
    return [with_pictures(table, name).cells(name) for table in tables]


def _refuse_keys_of_columns(table: Table, keys: Data) -> None:
    for key in ("drop", "columns"):
        if table.is_bare and getattr(keys, key):
            raise InputError(f"data.{key} is for a table's columns; {table.source.origin} is none.")
