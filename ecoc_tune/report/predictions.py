"""Predictions and other rows of users' text, as CSV."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import TextIO

import numpy as np

from ecoc_tune.ensemble.combiners import ABSTAIN
from ecoc_tune.ensemble.policy import probability_of
from ecoc_tune.learners.description import Description
from ecoc_tune.model.predictor import Batch

_NUMBER = re.compile(r"[+-]?\d*\.?\d+")


def write_predictions(
    batches: Iterable[Batch], description: Description, out: TextIO, top: int, *, may_abstain: bool
) -> tuple[int, int]:
    """Returns the number of rows and of abstentions. An abstention has an empty label, beside its probability.

    Where the label may be empty, or another class than the likeliest, the likeliest has a column of its own.
    """
    classes = description.classes
    policy = description.policy
    top = min(top, len(classes))
    label_cells = np.array([*map(_csv_cell, classes), ""], object)  # each is quoted once, for speed
    rows = 0
    abstentions = 0
    for batch in batches:
        likeliest, probabilities = batch.top(top)
        candidates = label_cells[likeliest]
        figures = _figures(probabilities)
        of_the_answer = _figures(probability_of(batch.choices, batch.probabilities)) if policy.costs else figures[:, 0]
        columns = {"label": label_cells[batch.classes], "probability": of_the_answer}
        if top > 1 and (may_abstain or policy.costs):
            columns["label_1"] = candidates[:, 0]
        if top > 1 and policy.costs:
            columns["probability_1"] = figures[:, 0]
        for rank in range(2, top + 1):
            columns |= {f"label_{rank}": candidates[:, rank - 1], f"probability_{rank}": figures[:, rank - 1]}
        if policy.coverage:
            shortlists = policy.shortlists(batch.probabilities)
            columns["shortlist"] = _lists([[str(classes[number]) for number in own] for own in shortlists])
        if batch.reasons is not None:
            columns["because"] = _lists(batch.reasons)
        for cells in columns.values():
            cells[batch.filler_rows] = ""

        abstains = batch.classes == ABSTAIN
        if rows == 0:
            out.write(csv_line([*columns, *(f"input_{name}" if name in columns else name for name in batch.passed)]))
        kept = [map(_csv_cell, cells) for cells in batch.passed.values()]
        out.write("".join(",".join(cells) + "\n" for cells in zip(*columns.values(), *kept, strict=True)))
        rows += len(abstains)
        abstentions += int(abstains.sum())
    return rows, abstentions


def _figures(probabilities: np.ndarray) -> np.ndarray:
    figures = [f"{probability:.6g}" for probability in probabilities.ravel().tolist()]
    return np.array(figures, object).reshape(probabilities.shape)


def _lists(names_of_rows: Sequence[Sequence[str]]) -> np.ndarray:
    return np.array([_csv_cell(" | ".join(names)) for names in names_of_rows], object)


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
