"""Warnings about data that would make a search's figures misleading."""

import logging

import numpy as np
import pandas as pd

from ecoc_tune.data.cells import Table, text_of, warn_of_respellings
from ecoc_tune.data.dataset import Dataset
from ecoc_tune.data.formats import TableFormat
from ecoc_tune.data.sources import Examples
from ecoc_tune.errors import some_of

log = logging.getLogger(__name__)


def warn_of_doubts(dataset: Dataset, parts: dict[str, Examples]) -> list[str]:
    warn_of_respellings([str(name) for name in dataset.classes], "There are classes")
    _warn_of_thin_classes(dataset)
    _warn_of_leaks(dataset, parts)
    return []


def _warn_of_thin_classes(dataset: Dataset) -> None:
    splits = dataset.splits
    for part, rows in (("validation", splits.validation), ("test", splits.test)):
        if not len(rows):
            continue
        counts = np.bincount(splits.labels[rows], minlength=len(dataset.classes))
        if absent := [name for name, count in zip(dataset.classes, counts, strict=False) if count == 0]:
            log.warning(f"These classes are trained on, but have no {part} rows: {some_of(absent, 10)}.")
    counts = np.bincount(splits.labels[splits.fitting], minlength=len(dataset.classes))
    if late := [name for name, count in zip(dataset.classes, counts, strict=True) if count == 0]:
        log.warning(f"These classes occur only in held-out rows, where they count as mistakes: {some_of(late, 10)}.")


def _row_identities(dataset: Dataset, parts: dict[str, Examples]) -> np.ndarray:
    """[m] the same for equal rows. Encoding leaves out ids and rare values, so a table's own cells are compared too."""
    identities = np.fromiter((hash(row.tobytes()) for row in dataset.x), np.int64, len(dataset.x))
    tables = [examples.inputs for examples in parts.values() if isinstance(examples.inputs, Table)]
    if isinstance(fitted := dataset.input_format, TableFormat):
        is_repeated, start = pd.Series(identities).duplicated(keep=False).to_numpy(), 0
        numbers = {column.name for column in fitted.columns if column.shown_as in ("number", "boolean", "date")}
        for table in tables:
            rows = np.flatnonzero(is_repeated[start : start + len(table)])
            others = table.without(numbers)[rows].columns
            cells = ([*map(text_of, others[name].to_pylist())] for name in sorted(others))
            identities[start + rows] = [*map(hash, zip(identities[start + rows].tolist(), *cells, strict=True))]
            start += len(table)
    return pd.factorize(identities)[0]


def _warn_of_leaks(dataset: Dataset, parts: dict[str, Examples]) -> None:
    splits, every = dataset.splits, _row_identities(dataset, parts)
    validation = sum(np.isin(every[splits.held_out(f)], every[splits.training(f)]).sum() for f in splits.folds)
    test = np.isin(every[splits.test], every[splits.fitting]).sum()
    if validation or test:
        log.warning(
            f"{validation:,} validation rows and {test:,} test rows are identical to training rows, which can "
            "flatter every score. Remove duplicates, or keep them together with data.group."
        )
