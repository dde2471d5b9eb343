"""Fit: what the training rows say about the inputs."""

import numpy as np

from ecoc_tune.data.cells import Cells
from ecoc_tune.data.columns import KINDS, Category
from ecoc_tune.data.columns.column import robust_scaling
from ecoc_tune.data.formats import ImageFormat, TableFormat, VectorFormat
from ecoc_tune.data.table_text import find_decimal
from ecoc_tune.data.tables import Table
from ecoc_tune.errors import InputError
from ecoc_tune.spec.schema import Data

_BLOCK_VALUES = 1 << 21
_ROWS_FOR_QUANTILES = 10_000


def fit_table(table: Table, train: np.ndarray, spec: Data) -> TableFormat:
    for name in spec.categorical:
        table.column(name)
    decimal = spec.decimal or find_decimal(table.cells.drop(columns=spec.categorical), table.origin, None)
    fitted = {}
    for name, values in table.cells.items():
        cells = Cells(name, values, table.origin, decimal or ".")
        kind = Category if name in spec.categorical else next(kind for kind in KINDS if kind.recognises(cells))
        fitted[name] = kind.fit(cells, train)
    if not any(fitted.values()):
        raise InputError(f"{table.origin} has no column to learn from, beside the label.")
    unused = [name for name, column in fitted.items() if not column]
    return TableFormat(columns=list(filter(None, fitted.values())), unused=unused, decimal=decimal)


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
