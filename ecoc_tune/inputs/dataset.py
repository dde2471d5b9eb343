"""From what was read to what learners take: split, fit, encode."""

import dataclasses
import hashlib
import logging
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ecoc_tune.errors import InputError, OtherRunError, some_of
from ecoc_tune.inputs.blocks import PIXELS, Blocks, Layout, Layouts
from ecoc_tune.inputs.columns.image import ImageNeeds, Images
from ecoc_tune.inputs.examples import Examples
from ecoc_tune.inputs.input_format import InputFormat, Label, fit_format
from ecoc_tune.inputs.labels import number_classes, number_groups
from ecoc_tune.inputs.spelling import as_spelled_in
from ecoc_tune.inputs.splits import Splits, split
from ecoc_tune.inputs.table import Cells, ReadOptions, Table
from ecoc_tune.inputs.tokens import Tokenizer
from ecoc_tune.space.keys import Data

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Dataset:
    blocks: Blocks  # of every row of every part
    layouts: Layouts
    splits: Splits
    classes: list[Label]
    input_format: InputFormat
    fingerprint: str  # of the raw cells, so that it outlasts changes to how they are encoded

    def with_block(self, name: str, block: Any, layout: Layout) -> "Dataset":
        blocks = Blocks(self.blocks | {name: block})
        return dataclasses.replace(self, blocks=blocks, layouts=self.layouts | {name: layout})


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """What a run has decided about its data. A resumed run passes it back, so that nothing is decided again."""

    input_format: InputFormat
    classes: list[Label]
    splits: Splits | None  # None if they have to be drawn again


def make_dataset(
    parts: dict[str, Examples],
    spec: Data,
    stored: Preprocessing | None = None,
    *,
    image_needs: ImageNeeds | None = None,
    tokenizer: Tokenizer | None = None,
) -> Dataset:
    """`image_needs` and the `tokenizer` are those of the search's pretrained networks."""
    classes, labels = number_classes(parts, stored.classes if stored else None)
    groups = number_groups(parts, spec)
    if stored and stored.splits and len(stored.splits.labels) == len(labels):
        splits = dataclasses.replace(stored.splits, labels=labels, groups=groups)
    else:
        sizes = {part: len(examples.labels) for part, examples in parts.items()}
        splits = split(sizes, labels, groups, _times(parts, spec), spec, parts["train"].origin)

    tables = [examples.inputs for examples in parts.values()]
    _refuse_keys_of_columns(tables[0], spec)
    if stored:
        input_format = stored.input_format
        _refuse_new_columns(tables[0], input_format, spec)
        images = input_format.images
        pixels = images.encode_parts(_cells_of(images.name, map(input_format.matched, tables))) if images else None
    else:
        images, pixels = _fit_and_encode_images(tables, splits, image_needs or ImageNeeds(spec.image_size))
        # With a split by time, the latest rows bring new categories and words, which the refit must be able to learn.
        vocabulary_rows = splits.training(None) if spec.time else splits.fitting
        vocabulary_rows = vocabulary_rows[vocabulary_rows < len(tables[0])]
        input_format = fit_format(tables[0], splits.fitting, vocabulary_rows, spec, tokenizer, images)

    tables = [input_format.matched(table) for table in tables]
    blocks = encode_parts(tables, input_format, spec)
    if images:
        blocks[PIXELS] = pixels
    splits = dataclasses.replace(splits, weights=_weights(parts), digests=blocks.row_digests())
    fingerprint = _fingerprint(tables, input_format, classes, splits)
    return Dataset(blocks, input_format.layouts(), splits, classes, input_format, fingerprint)


def encode_parts(tables: Sequence[Table], input_format: InputFormat, spec: Data) -> Blocks:
    """Returns all blocks but pixels. The first table is the training part; another may be spelled otherwise."""
    options = ReadOptions(decimal=spec.decimal)
    formats = [input_format, *(as_spelled_in([table], input_format, options) for table in tables[1:])]
    first, *others = (spelled.encode_all_but_images(table) for spelled, table in zip(formats, tables, strict=True))
    if not others:
        return first
    return Blocks({name: np.concatenate([blocks[name] for blocks in (first, *others)]) for name in first})


def _fit_and_encode_images(tables: list[Table], splits: Splits, needs: ImageNeeds) -> tuple[Images | None, Any]:
    for cells in map(tables[0].cells, tables[0].columns):
        if Images.recognises(cells):
            if not all(cells.name in table.columns for table in tables):
                raise InputError("The training part holds images, so the other parts should too.")
            return Images.fit_and_encode(_cells_of(cells.name, tables), splits.fitting, needs)
    return None, None


def _cells_of(name: str, tables: Iterable[Table]) -> list[Cells]:
    return [table.cells(name) for table in tables]


def _fingerprint(tables: list[Table], input_format: InputFormat, classes: list[Label], splits: Splits) -> str:
    digest = hashlib.sha256()
    for column in input_format.columns:
        for cells in _cells_of(column.name, tables):
            digest.update(column.raw_content(cells))
    digest.update(labels_content(classes, splits))
    return digest.hexdigest()


def labels_content(classes: list[Label], splits: Splits) -> bytes:
    """Returns the part of a fingerprint that is no input: the classes, labels, groups and weights."""
    arrays = [array.astype("<i8") for array in (splits.labels, splits.groups) if array is not None]
    if splits.weights is not None:
        arrays.append(splits.weights.astype("<f8"))
    return repr([str(name) for name in classes]).encode() + b"".join(array.tobytes() for array in arrays)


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


def _refuse_keys_of_columns(table: Table, spec: Data) -> None:
    for key in ("drop", "columns", "encoder"):
        if table.is_bare and getattr(spec, key):
            raise InputError(f"data.{key} is for a table's columns; {table.source.origin} is none.")


def _refuse_new_columns(table: Table, fitted: InputFormat, spec: Data) -> None:
    known = {*fitted.names, *fitted.unused, *spec.drop}
    new = [name for name in table.respelled(known).columns if name not in known]
    if new and not table.is_bare and not fitted.is_bare:
        raise OtherRunError(
            f"{table.source.origin} has gained columns since this run began: {some_of(new)}. Choose another --out."
        )
