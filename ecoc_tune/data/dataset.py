"""A source, split and encoded: what the trainer takes."""

import hashlib
import logging
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ecoc_tune.data.arrays import fit_array
from ecoc_tune.data.formats import InputFormat, Label, TableFormat
from ecoc_tune.data.images import choose_shape, decode_images
from ecoc_tune.data.inputs import encode
from ecoc_tune.data.sources import Examples, read_parts
from ecoc_tune.data.splits import Splits, hold_out
from ecoc_tune.data.tables import Table, as_text, fit_table, warn_of_respellings
from ecoc_tune.errors import InputError, some_of
from ecoc_tune.spec.schema import MAX_CLASSES, Data

log = logging.getLogger(__name__)

DEFAULT_FRACTIONS = {"test": 0.2, "validation": 0.15}


@dataclass(frozen=True)
class Dataset:
    x: np.ndarray  # every row of every part, encoded
    splits: Splits
    classes: list[Label]
    input_format: InputFormat

    def fingerprint(self) -> str:
        digest = hashlib.sha256(np.ascontiguousarray(self.x).data)
        digest.update(repr([str(name) for name in self.classes]).encode())
        for array in (self.splits.labels, self.splits.groups):
            digest.update(b"" if array is None else array.astype("<i8").tobytes())
        return digest.hexdigest()


def load_dataset(
    spec: Data, given: Any = None, *, image_side: int | None = None, stored: tuple[Splits, InputFormat] | None = None
) -> Dataset:
    """A resumed run passes what it has `stored`, and nothing is split or fitted again."""
    with ExitStack() as cleanup:
        parts = read_parts(spec, given, cleanup)
        classes, labels = _number_classes(parts)
        groups = _number_groups(parts, spec)
        if stored and len(stored[0].labels) == len(labels):
            splits = Splits(stored[0].train, stored[0].validation, stored[0].test, labels, groups)
            x, input_format = _encode(parts, splits, spec, image_side, stored[1])
            return Dataset(x, splits, classes, input_format)
        splits = _split(parts, labels, groups, spec)
        x, input_format = _encode(parts, splits, spec, spec.image_size or image_side, None)
    dataset = Dataset(x, splits, classes, input_format)
    warn_of_respellings([str(name) for name in classes], "There are classes")
    _warn_of_thin_classes(dataset)
    _warn_of_leaks(dataset)
    return dataset


def fingerprint_of(spec: Data, given: Any) -> str:
    """Without the warnings, which loading the data for its search will give."""
    logging.disable(logging.WARNING)
    try:
        return load_dataset(spec, given).fingerprint()
    finally:
        logging.disable(logging.NOTSET)


def _number_classes(parts: dict[str, Examples]) -> tuple[list[Label], np.ndarray]:
    """Classes in sorted order, and each row's class number. Parts are matched by the names' text."""
    for examples in parts.values():
        if len(examples.labels) == 0:
            raise InputError(f"{examples.origin} has no labelled rows.")
    train = parts["train"]
    distinct = pd.Series(pd.unique(train.labels)).infer_objects()
    if distinct.dtype.kind == "f" and (distinct % 1 == 0).all():
        distinct = distinct.astype(int)
    classes = sorted(distinct.tolist() if distinct.dtype.kind in "biuf" else set(as_text(distinct)))
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise InputError(
            f"{train.origin} has {len(classes):,} distinct labels ({some_of(classes, 3)}); "
            f"a search needs 2, and the limit is {MAX_CLASSES:,} classes."
        )
    names = pd.Index(as_text(pd.Series(classes)))
    numbered = []
    for examples in parts.values():
        texts = as_text(pd.Series(examples.labels))
        numbered.append(names.get_indexer(texts))
        if (unknown := numbered[-1] < 0).any():
            strangers = some_of(sorted(set(texts[unknown])))
            raise InputError(f"{examples.origin} has classes that the training part lacks: {strangers}.")
    return classes, np.concatenate(numbered).astype(np.int64)


def _number_groups(parts: dict[str, Examples], spec: Data) -> np.ndarray | None:
    if spec.group is None:
        return None
    seen: dict[str, str] = {}
    names = []
    for examples in parts.values():
        if examples.groups is None:
            raise InputError(f"data.group: {examples.origin} has no column or array named {spec.group!r}.")
        own = set(examples.groups) - {""}
        if shared := sorted(own & seen.keys()):
            raise InputError(
                f"data.group: {some_of(shared)} occur in both {seen[shared[0]]} and {examples.origin}. "
                "Keep each group in one of them."
            )
        seen |= dict.fromkeys(own, examples.origin)
        names.append(examples.groups)
    everyone = np.concatenate(names)
    numbers = pd.factorize(everyone)[0]
    return np.where(everyone == "", len(numbers) + np.arange(len(numbers)), numbers)  # no group: on its own


def _split(parts: dict[str, Examples], labels: np.ndarray, groups: np.ndarray | None, spec: Data) -> Splits:
    ends = np.cumsum([len(examples.labels) for examples in parts.values()])
    rows = dict(zip(parts, np.split(np.arange(len(labels)), ends[:-1]), strict=True))
    rng = np.random.default_rng(spec.split_seed)
    for part, default in DEFAULT_FRACTIONS.items():
        if part not in rows:
            rows["train"], rows[part] = hold_out(rows["train"], labels, groups, getattr(spec, part) or default, rng)
        if len(rows[part]) == 0:
            unit = "rows" if groups is None else "groups"
            raise InputError(f"{parts['train'].origin} has too few {unit} of each class to set any aside for {part}.")
    return Splits(rows["train"], rows["validation"], rows["test"], labels, groups)


def _encode(
    parts: dict[str, Examples], splits: Splits, spec: Data, side: int | None, fitted: InputFormat | None
) -> tuple[np.ndarray, InputFormat]:
    first = parts["train"].inputs
    pictures = [examples.inputs for examples in parts.values() if isinstance(examples.inputs, list)]
    if isinstance(first, list):
        if len(pictures) < len(parts):
            raise InputError("The training part is an image folder, so the other parts should be too.")
        shape = getattr(fitted, "shape", None) or choose_shape(first, side)
        x = decode_images([picture for part in pictures for picture in part], shape)
        return x, fitted or fit_array(x, splits.train)
    if fitted is None and isinstance(first, Table):
        fitted = fit_table(first, splits.train, spec.categorical, spec.decimal)
    elif fitted is None:
        fitted = fit_array(np.asarray(first), splits.train)
    elif isinstance(first, Table) and isinstance(fitted, TableFormat):
        known = [*(column.name for column in fitted.columns), *fitted.unused]
        if new := [name for name in first.respelled(known).cells if name not in known]:
            raise InputError(
                f"{first.origin} has gained columns since this run began: {some_of(new)}. Choose another --out."
            )
    if not isinstance(fitted, TableFormat) and (spec.drop or spec.categorical):
        raise InputError(f"data.drop and data.categorical name a table's columns; {parts['train'].origin} is none.")
    encoded = [encode(examples.inputs, fitted, examples.origin, spec.decimal) for examples in parts.values()]
    return np.concatenate(encoded), fitted


def _warn_of_thin_classes(dataset: Dataset) -> None:
    splits = dataset.splits
    for part, rows in (("validation", splits.validation), ("test", splits.test)):
        counts = np.bincount(splits.labels[rows], minlength=len(dataset.classes))
        if absent := [name for name, count in zip(dataset.classes, counts, strict=True) if count == 0]:
            log.warning(f"These classes are trained on, but have no {part} rows: {some_of(absent, 10)}.")


def _warn_of_leaks(dataset: Dataset) -> None:
    def digests(rows: np.ndarray) -> list[bytes]:
        return [hashlib.sha1(dataset.x[row].data, usedforsecurity=False).digest() for row in rows]

    splits = dataset.splits
    trained_on = set(digests(splits.train))
    validation, test = (sum(d in trained_on for d in digests(rows)) for rows in (splits.validation, splits.test))
    if validation or test:
        log.warning(
            f"{validation:,} validation rows and {test:,} test rows are identical to training rows, which can "
            "flatter every score. Remove duplicates, or keep them together with data.group."
        )
