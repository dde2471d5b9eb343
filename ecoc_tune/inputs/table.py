"""A table in memory, and the cells of one of its columns.

Every source is a table. An array is a table of one column, and so is a folder of images.
"""

import dataclasses
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from PIL import Image

from ecoc_tune.errors import InputError, nearest_hint, some_of
from ecoc_tune.inputs.images import ImageBytes
from ecoc_tune.inputs.values import (
    are_of_one_type,
    as_arrow,
    as_objects,
    distinct_texts,
    folded,
    is_missing,
    is_string,
    simplified,
    text_of,
    type_of,
)
from ecoc_tune.notes import note

Decimal = Literal[".", ","]
Record = Mapping[Any, Any]

BARE = ""  # the name of the only column, where a caller gives its values alone. No other column can have it.

PART_OF_NAME = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "validation"),
    **dict.fromkeys(["test", "testing", "eval", "evaluation"], "test"),
}
SUMMARY_WORDS = ("total", "totals", "grand total", "sum")
_SAMPLE = 500
_ROWS_TO_NAME = 3
_WORDS_OF_A_SENTENCE = 4
_NUMBER = re.compile(r"-?[\d.,]+")
_UNNAMED = re.compile(r"|Unnamed: \d+")  # a saved row index, or from a separator at the end of each line


def part_named_in(name: str) -> str | None:
    """Returns the word of a file's or a folder's name that speaks of a part, if just one does."""
    words = PART_OF_NAME.keys() & re.split(r"[-._ 0-9]+", name.lower())
    return min(words) if len({PART_OF_NAME[word] for word in words}) == 1 else None


def parts_of_words(words: Iterable[str]) -> dict[str, str]:
    """Returns the part that each word stands for. Beside `test`, `eval` is the validation part."""
    parts = {word: PART_OF_NAME[word] for word in words}
    has_test = any(word.startswith("test") for word in parts)
    return {word: "validation" if has_test and word.startswith("eval") else part for word, part in parts.items()}


class NoSuchColumnError(InputError):
    pass


def no_such_column(origin: str, name: str, header: Collection[str]) -> NoSuchColumnError:
    return NoSuchColumnError(f"{origin} has no column {name!r}. {hint_on_columns(name, header)}")


def hint_on_columns(name: str, header: Collection[str]) -> str:
    """Returns the column that may be meant, or else why the file does not show its columns."""
    if {"annotations", "data"} <= set(header):
        return "It is Label Studio's full export. Export the project as CSV or as JSON-MIN instead."
    hint = nearest_hint(name, header)
    if any(len(title.split()) >= _WORDS_OF_A_SENTENCE or _NUMBER.fullmatch(title) for title in header):
        return f"If it has no header, add a first line that names its columns. {hint}"
    return hint


@dataclass(frozen=True)
class ReadOptions:
    """How the user says that a table is spelled."""

    decimal: Decimal | None = None
    day_first: bool | None = None
    encoding: str | None = None
    sheet: str | None = None
    label: str | None = None
    known_classes: Sequence[object] = ()  # those of the run or the model for which labelled rows are read


@dataclass(frozen=True)
class Source:
    """What the pieces of one table share."""

    origin: str
    row_name: Callable[[int], object] = int  # what messages call a row: its line, in a text file
    separator: str | None = None
    decimal: Decimal | None = None  # as the user set it
    day_first: bool | None = None  # the same
    folder: str = ""  # that the paths of its photos start from
    label: str | None = None  # the column of labels, where the file's format says which it is
    split_column: str | None = None  # that named the part of each row
    has_sheets: bool = False
    index_columns: Collection[str] = ()  # those that pandas held as the index
    images_by_name: dict[str, list[str]] = field(default_factory=dict)  # below `folder`, once they are looked for
    is_records: bool = False  # each row is read as if it were alone
    warned: set[tuple[str, str]] = field(default_factory=set)  # columns, and what was said of them


@dataclass(frozen=True)
class Table:
    # Arrow arrays. A NumPy array holds what Arrow cannot: vectors [m, features], pixels [m, H, W, C], or [m] pictures.
    columns: dict[str, Any]
    rows: np.ndarray  # each row's place in the source
    source: Source
    # The Python values of columns that hold several types. In `columns` these are text.
    mixed: dict[str, np.ndarray] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: slice | np.ndarray) -> "Table":
        columns = {
            name: values[rows] if isinstance(rows, slice) or isinstance(values, np.ndarray) else values.take(rows)
            for name, values in self.columns.items()
        }
        mixed = {name: values[rows] for name, values in self.mixed.items()}
        return Table(columns, self.rows[rows], self.source, mixed)

    @staticmethod
    def of(named_columns: Iterable[tuple[object, Any]], rows: np.ndarray, source: Source) -> "Table":
        """A column is an Arrow array, a pandas Series or a list."""
        columns: dict[str, Any] = {}
        mixed = {}
        for given_name, values in named_columns:
            name = str(given_name).strip()
            if _UNNAMED.fullmatch(name):
                name = f"(unnamed {sum(map(is_unnamed, columns)) + 1})"
            if name in columns:
                raise InputError(f"{source.origin} has more than one column named {name!r}. Rename them.")
            if isinstance(values, pa.Array | pa.ChunkedArray):
                columns[name] = simplified(values)
            elif not isinstance(values, list) and values.dtype != object:
                columns[name] = as_arrow(values)
            elif _has_pictures(objects := as_objects(list(values))):
                columns[name] = pa.nulls(len(objects))
                mixed[name] = objects
            elif are_of_one_type(objects):
                columns[name] = as_arrow(objects)
            else:
                columns[name] = pa.array([text_of(value) for value in objects], pa.string())
                mixed[name] = objects
        return Table(columns, rows, source, mixed)

    @staticmethod
    def bare(values: np.ndarray, origin: str) -> "Table":
        return Table({BARE: values}, np.arange(len(values)), Source(origin))

    @property
    def is_bare(self) -> bool:
        return BARE in self.columns

    @staticmethod
    def of_frame(frame: Any, origin: str, wanted: Collection[str] | None = ()) -> "Table":
        """From a pandas DataFrame, or any frame with Arrow's stream interface.

        A named level of the index is a column if it is `wanted`. None wants all of them.
        """
        if hasattr(frame, "iloc"):
            named = [name for name in frame.index.names if name is not None and name not in frame.columns]
            levels = [name for name in named if wanted is None or str(name) in wanted]
            of_index = [(name, frame.index.get_level_values(name).to_series()) for name in levels]
            source = Source(origin, frame.index.__getitem__, index_columns=list(map(str, levels)))
            return Table.of([*frame.items(), *of_index], np.arange(len(frame)), source)
        table = pa.table(frame)
        return Table.of(zip(table.column_names, table.columns, strict=True), np.arange(len(table)), Source(origin))

    @staticmethod
    def of_records(records: Sequence[Record], rows: np.ndarray, source: Source, wanted: Collection[str]) -> "Table":
        """Each record may spell the `wanted` names in its own way. A key that a record lacks is an empty cell."""
        columns: dict[str, list[Any]] = defaultdict(lambda: [None] * len(records))
        names_of_keys: dict[tuple[Any, ...], list[str]] = {}
        for index, record in enumerate(records):
            keys = tuple(record)
            if keys not in names_of_keys:
                names_of_keys[keys] = respelled([str(key).strip() for key in keys], wanted)
                if len(set(names_of_keys[keys])) < len(keys):
                    row = source.row_name(int(rows[index]))
                    raise InputError(f"{source.origin}, row {row}, has two keys that differ only in spaces. Drop one.")
            for name, value in zip(names_of_keys[keys], record.values(), strict=True):
                columns[name][index] = value
        return Table.of(columns.items(), rows, source)

    def respelled(self, wanted: Collection[str]) -> "Table":
        new_names = dict(zip(self.columns, respelled(list(self.columns), wanted), strict=True))
        columns = {new_names[name]: values for name, values in self.columns.items()}
        mixed = {new_names[name]: values for name, values in self.mixed.items()}
        return dataclasses.replace(self, columns=columns, mixed=mixed)

    def without(self, names: Collection[str]) -> "Table":
        columns = {name: values for name, values in self.columns.items() if name not in names}
        mixed = {name: values for name, values in self.mixed.items() if name not in names}
        return dataclasses.replace(self, columns=columns, mixed=mixed)

    def with_source(self, **changes: Any) -> "Table":
        return dataclasses.replace(self, source=dataclasses.replace(self.source, **changes))

    def require(self, names: Iterable[str]) -> None:
        if missing := [name for name in names if name not in self.columns]:
            raise InputError(f"{self.source.origin} lacks columns that the model was trained on: {some_of(missing)}.")

    def cells(self, name: str) -> "Cells":
        if name not in self.columns:
            raise no_such_column(self.source.origin, name, self.columns)
        values = self.columns[name]
        if not isinstance(values, np.ndarray) and pa.types.is_dictionary(values.type):
            return Cells(name, values.cast(values.type.value_type), self.rows, self, is_categorical=True)
        return Cells(name, values, self.rows, self)

    def cells_by_type(self, name: str) -> Iterator[tuple[slice | np.ndarray, "Cells"]]:
        """Yields rows with their cells, so that a typed value is never read as text because its neighbour is text."""
        if name not in self.mixed:
            yield slice(None), self.cells(name)
            return
        rows_of_type: dict[object, list[int]] = defaultdict(list)
        for row, value in enumerate(self.mixed[name]):
            rows_of_type[type_of(value)].append(row)
        for rows in map(np.array, rows_of_type.values()):
            yield rows, Cells(name, as_arrow(self.mixed[name][rows]), self.rows[rows], self)


def respelled(names: list[str], wanted: Collection[str]) -> list[str]:
    """Returns the names. Where a wanted name is absent and just one differs from it only in spelling, it takes over."""
    wanted = set(wanted)
    absent = {folded(name): name for name in wanted.difference(names)}
    if not absent:
        return names
    keys = {name: folded(name) for name in names if name not in wanted}
    counts = Counter(keys.values())
    new_names = {name: absent[key] for name, key in keys.items() if key in absent and counts[key] == 1}
    return [new_names.get(name, name) for name in names]


def _has_pictures(values: np.ndarray) -> bool:
    """Whether a column holds open images or those of a request, which Arrow cannot."""
    return isinstance(next((value for value in values if not is_missing(value)), None), Image.Image | ImageBytes)


def is_unnamed(name: str) -> bool:
    return name.startswith("(unnamed ")


@dataclass(frozen=True, eq=False)
class Cells:
    name: str
    values: Any  # as in a table
    rows: np.ndarray  # each cell's place in the source
    table: Table
    is_categorical: bool = False  # by the type that the user gave it

    @property
    def source(self) -> Source:
        return self.table.source

    @property
    def is_text(self) -> bool:
        return not self.is_array and is_string(self.values.type)

    @property
    def is_array(self) -> bool:
        return isinstance(self.values, np.ndarray)

    @property
    def holds_pictures(self) -> bool:
        return self.is_array and self.values.dtype == object

    @cached_property
    def distinct(self) -> tuple[np.ndarray, list[str]]:
        """[m] the place of each cell in a list of the different texts, and that list."""
        if pa.types.is_nested(self.values.type):
            raise InputError(
                f"{self.source.origin}: column {self.name!r} holds {self.values.type}. Only lists of numbers "
                "or of words can be read, as numbers or as a list. Flatten the column, or list it in data.drop."
            )
        return distinct_texts(self.values)

    @property
    def texts(self) -> np.ndarray:
        codes, texts = self.distinct
        return np.array(texts, object)[codes]

    @cached_property
    def sample(self) -> list[str]:
        """Filled cells from all over the column."""
        filled = self.values.filter(pc.not_equal(self.values, "")) if self.is_text else self.values.drop_null()
        chosen = filled.take(np.random.default_rng(0).choice(len(filled), min(len(filled), _SAMPLE), replace=False))
        return [text for text in map(text_of, chosen.to_pylist()) if text]

    @cached_property
    def different_values(self) -> int:
        return len(set(self.distinct[1]) - {""})

    @cached_property
    def filled_cells(self) -> int:
        return int((self.texts != "").sum())

    @cached_property
    def name_words(self) -> list[str]:
        spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", self.name)
        return re.findall(r"[^\W_]+|#", spaced.lower()) or [""]

    def row_names(self, rows: np.ndarray) -> str:
        names = ", ".join(str(self.source.row_name(int(row))) for row in self.rows[rows[:_ROWS_TO_NAME]])
        if len(rows) > _ROWS_TO_NAME:
            return f"rows {names} and {len(rows) - _ROWS_TO_NAME:,} more"
        return f"rows {names}" if len(rows) > 1 else f"row {names}"

    def quoted(self, row: int | np.integer) -> str:
        text = text_of(self.values[int(row)].as_py())[:80]
        return f"{self.source.origin}, {self.row_names(np.array([row]))}: {text!r} in column {self.name!r}"

    def warn_once(self, topic: str, rows: np.ndarray, complaint: str) -> None:
        """Quotes the first of the rows that are marked in [m] `rows`, if any is, and names a few of the others."""
        if not rows.any() or (self.name, topic) in self.source.warned:
            return
        self.source.warned.add((self.name, topic))
        marked = np.flatnonzero(rows)
        others = f" The same holds for {self.row_names(marked[1:])}." if len(marked) > 1 else ""
        note(f"{self.quoted(marked[0])} {complaint}{others}")
