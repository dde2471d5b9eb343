"""Labelled examples, from a table or from inputs with their labels."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ecoc_tune.errors import InputError, some_of
from ecoc_tune.inputs.columns.date import Date, training_times
from ecoc_tune.inputs.columns.number import decimal_mark, rough_numbers
from ecoc_tune.inputs.documents import document_columns, with_documents
from ecoc_tune.inputs.label_cells import single_labels
from ecoc_tune.inputs.numerals import MISSING, is_numeral, numbers_in
from ecoc_tune.inputs.photos import photo_column, with_pictures
from ecoc_tune.inputs.sources.unlabelled import Passed, as_table, passed_columns
from ecoc_tune.inputs.table import SUMMARY_WORDS, Cells, Table, hint_on_columns, is_unnamed
from ecoc_tune.inputs.values import as_arrow, as_text, distinct_texts, folded, label_key, text_of
from ecoc_tune.notes import note
from ecoc_tune.space.keys import Data

_WORDS_FOR_NO_LABEL = {"unlabeled", "unlabelled", "unannotated", "unsup", "no label", "no_label", "nolabel"}
_RULE_OF_WEIGHTS = "A weight is a number of 0 or more."


@dataclass(frozen=True)
class Examples:
    inputs: Table
    labels: np.ndarray  # as the user gave them
    origin: str
    rows: np.ndarray  # each one's place in the source, which may also hold rows that are no examples
    groups: np.ndarray | None = None
    times: np.ndarray | None = None  # in any unit, NaN if empty
    weights: np.ndarray | None = None
    whole_table: Table | None = None  # with the columns that are no inputs
    saved_indices: Sequence[str] = ()  # the columns that were left out as such
    documents: Sequence[str] = ()  # the columns whose texts were read from files
    files: np.ndarray | None = None  # of a folder's examples
    archive: str = ""  # where a zip file was unpacked, which is no part of the names of its `files`

    def __getitem__(self, rows: np.ndarray) -> "Examples":
        indexed = {name: values for name, values in vars(self).items() if isinstance(values, np.ndarray | Table)}
        changes: dict[str, Any] = {name: values[rows] for name, values in indexed.items()}
        return dataclasses.replace(self, **changes)

    def require_columns(self, names: Sequence[str]) -> None:
        """Refuses names for `--keep` that the source lacks."""
        for name in names:
            if self.whole_table is None:
                raise InputError(f"--keep names a table's column; {self.origin} is none.")
            self.whole_table.respelled(names).cells(name)

    def cells_to_keep(self, rows: np.ndarray, names: Sequence[str]) -> Passed:
        if self.files is not None:
            return {"file": [file.removeprefix(self.archive) for file in self.files[rows]]}
        return passed_columns((self.inputs if self.whole_table is None else self.whole_table)[rows], names)

    def first_input(self) -> Any:
        """Returns it as a caller would give it to a model."""
        row = self.inputs[:1]
        if row.is_bare:
            return row
        return {
            name: values[0] if isinstance(values, np.ndarray) else values[0].as_py()
            for name, values in row.columns.items()
        }


def _label_column(table: Table, spec: Data) -> str:
    label = spec.label or table.source.label
    if label is None:
        raise InputError(
            f"data.label (--label) is required: the column of {table.source.origin} that holds the classes. "
            f"{hint_on_columns('label', table.columns)}"
        )
    return label.strip()


def from_table(
    table: Table,
    spec: Data,
    labels: np.ndarray | None = None,
    weights: Any = None,
    known_classes: Sequence[object] = (),
) -> Examples:
    """The labels and the weights are columns of the table, unless they are given."""
    origin = table.source.origin
    label = _label_column(table, spec) if labels is None else None
    weight = spec.weight if weights is None else None
    not_inputs = [name for name in (label, spec.group_column, weight) if name]
    table = table.respelled([*not_inputs, *spec.drop, *spec.columns, *filter(None, [spec.time])])
    table = table.with_source(decimal=spec.decimal, day_first=spec.day_first)
    saved_indices = _saved_indices(table)
    table = table.without(saved_indices)

    cells = table.cells(label) if label else Cells("", as_arrow(labels), table.rows, table)
    cells = single_labels(cells, is_exact=spec.exact_labels)
    is_labelled = _labelled_rows(cells, is_exact=spec.exact_labels, known_classes=known_classes)
    labels = cells.texts[is_labelled]
    if not cells.is_text and (typed := np.asarray(cells.values.filter(is_labelled))).dtype.kind in "biuf":
        labels = typed
    if weights is not None:
        weights = _weights_in_array(weights, len(table), origin)[is_labelled]
    if not is_labelled.all():
        table = table[np.flatnonzero(is_labelled)]
    for name in spec.drop:
        table.cells(name)  # refuses a name that the table lacks
    if weight in table.columns:
        weights = _weights_in_column(table.cells(weight))
    inputs = table.without([name for name in not_inputs if name != spec.time])
    if photos := photo_column(inputs, spec.columns, spec.drop):
        inputs = with_pictures(inputs, photos)
    documents = document_columns(inputs, [*spec.columns, *spec.drop])
    for name in documents:
        inputs = with_documents(inputs, name, spec.encoding)
    return Examples(
        inputs=inputs,
        labels=labels,
        origin=origin,
        rows=table.rows,
        groups=table.cells(spec.group_column).texts if spec.group_column else None,
        times=_times(table.cells(spec.time)) if spec.time else None,
        weights=weights,
        whole_table=table,
        saved_indices=saved_indices,
        documents=documents,
    )


def from_pair(x: Any, y: Any, spec: Data, origin: str, groups: Any = None, weights: Any = None) -> Examples:
    inputs = as_table(x, origin)
    labels = np.asarray(y.cpu() if hasattr(y, "cpu") else y)
    if labels.shape not in ((len(inputs),), (len(inputs), 1)):
        raise InputError(f"{origin} has {len(inputs):,} rows and needs one label each; got shape {labels.shape}.")
    labels = labels.reshape(-1).astype(str) if labels.dtype.kind == "S" else labels.reshape(-1)
    if not inputs.is_bare:
        return from_table(inputs, spec, labels, weights)
    if (absent := pd.isna(labels)).any():
        raise InputError(f"{origin} has no label at index {absent.argmax()}.")
    if groups is not None and np.shape(groups) != labels.shape:
        raise InputError(f"{origin} has {len(inputs):,} rows, but its groups have shape {np.shape(groups)}.")
    return Examples(
        inputs=inputs,
        labels=labels,
        origin=origin,
        rows=np.arange(len(labels)),
        groups=None if groups is None else as_text(groups),
        weights=None if weights is None else _weights_in_array(weights, len(labels), origin),
    )


def relabelled(labels: np.ndarray, new_names: Mapping[str, str | None], *, is_exact: bool = False) -> np.ndarray:
    """Renames each label once, and empties it for None. Whole numbers stay so, if their new names are too."""
    if not new_names or len(labels) == 0:
        return labels
    by_text = {text_of(old): text_of(new) for old, new in new_names.items()}
    by_meaning = {} if is_exact else {label_key(old): new for old, new in by_text.items()}
    codes, texts = distinct_texts(as_arrow(labels))
    renamed = [by_text.get(text, by_meaning.get(label_key(text), text)) for text in texts]
    if renamed == texts:
        return labels
    if labels.dtype.kind in "iuf" and all(name.removeprefix("-").isdecimal() for name in renamed):
        return np.array([int(name) for name in renamed])[codes]
    return np.array(renamed, object)[codes]


def with_meant_labels(examples: Examples, spec: Data, known_classes: Sequence[object]) -> Examples:
    """Returns the examples under `data.relabel`, less those whose label says that they have none."""
    labels = examples.labels
    codes, texts = distinct_texts(as_arrow(relabelled(labels, spec.relabel, is_exact=spec.exact_labels)))
    known = {folded(str(name)) for name in known_classes}
    words_for_none = set() if spec.exact_labels else _WORDS_FOR_NO_LABEL - known
    is_unlabelled = np.array([text == "" or folded(text) in words_for_none for text in texts], bool)[codes]
    if is_unlabelled.any():
        names = some_of(map(str, np.unique(as_text(labels[is_unlabelled]))))
        note(f"{examples.origin}: left out {is_unlabelled.sum():,} rows, since {names} stands for no label.")
        examples = examples[np.flatnonzero(~is_unlabelled)]
    return dataclasses.replace(examples, labels=relabelled(examples.labels, spec.relabel, is_exact=spec.exact_labels))


def without_weightless_rows(examples: Examples) -> Examples:
    if examples.weights is None or examples.weights.all():
        return examples
    if not examples.weights.any():
        raise InputError(f"Every weight in {examples.origin} is zero. At least some must be above that.")
    return examples[np.flatnonzero(examples.weights)]


def _labelled_rows(labels: Cells, *, is_exact: bool, known_classes: Sequence[object]) -> np.ndarray:
    """Returns [m] which rows are examples, and warns of the others unless they are blank."""
    origin = labels.source.origin
    texts = labels.texts
    is_labelled = texts != ""
    distinct = set(labels.distinct[1])
    words_for_none = {text for text in distinct if text.lower() in MISSING}
    are_numbers = len(distinct - words_for_none) > 1 and all(map(is_numeral, distinct - words_for_none))
    if are_numbers and not is_exact and not any(str(name).lower() in MISSING for name in known_classes):
        is_labelled &= ~np.isin(texts, np.array(list(words_for_none), object))  # as R writes a missing number
    unlabelled = np.flatnonzero(~is_labelled)
    is_lost = np.zeros(len(unlabelled), bool)
    for values in labels.table[unlabelled].columns.values() if len(unlabelled) else []:
        is_lost |= [bool(text_of(value)) for value in values.to_pylist()]
    if is_lost.any():
        first = labels.row_names(unlabelled[is_lost][:1])
        note(f"{origin}: left out {is_lost.sum():,} rows with no label, from {first}.")

    if is_labelled.any():
        last = np.flatnonzero(is_labelled)[-1]
        if folded(texts[last]) in SUMMARY_WORDS and (texts == texts[last]).sum() == 1:
            note(f"{origin}: left out the last row, {texts[last]!r}, as a summary of the others.")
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


def _weights_in_column(cells: Cells) -> np.ndarray:
    weights, _ = numbers_in(cells.values, decimal_mark(cells))
    if (is_bad := ~_is_weight(weights)).any():
        raise InputError(f"data.weight: {cells.quoted(is_bad.argmax())} is no weight. {_RULE_OF_WEIGHTS}")
    return weights


def _weights_in_array(values: Any, rows: int, origin: str) -> np.ndarray:
    try:
        weights = np.asarray(values, np.float64)
    except (ValueError, TypeError):
        raise InputError(f"The weights of {origin} are not numbers. {_RULE_OF_WEIGHTS}") from None
    if weights.shape != (rows,):
        raise InputError(f"{origin} has {rows:,} rows and needs one weight each; got shape {weights.shape}.")
    if (is_bad := ~_is_weight(weights)).any():
        raise InputError(f"{origin} has the weight {weights[is_bad][0]} at index {is_bad.argmax()}. {_RULE_OF_WEIGHTS}")
    return weights


def _is_weight(numbers: np.ndarray) -> np.ndarray:
    return np.isfinite(numbers) & (numbers >= 0)


def _saved_indices(table: Table) -> list[str]:
    """Returns the columns with no name that are empty, or only count the rows."""
    indices = []
    for cells in map(table.cells, filter(is_unnamed, table.columns)):
        if not pa.types.is_nested(cells.values.type):
            is_whole = all(text.isdecimal() for text in cells.sample)
            if cells.different_values <= 1 or (is_whole and cells.different_values > len(table) / 10):
                indices.append(cells.name)
    return indices
