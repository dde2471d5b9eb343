"""Parquet files and folders of them, read in pieces that stay small however well the file is compressed."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ecoc_tune.errors import InputError, first_line
from ecoc_tune.inputs.limits import require_room
from ecoc_tune.inputs.values import is_string

Columns = dict[str, pa.Array]

_PIECE_BYTES = 1 << 26
_PIECE_ROWS = 1 << 17
_BYTES_OF_A_VALUE = 4


def parquet_pieces(path: Path, origin: str, *, is_kept_whole: bool) -> Iterator[Columns]:
    """Every piece has all the columns of all the parts. Those that its own part lacks are empty."""
    from pyarrow import dataset

    try:
        parts = list(dataset.dataset(path, format="parquet", partitioning="hive").get_fragments())
        if any(part.physical_schema.pandas_metadata for part in parts):
            _register_pandas_types()
        partition_keys = [dataset.get_partition_keys(part.partition_expression) for part in parts]
        names = dict.fromkeys(name for part in parts for name in _column_names(part.physical_schema))
        names |= dict.fromkeys(name for keys in partition_keys for name in keys)
        if is_kept_whole:
            require_room(sum(_least_bytes(part.metadata) for part in parts), f"{origin}, decoded,")
        for part, keys in zip(parts, partition_keys, strict=True):
            for batch in _batches(part, origin):
                columns = {name: pa.repeat(value, len(batch)) for name, value in keys.items()}
                columns |= zip(batch.column_names, batch.columns, strict=True)
                yield {name: columns[name] if name in columns else pa.nulls(len(batch)) for name in names}
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{origin} is not readable as Parquet ({first_line(error)}).") from None


def parquet_parts(folder: Path) -> list[Path]:
    from pyarrow import dataset

    try:
        files = [part.path for part in dataset.dataset(folder, format="parquet").get_fragments() if part.metadata]
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{folder} is not readable as Parquet ({first_line(error)}).") from None
    return [Path(file) for file in files]


def _register_pandas_types() -> None:
    """pandas tells Arrow of its periods and intervals when it first converts one. Until then they are bare numbers."""
    import pandas as pd

    pa.array(pd.PeriodIndex([], freq="D").array)


def _column_names(schema: pa.Schema) -> list[str]:
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    index_names = {name for name in index if isinstance(name, str)}
    return [name for name in schema.names if name not in index_names]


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
