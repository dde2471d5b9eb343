"""Deciding what each column is, and fitting its format to the training rows."""

import math
import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from ecoc_tune.errors import InputError, some_of
from ecoc_tune.inputs.columns import KINDS
from ecoc_tune.inputs.columns.category import Category, Subjects
from ecoc_tune.inputs.columns.column import Column, share
from ecoc_tune.inputs.columns.date import with_gaps_between_dates
from ecoc_tune.inputs.columns.identifier import Id
from ecoc_tune.inputs.columns.image import DecodedImages, Images
from ecoc_tune.inputs.columns.items import Items
from ecoc_tune.inputs.columns.number import MANY_VALUES, Number, forget_last_column, rough_numbers
from ecoc_tune.inputs.columns.text import Text
from ecoc_tune.inputs.examples import Examples
from ecoc_tune.inputs.input_format import Finding, InputFormat
from ecoc_tune.inputs.labelling_tools import tools_of_columns
from ecoc_tune.inputs.related.subjects import names_subjects
from ecoc_tune.inputs.splits import Splits
from ecoc_tune.inputs.table import Cells, Table
from ecoc_tune.inputs.values import folded
from ecoc_tune.space.keys import Data

# Of the validation rows' items or levels, the share that training never saw.
_UNKNOWN_SHARE_TO_ADD_A_READING = 0.1
_UNKNOWN_SHARE_TO_CHANGE_THE_READING = 0.5
_LEAST_GAIN_IN_AGREEMENT = 0.1


@dataclass(frozen=True)
class Kind:
    column: type[Column]
    reason: str
    is_certain: bool = False  # and no guess, as when the user named it
    names_subjects: bool = False


Kinds = dict[str, Kind]


def kinds_of(table: Table, spec: Data, documents: Collection[str]) -> Kinds:
    """The `documents` are the columns whose texts were read from files."""
    for name in spec.columns:
        table.cells(name)  # refuses a name that the table lacks
    table = table.without(spec.drop)
    # With a split by time, the latest rows show how far the same subjects come back.
    finds_subjects = spec.group in (None, "auto") and not spec.time and len(table.columns) > 1
    tools = tools_of_columns(table.columns)
    kinds = {}
    for cells in map(table.cells, table.columns):
        if named := spec.columns.get(cells.name):
            *special_kinds, general_kind = (kind for kind in KINDS if kind.shown_as == named)
            column = next((kind for kind in special_kinds if kind.recognises(cells)), general_kind)
            is_subject = named == "id" and finds_subjects and names_subjects(cells)
            kinds[cells.name] = Kind(column, "as you set", is_certain=True, names_subjects=is_subject)
        elif cells.name in tools:
            kinds[cells.name] = Kind(Id, f"added by {tools[cells.name]}, so new rows will lack it", is_certain=True)
        elif cells.name in documents:
            kinds[cells.name] = Kind(Text, "the texts of files", is_certain=True)
        elif finds_subjects and names_subjects(cells):
            column = Id if Id.recognises(cells) else Subjects  # ids that seldom repeat teach nothing
            kinds[cells.name] = Kind(column, "ids that repeat, so rows that share one are related", names_subjects=True)
        else:
            kinds[cells.name] = next(Kind(kind, reason) for kind in KINDS if (reason := kind.recognises(cells)))
    return kinds


def fit_format(
    examples: Examples, kinds: Kinds, splits: Splits, spec: Data, images: DecodedImages | None
) -> InputFormat:
    """`examples` are the training part."""
    table = examples.inputs
    train, refit = (rows[rows < len(table)] for rows in (splits.fitting, splits.training(None)))
    # The refit must be able to learn what validation rows bring: the latest words, and the ids of held-out groups.
    rows_for_words = refit if spec.time else train
    rows_for_levels = refit if spec.time or splits.returning is not None else train

    readings = {name: _readings(table.cells(name), kind, splits) for name, kind in kinds.items()}
    if all(reading == [Id] for reading in readings.values()):  # codes are then all that there is to learn from
        readings = {
            name: [Text] if _has_letters(table.cells(name)) and not kinds[name].is_certain else [Id] for name in kinds
        }
    text_columns = sum(Text in reading for reading in readings.values())  # they share one budget of terms

    columns: list[Any] = []
    findings = {}
    for name, kind in kinds.items():
        cells = table.cells(name)
        for reading in readings[name]:
            if reading is Text:
                columns.append(Text.fit(cells, rows_for_words, text_columns))
            elif reading is Images and images:
                columns.append(Images.of_decoded(images, splits.fitting))
            else:
                columns.append(reading.fit(cells, rows_for_levels if reading.has_vocabulary else train))
        findings[name] = _finding(kind, readings[name])
    forget_last_column()
    columns = with_gaps_between_dates([column for column in columns if column], table, train)

    used = {column.name for column in columns}
    unused = [name for name in kinds if name not in used]
    for name in unused:
        if findings[name].kind != "id":
            findings[name].reason = "empty"
    if not columns:
        advice = f" Ids and empty columns are left out: {some_of(unused)}. data.columns can give one another kind."
        raise InputError(
            f"{table.source.origin} has no column to learn from, beside the label.{advice if unused else ''}"
        )

    return InputFormat(
        columns=columns,
        unused=unused,
        findings={} if table.is_bare else findings,
        documents=[name for name in examples.documents if name in used],
        encoding=spec.encoding,
        separator=table.source.separator,
    )


def _finding(kind: Kind, readings: list[type[Column]]) -> Finding:
    first, *others = readings
    reason = kind.reason if first is kind.column else f"{kind.reason}, but more telling as {first.shown_as}"
    return Finding(kind=first.shown_as, reason=reason + "".join(f"; also read as {other.shown_as}" for other in others))


def _readings(cells: Cells, kind: Kind, splits: Splits) -> list[type[Column]]:
    """Returns every way in which the column may be meant, as far as the training and validation rows show."""
    column = kind.column
    if kind.is_certain or kind.names_subjects or cells.is_array or pa.types.is_nested(cells.values.type):
        return [column]
    training, validation = (rows[rows < len(cells.values)] for rows in (splits.training(0), splits.held_out(0)))
    if len(validation) == 0:  # the source has its own validation part
        validation = training[::5]
        training = np.setdiff1d(training, validation)

    if column in (Items, Category):
        general = _general_reading(cells)
        unknown = _unknown_share(column, cells, training, validation) if general else 0
        if general and unknown > _UNKNOWN_SHARE_TO_CHANGE_THE_READING:
            return [general]
        if general and unknown > _UNKNOWN_SHARE_TO_ADD_A_READING:
            return [column, general]
    if column is Id and _has_letters(cells) and _letters_tell_the_class(cells.texts[training], splits.labels[training]):
        return [Text]
    if column is Number and (found := rough_numbers(cells)) and _are_codes(found[0][training], splits.labels[training]):
        return [Number, Category]
    return [column]


def _general_reading(cells: Cells) -> type[Column] | None:
    """Returns the kind that can make something of a value which it never saw."""
    if _has_letters(cells):
        return Text
    return Number if rough_numbers(cells) else None


def _has_letters(cells: Cells) -> bool:
    return cells.is_text and share(any(map(str.isalpha, text)) for text in cells.sample) > 0.5


def _unknown_share(column: type[Column], cells: Cells, training: np.ndarray, validation: np.ndarray) -> float:
    """Returns the share of the validation rows' levels or items that no training row has."""
    if column is Items:
        codes, values = Items.distinct_lists(cells)
    else:
        codes, texts = cells.distinct
        values = [{folded(text)} - {""} for text in texts]
    known = set().union(*(values[code] for code in np.unique(codes[training])))
    return share(value not in known for code in codes[validation] for value in values[code])


def _agreement(labels: np.ndarray, pairs: np.ndarray | slice = slice(None)) -> float:
    """Returns how far neighbours share their class: 0 is as by chance, and 1 is always."""
    agree = (np.diff(labels) == 0)[pairs]
    by_chance = np.square(np.bincount(labels) / len(labels)).sum()
    return (agree.mean() - by_chance) / max(1 - by_chance, 1e-9) if len(agree) else 0.0


def _is_beyond_chance(gain: float, pairs: int) -> bool:
    return gain > max(_LEAST_GAIN_IN_AGREEMENT, 4 / math.sqrt(max(pairs, 1)))


def _letters_tell_the_class(codes: np.ndarray, labels: np.ndarray) -> bool:
    """Digits and hexadecimal digits are left out, since serial numbers may follow the order of a sorted file."""
    shuffled = np.random.default_rng(0).permutation(len(codes))[:50_000]
    letters = [re.sub(r"[\da-f]{6,}|\d", "", code) for code in codes[shuffled]]
    for keys in (letters, [text[::-1] for text in letters]):
        if _is_beyond_chance(
            _agreement(labels[shuffled][np.argsort(np.array(keys, object), kind="stable")]), len(keys)
        ):
            return True
    return False


def _are_codes(numbers: np.ndarray, labels: np.ndarray) -> bool:
    """Whether equal whole numbers share a class far more often than neighbouring ones do."""
    known = np.random.default_rng(0).permutation(np.flatnonzero(~np.isnan(numbers)))
    order = known[np.argsort(numbers[known], kind="stable")]
    is_same = np.diff(numbers[order]) == 0
    steps = int((~is_same).sum())
    if steps < MANY_VALUES or is_same.mean() < 0.5 or (numbers[order] % 1).any():
        return False
    of_equal = _agreement(labels[order], is_same)
    gain = of_equal - _agreement(labels[order], ~is_same)
    return _is_beyond_chance(of_equal, int(is_same.sum())) and gain > max(of_equal / 2, 2 / math.sqrt(steps))
