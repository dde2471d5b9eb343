"""Fit and encode: what a run learned about its columns, and the one path from a table to blocks.

The format travels with every export, so training and prediction read a cell alike.
"""

import dataclasses
import itertools
import math

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from ecoc_tune.errors import InputError, counted
from ecoc_tune.inputs.blocks import PIXELS, TOKENS, VALUES, Blocks, Layouts, Slot
from ecoc_tune.inputs.columns.category import Category
from ecoc_tune.inputs.columns.column import AnyColumn, Column
from ecoc_tune.inputs.columns.date import relate_dates
from ecoc_tune.inputs.columns.image import DecodedImages, Images
from ecoc_tune.inputs.columns.text import Text
from ecoc_tune.inputs.documents import with_documents
from ecoc_tune.inputs.histograms import Histograms
from ecoc_tune.inputs.limits import require_room
from ecoc_tune.inputs.photos import with_pictures
from ecoc_tune.inputs.profile import Profile
from ecoc_tune.inputs.sources.arrays import numeric_array
from ecoc_tune.inputs.table import BARE, Cells, Table
from ecoc_tune.inputs.tokens import Tokenizer

Label = bool | int | float | str

_VALUES_IN_A_PIECE = 1 << 23


class Finding(BaseModel):
    """What became of a column."""

    kind: str
    reason: str


class InputFormat(BaseModel):
    columns: list[AnyColumn]
    unused: list[str] = []  # ids, and columns with nothing to learn from
    findings: dict[str, Finding] = {}  # of named columns
    documents: list[str] = []  # the columns of text that held the paths of files
    tokenizer: Tokenizer | None = None
    profile: Profile | None = None
    histograms: Histograms | None = None
    encoding: str | None = None  # of the file that it was trained on
    separator: str | None = None  # of the same

    @property
    def names(self) -> list[str]:
        """A column that is read in two ways is among `columns` twice."""
        return list(dict.fromkeys(column.name for column in self.columns))

    @property
    def is_bare(self) -> bool:
        """Whether callers give an array or images, in place of named columns."""
        return self.names == [BARE]

    @property
    def images(self) -> Images | None:
        return next((column for column in self.columns if isinstance(column, Images)), None)

    @property
    def default_network(self) -> str:
        """Columns of different kinds of input meet in the network for tables."""
        networks = {column.default_network for column in self.columns}
        return networks.pop() if len(networks) == 1 else Column.default_network

    @property
    def blocks_of_slots(self) -> list[str]:
        return list(dict.fromkeys(column.block for column in self.columns if column.width))

    def with_images(self, decoded: DecodedImages, train: np.ndarray) -> "InputFormat":
        """Returns the format for the same images, decoded in another way."""
        images = Images.of_decoded(decoded, train)
        return self.model_copy(update={"columns": [images if old is self.images else old for old in self.columns]})

    def text_cells(self, table: Table) -> list[Cells]:
        return [table.cells(column.name) for column in self.columns if isinstance(column, Text)]

    def texts_not_encoded(self) -> set[str]:
        """Returns the names of the columns of text that its encoder passes over. With no encoder, there are none."""
        if self.tokenizer is None:
            return set()
        return {column.name for column in self.columns if isinstance(column, Text)} - set(self.tokenizer.columns)

    def slots(self, block: str = VALUES) -> list[Slot]:
        return [slot for column in self.columns if column.block == block for slot in column.slots()]

    def layouts(self) -> Layouts:
        """Returns the layouts of the blocks that learners can read."""
        layouts: Layouts = {block: self.slots(block) for block in self.blocks_of_slots}
        return layouts | ({PIXELS: self.images} if self.images else {})

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Returns the shape of a row of each block."""
        shapes: dict[str, tuple[int, ...]] = {
            block: (sum(column.width for column in self.columns if column.block == block),)
            for block in self.blocks_of_slots
        }
        if self.tokenizer:
            shapes[TOKENS] = (len(self.tokenizer.columns) * self.tokenizer.width,)
        if self.images:
            shapes[PIXELS] = self.images.shape
        return shapes

    def values_in_a_row(self) -> int:
        return sum(map(math.prod, self.shapes().values()))

    def rows_in_a_piece(self) -> int:
        """Returns how many rows of new input may be encoded at once, within a bound on memory."""
        return max(1, _VALUES_IN_A_PIECE // self.values_in_a_row())

    def positions(self, block: str = VALUES) -> list[tuple[Column, slice]]:
        """Returns where each of a block's columns lies in it."""
        columns = [column for column in self.columns if column.block == block and column.width]
        ends = itertools.accumulate(column.width for column in columns)
        return [(column, slice(end - column.width, end)) for column, end in zip(columns, ends, strict=True)]

    def places(self) -> dict[str, list[tuple[str, slice]]]:
        """Returns all the blocks and positions that each name fills. Pixels have no positions."""
        places: dict[str, list[tuple[str, slice]]] = {}
        for column, positions in self._all_positions():
            places.setdefault(column.name, []).append((column.block, positions))
        for name, positions in self._token_positions().items():
            places[name].append((TOKENS, positions))
        return places

    def places_to_shuffle(self) -> dict[str, list[tuple[str, slice]]]:
        """As `places`, but each feature of an array counts as a column, named by its index."""
        if not self.is_bare:
            return self.places() | ({self.images.name: [(PIXELS, slice(None))]} if self.images else {})
        return {str(index): [(VALUES, slice(index, index + 1))] for index in range(len(self.slots()))}

    def summary(self) -> str:
        if not self.is_bare:
            return counted(len(self.names), "column")
        (shape,) = self.shapes().values()
        return f"{'×'.join(map(str, shape))} {'pixels' if self.images else 'features'}"

    def knows_category(self, text: str) -> bool:
        return any(isinstance(column, Category) and column.place_of(text) >= 0 for column in self.columns)

    def matched(self, table: Table) -> Table:
        """Returns the table with its columns named as here. Where no names are known, a frame is an array."""
        origin = table.source.origin
        if self.is_bare and not table.is_bare:
            matrix = np.array([np.asarray(values) for values in table.columns.values()]).T
            return Table.bare(numeric_array(matrix, origin), origin)
        if table.is_bare and self.images and self.names == [self.images.name]:
            return dataclasses.replace(table, columns={self.images.name: table.columns[BARE]})
        if table.is_bare and not self.is_bare:
            raise InputError(f"{origin} is not a table with named columns, as the training rows are.")
        table = table.respelled(self.names)
        table.require(self.names)
        for name in self.documents:
            table = with_documents(table, name, self.encoding)
        return with_pictures(table, images.name) if (images := self.images) else table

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
        token_positions = self._token_positions()
        for column, positions in self._all_positions():
            for rows, cells in table.cells_by_type(column.name):
                _require_single_values(column, cells)
                blocks[column.block][rows, positions] = column.encode(cells)
                if self.tokenizer and isinstance(column, Text) and column.name in token_positions:
                    blocks[TOKENS][rows, token_positions[column.name]] = self.tokenizer.encode(column, cells)
        if VALUES in blocks:
            relate_dates(self.positions(), blocks[VALUES])
        return blocks

    def _all_positions(self) -> list[tuple[Column, slice]]:
        return [place for block in self.blocks_of_slots for place in self.positions(block)]

    def _token_positions(self) -> dict[str, slice]:
        if not self.tokenizer:
            return {}
        width = self.tokenizer.width
        return {name: slice(index * width, (index + 1) * width) for index, name in enumerate(self.tokenizer.columns)}

    def unknown_values(self, blocks: Blocks) -> tuple[int, int]:
        """Returns how many cells of categories, lists and texts hold nothing known, and how many there are."""
        first_positions = [positions.start for column, positions in self.positions() if column.has_vocabulary]
        if not first_positions:
            return 0, 0
        return int((blocks[VALUES][:, first_positions] < 0).sum()), blocks.rows * len(first_positions)


def _require_single_values(column: Column, cells: Cells) -> None:
    if not cells.is_array and pa.types.is_nested(cells.values.type) and not column.takes_lists:
        raise InputError(
            f"{cells.quoted(0)} holds several values, where the training rows have one. "
            "Give each row on its own, or give a frame."
        )
