"""Tables of numbers, categories and empty cells, from files or DataFrames."""

import logging
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from ecoc_tune.data.formats import Column, TableFormat
from ecoc_tune.data.limits import require_room
from ecoc_tune.data.table_text import Decimal, find_decimal, folded, parse_number, read_cells
from ecoc_tune.errors import InputError, first_line, nearest_hint, some_of

log = logging.getLogger(__name__)

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet")
MAX_LEVELS = 200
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


def as_text(values: pd.Series) -> np.ndarray:
    """Cells as text, so that 3, 3.0 and "3" are one category wherever they come from. Empty is ""."""

    def text(value: object) -> str:
        whole = isinstance(value, float | np.floating) and float(value).is_integer()
        return unicodedata.normalize("NFC", str(int(value) if whole else value).strip())  # type: ignore[call-overload]

    codes, distinct = pd.factorize(values)
    return np.array([*map(text, distinct), ""], dtype=object)[codes]


def warn_of_respellings(texts: list[str], subject: str) -> None:
    """They stay apart, since `a` and `A` may well be two things. Single letters usually are."""
    counts = Counter(map(folded, texts))
    if alike := [text for text in texts if counts[folded(text)] > 1 and len(text) > 2]:
        log.warning(f"{subject} that differ only in spelling, and are kept apart: {some_of(alike, 6)}.")


def fit_table(table: Table, train: np.ndarray, categorical: list[str], decimal: Decimal | None) -> TableFormat:
    """Means, scales and categories from the `train` rows alone."""
    for name in categorical:
        table.column(name)
    decimal = decimal or find_decimal(table.cells.drop(columns=categorical), table.origin, None)
    columns = []
    for name, cells in table.cells.items():
        is_category = name in categorical or isinstance(cells.dtype, pd.CategoricalDtype)
        if is_category or _is_mostly_words(cells, decimal or "."):
            columns.append(_fit_categories(name, as_text(cells)[train]))
        else:
            columns.append(_fit_numbers(name, _numbers(table, name, decimal or "."), train))
    unused = [column.name for column in columns if not column.width]
    columns = [column for column in columns if column.width]
    if not columns:
        raise InputError(f"{table.origin} has no column to learn from, beside the label.")
    return TableFormat(columns=columns, unused=unused, decimal=decimal)


def encode_table(table: Table, table_format: TableFormat, decimal: Decimal | None = None) -> np.ndarray:
    table = table.respelled([column.name for column in table_format.columns])
    if missing := [column.name for column in table_format.columns if column.name not in table.cells]:
        raise InputError(f"{table.origin} lacks columns that the model was trained on: {some_of(missing)}.")
    numeric = [column.name for column in table_format.columns if column.levels is None]
    decimal = decimal or find_decimal(table.cells[numeric], table.origin, table_format.decimal) or "."
    encoded = np.empty((len(table), len(table_format.columns)), np.float32)
    for position, column in enumerate(table_format.columns):
        if column.levels is None:
            encoded[:, position] = _numbers(table, column.name, decimal)
        else:
            codes, distinct = pd.factorize(as_text(table.cells[column.name]))
            known = {_level_key(level): index for index, level in enumerate(column.levels)}
            encoded[:, position] = np.array([known.get(_level_key(text), -1) for text in distinct])[codes]
    return encoded


def _level_key(text: str) -> str:
    """Spreadsheets and pandas rewrite `true` as `TRUE`, and `3` as `3.0` in a column with gaps."""
    return text.lower() if text.lower() in ("true", "false") else text.removesuffix(".0")


def _parsed(cells: pd.Series, decimal: Decimal) -> tuple[np.ndarray, np.ndarray]:
    """[m] the numbers, and [m] which cells are words."""
    if pd.api.types.is_numeric_dtype(cells):
        return cells.to_numpy(np.float64, na_value=np.nan), np.zeros(len(cells), bool)
    codes, distinct = pd.factorize(cells)
    read = [
        value if isinstance(value, int | float) else parse_number(str(value).strip(), decimal) for value in distinct
    ]
    read.append(np.nan)  # where factorize points for an empty cell
    return np.array(read, np.float64)[codes], np.array([number is None for number in read])[codes]


def _is_mostly_words(cells: pd.Series, decimal: Decimal) -> bool:
    numbers, is_word = _parsed(cells, decimal)
    return bool(is_word.sum() > (~np.isnan(numbers)).sum())


def _numbers(table: Table, name: str, decimal: Decimal) -> np.ndarray:
    cells = table.cells[name]
    numbers, is_word = _parsed(cells, decimal)
    if (bad := is_word | (np.abs(numbers) > np.finfo(np.float32).max)).any():
        row = bad.argmax()
        raise InputError(
            f"{table.origin}, row {cells.index[row]}: {str(cells.iloc[row])!r} in column {name!r} is not a "
            "finite number. Mend or empty the cell, or list the column in data.categorical or data.drop."
        )
    return numbers


def _fit_numbers(name: str, numbers: np.ndarray, train: np.ndarray) -> Column:
    steps = np.diff(np.sort(numbers))
    is_whole_and_unique = len(numbers) >= 10 and (numbers % 1 == 0).all() and (steps > 0).all()
    if is_whole_and_unique and (np.median(steps) <= 2 or (np.diff(numbers) > 0).all()):
        log.warning(f"Column {name!r} looks like row ids, which can leak the label. List it in data.drop.")
    known = numbers[train][~np.isnan(numbers[train])].astype(np.float32).astype(np.float64)
    if len(known) == 0:
        return Column(name=name, levels=[])
    return Column(name=name, mean=known.mean(), scale=known.std() or 1.0, has_gaps=len(known) < len(train))


def _fit_categories(name: str, texts: np.ndarray) -> Column:
    # In order of first appearance, so that respelling a category changes nothing.
    codes, levels = pd.factorize(texts)
    counts = np.bincount(codes)
    if len(texts) >= 10 and len(levels) > 0.9 * len(texts):
        log.warning(f"Column {name!r} looks like row ids or free text, and is left out. List it in data.drop.")
        return Column(name=name, levels=[])
    if len(levels) > MAX_LEVELS:
        log.warning(f"Column {name!r} has {len(levels):,} categories; the {MAX_LEVELS} commonest are used.")
    warn_of_respellings(list(levels), f"Column {name!r} has categories")
    commonest = np.sort(np.argsort(-counts, kind="stable")[:MAX_LEVELS])
    return Column(name=name, levels=list(levels[commonest]))
