"""Reading tables from files, with pyarrow."""

from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ecoc_tune.data.cells import Decimal, Source, Table, folded
from ecoc_tune.data.limits import require_room
from ecoc_tune.data.numerals import plain_numbers, shown_mark
from ecoc_tune.data.table_text import DelimitedFile
from ecoc_tune.errors import InputError, first_line

TABLE_FILES = "a .csv, .tsv, .jsonl or .parquet table"

_COMPRESSED = (".gz", ".bz2", ".zst", ".lz4")
_JSON = (".jsonl", ".ndjson")
_COPIES = 2  # of a table in memory, while it is encoded


def table_path(path: Path) -> Path | None:
    """The table that `path` is, or that is all it holds, as when it was a zip file."""
    if not path.is_dir():
        return path if _suffix(path) in (".csv", ".tsv", ".txt", ".parquet", *_JSON) else None
    files = (
        file
        for file in path.rglob("*")
        if file.is_file() and not any(part.startswith((".", "_")) for part in file.relative_to(path).parts)
    )
    if (first := next(files, None)) is None:
        return None
    if first.suffix.lower() == ".parquet":
        return path
    return None if next(files, None) else table_path(first)


def read_pieces(
    path: Path, origin: str, wanted: Collection[str], decimal: Decimal | None, encoding: str | None
) -> Iterator[Table]:
    """A piece at a time. The header of a text file is the row that names the `wanted` columns."""
    if path.is_dir() or _suffix(path) in (".parquet", *_JSON):
        source = Source(origin, lambda row: row + 1, decimal=decimal)
        batches = ((batch.column_names, batch.columns) for batch in _typed_batches(path, origin))
    else:
        file = DelimitedFile(path, origin, encoding, wanted)
        source = Source(origin, file.line_of, file.separator, decimal)
        batches = ((file.header, columns) for columns in file.batches())
    start = 0
    for names, columns in batches:
        rows = np.arange(start, start := start + (len(columns[0]) if columns else 0))
        if len(rows):
            yield Table.of(names, columns, rows, source)


def read_table(
    path: Path, origin: str, label: str, as_typed: Collection[str], decimal: Decimal | None, encoding: str | None
) -> Table:
    """Long columns of plain decimals are held as numbers, which takes less memory, unless wanted `as_typed`."""
    chunks: dict[str, list[pa.Array]] = {}
    kept, rows, size = {*map(folded, [label, *as_typed])}, 0, 0
    for piece in read_pieces(path, origin, [label], decimal, encoding):
        for name, values in piece.columns.items():
            own = chunks.setdefault(name, [])
            own.append(values)
            if piece.source.separator and len(own) > 1 and decimal != "," and folded(name) not in kept:
                _as_decimals(own)
            size += own[-1].nbytes
        rows += len(piece)
        require_room(size * _COPIES, f"The first {rows:,} rows of {origin}")
    if not rows:
        raise InputError(f"{origin} has a header but no rows.")
    return Table({name: pa.chunked_array(own) for name, own in chunks.items()}, np.arange(rows), piece.source)


def _as_decimals(chunks: list[pa.Array]) -> None:
    """Gives all of a column's chunks one type, now that the last has come."""
    if len(chunks) == 2 and shown_mark(chunks[0])[0] == "." and (first := plain_numbers(chunks[0])) is not None:
        chunks[0] = first
    if chunks[0].type == pa.string():
        return
    if (last := plain_numbers(chunks[-1])) is not None:
        chunks[-1] = last
    else:
        chunks[:-1] = [pc.fill_null(chunk.cast(pa.string()), "") for chunk in chunks[:-1]]


def _suffix(path: Path) -> str:
    return (Path(path.stem) if path.suffix.lower() in _COMPRESSED else path).suffix.lower()


def _typed_batches(path: Path, origin: str) -> Iterator[pa.RecordBatch]:
    from pyarrow import dataset, json

    is_json = path.is_file() and _suffix(path) in _JSON
    try:
        if is_json:  # whole, since a column's type may show only late
            yield from json.read_json(path, json.ReadOptions(block_size=1 << 24)).to_batches()
            return
        parts = dataset.dataset(path, format="parquet", partitioning="hive")
        index = (parts.schema.pandas_metadata or {}).get("index_columns", [])
        yield from parts.to_batches([name for name in parts.schema.names if name not in index], batch_readahead=1)
    except (pa.ArrowException, OSError) as error:
        kind = "JSON Lines" if is_json else "Parquet"
        raise InputError(f"{origin} is not readable as {kind} ({first_line(error)}).") from None
