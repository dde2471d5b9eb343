"""Reading tables, from files or DataFrames."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from ecoc_tune.data.limits import require_room
from ecoc_tune.data.table_text import folded, read_cells
from ecoc_tune.errors import InputError, first_line, nearest_hint, some_of

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet")
_MEMORY_PER_TEXT_BYTE = 10


@dataclass(frozen=True)
class Table:
    cells: pd.DataFrame  # the index is what messages call a row: the line, in a text file
    origin: str

    def __len__(self) -> int:
        return len(self.cells)

    @staticmethod
    def of(frame: pd.DataFrame, origin: str) -> "Table":
        names = pd.Index([str(name).strip() for name in frame.columns])
        # A column with no name is a saved row index, or comes from a separator at the end of each line.
        named = (names != "") & ~names.str.fullmatch(r"Unnamed: \d+")
        if names[named].has_duplicates:
            twice = names[named][names[named].duplicated()]
            raise InputError(f"{origin} has more than one column named {some_of(twice)}. Rename them.")
        return Table(frame.set_axis(names, axis=1).loc[:, named], origin)

    def respelled(self, names: Collection[str]) -> "Table":
        """Where a name is absent and just one column differs from it only in spelling, that column takes it."""
        others = [column for column in self.cells if column not in names]
        keys = [folded(column) for column in others]
        absent = [name for name in names if name not in self.cells and keys.count(folded(name)) == 1]
        return Table(
            self.cells.rename(columns={others[keys.index(folded(name))]: name for name in absent}), self.origin
        )

    def column(self, name: str) -> pd.Series:
        if name not in self.cells:
            raise InputError(f"{self.origin} has no column {name!r}. {nearest_hint(name, self.cells.columns)}")
        return self.cells[name]


def read_table(path: Path, wanted: Collection[str], rows_at_once: int | None = None) -> Iterator[Table]:
    """The table in pieces of `rows_at_once` rows, or else whole."""
    if path.suffix.lower() == ".parquet":
        frames = _read_parquet(path, rows_at_once)
    else:
        if rows_at_once is None:
            require_room(path.stat().st_size * _MEMORY_PER_TEXT_BYTE, f"Reading {path.name}")
        frames = read_cells(path, wanted, rows_at_once)
    return (Table.of(frame, str(path)) for frame in frames)


def _read_parquet(path: Path, rows_at_once: int | None) -> Iterator[pd.DataFrame]:
    from pyarrow import ArrowException, parquet

    try:
        with parquet.ParquetFile(path) as file:
            if rows_at_once is None:
                require_room(file.metadata.num_rows * file.metadata.num_columns * 16, f"Reading {path.name}")
            first_row = 1
            for piece in file.iter_batches(rows_at_once) if rows_at_once else [file.read()]:
                yield piece.to_pandas().set_axis(range(first_row, first_row + len(piece)))
                first_row += len(piece)
    except (ArrowException, OSError) as error:
        raise InputError(f"{path} is not readable as Parquet ({first_line(error)}).") from None
