"""Predictions as CSV, written as they are made."""

import csv
from typing import TextIO

import numpy as np

from ecoc_tune.data.cells import Decimal
from ecoc_tune.ensemble.combiners import ABSTAIN
from ecoc_tune.errors import InputError
from ecoc_tune.export.spreadsheets import as_cell
from ecoc_tune.predictor import Model


def write_predictions(
    model: Model, inputs: str, out: TextIO, *, top: int, decimal: Decimal | None, encoding: str | None
) -> None:
    """An abstention has an empty label, beside the probability of the likeliest class."""
    labels = [as_cell(label) for label in model.classes_.tolist()]
    suffixes = ["", *(f"_{rank}" for rank in range(2, min(top, len(labels)) + 1))]
    header = [f"{name}{suffix}" for suffix in suffixes for name in ("label", "probability")]
    writer, rows = csv.writer(out, lineterminator="\n"), 0
    for chosen, probabilities, files in model._stream(inputs, decimal, encoding):
        if rows == 0:
            writer.writerow(header + ["file"] * (files is not None))
        ranked = np.argsort(-probabilities, axis=1, kind="stable")[:, : len(suffixes)]
        for row, classes in enumerate(ranked):
            cells = [cell for c in classes for cell in (labels[c], f"{probabilities[row, c]:.6g}")]
            cells[0] = "" if chosen[row] == ABSTAIN else cells[0]
            writer.writerow(cells + ([as_cell(files[row])] if files else []))
        rows += len(chosen)
    if rows == 0:
        raise InputError(f"{inputs} has no rows.")
