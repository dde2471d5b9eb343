"""Warnings about data that would make a search's figures misleading."""

from collections.abc import Collection

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ecoc_tune.errors import some_of
from ecoc_tune.inputs.dataset import Dataset
from ecoc_tune.inputs.examples import Examples
from ecoc_tune.inputs.table import Cells
from ecoc_tune.inputs.values import folded, text_of
from ecoc_tune.notes import note
from ecoc_tune.space.keys import has_many_classes

_FEWEST_ROWS = 30
_MOST_ROWS = 50_000
_NEARLY_ALL = 0.95
_MOST_VALUES_OF_A_CLASS = 3
_MOST_ROWS_SHARE = 0.8
_SHORTEST_NAME = 3


def warn_of_doubts(dataset: Dataset, parts: dict[str, Examples], vouched_for: Collection[str] = ()) -> list[str]:
    """Returns the names of the columns that give the label away, but for those that the user has `vouched_for`."""
    names = [str(name) for name in dataset.classes]
    _warn_of_thin_classes(dataset)
    _warn_of_copies_in_two_classes(dataset)
    leaking = [name for name in _leaking_columns(dataset, parts["train"], names) if name not in vouched_for]
    if leaking:
        note(
            f"The label can be read off {some_of(leaking)} alone. "
            "If that is not known when you predict, list it in data.drop. If it is, name its kind in data.columns."
        )
    return leaking


def _leaking_columns(dataset: Dataset, train: Examples, names: list[str]) -> list[str]:
    table = train.inputs
    if len(dataset.input_format.names) == 1:  # the only input is meant to tell the label
        return []
    rows = dataset.splits.training(None)
    rows = rows[rows < len(table)]
    if (groups := dataset.splits.groups_of(rows)) is not None:  # relatives agree in everything
        rows = rows[np.sort(np.unique(groups, return_index=True)[1])]
    labels = dataset.splits.labels[rows]
    leaking = []
    for column in {column.name: column for column in dataset.input_format.columns}.values():
        cells = table.cells(column.name)
        if cells.is_array or pa.types.is_nested(cells.values.type):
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
            note(f"These classes are trained on, but have no {part} rows: {listed(is_absent)}.")
    if (is_late := is_validated & ~is_trained).any():
        note(
            f"These classes first occur in the validation rows: {listed(is_late)}. "
            "They count as mistakes during the search, and only the refit can learn them."
        )
    if (is_unseen := ~is_validated & ~is_trained).any():
        note(f"These classes occur only in test rows, where they count as mistakes: {listed(is_unseen)}.")


def _warn_of_copies_in_two_classes(dataset: Dataset) -> None:
    """Names the classes that are mostly copies of another, as when a folder was copied."""
    splits = dataset.splits
    if splits.groups is None or splits.digests is None:
        return
    rows = pd.DataFrame({"digest": splits.digests, "group": splits.groups, "label": splits.labels})
    rows = rows[rows.label < len(dataset.classes)].drop_duplicates()
    rows["first_label"] = rows.groupby(["digest", "group"]).label.transform("min")
    shared = rows[rows.label != rows.first_label].groupby(["first_label", "label"]).size()
    sizes = rows.label.value_counts()
    pairs = [
        f"{dataset.classes[first]} and {dataset.classes[second]}"
        for (first, second), count in shared.items()
        if count >= max(min(sizes[first], sizes[second]) / 2, 3)
    ]
    if pairs:
        note(f"These classes hold the same examples: {some_of(pairs)}. Remove one, or merge them with data.relabel.")


def _gives_label_away(cells: Cells, rows: np.ndarray, labels: np.ndarray, names: list[str], *, is_prose: bool) -> bool:
    """`labels` are the class numbers of these `rows` of the column, and `names` those of the classes."""
    if len(rows) < _FEWEST_ROWS:
        return False
    chosen = np.random.default_rng(0).permutation(len(rows))[:_MOST_ROWS]
    values = cells.values.take(rows[chosen])
    labels = labels[chosen]
    codes = np.asarray(pc.index_in(values, pc.unique(values)))
    # A column with many values for each class, such as a merchant's name, tells the label without being a recoding.
    has_few_values = (np.bincount(codes) > 1).sum() <= _MOST_VALUES_OF_A_CLASS * len(names)
    if has_few_values and _value_tells_label(codes, labels):
        return True
    return is_prose and _spells_label(values[:500].to_pylist(), labels[:500], names)


def _value_tells_label(codes: np.ndarray, labels: np.ndarray) -> bool:
    """Whether nearly every row has its value's commonest class. A value that occurs once proves nothing."""
    has_partner = np.bincount(codes)[codes] > 1
    if has_partner.mean() < _MOST_ROWS_SHARE or len(np.unique(codes)) > 0.4 * len(codes):
        return False
    commonest = pd.Series(labels[has_partner]).groupby(codes[has_partner]).value_counts().groupby(level=0).max()
    # Each value's first row agrees with itself, so it does not count.
    wrong = (has_partner.sum() - commonest.sum()) / (has_partner.sum() - len(commonest))
    wrong_without_it = 1 - np.bincount(labels).max() / len(labels)
    return bool(wrong <= min(1 - _NEARLY_ALL, wrong_without_it / 4))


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
