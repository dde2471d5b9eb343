"""Reading tables from files."""

import bisect
import dataclasses
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ecoc_tune.errors import InputError
from ecoc_tune.inputs.limits import require_room
from ecoc_tune.inputs.numerals import mark_evidence, plain_numbers
from ecoc_tune.inputs.sources.delimited import DelimitedFile
from ecoc_tune.inputs.sources.parquet import arrow_pieces, parquet_parts, parquet_pieces
from ecoc_tune.inputs.sources.records import FASTTEXT_PREFIX, beginning_of, fasttext_pieces, json_pieces
from ecoc_tune.inputs.sources.workbooks import read_sheets
from ecoc_tune.inputs.table import ReadOptions, Source, Table
from ecoc_tune.inputs.values import folded
from ecoc_tune.space.loading import is_remote

TABLE_FILES = "a .csv, .tsv, .json, .jsonl, .parquet or .xlsx table"

_COMPRESSED = (".gz", ".bz2", ".zst", ".lz4")
_JSON = (".json", ".jsonl", ".ndjson")
_COLUMNAR = (".parquet", ".arrow")
_OF_FASTTEXT = (".train", ".valid", ".test")
_EXCEL = (".xlsx", ".xlsm", ".xls", ".ods")
_COPIES = 2  # of a table in memory, while it is encoded
_BYTES_OF_A_MIXED_CELL = 64
_CELLS_THAT_SHOW_A_MARK = 200


def is_table(name: str) -> bool:
    """Returns whether a file of this name is a table. A `.txt` file is one only if it is given alone."""
    return _suffix(Path(name)) in (".csv", ".tsv", *_COLUMNAR, *_JSON, *_EXCEL, *_OF_FASTTEXT)


def is_columnar(file: Path) -> bool:
    return _suffix(file) in _COLUMNAR


def table_path(path: Path) -> Path | None:
    """Returns the table that `path` is, or that is all it holds, as when it was a zip file."""
    if not path.is_dir():
        return path if is_table(path.name) or _suffix(path) == ".txt" else None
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


def read_pieces(
    path: Path,
    origin: str,
    wanted: Collection[str],
    options: ReadOptions,
    *,
    files: list[Path] | None = None,
    is_kept_whole: bool = False,
) -> Iterator[Table]:
    """Yields a table a piece at a time. Its header is the row that names the `wanted` columns.

    For a folder, `files` are those in it that make up the table. By default, they are all of its Parquet files.
    """
    is_downloaded = is_remote(origin) and ".zip" not in origin.lower()
    folder = origin.rpartition("/")[0] if is_downloaded else str(path.absolute().parent)
    files = files or (parquet_parts(path) if path.is_dir() else [path])
    if _suffix(files[0]) == ".parquet":
        pieces = parquet_pieces(path, files, origin, options, is_kept_whole=is_kept_whole)
    elif path.is_dir():
        pieces = _pieces_of_several(path, files, origin, wanted, options)
        folder = str(files[0].absolute().parent)
    else:
        pieces = _pieces_of(path, origin, wanted, options)
    return (piece.with_source(folder=folder) for piece in pieces if len(piece))


def _pieces_of(file: Path, origin: str, wanted: Collection[str], options: ReadOptions) -> Iterator[Table]:
    suffix = _suffix(file)
    if suffix in _JSON:
        yield from json_pieces(file, origin, wanted, options)
    elif suffix in _EXCEL:
        yield from read_sheets(file, origin, wanted, options)
    elif suffix == ".arrow":
        yield from arrow_pieces(file, origin, options)
    elif beginning_of(file, origin, options.encoding).startswith(FASTTEXT_PREFIX):
        yield from fasttext_pieces(file, origin, options)
    else:
        delimited = DelimitedFile(file, origin, options.encoding, wanted)
        source = Source(origin, delimited.line_of, delimited.separator, options.decimal)
        start = 0
        for columns in delimited.batches():
            rows = np.arange(start, start + len(columns[0]))
            yield Table.of(zip(delimited.header, columns, strict=True), rows, source)
            start += len(rows)


def _pieces_of_several(
    folder: Path, files: list[Path], origin: str, wanted: Collection[str], options: ReadOptions
) -> Iterator[Table]:
    """Rows are numbered on from one file to the next."""
    first_rows: list[int] = []
    sources: list[Source] = []

    def row_name(row: int) -> str:
        index = bisect.bisect_right(first_rows, row) - 1
        return f"{sources[index].row_name(row - first_rows[index])} of {sources[index].origin}"

    rows = 0
    for file in files:
        first_row = rows
        for piece in _pieces_of(file, f"{origin}/{file.relative_to(folder).as_posix()}", wanted, options):
            if first_row not in first_rows:
                first_rows.append(first_row)
                sources.append(piece.source)
            rows = first_row + int(piece.rows[-1]) + 1
            renumbered = dataclasses.replace(piece, rows=first_row + piece.rows)
            yield renumbered.with_source(origin=origin, row_name=row_name)


def read_table(
    path: Path, origin: str, as_typed: Collection[str], options: ReadOptions, files: list[Path] | None = None
) -> Table:
    """Long columns of plain decimals are held as numbers, which takes less memory, unless wanted `as_typed`."""
    wanted = [options.label] if options.label else []
    kept_as_text = {folded(name) for name in [*wanted, *as_typed]}
    pieces: list[Table] = []
    rows = 0
    size = 0
    for piece in read_pieces(path, origin, wanted, options, files=files, is_kept_whole=True):
        pieces.append(piece)
        if piece.source.separator and options.decimal != "," and len(pieces) > 1:
            for name in piece.columns:
                if folded(name) not in kept_as_text and all(name in earlier.columns for earlier in pieces):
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
