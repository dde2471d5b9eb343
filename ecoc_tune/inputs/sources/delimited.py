"""Delimited text as people save it: finding the separator and the header, and losing no row to a stray quote."""

import csv
import io
import itertools
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

import pyarrow as pa

from ecoc_tune.errors import InputError
from ecoc_tune.inputs.table import no_such_column
from ecoc_tune.inputs.values import folded

_NO_SEPARATOR = "\x1f"
_SEPARATORS = ",;\t|" + _NO_SEPARATOR
_HEADER_LINES = 60
_CELLS_AT_ONCE = 1 << 19
_LONGEST_LINE = 1 << 24  # characters, and so the limit for a cell too


def lines_of(path: Path, origin: str, encoding: str | None) -> Iterator[str]:
    with opened_text(path, origin, encoding) as file:
        for number in itertools.count(1):
            line = file.readline(_LONGEST_LINE + 1)
            if not line:
                return
            if len(line) > _LONGEST_LINE:
                raise InputError(
                    f"{origin}, line {number}, is longer than the limit of {_LONGEST_LINE:,} characters "
                    "for a line or a cell. Shorten or remove it."
                )
            yield line


@contextmanager
def opened_text(path: Path, origin: str, encoding: str | None) -> Iterator[TextIO]:
    """Opens a text file that may be compressed."""
    try:
        with io.TextIOWrapper(pa.input_stream(path), encoding or "utf-8-sig", newline="") as file:
            yield file
    except UnicodeError:
        raise InputError(
            f"{origin} is not {encoding or 'UTF-8'} text. Save it as CSV UTF-8, or set "
            "data.encoding (for a model, --encoding), as in cp1252."
        ) from None
    except OSError as error:
        raise InputError(f"{origin} cannot be read ({error}).") from None


class DelimitedFile:
    def __init__(self, path: Path, origin: str, encoding: str | None, wanted: Collection[str]) -> None:
        """The header is the row that names the `wanted` columns."""
        self._path = path
        self._origin = origin
        self._encoding = encoding
        lines = []
        for line in itertools.islice(lines_of(path, origin, encoding), _HEADER_LINES):
            lines.append(line)
            if sum(map(len, lines)) > _LONGEST_LINE:
                break
        self.separator, self.header, self._header_line = _find_header(lines, wanted, origin)
        body = [cells for line, cells in _rows(lines, self.separator) if line > self._header_line]
        if body and not any(body[0][len(self.header) :]) and not any(self.header[len(body[0]) :]):
            self.header = (self.header + [""] * len(body[0]))[: len(body[0])]  # a separator ends each line

    def batches(self) -> Iterator[list[pa.Array]]:
        """Yields columns of text, a piece at a time."""
        rows = []
        characters = 0
        for _, cells in self._checked_rows():
            rows.append(cells)
            characters += sum(map(len, cells))
            if len(rows) * len(cells) >= _CELLS_AT_ONCE or characters >= _LONGEST_LINE:
                yield _as_columns(rows)
                rows = []
                characters = 0
        if rows:
            yield _as_columns(rows)

    def line_of(self, row: int) -> int:
        return next(itertools.islice(self._checked_rows(), row, None))[0]

    def _checked_rows(self) -> Iterator[tuple[int, list[str]]]:
        """Each row with its first line. Any mismatch but a separator at a line's end could shift values silently."""
        width = len(self.header)
        earlier_limit = csv.field_size_limit(_LONGEST_LINE)
        try:
            lines = itertools.islice(lines_of(self._path, self._origin, self._encoding), self._header_line, None)
            for line, cells in self._records(lines):
                if len(cells) != width:
                    if not any(cells) and width > 1:
                        continue
                    if any(cells[width:]) or (width > 1 and any(self.header[len(cells) :])):
                        raise InputError(
                            f"{self._origin}, line {line}: {len(cells)} cells where the header has {width}. "
                            "Mend or remove the line, and quote cells that hold the separator."
                        )
                    cells = (cells + [""] * width)[:width]
                if cells != self.header or width == 1:  # files that were joined repeat their header
                    yield line, cells
        finally:
            csv.field_size_limit(earlier_limit)

    def _records(self, lines: Iterable[str]) -> Iterator[tuple[int, list[str]]]:
        lines_of_row: list[str] = []

        def noted_lines() -> Iterator[str]:
            for text in lines:
                lines_of_row.append(text)
                yield text

        line = self._header_line + 1
        try:
            for cells in csv.reader(noted_lines(), delimiter=self.separator, skipinitialspace=True):
                if len(lines_of_row) > 1:
                    self._require_closed_quotes(lines_of_row, line)
                yield line, list(map(str.strip, cells))
                line += len(lines_of_row)
                lines_of_row.clear()
        except csv.Error as error:
            if "field limit" in str(error):
                raise InputError(
                    f"{self._origin}, line {line}: a quoted cell is longer than the limit of {_LONGEST_LINE:,} "
                    "characters. Shorten it, or close its quote."
                ) from None
            raise InputError(f"{self._origin}, line {line}: a quote is never closed. Remove or double it.") from None

    def _require_closed_quotes(self, lines: list[str], first: int) -> None:
        next(csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=True))
        separators = len(self.header) - 1
        if separators > 1 and all(line.count(self.separator) == separators for line in lines):
            raise InputError(
                f"{self._origin}, line {first}: a quote joins {len(lines)} lines that each look like a row. "
                "Remove or double it."
            )


def _as_columns(rows: list[list[str]]) -> list[pa.Array]:
    return [pa.array(column, pa.string()) for column in zip(*rows, strict=True)]


def _rows(lines: list[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """Filled rows, each with its last line."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    with suppress(csv.Error):  # under the wrong separator, a whole line can be too long for a cell
        for row in reader:
            if any(cells := [cell.strip().lstrip("\ufeff") for cell in row]):
                yield reader.line_num, cells


def _find_header(lines: list[str], wanted: Collection[str], origin: str) -> tuple[str, list[str], int]:
    """Returns the separator, the names of the columns, and the number of their line."""
    wanted_names = set(map(folded, wanted))
    candidates = []
    for separator in _SEPARATORS:
        rows = list(_rows(lines, separator))
        rows_of_width = Counter(len(cells) for _, cells in rows)
        for line, cells in rows:
            named = len(wanted_names.intersection(map(folded, cells)))
            is_full = len(cells) > 1 and cells.count("") <= 1
            merit = (named, is_full, rows_of_width[len(cells)], -line)
            candidates.append((merit, separator, cells, line))
    if not candidates:
        raise InputError(f"{origin} is empty.")
    (named, *_), separator, header, line = max(candidates, key=lambda candidate: candidate[0])
    if wanted and not named:
        raise no_such_column(origin, next(iter(wanted)), header)
    return (separator if len(header) > 1 else _NO_SEPARATOR), header, line
