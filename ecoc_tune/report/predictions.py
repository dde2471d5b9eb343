"""Predictions and other rows of users' text, as CSV."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import TextIO

import numpy as np

from ecoc_tune.ensemble.combiners import ABSTAIN
from ecoc_tune.model.predictor import Batch

_NUMBER = re.compile(r"[+-]?\d*\.?\d+")


def write_predictions(
    batches: Iterable[Batch], classes: Sequence[object], out: TextIO, top: int, *, may_abstain: bool
) -> tuple[int, int]:
    """Returns the number of rows and of abstentions. An abstention has an empty label, beside its probability.

    A person who gets such a row needs all of its `top` candidates, so the likeliest then has a column of its own.
    """
    top = min(top, len(classes))
    names_the_likeliest = may_abstain and top > 1
    label_cells = np.array([*map(_csv_cell, classes), ""], object)  # each is quoted once, for speed
    rows = 0
    abstentions = 0
    for batch in batches:
        likeliest, probabilities = batch.top(top)
        candidates = label_cells[likeliest]
        figures = np.array([f"{probability:.6g}" for probability in probabilities.ravel().tolist()], object)
        figures = figures.reshape(probabilities.shape)
        candidates[batch.filler_rows] = figures[batch.filler_rows] = ""
        abstains = batch.classes == ABSTAIN

        columns = {"label": np.where(abstains, "", candidates[:, 0]), "probability": figures[:, 0]}
        if names_the_likeliest:
            columns["label_1"] = candidates[:, 0]
        for rank in range(2, top + 1):
            columns |= {f"label_{rank}": candidates[:, rank - 1], f"probability_{rank}": figures[:, rank - 1]}
        if rows == 0:
            out.write(csv_line([*columns, *(f"input_{name}" if name in columns else name for name in batch.passed)]))
        kept = [map(_csv_cell, cells) for cells in batch.passed.values()]
        out.write("".join(",".join(cells) + "\n" for cells in zip(*columns.values(), *kept, strict=True)))
        rows += len(abstains)
        abstentions += int(abstains.sum())
    return rows, abstentions


def _csv_cell(value: object) -> str:
    if value == "":  # the csv module quotes a lone empty cell
        return ""
    line = io.StringIO()
    # With its usual line ending, the csv module quotes both a carriage return and a line feed.
    csv.writer(line).writerow([_without_formula(value)])
    return line.getvalue().removesuffix("\r\n")


def csv_line(cells: Iterable[object]) -> str:
    return ",".join(map(_csv_cell, cells)) + "\n"


def _without_formula(value: object) -> str:
    """An apostrophe keeps a spreadsheet from running text such as `=1+1` as a formula."""
    text = str(value)
    is_formula = text.startswith(("=", "+", "-", "@", "\t", "\r")) and len(text) > 1 and not _NUMBER.fullmatch(text)
    return f"'{text}" if is_formula else text
