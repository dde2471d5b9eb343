"""Read: labelled examples from any source, in the parts that the source itself has."""

import logging
import os
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from ecoc_tune.data.arrays import read_npz
from ecoc_tune.data.cells import Cells, ReadOptions, Table
from ecoc_tune.data.columns.date import Date, training_times
from ecoc_tune.data.columns.number import decimal_mark, rough_numbers
from ecoc_tune.data.encoding import Inputs
from ecoc_tune.data.images import image_files, is_image, visible_entries
from ecoc_tune.data.inputs import as_inputs, is_frame
from ecoc_tune.data.locations import local_path
from ecoc_tune.data.named import read_named
from ecoc_tune.data.numerals import numbers_in
from ecoc_tune.data.tables import TABLE_FILES, read_table, table_path
from ecoc_tune.data.values import as_arrow, as_text, folded, text_of
from ecoc_tune.errors import InputError, some_of
from ecoc_tune.spec.loading import DATA_SET_NAMES
from ecoc_tune.spec.schema import Data

log = logging.getLogger(__name__)

PARTS = ("train", "validation", "test")
_PART_OF_NAME = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "validation"),
    **dict.fromkeys(["test", "testing"], "test"),
}
_SUMMARY_LABELS = ("total", "totals", "grand total", "sum")
_ARRAY_SUFFIXES = {"": "train", **{f"_{name}": part for name, part in _PART_OF_NAME.items()}}


@dataclass(frozen=True)
class Examples:
    inputs: Inputs
    labels: np.ndarray  # as the user gave them
    origin: str
    groups: np.ndarray | None = None
    times: np.ndarray | None = None  # in any unit, NaN if empty


@contextmanager
def read_parts(spec: Data, given: Any, *, to_train: bool = True) -> Iterator[dict[str, Examples]]:
    """`given` is the `data` argument of a Python caller. Downloaded and unpacked files last for the block."""
    if given is None and spec.source is None:
        raise InputError("data.source is required: a data set's name, an image folder, an .npz file or a table.")
    with ExitStack() as cleanup:
        parts = _read(spec.source if given is None else given, spec, "data", cleanup)
        for part, choice in (("validation", spec.validation), ("test", spec.test)):
            if isinstance(choice, str):
                found = _read(choice, spec, part, cleanup)
                parts[part] = found[part] if part in found else next(iter(found.values()))
            elif choice is not None and parts.pop(part, None) is not None:
                log.warning(f"data.{part} is a fraction, so the source's own {part} part is not used.")
        if to_train and "train" not in parts:
            raise InputError(f"{spec.source or 'data'} has no training part, only {some_of(parts)}.")
        yield {part: parts[part] for part in PARTS if part in parts}


def _read(source: Any, spec: Data, origin: str, cleanup: ExitStack) -> dict[str, Examples]:
    if isinstance(source, str) and source in DATA_SET_NAMES:
        named = read_named(source, spec.download_folder)
        return {part: _from_pair(x, y, spec, f"{source} ({part})") for part, (x, y) in named.items()}
    if isinstance(source, str | os.PathLike):
        return _from_path(cleanup.enter_context(local_path(os.fspath(source))), os.fspath(source), spec)
    if isinstance(source, Mapping):
        if set(source) <= set(_PART_OF_NAME):
            return {
                _PART_OF_NAME[name]: _read(value, spec, f"data[{name!r}]", cleanup)["train"]
                for name, value in source.items()
            }
        return _from_arrays({key.lower(): value for key, value in source.items()}, spec, origin)
    if is_frame(source):
        return {"train": _from_table(Table.of_frame(source, origin), None, spec)}
    if isinstance(source, tuple | list) and len(source) == 2:
        return {"train": _from_pair(source[0], source[1], spec, origin)}
    if any(kind.__name__ == "Dataset" for kind in type(source).__mro__):  # torch's, without importing it
        return {"train": _from_torch_dataset(source, spec, origin)}
    raise InputError(
        f"{origin} should be (x, y), a DataFrame, a torch Dataset, or a dict of these under 'train', "
        f"'validation' and 'test'; got {type(source).__name__}."
    )


def _from_path(path: Path, origin: str, spec: Data) -> dict[str, Examples]:
    if file := table_path(path):
        as_typed = [*spec.named_kinds, spec.group or ""]
        options = ReadOptions(decimal=spec.decimal, encoding=spec.encoding)
        table = read_table(file, origin, _label_column(spec, origin), as_typed, options)
        return {"train": _from_table(table, None, spec)}
    if path.is_dir():
        return _from_folder(path)
    if path.suffix.lower() == ".npz":
        wanted = {f"{key}{suffix}" for key in ("x", "y", spec.group or "x") for suffix in _ARRAY_SUFFIXES}
        return _from_arrays(read_npz(path, {key.lower() for key in wanted} | {"classes"}), spec, str(path))
    raise InputError(f"{origin} should be an image folder, a .zip or .npz file, or {TABLE_FILES}.")


def _label_column(spec: Data, origin: str) -> str:
    if spec.label is None:
        raise InputError(f"data.label (--label) is required: the column of {origin} that holds the classes.")
    return spec.label.strip()


def _from_table(table: Table, labels: np.ndarray | None, spec: Data) -> Examples:
    """Without `labels`, they are a column of the table."""
    origin = table.source.origin
    label = _label_column(spec, origin) if labels is None else None
    not_inputs = [name for name in (label, spec.group) if name]
    table = table.respelled([*not_inputs, *spec.drop, *spec.named_kinds, *filter(None, [spec.time])])
    table = table.with_source(decimal=spec.decimal)
    for name in spec.drop:
        table.cells(name)  # refuses a name that the table lacks

    cells = table.cells(label) if label else Cells("", as_arrow(labels), table.rows, table)
    is_labelled = _labelled_rows(cells)
    labels = cells.texts[is_labelled]
    if not cells.is_text and (typed := np.asarray(cells.values.filter(is_labelled))).dtype.kind in "biuf":
        labels = typed
    if not is_labelled.all():
        table = table[np.flatnonzero(is_labelled)]
    return Examples(
        inputs=table.without([name for name in not_inputs if name != spec.time]),
        labels=labels,
        origin=origin,
        groups=table.cells(spec.group).texts if spec.group else None,
        times=_times(table.cells(spec.time)) if spec.time else None,
    )


def _labelled_rows(labels: Cells) -> np.ndarray:
    """Returns [m] which rows are examples, and warns of the others unless they are blank."""
    origin = labels.source.origin
    texts = labels.texts
    is_labelled = texts != ""
    unlabelled = np.flatnonzero(~is_labelled)
    is_lost = np.zeros(len(unlabelled), bool)
    for values in labels.table[unlabelled].columns.values() if len(unlabelled) else []:
        is_lost |= [bool(text_of(value)) for value in values.to_pylist()]
    if is_lost.any():
        first = labels.row_names(unlabelled[is_lost][:1])
        log.warning(f"{origin}: left out {is_lost.sum():,} rows with no label, from {first}.")

    if is_labelled.any():
        last = np.flatnonzero(is_labelled)[-1]
        if folded(texts[last]) in _SUMMARY_LABELS and (texts == texts[last]).sum() == 1:
            log.warning(f"{origin}: left out the last row, {texts[last]!r}, as a summary of the others.")
            is_labelled[last] = False
    return is_labelled


def _times(cells: Cells) -> np.ndarray:
    """Returns [m] numbers in the order of time. Numbers, such as years or serial numbers, also give an order."""
    if Date.recognises(cells):
        times, _ = training_times(cells)
        return times.seconds - np.nan_to_num(times.offsets)
    if not rough_numbers(cells):
        raise InputError(f"data.time should name a column of dates or numbers; {cells.quoted(0)} is neither.")
    numbers, _ = numbers_in(cells.values, decimal_mark(cells))
    return numbers


def _from_pair(x: Any, y: Any, spec: Data, origin: str, groups: Any = None) -> Examples:
    inputs = as_inputs(x, origin)
    labels = np.asarray(y.cpu() if hasattr(y, "cpu") else y)
    if labels.shape not in ((len(inputs),), (len(inputs), 1)):
        raise InputError(f"{origin} has {len(inputs):,} rows and needs one label each; got shape {labels.shape}.")
    labels = labels.reshape(-1).astype(str) if labels.dtype.kind == "S" else labels.reshape(-1)
    if isinstance(inputs, Table):
        return _from_table(inputs, labels, spec)
    if (absent := pd.isna(labels)).any():
        raise InputError(f"{origin} has no label at index {absent.argmax()}.")
    if groups is not None and np.shape(groups) != labels.shape:
        raise InputError(f"{origin} has {len(inputs):,} rows, but its groups have shape {np.shape(groups)}.")
    return Examples(inputs, labels, origin, None if groups is None else as_text(groups))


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
        groups = arrays.get(f"{spec.group.lower()}{suffix}") if spec.group else None
        parts[part] = _from_pair(arrays[f"x{suffix}"], labels, spec, f"{origin} (x{suffix})", groups)
    if not parts:
        raise InputError(f"{origin} should hold x and y, or x_train and y_train with x_test and y_test.")
    return parts


def _from_torch_dataset(dataset: Any, spec: Data, origin: str) -> Examples:
    items = [dataset[index] for index in range(len(dataset))] if hasattr(dataset, "__len__") else list(dataset)
    if not items or not isinstance(items[0], tuple | list) or len(items[0]) != 2:
        raise InputError(f"{origin} should yield pairs of an input and a label.")
    inputs = [x if isinstance(x, Image.Image) else np.asarray(x) for x, _ in items]
    labels = np.array([y.item() if hasattr(y, "item") else y for _, y in items])
    return _from_pair(inputs, labels, spec, origin)


def _from_folder(folder: Path) -> dict[str, Examples]:
    subfolders = [Path(entry.path) for entry in visible_entries(folder) if entry.is_dir()]
    if any(_PART_OF_NAME.get(sub.name.lower()) == "train" for sub in subfolders):
        parts = {_PART_OF_NAME.get(sub.name.lower()): sub for sub in subfolders}
        # Beside other classes, "train" is a vehicle.
        if None not in parts or any(entry.is_dir() for entry in visible_entries(parts["train"])):
            return {part: _from_class_folders(sub) for part, sub in parts.items() if part}
    if len(subfolders) == 1 and any(entry.is_dir() for entry in visible_entries(subfolders[0])):
        return _from_folder(subfolders[0])  # the wrapper that unpacking an archive leaves
    return {"train": _from_class_folders(folder)}


def _from_class_folders(folder: Path) -> Examples:
    entries = visible_entries(folder)
    classes = [entry for entry in entries if entry.is_dir()]
    files = image_files([entry.path for entry in classes])
    if not any(files):
        raise InputError(f"{folder} should hold one folder of images for each class, and holds none.")
    if loose := [entry.name for entry in entries if not entry.is_dir() and is_image(entry.name)]:
        log.warning(f"{folder}: left out {len(loose):,} images outside the class folders: {some_of(loose, 3)}.")
    if empty := [entry.name for entry, found in zip(classes, files, strict=True) if not found]:
        log.warning(f"{folder}: no images in {some_of(empty)}.")
    names = np.array([unicodedata.normalize("NFC", entry.name) for entry in classes], dtype=object)
    labels = np.repeat(names, [len(found) for found in files])
    return Examples([file for found in files for file in found], labels, str(folder))
