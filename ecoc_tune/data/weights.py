"""The weights of rows, from a column or an array."""

from typing import Any

import numpy as np

from ecoc_tune.data.cells import Cells
from ecoc_tune.data.columns.number import decimal_mark
from ecoc_tune.data.numerals import numbers_in
from ecoc_tune.errors import InputError

_RULE = "A weight is a number of 0 or more."


def weights_in_column(cells: Cells) -> np.ndarray:
    weights, _ = numbers_in(cells.values, decimal_mark(cells))
    if (is_bad := ~_is_weight(weights)).any():
        raise InputError(f"data.weight: {cells.quoted(is_bad.argmax())} is no weight. {_RULE}")
    return weights


def weights_in_array(values: Any, rows: int, origin: str) -> np.ndarray:
    try:
        weights = np.asarray(values, np.float64)
    except (ValueError, TypeError):
        raise InputError(f"The weights of {origin} are not numbers. {_RULE}") from None
    if weights.shape != (rows,):
        raise InputError(f"{origin} has {rows:,} rows and needs one weight each; got shape {weights.shape}.")
    if (is_bad := ~_is_weight(weights)).any():
        raise InputError(f"{origin} has the weight {weights[is_bad][0]} at index {is_bad.argmax()}. {_RULE}")
    return weights


def _is_weight(numbers: np.ndarray) -> np.ndarray:
    return np.isfinite(numbers) & (numbers >= 0)
