"""The split and encoded rows that learners take."""

import dataclasses
import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ecoc_tune.errors import InputError, OtherRunError, some_of
from ecoc_tune.inputs.blocks import PIXELS, Blocks, Layout, Layouts
from ecoc_tune.inputs.columns.image import DecodedImages
from ecoc_tune.inputs.examples import Examples
from ecoc_tune.inputs.histograms import histograms_of
from ecoc_tune.inputs.input_format import InputFormat, Label
from ecoc_tune.inputs.labels import number_classes
from ecoc_tune.inputs.profiling import profile_of
from ecoc_tune.inputs.related.groups import Grouping, named_groups
from ecoc_tune.inputs.spelling import as_spelled_in
from ecoc_tune.inputs.splits import EarlierSides, Splits, split
from ecoc_tune.inputs.survey import Survey
from ecoc_tune.inputs.table import Cells, ReadOptions, Table, is_unnamed
from ecoc_tune.notes import note
from ecoc_tune.space.keys import Data


@dataclasses.dataclass(frozen=True)
class Dataset:
    blocks: Blocks  # of every row of every part
    layouts: Layouts
    splits: Splits
    classes: list[Label]
    input_format: InputFormat
    fingerprint: str  # of the raw cells, so that it outlasts changes to how they are encoded
    labels_content: bytes  # the fingerprint's last part

    def with_block(self, name: str, block: Any, layout: Layout) -> "Dataset":
        blocks = Blocks(self.blocks | {name: block})
        return dataclasses.replace(self, blocks=blocks, layouts=self.layouts | {name: layout})


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """What a run has decided about its data. A resumed run passes it back, so that nothing is decided again."""

    input_format: InputFormat
    classes: list[Label]
    splits: Splits | None  # None if they have to be drawn again


def split_rows(survey: Survey, grouping: Grouping, earlier: EarlierSides | None, folds: int | None = None) -> Splits:
    """`folds` overrides the keys' number. It changes the validation rows alone."""
    keys = survey.keys.model_copy(update={"folds": folds}) if folds else survey.keys
    splits = _split(survey.parts, survey.labels, grouping.numbers, keys, earlier)
    training_keys = np.setdiff1d(grouping.keys[splits.training(None)], [np.uint64(0)])
    is_seen_before = _with_relatives(earlier.is_seen, splits) if earlier else None
    return dataclasses.replace(splits, training_keys=training_keys, is_seen_before=is_seen_before)


def new_dataset(survey: Survey, input_format: InputFormat, splits: Splits, images: DecodedImages | None) -> Dataset:
    """Encodes the rows, and adds their profile and histograms to the format."""
    preprocessing = Preprocessing(input_format, survey.classes, splits)
    dataset = _encoded(survey.parts, survey.keys, preprocessing, images.block if images else None)
    encoded = input_format.positions(), input_format.images, dataset.blocks
    of_the_rows = {
        "profile": profile_of(*encoded, splits, survey.keys.time),
        "histograms": histograms_of(*encoded, splits.fitting, survey.keys.time),
    }
    return dataclasses.replace(dataset, input_format=input_format.model_copy(update=of_the_rows))


def stored_dataset(parts: dict[str, Examples], spec: Data, stored: Preprocessing) -> Dataset:
    """Returns the parts as an earlier invocation split and encoded them."""
    classes, labels = number_classes(parts, stored.classes, is_exact=spec.exact_labels)
    if stored.splits and len(stored.splits.labels) == len(labels):
        splits = dataclasses.replace(stored.splits, labels=labels)
    else:
        splits = _split(parts, labels, named_groups(parts, spec), spec, None)

    input_format = stored.input_format
    tables = [examples.inputs for examples in parts.values()]
    _refuse_new_columns(tables[0], input_format, spec)
    images = input_format.images
    pixels = images.encode_parts(_cells_of(images.name, map(input_format.matched, tables))) if images else None
    return _encoded(parts, spec, Preprocessing(input_format, classes, splits), pixels)


def _encoded(parts: dict[str, Examples], spec: Data, decided: Preprocessing, pixels: Any) -> Dataset:
    input_format = decided.input_format
    tables = [input_format.matched(examples.inputs) for examples in parts.values()]
    blocks = encode_parts(tables, input_format, spec)
    if pixels is not None:
        blocks[PIXELS] = pixels
    assert decided.splits
    splits = dataclasses.replace(decided.splits, weights=_weights(parts), digests=blocks.row_digests())
    content = _labels_content(decided.classes, splits, named_groups(parts, spec))
    fingerprint = _fingerprint(tables, input_format, content)
    return Dataset(blocks, input_format.layouts(), splits, decided.classes, input_format, fingerprint, content)


def _split(
    parts: dict[str, Examples], labels: np.ndarray, groups: np.ndarray | None, spec: Data, earlier: EarlierSides | None
) -> Splits:
    sizes = {part: len(examples.labels) for part, examples in parts.items()}
    return split(sizes, labels, groups, _times(parts, spec), spec, parts["train"].origin, earlier)


def _with_relatives(is_marked: np.ndarray, splits: Splits) -> np.ndarray:
    return is_marked if splits.groups is None else np.isin(splits.groups, splits.groups[is_marked])


def encode_parts(tables: Sequence[Table], input_format: InputFormat, spec: Data) -> Blocks:
    """Returns all blocks but pixels. The first table is the training part; another may be spelled otherwise."""
    options = ReadOptions(decimal=spec.decimal, day_first=spec.day_first)
    formats = [input_format, *(as_spelled_in([table], input_format, options) for table in tables[1:])]
    first, *others = (spelled.encode_all_but_images(table) for spelled, table in zip(formats, tables, strict=True))
    if not others:
        return first
    return Blocks({name: np.concatenate([blocks[name] for blocks in (first, *others)]) for name in first})


def _cells_of(name: str, tables: Iterable[Table]) -> list[Cells]:
    return [table.cells(name) for table in tables]


def _fingerprint(tables: list[Table], input_format: InputFormat, labels_content: bytes) -> str:
    digest = hashlib.sha256()
    for column in input_format.columns:
        for cells in _cells_of(column.name, tables):
            digest.update(column.raw_content(cells))
    digest.update(labels_content)
    return digest.hexdigest()


def _labels_content(classes: list[Label], splits: Splits, groups: np.ndarray | None) -> bytes:
    """Returns the part of a fingerprint that is no input: the classes, labels, weights and named groups."""
    arrays = [array.astype("<i8") for array in (splits.labels, groups) if array is not None]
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
            note(f"{examples.origin} has no weights, so its rows all count alike.")
            by_part.append(np.full(len(examples.labels), train.weights.mean()))
        else:
            by_part.append(examples.weights)
    return np.concatenate(by_part)


def _times(parts: dict[str, Examples], spec: Data) -> np.ndarray | None:
    """Of the training part, which comes first and is the only one to be split."""
    if spec.time and parts["train"].times is None:
        raise InputError(f"data.time names a table's column; {parts['train'].origin} is none.")
    if (times := parts["train"].times) is not None and (count := np.isnan(times).sum()):
        note(f"{count:,} rows have no {spec.time!r}, so they are only trained on.")
    return times


def _refuse_new_columns(table: Table, fitted: InputFormat, spec: Data) -> None:
    known = {*fitted.names, *fitted.unused, *spec.drop, *table.source.index_columns}
    new = [name for name in table.respelled(known).columns if name not in known and not is_unnamed(name)]
    if new and not table.is_bare and not fitted.is_bare:
        raise OtherRunError(
            f"{table.source.origin} has gained columns since this run began: {some_of(new)}. Choose another --out."
        )
