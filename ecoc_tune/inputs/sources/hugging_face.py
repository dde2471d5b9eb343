"""What Hugging Face's `datasets` writes and holds, read without importing it."""

import json
from typing import Any

import pyarrow as pa

from ecoc_tune.errors import InputError
from ecoc_tune.inputs.table import ReadOptions
from ecoc_tune.inputs.values import folded


def is_dataset(value: object) -> bool:
    return any(kind.__module__.startswith("datasets.") for kind in type(value).__mro__) and hasattr(value, "features")


def arrow_table_of(dataset: Any, origin: str) -> pa.Table:
    if not hasattr(dataset, "__len__"):
        raise InputError(f"{origin} is a stream. Load it without streaming=True, or use Dataset.from_generator.")
    return dataset.with_format("arrow")[:].replace_schema_metadata(dataset.features.arrow_schema.metadata)


def with_class_names(columns: dict[str, Any], schema: pa.Schema, options: ReadOptions) -> dict[str, Any]:
    """Returns the columns, with the names of a `ClassLabel` in place of its numbers. A negative one is no label."""
    label = next((name for name in columns if options.label and folded(name) == folded(options.label)), None)
    names = _class_names(schema, label) if label else None
    if label is None or not names:
        return columns

    meanings: dict[Any, Any] = dict(enumerate(names))
    known = options.known_classes
    if known and not any(isinstance(name, str) for name in known):  # the model knows its classes by their numbers
        meanings = {number: number for number in [*range(len(names)), *known]}

    def meaning_of(cell: Any) -> Any:
        if isinstance(cell, list):
            return [meaning_of(item) for item in cell]
        if cell is not None and cell >= len(names) and cell not in meanings:
            raise InputError(f"Column {label!r} holds the number {cell}, but its schema names {len(names)} classes.")
        return meanings.get(cell)

    return columns | {label: pa.array([meaning_of(cell) for cell in columns[label].to_pylist()])}


def _class_names(schema: pa.Schema, column: str) -> list[str] | None:
    if column not in schema.names:
        return None
    stored = schema.field(column).type
    if not pa.types.is_integer(getattr(stored, "value_type", stored)):  # the metadata can outlast a change of type
        return None
    try:
        feature = json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"][column]
        feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)  # a list of labels
        return [str(name) for name in feature["names"]]
    except (KeyError, TypeError, ValueError, AttributeError):
        return None
