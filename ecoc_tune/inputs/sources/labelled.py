"""Read: labelled examples from any source, in the parts that the source itself has."""

import dataclasses
import logging
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from ecoc_tune.errors import InputError, nearest_hint, some_of
from ecoc_tune.inputs.examples import Examples, from_pair, from_table, label_column, relabelled, without_weightless_rows
from ecoc_tune.inputs.locations import local_path
from ecoc_tune.inputs.sources.arrays import read_npz
from ecoc_tune.inputs.sources.image_folders import local_folder, parts_of_folder, remote_image_folder
from ecoc_tune.inputs.sources.named import read_named
from ecoc_tune.inputs.sources.parquet import parquet_parts
from ecoc_tune.inputs.sources.tables import TABLE_FILES, read_table, table_path, tables_beside_photos
from ecoc_tune.inputs.sources.unlabelled import is_frame
from ecoc_tune.inputs.table import PART_OF_NAME, ReadOptions, Table
from ecoc_tune.inputs.values import as_text, canonical, spelling_key
from ecoc_tune.space.keys import Data
from ecoc_tune.space.loading import DATA_SET_NAMES, is_remote
from ecoc_tune.temporary import log_level

log = logging.getLogger(__name__)

PARTS = ("train", "validation", "test")
_ARRAY_SUFFIXES = {"": "train", **{f"_{name}": part for name, part in PART_OF_NAME.items()}}


@contextmanager
def read_parts(
    spec: Data, given: Any, *, to_train: bool = True, as_typed: Collection[str] = ()
) -> Iterator[dict[str, Examples]]:
    """`given` is the `data` argument of a Python caller. Downloaded and unpacked files last for the block.

    The columns `as_typed` stay text, even where they hold only numbers.
    """
    if given is None and spec.source is None:
        raise InputError("data.source is required: a data set's name, an image folder, an .npz file or a table.")
    with ExitStack() as cleanup:
        reader = _Reader(spec, as_typed, cleanup)
        parts = reader.read(spec.source if given is None else given, "data")
        for part, choice in (("validation", spec.validation), ("test", spec.test)):
            if isinstance(choice, str):
                found = reader.read(choice, part)
                parts[part] = found[part] if part in found else next(iter(found.values()))
            elif choice is not None and parts.pop(part, None) is not None:
                log.warning(f"data.{part} is a fraction, so the source's own {part} part is not used.")
        if to_train and "train" not in parts:
            raise InputError(f"{spec.source or 'data'} has no training part, only {some_of(parts)}.")
        if to_train:
            _check_named_things(spec, parts["train"])
        for part, examples in parts.items():
            examples = without_weightless_rows(examples)
            parts[part] = dataclasses.replace(
                examples, labels=relabelled(examples.labels, spec.relabel, is_exact=spec.exact_labels)
            )
        yield {part: parts[part] for part in PARTS if part in parts}


def files_read_in(source: Path, spec: Data) -> list[Path]:
    """Returns the files that a search reads, if its source is this folder or table."""
    table = table_path(source)
    tables = [table] if table else []
    if not table and spec.label and source.is_dir():
        tables = list(tables_beside_photos(source).values())
    if not tables and not source.is_dir():
        return [source]
    files = [part for table in tables for part in (parquet_parts(table) if table.is_dir() else [table])]

    # The search will give these warnings.
    with log_level("ecoc_tune.inputs", logging.ERROR), ExitStack() as cleanup:
        for examples in _Reader(spec, (), cleanup).read(source, "data").values():
            for cells in map(examples.inputs.cells, examples.inputs.columns):
                pictures = cells.values if cells.holds_pictures else []
                files += [Path(file) for file in pictures if isinstance(file, str) and file and not is_remote(file)]
    return list(dict.fromkeys(files))


def _check_named_things(spec: Data, train: Examples) -> None:
    if spec.weight and train.weights is None:
        hint = nearest_hint(spec.weight, train.whole_table.columns) if train.whole_table else ""
        raise InputError(f"data.weight: {train.origin} has no column or array named {spec.weight!r}. {hint}".strip())
    if spec.relabel:
        present = {spelling_key(canonical(text)) for text in as_text(pd.unique(train.labels))}
        if idle := [
            old
            for old, new in spec.relabel.items()
            if not {spelling_key(canonical(name)) for name in (old, new)} & present
        ]:
            log.warning(f"data.relabel names classes that {train.origin} does not have: {some_of(idle)}.")


@dataclass(frozen=True)
class _Reader:
    spec: Data
    as_typed: Collection[str]
    cleanup: ExitStack

    def read(self, source: Any, origin: str) -> dict[str, Examples]:
        spec = self.spec
        if isinstance(source, str) and source in DATA_SET_NAMES:
            named = read_named(source, spec.download_folder)
            return {part: from_pair(x, y, spec, f"{source} ({part})") for part, (x, y) in named.items()}
        if isinstance(source, str) and is_remote(source) and (folder := remote_image_folder(source)):
            return parts_of_folder(folder, spec.group_column)
        if isinstance(source, str | os.PathLike):
            return self._from_path(self.cleanup.enter_context(local_path(os.fspath(source))), os.fspath(source))
        if isinstance(source, Mapping) and set(source) <= set(PART_OF_NAME):
            return {PART_OF_NAME[name]: self.read(value, f"data[{name!r}]")["train"] for name, value in source.items()}
        if isinstance(source, Mapping):
            return _from_arrays({key.lower(): value for key, value in source.items()}, spec, origin)
        if is_frame(source):
            return {"train": from_table(Table.of_frame(source, origin), spec)}
        if isinstance(source, tuple | list) and len(source) == 2:
            return {"train": from_pair(source[0], source[1], spec, origin)}
        if any(kind.__name__ == "Dataset" for kind in type(source).__mro__):  # torch's, without importing it
            return {"train": _from_torch_dataset(source, spec, origin)}
        raise InputError(
            f"{origin} should be (x, y), a DataFrame, a torch Dataset, or a dict of these under 'train', "
            f"'validation' and 'test'; got {type(source).__name__}."
        )

    def _from_path(self, path: Path, origin: str) -> dict[str, Examples]:
        spec = self.spec
        if file := table_path(path):
            as_typed = [*spec.columns, spec.group_column or "", *self.as_typed]
            options = ReadOptions(decimal=spec.decimal, encoding=spec.encoding, sheet=spec.sheet)
            table = read_table(file, origin, label_column(spec, origin), as_typed, options)
            return {"train": from_table(table, spec)}
        if path.is_dir() and spec.label and (tables := tables_beside_photos(path)):
            return {part: self._from_path(file, f"{origin}/{file.name}")["train"] for part, file in tables.items()}
        if path.is_dir():
            return parts_of_folder(local_folder(path), spec.group_column)
        if path.suffix.lower() == ".npz":
            names = ("x", "y", spec.group_column or "x", spec.weight or "x")
            wanted = {f"{name}{suffix}".lower() for name in names for suffix in _ARRAY_SUFFIXES}
            return _from_arrays(read_npz(path, wanted | {"classes"}), spec, str(path))
        raise InputError(f"{origin} should be an image folder, a .zip or .npz file, or {TABLE_FILES}.")


def _from_arrays(arrays: Mapping[str, Any], spec: Data, origin: str) -> dict[str, Examples]:
    parts = {}
    for suffix, part in _ARRAY_SUFFIXES.items():
        if f"x{suffix}" not in arrays:
            continue
        if f"y{suffix}" not in arrays:
            raise InputError(f"{origin} has x{suffix} but no y{suffix}.")
        labels = np.asarray(arrays[f"y{suffix}"])
        if "classes" in arrays and labels.dtype.kind in "iu" and labels.size:
            if labels.min() < 0 or labels.max() >= len(arrays["classes"]):
                raise InputError(f"{origin}: y{suffix} should index the {len(arrays['classes'])} classes, from 0.")
            labels = np.asarray(arrays["classes"])[labels]
        groups = arrays.get(f"{spec.group_column.lower()}{suffix}") if spec.group_column else None
        weights = arrays.get(f"{spec.weight.lower()}{suffix}") if spec.weight else None
        parts[part] = from_pair(arrays[f"x{suffix}"], labels, spec, f"{origin} (x{suffix})", groups, weights)
    if not parts:
        raise InputError(f"{origin} should hold x and y, or x_train and y_train with x_test and y_test.")
    return parts


def _from_torch_dataset(dataset: Any, spec: Data, origin: str) -> Examples:
    items = [dataset[index] for index in range(len(dataset))] if hasattr(dataset, "__len__") else list(dataset)
    if not items or not isinstance(items[0], tuple | list) or len(items[0]) != 2:
        raise InputError(f"{origin} should yield pairs of an input and a label.")
    inputs = [x if isinstance(x, Image.Image) else np.asarray(x) for x, _ in items]
    labels = np.array([y.item() if hasattr(y, "item") else y for _, y in items])
    return from_pair(inputs, labels, spec, origin)
