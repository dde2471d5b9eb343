"""Fit and encode: what a run learned about its columns, and the one path from a table to blocks.

The format travels with every export, so training and prediction read a cell alike.
"""

import math
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from ecoc_tune.errors import InputError, counted, some_of
from ecoc_tune.inputs.blocks import PIXELS, TOKENS, VALUES, Blocks, Layouts, Slot
from ecoc_tune.inputs.columns import KINDS
from ecoc_tune.inputs.columns.column import AnyColumn, Column
from ecoc_tune.inputs.columns.image import Images
from ecoc_tune.inputs.columns.number import forget_last_column
from ecoc_tune.inputs.columns.text import Text
from ecoc_tune.inputs.limits import require_room
from ecoc_tune.inputs.sources.arrays import numeric_array
from ecoc_tune.inputs.table import BARE, Cells, Table
from ecoc_tune.inputs.tokens import Tokenizer
from ecoc_tune.space.keys import Data

Label = bool | int | float | str


class Finding(BaseModel):
    """What became of a column."""

    kind: str
    reason: str


class InputFormat(BaseModel):
    columns: list[AnyColumn]
    unused: list[str] = []  # ids, and columns with nothing to learn from
    findings: dict[str, Finding] = {}  # of named columns
    tokenizer: Tokenizer | None = None
    encoding: str | None = None  # of the file that it was trained on
    separator: str | None = None  # of the same

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def is_bare(self) -> bool:
        """Whether callers give an array or images, in place of named columns."""
        return self.names == [BARE]

    @property
    def images(self) -> Images | None:
        return next((column for column in self.columns if isinstance(column, Images)), None)

    def slots(self) -> list[Slot]:
        return [slot for column in self.columns for slot in column.slots()]

    def layouts(self) -> Layouts:
        """Returns those of the blocks that learners can read."""
        layouts: Layouts = {VALUES: self.slots()} if VALUES in self.shapes() else {}
        return layouts | ({PIXELS: self.images} if self.images else {})

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Returns the shape of a row of each block."""
        shapes: dict[str, tuple[int, ...]] = {}
        if width := sum(column.width for column in self.columns):
            shapes[VALUES] = (width,)
        if self.tokenizer:
            shapes[TOKENS] = (len(self.tokenizer.columns) * self.tokenizer.width,)
        if self.images:
            shapes[PIXELS] = self.images.shape
        return shapes

    def values_in_a_row(self) -> int:
        return sum(map(math.prod, self.shapes().values()))

    def places(self) -> dict[str, list[tuple[str, slice]]]:
        """Returns where each column lies: some blocks, with a range of positions in each. Pixels have no positions."""
        places: dict[str, list[tuple[str, slice]]] = {}
        start = 0
        for column in self.columns:
            if width := column.width:
                places[column.name] = [(VALUES, slice(start, start + width))]
                start += width
        if tokenizer := self.tokenizer:
            for index, name in enumerate(tokenizer.columns):
                places[name].append((TOKENS, slice(index * tokenizer.width, (index + 1) * tokenizer.width)))
        return places

    def places_to_shuffle(self) -> dict[str, list[tuple[str, slice]]]:
        """As `places`, but each feature of an array counts as a column, named by its index."""
        if not self.is_bare:
            return self.places()
        return {str(index): [(VALUES, slice(index, index + 1))] for index in range(len(self.slots()))}

    def summary(self) -> str:
        if not self.is_bare:
            return counted(len(self.columns), "column")
        (shape,) = self.shapes().values()
        return f"{'×'.join(map(str, shape))} {'pixels' if self.images else 'features'}"

    def matched(self, table: Table) -> Table:
        """Returns the table with its columns named as here. Where no names are known, a frame is an array."""
        origin = table.source.origin
        if self.is_bare and not table.is_bare:
            matrix = np.array([np.asarray(values) for values in table.columns.values()]).T
            return Table.bare(numeric_array(matrix, origin), origin)
        if table.is_bare and not self.is_bare:
            raise InputError(f"{origin} is not a table with named columns, as the training rows are.")
        table = table.respelled(self.names)
        table.require(self.names)
        return table

    def encode(self, table: Table) -> Blocks:
        table = self.matched(table)
        blocks = self.encode_all_but_images(table)
        if images := self.images:
            blocks[PIXELS] = images.encode(table.cells(images.name))
        return blocks

    def encode_all_but_images(self, table: Table) -> Blocks:
        """The table has been `matched`."""
        widths = {name: shape[0] for name, shape in self.shapes().items() if name != PIXELS}
        require_room(4 * len(table) * sum(widths.values()), f"The {len(table):,} encoded rows of {table.source.origin}")
        blocks = Blocks({name: np.empty((len(table), width), np.float32) for name, width in widths.items()})
        places = self.places()
        for column in self.columns:
            for block, positions in places.get(column.name, []):
                for rows, cells in table.cells_by_type(column.name):
                    blocks[block][rows, positions] = self._encoded(column, cells, block)
        return blocks

    def _encoded(self, column: Column, cells: Cells, block: str) -> np.ndarray:
        if not cells.is_array and pa.types.is_nested(cells.values.type) and not column.takes_lists:
            raise InputError(
                f"{cells.quoted(0)} holds several values, where the training rows have one. "
                "Give each row on its own, or give a frame."
            )
        if block == TOKENS and self.tokenizer and isinstance(column, Text):
            return self.tokenizer.encode(column, cells)
        return column.encode(cells)

    def unknown_values(self, blocks: Blocks) -> tuple[int, int]:
        """Returns how many cells of categories, lists and texts hold nothing known, and how many there are."""
        places = self.places()
        first_positions = [places[column.name][0][1].start for column in self.columns if column.has_vocabulary]
        if not first_positions:
            return 0, 0
        return int((blocks[VALUES][:, first_positions] < 0).sum()), blocks.rows * len(first_positions)


def fit_format(
    table: Table,
    train: np.ndarray,
    vocabulary_rows: np.ndarray,
    spec: Data,
    tokenizer: Tokenizer | None,
    images: Images | None,
) -> InputFormat:
    """Scales and ranges come from the `train` rows. Categories, items and terms come from the `vocabulary_rows`.

    A column of `images` has been fitted already, as it was decoded.
    """
    for name in spec.columns:
        table.cells(name)  # refuses a name that the table lacks
    table = table.without(spec.drop)
    fitted: dict[str, Any] = {}
    findings = {}
    text_names = []
    for cells in map(table.cells, table.columns):
        kind, reason = _kind_of(cells, spec.columns.get(cells.name))
        findings[cells.name] = Finding(kind=kind.shown_as, reason=reason)
        if kind is Text:
            text_names.append(cells.name)
        elif images and images.name == cells.name:
            fitted[cells.name] = images
        else:
            fitted[cells.name] = kind.fit(cells, vocabulary_rows if kind.has_vocabulary else train)
    forget_last_column()
    for name in text_names:  # they share one budget of terms, so their number must be known
        fitted[name] = Text.fit(table.cells(name), vocabulary_rows, len(text_names))

    columns = [fitted[name] for name in findings if fitted[name]]
    unused = [name for name in findings if not fitted[name]]
    for name in unused:
        if findings[name].kind != "id":
            findings[name].reason = "empty"
    if not columns:
        advice = f" Ids and empty columns are left out: {some_of(unused)}. data.columns can give one another kind."
        raise InputError(
            f"{table.source.origin} has no column to learn from, beside the label.{advice if unused else ''}"
        )
    texts = [name for name in text_names if fitted[name]]
    if tokenizer and not texts:
        raise InputError("data.encoder needs a column of text, and there is none. Name one in data.columns.")
    return InputFormat(
        columns=columns,
        unused=unused,
        findings={} if table.is_bare else findings,
        tokenizer=tokenizer and tokenizer.model_copy(update={"columns": texts}),
        encoding=spec.encoding,
        separator=table.source.separator,
    )


def _kind_of(cells: Cells, named: str | None) -> tuple[type[Column], str]:
    """Returns the kind, and the reason for it."""
    if named:
        *special_kinds, general_kind = (kind for kind in KINDS if kind.shown_as == named)
        return next((kind for kind in special_kinds if kind.recognises(cells)), general_kind), "as you set"
    return next((kind, reason) for kind in KINDS if (reason := kind.recognises(cells)))
