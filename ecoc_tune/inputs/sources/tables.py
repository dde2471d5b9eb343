"""Reading tables from files."""

import json
import logging
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ecoc_tune.errors import InputError, first_line
from ecoc_tune.inputs.images import visible_entries
from ecoc_tune.inputs.limits import require_room
from ecoc_tune.inputs.numerals import mark_evidence, plain_numbers
from ecoc_tune.inputs.sources.delimited import DelimitedFile, lines_of
from ecoc_tune.inputs.sources.parquet import parquet_pieces
from ecoc_tune.inputs.sources.workbooks import read_sheets
from ecoc_tune.inputs.table import PART_OF_NAME, ReadOptions, Source, Table
from ecoc_tune.inputs.values import folded
from ecoc_tune.space.loading import is_remote

log = logging.getLogger(__name__)

TABLE_FILES = "a .csv, .tsv, .jsonl, .parquet or .xlsx table"

_COMPRESSED = (".gz", ".bz2", ".zst", ".lz4")
_JSON = (".jsonl", ".ndjson")
_EXCEL = (".xlsx", ".xlsm", ".xls", ".ods")
_COPIES = 2  # of a table in memory, while it is encoded
_JSON_CHARACTERS_AT_ONCE = 1 << 22
_BYTES_OF_A_MIXED_CELL = 64
_CELLS_THAT_SHOW_A_MARK = 200


def table_path(path: Path) -> Path | None:
    """Returns the table that `path` is, or that is all it holds, as when it was a zip file."""
    if not path.is_dir():
        return path if _suffix(path) in (".csv", ".tsv", ".txt", ".parquet", *_JSON, *_EXCEL) else None
    files = (
        file
        for file in path.rglob("*")
        if file.is_file() and not any(part.startswith((".", "_")) for part in file.relative_to(path).parts)
    )
    first = next(files, None)
    if first is None:
        return None
    if first.suffix.lower() == ".parquet":
        return path
    return None if next(files, None) else table_path(first)


def tables_beside_photos(folder: Path) -> dict[str, Path]:
    """Returns a folder's tables by their parts: one table, or some named `train`, `test` and so on."""
    entries = [Path(entry.path) for entry in visible_entries(folder)]
    if len(entries) == 1 and entries[0].is_dir():  # the wrapper that unpacking an archive leaves
        return tables_beside_photos(entries[0])
    tables = [entry for entry in entries if entry.is_file() and entry.suffix != ".txt" and table_path(entry)]
    by_part = {
        PART_OF_NAME[stem]: table for table in tables if (stem := table.name.partition(".")[0].lower()) in PART_OF_NAME
    }
    return by_part or ({"train": tables[0]} if len(tables) == 1 else {})


def read_pieces(
    path: Path, origin: str, wanted: Collection[str], options: ReadOptions, *, is_kept_whole: bool = False
) -> Iterator[Table]:
    """Yields a table a piece at a time. Its header is the row that names the `wanted` columns."""
    is_downloaded = is_remote(origin) and not origin.lower().endswith(".zip")
    folder = origin.rpartition("/")[0] if is_downloaded else str(path.absolute().parent)
    for piece in _pieces_of(path, origin, wanted, options, is_kept_whole=is_kept_whole):
        yield piece.with_source(folder=folder)


def _pieces_of(
    path: Path, origin: str, wanted: Collection[str], options: ReadOptions, *, is_kept_whole: bool
) -> Iterator[Table]:
    if _suffix(path) in _JSON and path.is_file():
        yield from _json_pieces(path, origin, wanted, options)
        return
    if _suffix(path) in _EXCEL and path.is_file():
        yield from read_sheets(path, origin, wanted, options)
        return

    pieces: Iterator[list[tuple[str, pa.Array]]]
    if path.is_dir() or _suffix(path) == ".parquet":
        source = Source(origin, lambda row: row + 1, decimal=options.decimal)
        pieces = (list(columns.items()) for columns in parquet_pieces(path, origin, is_kept_whole=is_kept_whole))
    else:
        file = DelimitedFile(path, origin, options.encoding, wanted)
        source = Source(origin, file.line_of, file.separator, options.decimal)
        pieces = (list(zip(file.header, columns, strict=True)) for columns in file.batches())
    start = 0
    for named_columns in pieces:
        rows = len(named_columns[0][1]) if named_columns else 0
        if rows:
            yield Table.of(named_columns, np.arange(start, start + rows), source)
        start += rows


def read_table(path: Path, origin: str, label: str, as_typed: Collection[str], options: ReadOptions) -> Table:
    """Long columns of plain decimals are held as numbers, which takes less memory, unless wanted `as_typed`."""
    kept_as_text = {folded(name) for name in [label, *as_typed]}
    pieces: list[Table] = []
    rows = 0
    size = 0
    for piece in read_pieces(path, origin, [label], options, is_kept_whole=True):
        pieces.append(piece)
        if piece.source.separator and options.decimal != "," and len(pieces) > 1:
            for name in piece.columns:
                if folded(name) not in kept_as_text:
                    _hold_as_decimals(pieces, name)
        rows += len(piece)
        size += sum(values.nbytes for values in piece.columns.values()) + piece.rows.nbytes
        size += _BYTES_OF_A_MIXED_CELL * len(piece) * len(piece.mixed)
        require_room(size * _COPIES, f"The first {rows:,} rows of {origin}")
    if not rows:
        raise InputError(f"{origin} has a header but no rows.")
    if len(pieces) == 1:
        return pieces[0]
    names = dict.fromkeys(name for piece in pieces for name in piece.columns)
    require_room(rows * len(names), f"The {rows:,} rows and {len(names):,} columns of {origin}")
    all_rows = np.concatenate([piece.rows for piece in pieces])
    return Table.of(((name, _joined_column(pieces, name)) for name in names), all_rows, pieces[0].source)


def _hold_as_decimals(pieces: list[Table], name: str) -> None:
    """Gives the column one type in all pieces, now that the last has come."""
    first = pieces[0].columns
    last = pieces[-1].columns
    if len(pieces) == 2 and mark_evidence(first[name][:_CELLS_THAT_SHOW_A_MARK]).majority == ".":
        numbers = plain_numbers(first[name])
        first[name] = first[name] if numbers is None else numbers
    if first[name].type == pa.string():
        return
    numbers = plain_numbers(last[name])
    if numbers is not None:
        last[name] = numbers
        return
    for piece in pieces[:-1]:
        piece.columns[name] = pc.fill_null(piece.columns[name].cast(pa.string()), "")


def _joined_column(pieces: list[Table], name: str) -> pa.ChunkedArray | list[Any]:
    """Returns one Arrow type where the pieces have one in common, and otherwise Python values."""
    chunks = [piece.columns[name] if name in piece.columns else pa.nulls(len(piece)) for piece in pieces]
    kinds = {chunk.type for chunk in chunks}
    is_mixed = any(name in piece.mixed for piece in pieces)
    if len(kinds) == 1 and not is_mixed:
        return pa.chunked_array(chunks)
    if not is_mixed and not any(getattr(kind, "tz", None) for kind in kinds):
        try:
            common = pa.unify_schemas([pa.schema({name: kind}) for kind in kinds], promote_options="permissive")
            return pa.chunked_array([chunk.cast(common.types[0]) for chunk in chunks])
        except pa.ArrowException:
            pass
    values: list[Any] = []
    for piece, chunk in zip(pieces, chunks, strict=True):
        values.extend(piece.mixed[name] if name in piece.mixed else chunk.to_pylist())
    return values


def _suffix(path: Path) -> str:
    is_compressed = path.suffix.lower() in _COMPRESSED
    return (Path(path.stem) if is_compressed else path).suffix.lower()


def _json_pieces(path: Path, origin: str, wanted: Collection[str], options: ReadOptions) -> Iterator[Table]:
    """Many programs leave out the key of an empty cell, so a key is missing only if no line has it."""
    source = Source(origin, lambda row: row + 1, decimal=options.decimal)
    absent = set(wanted)
    waiting: list[Table] = []
    for numbers, records in _json_records(path, origin, options.encoding):
        piece = Table.of_records(records, np.array(numbers) - 1, source, wanted)
        absent -= piece.columns.keys()
        waiting.append(piece)
        if absent and len(waiting) < 10:  # they are held back for a while, since the key may yet come
            continue
        for table in waiting:
            table.columns.update({name: pa.nulls(len(table)) for name in set(wanted) - absent - table.columns.keys()})
            yield table
        waiting.clear()
    yield from waiting


def _json_records(path: Path, origin: str, encoding: str | None) -> Iterator[tuple[list[int], list[dict[str, Any]]]]:
    """Yields some records at a time, with the numbers of their lines."""
    numbers: list[int] = []
    records: list[dict[str, Any]] = []
    characters = 0
    for number, line in enumerate(lines_of(path, origin, encoding), 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"{origin}, line {number}, is not JSON ({first_line(error)}). Mend or remove it."
            ) from None
        if not isinstance(record, dict):
            raise InputError(f"{origin}, line {number}, should be one JSON object, with a key for each column.")
        numbers.append(number)
        records.append(record)
        characters += len(line)
        if characters >= _JSON_CHARACTERS_AT_ONCE:
            yield numbers, records
            numbers = []
            records = []
            characters = 0
    if records:
        yield numbers, records
