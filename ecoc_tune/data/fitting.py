"""Fit: what the training rows say about the inputs."""

from typing import Any

import numpy as np

from ecoc_tune.data.cells import Cells, Table
from ecoc_tune.data.columns import KINDS, Text
from ecoc_tune.data.columns.column import Column, robust_scaling
from ecoc_tune.data.columns.number import forget_last_column
from ecoc_tune.data.formats import Finding, ImageFormat, TableFormat, VectorFormat
from ecoc_tune.data.tokens import Encoder
from ecoc_tune.errors import InputError, some_of
from ecoc_tune.spec.schema import ColumnKind, Data

_BLOCK_VALUES = 1 << 21
_ROWS_FOR_QUANTILES = 10_000


def fit_table(table: Table, train: np.ndarray, vocabulary_rows: np.ndarray, spec: Data) -> TableFormat:
    """Scales and ranges come from the `train` rows. Categories, items and terms come from the `vocabulary_rows`."""
    named_kinds = spec.named_kinds
    for name in named_kinds:
        table.cells(name)  # refuses a name that the table lacks
    table = table.without(spec.drop)
    fitted: dict[str, Any] = {}
    findings = {}
    text_names = []
    for cells in map(table.cells, table.columns):
        kind, reason = _kind_of(cells, named_kinds.get(cells.name))
        findings[cells.name] = Finding(kind=kind.shown_as, reason=reason)
        if kind is Text:
            text_names.append(cells.name)
        else:
            fitted[cells.name] = kind.fit(cells, vocabulary_rows if kind.has_vocabulary else train)
    forget_last_column()
    for name in text_names:  # they share one budget of terms, so their number must be known
        fitted[name] = Text.fit(table.cells(name), vocabulary_rows, len(text_names))

    columns = [fitted[name] for name in findings if fitted[name]]
    unused = [name for name in findings if not fitted[name]]
    for name in unused:
        if findings[name].kind != "id":
            findings[name].reason = "empty"
    if not columns:
        advice = f" Ids and empty columns are left out: {some_of(unused)}. data.columns can give one another kind."
        raise InputError(
            f"{table.source.origin} has no column to learn from, beside the label.{advice if unused else ''}"
        )
    texts = [name for name in text_names if fitted[name]]
    return TableFormat(
        columns=columns,
        unused=unused,
        findings=findings,
        encoder=Encoder.read(spec.encoder, texts) if spec.encoder else None,
        encoding=spec.encoding,
        separator=table.source.separator,
    )


def _kind_of(cells: Cells, named: ColumnKind | None) -> tuple[type[Column], str]:
    """Returns the kind, and the reason for it."""
    if named:
        *special_kinds, general_kind = (kind for kind in KINDS if kind.shown_as == named)
        return next((kind for kind in special_kinds if kind.recognises(cells)), general_kind), "as you set"
    return next((kind, reason) for kind in KINDS if (reason := kind.recognises(cells)))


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
