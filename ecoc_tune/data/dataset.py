"""From what was read to what the trainer takes: split, fit, encode."""

import dataclasses
import functools
import hashlib
import logging

import numpy as np
import pandas as pd

from ecoc_tune.data.cells import warn_of_respellings
from ecoc_tune.data.encoding import encode
from ecoc_tune.data.fitting import fit_array, fit_table
from ecoc_tune.data.formats import InputFormat, Label, TableFormat
from ecoc_tune.data.images import choose_shape, decode_images
from ecoc_tune.data.labels import number_classes, number_groups
from ecoc_tune.data.sources import Examples
from ecoc_tune.data.splits import Splits, split
from ecoc_tune.data.tables import Table
from ecoc_tune.errors import InputError, some_of
from ecoc_tune.spec.schema import Data

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Dataset:
    x: np.ndarray  # every row of every part, encoded
    splits: Splits
    classes: list[Label]
    input_format: InputFormat

    @functools.cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(np.ascontiguousarray(self.x).data)
        digest.update(repr([str(name) for name in self.classes]).encode())
        for array in (self.splits.labels, self.splits.groups):
            digest.update(b"" if array is None else array.astype("<i8").tobytes())
        return digest.hexdigest()


def make_dataset(
    parts: dict[str, Examples],
    spec: Data,
    image_side: int | None = None,
    splits: Splits | None = None,
    fitted: InputFormat | None = None,
) -> Dataset:
    """A resumed run passes its `splits` and what it `fitted`, and those are not made again."""
    classes, labels = number_classes(parts)
    groups = number_groups(parts, spec)
    if splits and len(splits.labels) == len(labels):
        splits = dataclasses.replace(splits, labels=labels, groups=groups)
    else:
        sizes = {part: len(examples.labels) for part, examples in parts.items()}
        splits = split(sizes, labels, groups, spec, parts["train"].origin)
    x, input_format = _fit_and_encode(parts, splits, spec, spec.image_size or image_side, fitted)
    return Dataset(x, splits, classes, input_format)


def warn_of_doubts(dataset: Dataset) -> None:
    warn_of_respellings([str(name) for name in dataset.classes], "There are classes")
    _warn_of_thin_classes(dataset)
    _warn_of_leaks(dataset)


def _fit_and_encode(
    parts: dict[str, Examples], splits: Splits, spec: Data, side: int | None, fitted: InputFormat | None
) -> tuple[np.ndarray, InputFormat]:
    first = parts["train"].inputs
    pictures = [examples.inputs for examples in parts.values() if isinstance(examples.inputs, list)]
    if isinstance(first, list):
        if len(pictures) < len(parts):
            raise InputError("The training part is an image folder, so the other parts should be too.")
        shape = getattr(fitted, "shape", None) or choose_shape(first, side)
        x = decode_images([picture for part in pictures for picture in part], shape)
        return x, fitted or fit_array(x, splits.fitting)
    if fitted is None and isinstance(first, Table):
        fitted = fit_table(first, splits.fitting, spec)
    elif fitted is None:
        fitted = fit_array(np.asarray(first), splits.fitting)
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
        if not len(rows):
            continue
        counts = np.bincount(splits.labels[rows], minlength=len(dataset.classes))
        if absent := [name for name, count in zip(dataset.classes, counts, strict=True) if count == 0]:
            log.warning(f"These classes are trained on, but have no {part} rows: {some_of(absent, 10)}.")


def _warn_of_leaks(dataset: Dataset) -> None:
    def digests(rows: np.ndarray) -> list[bytes]:
        return [hashlib.sha1(dataset.x[row].data, usedforsecurity=False).digest() for row in rows]

    splits = dataset.splits
    every = pd.factorize(np.array(digests(np.arange(len(dataset.x))), object))[0]
    validation = sum(np.isin(every[splits.held_out(f)], every[splits.training(f)]).sum() for f in splits.folds)
    test = np.isin(every[splits.test], every[splits.fitting]).sum()
    if validation or test:
        log.warning(
            f"{validation:,} validation rows and {test:,} test rows are identical to training rows, which can "
            "flatter every score. Remove duplicates, or keep them together with data.group."
        )
