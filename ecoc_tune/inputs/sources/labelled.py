"""Read: labelled examples from any source, in the parts that the source itself has."""

import dataclasses
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image

from ecoc_tune.errors import InputError, nearest_hint, some_of
from ecoc_tune.inputs.documents import files_named_in
from ecoc_tune.inputs.examples import (
    Examples,
    from_pair,
    from_table,
    with_meant_labels,
    without_weightless_rows,
)
from ecoc_tune.inputs.input_format import InputFormat, Label
from ecoc_tune.inputs.label_cells import columns_of_classes, labels_from_columns
from ecoc_tune.inputs.locations import local_path
from ecoc_tune.inputs.photos import names_images
from ecoc_tune.inputs.sources.arrays import read_npz
from ecoc_tune.inputs.sources.class_folders import local_folder, parts_of_folder, remote_image_folder
from ecoc_tune.inputs.sources.hugging_face import arrow_table_of, is_dataset, with_class_names
from ecoc_tune.inputs.sources.layouts import (
    files_by_part,
    has_label,
    has_labels_in_tables,
    tables_below,
    tables_by_split_column,
)
from ecoc_tune.inputs.sources.named import read_named
from ecoc_tune.inputs.sources.parquet import parquet_parts
from ecoc_tune.inputs.sources.tables import (
    TABLE_FILES,
    is_columnar,
    is_table,
    read_table,
    table_path,
)
from ecoc_tune.inputs.sources.unlabelled import is_frame
from ecoc_tune.inputs.table import PART_OF_NAME, ReadOptions, Table, parts_of_words
from ecoc_tune.notes import note, taking_notes
from ecoc_tune.space.keys import Data
from ecoc_tune.space.loading import DATA_SET_NAMES, is_remote

PARTS = ("train", "validation", "test")
_ARRAY_SUFFIXES = {"": "train", **{f"_{name}": part for name, part in PART_OF_NAME.items()}}


@dataclass(frozen=True)
class Known:
    """What a run or a model has settled about its data. Labelled rows are read for it without guessing again."""

    classes: Sequence[Label]
    kinds: Mapping[str, str]  # of the columns that could be taken for something else, such as for paths

    @staticmethod
    def of(classes: Sequence[Label], input_format: InputFormat) -> "Known":
        kinds = {
            name: finding.kind
            for name, finding in input_format.findings.items()
            if finding.kind in ("image", "text", "category", "id") and name not in input_format.documents
        }
        return Known(classes, kinds)


@contextmanager
def read_parts(
    spec: Data, given: Any, *, known: Known | None = None, to_train: bool = True, as_typed: Collection[str] = ()
) -> Iterator[dict[str, Examples]]:
    """`given` is the `data` argument of a Python caller. Downloaded and unpacked files last for the block.

    The columns `as_typed` stay text, even where they hold only numbers.
    """
    if given is None and spec.source is None:
        raise InputError("data.source is required: a data set's name, an image folder, an .npz file or a table.")

    with ExitStack() as cleanup:
        reader = _Reader(spec, known, as_typed, cleanup)
        parts = reader.labelled_parts(spec.source if given is None else given, "data")
        for part, choice in (("validation", spec.validation), ("test", spec.test)):
            if isinstance(choice, str):
                found = reader.labelled_parts(choice, part)
                parts[part] = found[part] if part in found else next(iter(found.values()))
            elif choice is not None and parts.pop(part, None) is not None:
                note(f"data.{part} is a fraction, so the source's own {part} part is not used.")

        if to_train and "train" not in parts:
            raise InputError(f"{spec.source or 'data'} has no training part, only {some_of(parts)}.")
        if to_train and spec.weight and parts["train"].weights is None:
            train = parts["train"]
            hint = nearest_hint(spec.weight, train.whole_table.columns) if train.whole_table else ""
            raise InputError(
                f"data.weight: {train.origin} has no column or array named {spec.weight!r}. {hint}".strip()
            )
        yield {part: without_weightless_rows(parts[part]) for part in PARTS if part in parts}


def files_read_in(source: Path, spec: Data) -> list[Path]:
    """Returns the files that a search reads, if its source is this folder or table."""
    if not source.is_dir() and not table_path(source):
        return [source]
    # The search will give these warnings.
    with taking_notes(is_logged=False), ExitStack() as cleanup:
        reader = _Reader(spec, None, (), cleanup)
        parts = reader.read(source, "data")
    files = [*reader.tables_read]
    for examples in parts.values():
        files += map(Path, [] if examples.files is None else examples.files)
        for cells in map(examples.inputs.cells, examples.inputs.columns):
            pictures = cells.values if cells.holds_pictures else []
            files += [Path(file) for file in pictures if isinstance(file, str) and file and not is_remote(file)]
        for name in examples.documents:
            assert examples.whole_table
            files += map(Path, files_named_in(examples.whole_table.cells(name)))
    return list(dict.fromkeys(files))


class _Reader:
    def __init__(self, spec: Data, known: Known | None, as_typed: Collection[str], cleanup: ExitStack) -> None:
        self.tables_read: list[Path] = []
        self._spec = spec.model_copy(update={"columns": {**known.kinds, **spec.columns}}) if known else spec
        self._is_new = known is None
        self._as_typed = [*spec.columns, spec.group_column or "", *as_typed]
        self._cleanup = cleanup
        self._options = ReadOptions(
            decimal=spec.decimal,
            encoding=spec.encoding,
            sheet=spec.sheet,
            label=spec.label and spec.label.strip(),
            known_classes=known.classes if known else (),
        )

    def labelled_parts(self, source: Any, origin: str) -> dict[str, Examples]:
        """A published test part often has no labels, and is then left out."""
        parts = {
            part: with_meant_labels(examples, self._spec, self._options.known_classes)
            for part, examples in self.read(source, origin).items()
        }
        for part, examples in list(parts.items()):
            if part != "train" and len(examples.labels) == 0 and len(parts) > 1:
                note(f"The {part} part, in {examples.origin}, is left out, because it has no labels.")
                del parts[part]
        return parts

    def read(self, source: Any, origin: str) -> dict[str, Examples]:
        spec = self._spec
        if isinstance(source, str) and source in DATA_SET_NAMES:
            named = read_named(source, spec.download_folder)
            return {part: from_pair(x, y, spec, f"{source} ({part})") for part, (x, y) in named.items()}
        if isinstance(source, str) and is_remote(source):
            folder = remote_image_folder(source)
            if folder and not (spec.label and folder.holds(is_table)):
                return parts_of_folder(folder, spec)
        if isinstance(source, str | os.PathLike):
            return self._from_path(self._cleanup.enter_context(local_path(os.fspath(source))), os.fspath(source))
        if isinstance(source, Mapping) and any(name in PART_OF_NAME for name in source):
            return self._from_named_parts(source)
        if isinstance(source, Mapping):
            return _from_arrays({key.lower(): value for key, value in source.items()}, spec, origin)
        if is_dataset(source) or is_frame(source):
            return self._from_table(self._table_of_frame(source, origin))
        if isinstance(source, tuple | list) and len(source) == 2:
            return {"train": from_pair(source[0], source[1], spec, origin)}
        if any(kind.__name__ == "Dataset" for kind in type(source).__mro__):  # torch's, without importing it
            return {"train": _from_torch_dataset(source, spec, origin)}
        raise InputError(
            f"{origin} should be (x, y), a DataFrame, a Dataset of torch or Hugging Face, or a dict of these under "
            f"'train', 'validation' and 'test'; got {type(source).__name__}."
        )

    def _from_named_parts(self, sources: Mapping[str, Any]) -> dict[str, Examples]:
        parts = parts_of_words(name for name in sources if name in PART_OF_NAME)
        if len(set(parts.values())) < len(parts):
            raise InputError(f"data has two entries for one part, among {some_of(parts)}. Keep one of them.")
        if others := [name for name in sources if name not in parts]:
            if not all(map(is_dataset, sources.values())):
                raise InputError(f"data has the entries {some_of(others)}. Its parts are train, validation and test.")
            note(f"data: left out {some_of(others)}, since the parts are train, validation and test.")
        return {part: self._one_part(self.read(sources[name], f"data[{name!r}]"), part) for name, part in parts.items()}

    def _one_part(self, found: dict[str, Examples], part: str) -> Examples:
        """A table that is given as one part may repeat that in a column, but must not hold other parts."""
        if len(found) > 1:
            raise InputError(
                f"{next(iter(found.values())).origin} is given as the {part} part, but has parts of its own: "
                f"{some_of(found)}. Give it alone, or set data.split to none."
            )
        return next(iter(found.values()))

    def _table_of_frame(self, frame: Any, origin: str) -> Table:
        if is_dataset(frame):
            frame = arrow_table_of(frame, origin)
        if not isinstance(frame, pa.Table):
            return Table.of_frame(frame, origin, wanted=None)
        columns = dict(zip(frame.column_names, frame.columns, strict=True))
        if len(columns) == frame.num_columns:  # else the table names the column that it has twice
            frame = pa.table(with_class_names(columns, frame.schema, self._options))
        return Table.of_frame(frame, origin)

    def _from_path(self, path: Path, origin: str) -> dict[str, Examples]:
        spec = self._spec
        if path.is_dir():
            return self._from_folder(path, origin)
        if table_path(path):
            return self._from_files(path, [path], origin)
        if path.suffix.lower() == ".npz":
            names = ("x", "y", spec.group_column or "x", spec.weight or "x")
            wanted = {f"{name}{suffix}".lower() for name in names for suffix in _ARRAY_SUFFIXES}
            return _from_arrays(read_npz(path, wanted | {"classes"}), spec, str(path))
        raise InputError(f"{origin} should be a folder of images or texts, a .zip or .npz file, or {TABLE_FILES}.")

    def _from_folder(self, path: Path, origin: str) -> dict[str, Examples]:
        tables = tables_below(path)
        only_table = table_path(path)
        if only_table and only_table.is_file():  # as in a zip file of it
            return self._from_files(only_table, [only_table], origin)
        if only_table and self._spec.split == "none":
            return self._from_files(path, parquet_parts(path), origin)

        folder = local_folder(path)
        if tables and (has_labels_in_tables(folder, tables, self._options) or (self._spec.label and self._is_new)):
            return self._from_tables(tables, path, origin)
        parts = parts_of_folder(folder, self._spec)
        archive = f"{path}{os.sep}" if origin.lower().endswith(".zip") else ""
        return {part: dataclasses.replace(examples, archive=archive) for part, examples in parts.items()}

    def _from_tables(self, tables: list[Path], folder: Path, origin: str) -> dict[str, Examples]:
        # The pieces of a columnar table may differ in their columns.
        labelled = [table for table in tables if is_columnar(table) or has_label(table, self._options)] or tables
        if self._spec.label and tables[0].name == "_classes.csv" and not has_label(tables[0], self._options):
            raise InputError(f"The tables of {origin} have a column for each class. Leave --label out to read those.")
        if unlabelled := [table.relative_to(folder).as_posix() for table in tables if table not in labelled]:
            note(f"{origin}: these tables have no labels, and are left out: {some_of(unlabelled)}.")

        by_part = files_by_part(labelled, folder, origin)
        parts = {}
        for part, files in by_part.items():
            path, place = folder, origin
            if len(files) == 1 and "=" not in str(files[0].relative_to(folder)):  # `year=2024` is a column
                path, place = files[0], f"{origin}/{files[0].relative_to(folder).as_posix()}"
            if part != "train" and not any(has_label(file, self._options) for file in files):
                note(f"The {part} part, in {place}, is left out, because it has no labels.")
            elif len(by_part) == 1:
                return self._from_files(path, files, place)
            else:
                parts[part] = self._one_part(self._from_files(path, files, place), part)
        return parts

    def _from_files(self, path: Path, files: list[Path], origin: str) -> dict[str, Examples]:
        self.tables_read += files
        return self._from_table(read_table(path, origin, self._as_typed, self._options, files))

    def _from_table(self, table: Table) -> dict[str, Examples]:
        return {part: self._examples(rows) for part, rows in tables_by_split_column(table, self._spec).items()}

    def _examples(self, table: Table) -> Examples:
        if self._spec.label is None:
            photos = next((name for name in table.columns if names_images(table.cells(name))), None)
            if photos and (classes := columns_of_classes(table, photos)):
                return from_table(table.without(classes), self._spec, labels_from_columns(table, classes))
        return from_table(table, self._spec, known_classes=self._options.known_classes)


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
