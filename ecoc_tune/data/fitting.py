"""Fit: what the training rows say about the inputs."""

from typing import Any

import numpy as np

from ecoc_tune.data.cells import Cells, Table
from ecoc_tune.data.columns import KINDS, Text
from ecoc_tune.data.columns.column import Column, robust_scaling
from ecoc_tune.data.columns.number import rough_numbers
from ecoc_tune.data.formats import Finding, ImageFormat, TableFormat, VectorFormat
from ecoc_tune.data.tokens import Encoder
from ecoc_tune.errors import InputError, some_of
from ecoc_tune.spec.schema import ColumnKind, Data

_BLOCK_VALUES = 1 << 21
_ROWS_FOR_QUANTILES = 10_000


def fit_table(table: Table, train: np.ndarray, spec: Data) -> TableFormat:
    columns: list[Any] = []
    findings, origin, named = {}, table.source.origin, spec.named_kinds
    for name in named:
        table.cells(name)
    for cells in map(table.cells, table.without(spec.drop).columns):
        kind, reason = _kind_of(cells, named.get(cells.name))
        if column := kind.fit(cells, train):
            columns.append(column)
        findings[cells.name] = Finding(
            kind=kind.shown_as, reason=reason if column or kind.shown_as == "id" else "empty"
        )
    rough_numbers.cache_clear()
    unused = sorted(findings.keys() - {column.name for column in columns}, key=list(findings).index)
    if not columns:
        advice = f" Ids and empty columns are left out: {some_of(unused)}. data.columns can give one another kind."
        raise InputError(f"{origin} has no column to learn from, beside the label.{advice * bool(unused)}")
    texts = [column.name for column in columns if isinstance(column, Text)]
    encoder = Encoder.fit(spec.encoder, table, texts, train) if spec.encoder else None
    return TableFormat(columns=columns, unused=unused, findings=findings, encoder=encoder, encoding=spec.encoding)


def _kind_of(cells: Cells, named: ColumnKind | None) -> tuple[type[Column], str]:
    possible = [kind for kind in KINDS if named in (None, kind.shown_as)]
    if named:
        return next((kind for kind in possible[:-1] if kind.recognises(cells)), possible[-1]), "as you set"
    return next((kind, reason) for kind in possible if (reason := kind.recognises(cells)))


def fit_array(x: np.ndarray, train: np.ndarray) -> VectorFormat | ImageFormat:
    """The mean and scale of each feature or channel, from the `train` rows alone."""
    pieces = np.array_split(train, min(len(train), 1 + len(train) * x[0].size // _BLOCK_VALUES))
    count = len(train) * x[0].size // x.shape[-1]

    def flat(rows: np.ndarray) -> np.ndarray:
        return x[rows].reshape(-1, x.shape[-1]).T.astype(np.float64, order="C")

    mean = np.sum([flat(rows).sum(axis=1) for rows in pieces], axis=0) / count
    variance = np.sum([np.square(flat(rows) - mean[:, None]).sum(axis=1) for rows in pieces], axis=0) / count
    scale = np.where(variance > 1e-14 * mean**2, np.sqrt(variance), 1.0)
    if x.ndim == 2:
        sample = x[train[:: 1 + len(train) // _ROWS_FOR_QUANTILES]].astype(np.float64)
        robust = np.stack(robust_scaling(sample), axis=1).tolist()
        return VectorFormat(mean=mean.tolist(), scale=scale.tolist(), robust=robust)
    is_bytes = x.dtype.kind in "iu" and x.min() >= 0 and x.max() <= 255
    return ImageFormat(
        shape=x.shape[1:],
        dtype="uint8" if is_bytes else "float32",
        peak=255 if is_bytes else float(max(np.abs(x[rows]).max() for rows in pieces)) or 1.0,
        mean=mean.tolist(),
        scale=scale.tolist(),
    )
