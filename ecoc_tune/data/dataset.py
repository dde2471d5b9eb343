"""From what was read to what the trainer takes: split, fit, encode."""

import dataclasses
import functools
import hashlib
import logging
import math
from typing import Any, cast

import numpy as np

from ecoc_tune.data.cells import ReadOptions, Table
from ecoc_tune.data.encoding import Inputs, encode
from ecoc_tune.data.examples import Examples
from ecoc_tune.data.fitting import fit_array, fit_table
from ecoc_tune.data.formats import Fitting, ImageFormat, InputFormat, Label, TableFormat
from ecoc_tune.data.images import Picture, UnreadableImagesError, choose_shape, decode_images
from ecoc_tune.data.labels import number_classes, number_groups
from ecoc_tune.data.limits import has_room
from ecoc_tune.data.shards import ShardedImages, file_digests
from ecoc_tune.data.spelling import as_spelled_in
from ecoc_tune.data.splits import Splits, split
from ecoc_tune.errors import InputError, OtherRunError, some_of
from ecoc_tune.spec.schema import Data

log = logging.getLogger(__name__)

_ROWS_AT_ONCE = 1024
_SAMPLE_IMAGES = 256


@dataclasses.dataclass(frozen=True)
class Dataset:
    x: Any  # every row of every part, encoded: an array, or ShardedImages
    splits: Splits
    classes: list[Label]
    input_format: InputFormat

    @property
    def is_sharded(self) -> bool:
        return isinstance(self.x, ShardedImages)

    @functools.cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(self.x.fingerprint if self.is_sharded else np.ascontiguousarray(self.x).data)
        digest.update(repr([str(name) for name in self.classes]).encode())
        for array in (self.splits.labels, self.splits.groups):
            digest.update(b"" if array is None else array.astype("<i8").tobytes())
        if self.splits.weights is not None:
            digest.update(self.splits.weights.astype("<f8").tobytes())
        return digest.hexdigest()


def row_digests(x: np.ndarray) -> np.ndarray:
    """Returns [m] numbers that are equal for rows which a model cannot tell apart, whatever file they came from."""
    digests = np.empty(len(x), np.uint64)
    for start in range(0, len(x), _ROWS_AT_ONCE):
        rows = x[start : start + _ROWS_AT_ONCE]
        if rows.dtype.kind == "f":  # NaN and zero each have several bit patterns
            rows = np.where(np.isnan(rows), np.float32(np.inf), rows + 0)
        joined = b"".join(hashlib.blake2b(row.tobytes(), digest_size=8).digest() for row in rows)
        digests[start : start + len(rows)] = np.frombuffer(joined, "<u8")
    return digests


def make_dataset(
    parts: dict[str, Examples],
    spec: Data,
    sizing: tuple[int | None, Fitting] | None = None,
    splits: Splits | None = None,
    fitted: InputFormat | None = None,
    classes: list[Label] | None = None,
    is_sharded: bool | None = None,
) -> Dataset:
    """`sizing` is a pretrained network's. A resumed run passes what it stored, and that is not made again."""
    classes, labels = number_classes(parts, classes)
    groups = number_groups(parts, spec)
    if splits and len(splits.labels) == len(labels):
        splits = dataclasses.replace(splits, labels=labels, groups=groups)
    else:
        sizes = {part: len(examples.labels) for part, examples in parts.items()}
        splits = split(sizes, labels, groups, _times(parts, spec), spec, parts["train"].origin)
    if isinstance(parts["train"].inputs, list):
        x, input_format = _decode_and_fit(parts, splits, sizing or (spec.image_size, Fitting()), fitted, is_sharded)
    else:
        x, input_format = _fit_and_encode(parts, splits, spec, fitted)
    digests = file_digests(*_files_and_stamps(parts)) if isinstance(x, ShardedImages) else row_digests(x)
    splits = dataclasses.replace(splits, weights=_weights(parts), digests=digests)
    return Dataset(x, splits, classes, input_format)


def _weights(parts: dict[str, Examples]) -> np.ndarray | None:
    train = parts["train"]
    if train.weights is None:
        return None
    by_part = []
    for examples in parts.values():
        if examples.weights is None:
            log.warning(f"{examples.origin} has no weights, so its rows all count alike.")
            by_part.append(np.full(len(examples.labels), train.weights.mean()))
        else:
            by_part.append(examples.weights)
    return np.concatenate(by_part)


def _times(parts: dict[str, Examples], spec: Data) -> np.ndarray | None:
    """Of the training part, which comes first and is the only one to be split."""
    if spec.time and parts["train"].times is None:
        raise InputError(f"data.time names a table's column; {parts['train'].origin} is none.")
    if (times := parts["train"].times) is not None and (count := np.isnan(times).sum()):
        log.warning(f"{count:,} rows have no {spec.time!r}, so they are only trained on.")
    return times


def _fit_and_encode(
    parts: dict[str, Examples], splits: Splits, spec: Data, fitted: InputFormat | None
) -> tuple[np.ndarray, InputFormat]:
    first = parts["train"].inputs
    if fitted is None and isinstance(first, Table):
        # With a split by time, the latest rows bring new categories and words, which the refit must be able to learn.
        vocabulary_rows = splits.training(None) if spec.time else splits.fitting
        fitted = fit_table(first, splits.fitting, vocabulary_rows[vocabulary_rows < len(first)], spec)
    elif fitted is None:
        fitted = fit_array(np.asarray(first), splits.fitting)
    elif isinstance(first, Table) and isinstance(fitted, TableFormat):
        _refuse_new_columns(first, fitted, spec)
    table_keys = [key for key in ("drop", "categorical", "columns", "encoder") if getattr(spec, key)]
    if table_keys and not isinstance(fitted, TableFormat):
        raise InputError(f"data.{table_keys[0]} is for a table's columns; {parts['train'].origin} is none.")

    encoded = []
    for part, examples in parts.items():
        part_format = fitted if part == "train" else _format_of_part(examples.inputs, fitted, spec)
        encoded.append(encode(examples.inputs, part_format, examples.origin))
    return (np.concatenate(encoded) if len(encoded) > 1 else encoded[0]), fitted


def _format_of_part(inputs: Inputs, fitted: InputFormat, spec: Data) -> InputFormat:
    if isinstance(inputs, Table) and isinstance(fitted, TableFormat):
        return as_spelled_in([inputs], fitted, ReadOptions(decimal=spec.decimal))
    return fitted


def _decode_and_fit(
    parts: dict[str, Examples],
    splits: Splits,
    sizing: tuple[int | None, Fitting],
    fitted: InputFormat | None,
    is_sharded: bool | None,
) -> tuple[np.ndarray | ShardedImages, InputFormat]:
    pictures = [examples.inputs for examples in parts.values() if isinstance(examples.inputs, list)]
    if len(pictures) < len(parts):
        raise InputError("The training part is an image folder, so the other parts should be too.")
    every_picture = [picture for part in pictures for picture in part]
    side, fitting = sizing
    if isinstance(fitted, ImageFormat):
        shape = fitted.shape
        fitting = fitted.fitting
    else:
        shape = choose_shape(pictures[0], side, fitting)
    if is_sharded is None:
        is_sharded = not has_room(len(every_picture) * math.prod(shape))
    if not is_sharded or any(examples.stamps is None for examples in parts.values()):
        x = decode_images(every_picture, shape, fitting)
        return x, fitted or fit_array(x, splits.fitting).model_copy(update={"fitting": fitting})

    images = ShardedImages.of(*_files_and_stamps(parts), shape, fitting)
    if fitted is None:
        sample = _readable_sample([every_picture[row] for row in splits.fitting], shape, fitting)
        fitted = fit_array(sample, np.arange(len(sample))).model_copy(update={"fitting": fitting})
    return images, fitted


def _files_and_stamps(parts: dict[str, Examples]) -> tuple[list[str], np.ndarray]:
    files = [str(file) for examples in parts.values() for file in cast(list[Picture], examples.inputs)]
    return files, np.concatenate([examples.stamps for examples in parts.values() if examples.stamps is not None])


def _readable_sample(pictures: list[Picture], shape: tuple[int, int, int], fitting: Fitting) -> np.ndarray:
    """Returns enough images for the mean and scale of the channels. Unreadable ones are all named later."""
    count = min(_SAMPLE_IMAGES, len(pictures))
    while count > 1 and not has_room(4 * count * math.prod(shape)):
        count //= 2
    sample = [pictures[row] for row in np.random.default_rng(0).choice(len(pictures), count, replace=False)]
    try:
        return decode_images(sample, shape, fitting)
    except UnreadableImagesError as error:
        if len(error.files) == len(sample):
            raise
        return decode_images([picture for picture in sample if picture not in error.files], shape, fitting)


def _refuse_new_columns(table: Table, fitted: TableFormat, spec: Data) -> None:
    known = {column.name for column in fitted.columns}.union(fitted.unused, spec.drop)
    if new := [name for name in table.respelled(known).columns if name not in known]:
        raise OtherRunError(
            f"{table.source.origin} has gained columns since this run began: {some_of(new)}. Choose another --out."
        )
