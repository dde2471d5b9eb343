"""Warnings about data that would make a search's figures misleading."""

import logging

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ecoc_tune.errors import some_of
from ecoc_tune.inputs.dataset import Dataset
from ecoc_tune.inputs.examples import Examples
from ecoc_tune.inputs.table import Cells
from ecoc_tune.inputs.values import folded, text_of, warn_of_respellings
from ecoc_tune.space.keys import has_many_classes

log = logging.getLogger(__name__)
_FEWEST_ROWS = 30
_MOST_ROWS = 50_000
_NEARLY_ALL = 0.98
_MOST_ROWS_SHARE = 0.8
_SHORTEST_NAME = 3


def warn_of_doubts(dataset: Dataset, parts: dict[str, Examples]) -> list[str]:
    """Returns the names of the columns that give the label away."""
    names = [str(name) for name in dataset.classes]
    warn_of_respellings(names, "There are classes")
    _warn_of_thin_classes(dataset)
    _warn_of_duplicates(dataset, parts)
    leaking = _leaking_columns(dataset, parts["train"], names)
    if leaking:
        log.warning(
            f"The label can be read off {some_of(leaking)} alone. "
            "If that is not known when you predict, list it in data.drop."
        )
    return leaking


def _leaking_columns(dataset: Dataset, train: Examples, names: list[str]) -> list[str]:
    table = train.inputs
    if table.is_bare:
        return []
    rows = dataset.splits.training(None)
    rows = rows[rows < len(table)]
    labels = dataset.splits.labels[rows]
    leaking = []
    for column in dataset.input_format.columns:
        cells = table.cells(column.name)
        if pa.types.is_nested(cells.values.type):
            continue
        is_prose = column.has_vocabulary and cells.is_text
        if _gives_label_away(cells, rows, labels, names, is_prose=is_prose):
            leaking.append(column.name)
    return leaking


def _warn_of_thin_classes(dataset: Dataset) -> None:
    splits = dataset.splits

    def classes_in(rows: np.ndarray) -> np.ndarray:
        return np.bincount(splits.labels[rows], minlength=len(dataset.classes))[: len(dataset.classes)] > 0

    def listed(is_meant: np.ndarray) -> str:
        return some_of((dataset.classes[index] for index in np.flatnonzero(is_meant)), 10)

    is_trained = classes_in(splits.fitting)
    is_validated = classes_in(splits.validation)
    for part, rows in (("validation", splits.validation), ("test", splits.test)):
        is_absent = is_trained & ~classes_in(rows)
        if len(rows) and is_absent.any() and not has_many_classes(len(dataset.classes)):
            log.warning(f"These classes are trained on, but have no {part} rows: {listed(is_absent)}.")
    if (is_late := is_validated & ~is_trained).any():
        log.warning(
            f"These classes first occur in the validation rows: {listed(is_late)}. "
            "They count as mistakes during the search, and only the refit can learn them."
        )
    if (is_unseen := ~is_validated & ~is_trained).any():
        log.warning(f"These classes occur only in test rows, where they count as mistakes: {listed(is_unseen)}.")


def _row_identities(dataset: Dataset, parts: dict[str, Examples]) -> np.ndarray:
    """Returns [m] numbers, the same for equal rows.

    Encoding leaves out ids and rare values, so a table's own cells are compared too.
    """
    assert dataset.splits.digests is not None
    identities = dataset.splits.digests.astype(np.int64)
    if dataset.input_format.is_bare:
        return identities
    is_repeated = pd.Series(identities).duplicated(keep=False).to_numpy()
    exact = {column.name for column in dataset.input_format.columns if column.shown_as in ("number", "boolean", "date")}
    start = 0
    for table in (examples.inputs for examples in parts.values()):
        rows = np.flatnonzero(is_repeated[start : start + len(table)])
        others = table.without(exact)[rows].columns
        texts = [[text_of(value) for value in others[name].to_pylist()] for name in sorted(others)]
        identities[start + rows] = [hash(row) for row in zip(identities[start + rows].tolist(), *texts, strict=True)]
        start += len(table)
    return identities


def _warn_of_duplicates(dataset: Dataset, parts: dict[str, Examples]) -> None:
    splits = dataset.splits
    identities = _row_identities(dataset, parts)

    def count_among(rows: np.ndarray, training_rows: np.ndarray) -> int:
        return int(np.isin(identities[rows], identities[training_rows]).sum())

    validation = sum(count_among(splits.held_out(fold), splits.training(fold)) for fold in splits.folds)
    test = count_among(splits.test, splits.fitting)
    if validation or test:
        log.warning(
            f"{validation:,} validation rows and {test:,} test rows are identical to training rows, which can "
            "flatter every score. Remove duplicates, or keep them together with data.group."
        )


def _gives_label_away(cells: Cells, rows: np.ndarray, labels: np.ndarray, names: list[str], *, is_prose: bool) -> bool:
    """`labels` are the class numbers of these `rows` of the column, and `names` those of the classes."""
    if len(rows) < _FEWEST_ROWS:
        return False
    chosen = np.random.default_rng(0).permutation(len(rows))[:_MOST_ROWS]
    values = cells.values.take(rows[chosen])
    labels = labels[chosen]
    if _value_tells_label(np.asarray(pc.index_in(values, pc.unique(values))), labels):
        return True
    return is_prose and _spells_label(values[:500].to_pylist(), labels[:500], names)


def _value_tells_label(codes: np.ndarray, labels: np.ndarray) -> bool:
    """Compares each row with another that has the same value. A value that occurs once proves nothing."""
    order = np.argsort(codes, kind="stable")
    is_pair = np.diff(codes[order]) == 0
    has_partner = np.bincount(codes)[codes] > 1
    if has_partner.mean() < _MOST_ROWS_SHARE or is_pair.mean() < 0.6:  # fewer pairs may be repeated rows
        return False
    disagreement = (np.diff(labels[order]) != 0)[is_pair].mean()
    by_chance = 1 - np.square(np.bincount(labels) / len(labels)).sum()
    return bool(disagreement < (1 - _NEARLY_ALL) * by_chance)


def _spells_label(texts: list[str | None], labels: np.ndarray, names: list[str]) -> bool:
    """Nearly every text holds the name of its own class, and few hold that of another row's."""
    own_names = [folded(names[label]) for label in labels]
    if min(map(len, own_names)) < _SHORTEST_NAME:
        return False
    cells = [folded(text_of(text)) for text in texts]
    holds_own = [name in cell for name, cell in zip(own_names, cells, strict=True)]
    holds_other = [
        other in cell for name, other, cell in zip(own_names, own_names[1:], cells, strict=False) if name != other
    ]
    return bool(holds_other) and bool(np.mean(holds_own) >= _NEARLY_ALL and np.mean(holds_other) < 0.5)
