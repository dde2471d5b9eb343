"""A table in memory, and the cells of one of its columns."""

import dataclasses
import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ecoc_tune.errors import InputError, nearest_hint, some_of

log = logging.getLogger(__name__)

Decimal = Literal[".", ","]

_SAMPLE = 500
_UNNAMED = re.compile(r"|Unnamed: \d+")  # a saved row index, or from a separator at the end of each line
_WHOLE = re.compile(r"(-?\d+)\.0+")


@dataclass(frozen=True)
class ReadOptions:
    """How the user says that a table is spelled."""

    decimal: Decimal | None = None
    day_first: bool | None = None
    encoding: str | None = None


@dataclass(frozen=True)
class Source:
    """What the pieces of one table share."""

    origin: str
    row_name: Callable[[int], object] = int  # what messages call a row: its line, in a text file
    separator: str | None = None
    decimal: Decimal | None = None  # as the user set it
    settled: dict[tuple[str, str], Any] = field(default_factory=dict)  # about a column, by an earlier piece


@dataclass(frozen=True)
class Table:
    columns: dict[str, pa.Array]
    rows: np.ndarray  # each row's place in the source
    source: Source

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: slice | np.ndarray) -> "Table":
        columns = {name: own[rows] if isinstance(rows, slice) else own.take(rows) for name, own in self.columns.items()}
        return Table(columns, self.rows[rows], self.source)

    @staticmethod
    def of(names: Iterable[object], columns: Iterable[pa.Array], rows: np.ndarray, source: Source) -> "Table":
        pairs = [(str(name).strip(), values) for name, values in zip(names, columns, strict=True)]
        named = [pair for pair in pairs if not _UNNAMED.fullmatch(pair[0])]
        if len(by_name := dict(named)) < len(named):
            twice = [name for name, count in Counter(name for name, _ in named).items() if count > 1]
            raise InputError(f"{source.origin} has more than one column named {some_of(twice)}. Rename them.")
        return Table(by_name, rows, source)

    @staticmethod
    def of_frame(frame: Any, origin: str) -> "Table":
        columns = (as_arrow(values) for _, values in frame.items())
        return Table.of(frame.columns, columns, np.arange(len(frame)), Source(origin, frame.index.__getitem__))

    @staticmethod
    def of_records(records: Sequence[Mapping[Any, Any]], origin: str) -> "Table":
        """A key that only some records lack is an empty cell in those."""
        names = dict.fromkeys(name for record in records for name in record)
        columns = (as_arrow([record.get(name) for record in records]) for name in names)
        return Table.of(names, columns, np.arange(len(records)), Source(origin))

    def respelled(self, names: Collection[str]) -> "Table":
        """Where a name is absent and just one column differs from it only in spelling, that column takes it."""
        if not (absent := {folded(name): name for name in names if name not in self.columns}):
            return self
        others = {name: folded(name) for name in self.columns.keys() - set(names)}
        counts = Counter(others.values())
        renamed = {name: absent[key] for name, key in others.items() if key in absent and counts[key] == 1}
        return dataclasses.replace(self, columns={renamed.get(name, name): own for name, own in self.columns.items()})

    def without(self, names: Collection[str]) -> "Table":
        return dataclasses.replace(self, columns={name: own for name, own in self.columns.items() if name not in names})

    def cells(self, name: str) -> "Cells":
        if name not in self.columns:
            raise InputError(f"{self.source.origin} has no column {name!r}. {nearest_hint(name, self.columns)}")
        values = self.columns[name]
        return Cells(name, values.cast(values.type.value_type) if pa.types.is_dictionary(values.type) else values, self)


@dataclass(frozen=True, eq=False)
class Cells:
    name: str
    values: pa.Array
    table: Table

    @property
    def is_text(self) -> bool:
        return self.values.type in (pa.string(), pa.large_string())

    @property
    def is_categorical(self) -> bool:
        """By the type that the user gave it."""
        return pa.types.is_dictionary(self.table.columns[self.name].type)

    @cached_property
    def distinct(self) -> tuple[np.ndarray, list[str]]:
        """[m] each cell's place in the list of texts."""
        if pa.types.is_nested(self.values.type):
            raise InputError(
                f"{self.table.source.origin}: column {self.name!r} holds {self.values.type}. Only lists of numbers "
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
    def variety(self) -> tuple[int, int]:
        """How many different values there are, in how many filled cells."""
        codes, texts = self.distinct
        return len(set(texts) - {""}), int(np.array([*map(bool, texts)])[codes].sum())

    @cached_property
    def name_words(self) -> list[str]:
        return re.findall(r"[^\W_]+|#", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", self.name).lower()) or [""]

    def row_names(self, rows: np.ndarray) -> str:
        named = ", ".join(str(self.table.source.row_name(int(row))) for row in self.table.rows[rows[:3]])
        return f"row{'s' * (len(rows) > 1)} {named}" + f" and {len(rows) - 3:,} more" * (len(rows) > 3)

    def quoted(self, row: int | np.integer) -> str:
        text = text_of(self.values[int(row)].as_py())[:80]
        return f"{self.table.source.origin}, {self.row_names(np.array([row]))}: {text!r} in column {self.name!r}"

    def warn_once(self, topic: str, message: Callable[[], str]) -> None:
        if (self.name, topic) not in self.table.source.settled:
            self.table.source.settled[self.name, topic] = True
            log.warning(message())


def as_arrow(values: Any) -> pa.Array:
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # values of several types
        return pa.array(["" if str(value) in ("<NA>", "NaT") else text_of(value) for value in values])


def text_of(value: object) -> str:
    """So that 3, 3.0 and "3" are one category wherever they come from. Empty is ""."""
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    elif isinstance(value, float | np.floating):
        value = None if np.isnan(value) else int(value) if float(value).is_integer() else value
    return "" if value is None else unicodedata.normalize("NFC", str(value).strip())


def distinct_texts(values: pa.Array) -> tuple[np.ndarray, list[str]]:
    unique = pc.unique(values)
    return np.asarray(pc.index_in(values, unique)), [text_of(value) for value in unique.to_pylist()]


def as_text(values: Any) -> np.ndarray:
    codes, texts = distinct_texts(as_arrow(np.asarray(values)))
    return np.array(texts, object)[codes]


def meaning(text: str) -> str:
    """Spreadsheets and pandas rewrite `true` as `TRUE`, and `3` as `3.0` in a column with gaps."""
    whole = _WHOLE.fullmatch(text)
    return whole[1] if whole else text.lower() if text.lower() in ("true", "false") else text


def folded(name: str) -> str:
    """The same for spellings that differ only in case, spacing, Unicode form or a full stop at the end."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".")


def warn_of_respellings(texts: list[str], subject: str) -> None:
    """They stay apart, since `a` and `A` may well be two things. Single letters usually are."""
    counts = Counter(map(folded, texts))
    if alike := [text for text in texts if counts[folded(text)] > 1 and len(text) > 2]:
        log.warning(f"{subject} that differ only in spelling, and are kept apart: {some_of(alike, 6)}.")
