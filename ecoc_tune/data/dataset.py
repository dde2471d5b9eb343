"""From what was read to what the trainer takes: split, fit, encode."""

import dataclasses
import functools
import hashlib
import logging

import numpy as np

from ecoc_tune.data.cells import Table
from ecoc_tune.data.encoding import encode
from ecoc_tune.data.fitting import fit_array, fit_table
from ecoc_tune.data.formats import Fitting, InputFormat, Label, TableFormat
from ecoc_tune.data.images import choose_shape, decode_images
from ecoc_tune.data.labels import number_classes, number_groups
from ecoc_tune.data.sources import Examples
from ecoc_tune.data.splits import Splits, split
from ecoc_tune.errors import InputError, OtherRunError, some_of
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
    sizing: tuple[int | None, Fitting] | None = None,
    splits: Splits | None = None,
    fitted: InputFormat | None = None,
    classes: list[Label] | None = None,
) -> Dataset:
    """`sizing` is a pretrained network's. A resumed run passes what it stored, and that is not made again."""
    classes, labels = number_classes(parts, classes)
    groups = number_groups(parts, spec)
    if splits and len(splits.labels) == len(labels):
        splits = dataclasses.replace(splits, labels=labels, groups=groups)
    else:
        sizes = {part: len(examples.labels) for part, examples in parts.items()}
        splits = split(sizes, labels, groups, _times(parts, spec), spec, parts["train"].origin)
    x, input_format = _fit_and_encode(parts, splits, spec, sizing or (spec.image_size, Fitting()), fitted)
    return Dataset(x, splits, classes, input_format)


def _times(parts: dict[str, Examples], spec: Data) -> np.ndarray | None:
    """Of the training part, which comes first and is the only one to be split."""
    if spec.time and parts["train"].times is None:
        raise InputError(f"data.time names a table's column; {parts['train'].origin} is none.")
    if (times := parts["train"].times) is not None and (count := np.isnan(times).sum()):
        log.warning(f"{count:,} rows have no {spec.time!r}, so they are only trained on.")
    return times


def _fit_and_encode(
    parts: dict[str, Examples],
    splits: Splits,
    spec: Data,
    sizing: tuple[int | None, Fitting],
    fitted: InputFormat | None,
) -> tuple[np.ndarray, InputFormat]:
    first = parts["train"].inputs
    pictures = [examples.inputs for examples in parts.values() if isinstance(examples.inputs, list)]
    if isinstance(first, list):
        if len(pictures) < len(parts):
            raise InputError("The training part is an image folder, so the other parts should be too.")
        shape, fitting = (
            getattr(fitted, "shape", None) or choose_shape(first, *sizing),
            getattr(fitted, "fitting", sizing[1]),
        )
        x = decode_images([picture for part in pictures for picture in part], shape, fitting)
        return x, fitted or fit_array(x, splits.fitting).model_copy(update={"fitting": fitting})
    if fitted is None and isinstance(first, Table):
        fitted = fit_table(first, splits.fitting, spec)
    elif fitted is None:
        fitted = fit_array(np.asarray(first), splits.fitting)
    elif isinstance(first, Table) and isinstance(fitted, TableFormat):
        known = {*(column.name for column in fitted.columns), *fitted.unused, *spec.drop}
        if new := [name for name in first.respelled(known).columns if name not in known]:
            origin = first.source.origin
            raise OtherRunError(
                f"{origin} has gained columns since this run began: {some_of(new)}. Choose another --out."
            )
    keys = [f"data.{key}" for key in ("drop", "categorical", "columns", "encoder") if getattr(spec, key)]
    if keys and not isinstance(fitted, TableFormat):
        raise InputError(f"{keys[0]} is for a table's columns; {parts['train'].origin} is none.")
    encoded = [encode(examples.inputs, fitted, examples.origin) for examples in parts.values()]
    return np.concatenate(encoded) if len(encoded) > 1 else encoded[0], fitted
