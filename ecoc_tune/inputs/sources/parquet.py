"""Parquet and Arrow files, read in pieces that stay small however well the file is compressed."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ecoc_tune.errors import InputError, first_line
from ecoc_tune.inputs.limits import require_room
from ecoc_tune.inputs.sources.hugging_face import with_class_names
from ecoc_tune.inputs.table import ReadOptions, Source, Table
from ecoc_tune.inputs.values import is_string

_PIECE_BYTES = 1 << 26
_PIECE_ROWS = 1 << 17
_BYTES_OF_A_VALUE = 4


def parquet_pieces(
    path: Path, files: list[Path], origin: str, options: ReadOptions, *, is_kept_whole: bool
) -> Iterator[Table]:
    """`path` is the only file, or the folder of them all. Every piece has the columns of all the files."""
    from pyarrow import dataset

    try:
        whole = dataset.dataset(
            list(map(str, files)), format="parquet", partitioning="hive", partition_base_dir=str(path)
        )
        parts = list(whole.get_fragments())
        if any(part.physical_schema.pandas_metadata for part in parts):
            _register_pandas_types()
        # The folders above a single file are no part of its table.
        partition_keys: list[dict[str, Any]] = [
            dataset.get_partition_keys(part.partition_expression) if path.is_dir() else {} for part in parts
        ]
        names = dict.fromkeys(name for part in parts for name in _column_names(part.physical_schema))
        names |= dict.fromkeys(name for keys in partition_keys for name in keys)
        if is_kept_whole:
            require_room(sum(_least_bytes(part.metadata) for part in parts), f"{origin}, decoded,")

        index_columns = {name for part in parts for name in _index_names(part.physical_schema)}
        source = Source(origin, lambda row: row + 1, decimal=options.decimal, index_columns=index_columns)
        start = 0
        for part, keys in zip(parts, partition_keys, strict=True):
            for batch in _batches(part, origin):
                columns = {name: pa.repeat(value, len(batch)) for name, value in keys.items()}
                columns |= zip(batch.column_names, batch.columns, strict=True)
                columns = with_class_names(columns, part.physical_schema, options)
                filled = ((name, columns[name] if name in columns else pa.nulls(len(batch))) for name in names)
                yield Table.of(filled, np.arange(start, start + len(batch)), source)
                start += len(batch)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{origin} is not readable as Parquet ({first_line(error)}).") from None


def arrow_pieces(path: Path, origin: str, options: ReadOptions) -> Iterator[Table]:
    """Reads a stream of Arrow, as `Dataset.save_to_disk` writes it."""
    source = Source(origin, lambda row: row + 1, decimal=options.decimal)
    start = 0
    try:
        with pa.OSFile(str(path)) as file:
            for batch in pa.ipc.open_stream(file):
                columns = dict(zip(batch.column_names, batch.columns, strict=True))
                columns = with_class_names(columns, batch.schema, options)
                yield Table.of(columns.items(), np.arange(start, start + len(batch)), source)
                start += len(batch)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{origin} is not readable as a stream of Arrow ({first_line(error)}).") from None


def parquet_parts(folder: Path) -> list[Path]:
    from pyarrow import dataset

    try:
        return [Path(file) for file in dataset.dataset(folder, format="parquet").files]
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{folder} is not readable as Parquet ({first_line(error)}).") from None


def _register_pandas_types() -> None:
    """pandas tells Arrow of its periods and intervals when it first converts one. Until then they are bare numbers."""
    import pandas as pd

    pa.array(pd.PeriodIndex([], freq="D").array)


def _column_names(schema: pa.Schema) -> list[str]:
    """An index is a column if it has a name. pandas stores one without under a name of its own making."""
    return [name for name in schema.names if not name.startswith("__index_level_")]


def _index_names(schema: pa.Schema) -> list[str]:
    return [name for name in (schema.pandas_metadata or {}).get("index_columns", []) if isinstance(name, str)]


def _least_bytes(metadata: Any) -> int:
    """Returns a lower bound on the file's size in memory."""
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = (group.column(index) for group in groups for index in range(group.num_columns))
    return sum(max(chunk.total_uncompressed_size, _BYTES_OF_A_VALUE * chunk.num_values) for chunk in chunks)


def _batches(part: Any, origin: str) -> Iterator[pa.RecordBatch]:
    """A file stores a repeated text once. It is read that way, and written out only a piece at a time."""
    from pyarrow import parquet

    schema = parquet.read_schema(part.path)
    texts = [field.name for field in schema if is_string(field.type) or pa.types.is_binary(field.type)]
    row_bytes = 1 + _least_bytes(part.metadata) // max(part.metadata.num_rows, 1)
    require_room(row_bytes, f"One row of {origin}")
    rows_at_once = min(max(_PIECE_BYTES // row_bytes, 1), _PIECE_ROWS)
    with parquet.ParquetFile(part.path, read_dictionary=texts, pre_buffer=False) as file:
        for batch in file.iter_batches(rows_at_once):
            text_bytes = np.zeros(len(batch), np.int64)
            for column in map(batch.column, texts):
                text_bytes += np.asarray(pc.binary_length(column.dictionary).take(column.indices).fill_null(0))
            _, starts = np.unique(np.cumsum(text_bytes) // _PIECE_BYTES, return_index=True)
            for start, end in zip(starts, [*starts[1:], len(batch)], strict=True):
                yield batch[start:end].cast(schema)
