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


def write_predictions(batches: Iterable[Batch], classes: Sequence[object], out: TextIO, top: int) -> tuple[int, int]:
    """Returns the number of rows and of abstentions. An abstention has an empty label, beside its probability."""
    top = min(top, len(classes))
    label_cells = np.array([*map(_csv_cell, classes), ""], object)  # each is quoted once, for speed
    rows = 0
    abstentions = 0
    for batch in batches:
        if rows == 0:
            out.write(csv_line(_header(top, batch.passed)))
        likeliest, probabilities = batch.top(top)
        abstains = batch.classes == ABSTAIN
        likeliest[abstains, 0] = len(classes)

        columns: list[Iterable[str]] = []
        for rank in range(top):
            columns.append(label_cells[likeliest[:, rank]])
            columns.append([f"{probability:.6g}" for probability in probabilities[:, rank].tolist()])
        columns += [map(_csv_cell, cells) for cells in batch.passed.values()]
        out.write("".join(",".join(cells) + "\n" for cells in zip(*columns, strict=True)))
        rows += len(abstains)
        abstentions += int(abstains.sum())
    return rows, abstentions


def _header(top: int, passed: Iterable[str]) -> list[str]:
    header = ["label", "probability"]
    for rank in range(2, top + 1):
        header += [f"label_{rank}", f"probability_{rank}"]
    return header + [f"input_{name}" if name in header else name for name in passed]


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
