"""Predictions as CSV, written as they are made."""

import csv
import io
from collections.abc import Iterable, Sequence
from typing import TextIO

import numpy as np

from ecoc_tune.ensemble.combiners import ABSTAIN
from ecoc_tune.export.spreadsheets import as_cell


def write_predictions(
    pieces: Iterable[tuple[np.ndarray, np.ndarray, list[str] | None]], classes: Sequence[object], out: TextIO, top: int
) -> tuple[int, int]:
    """Returns the rows and the abstentions. Those have an empty label, beside the likeliest class's probability."""
    labels, top = np.array([*map(_quoted, classes), ""], object), min(top, len(classes))
    suffixes = ["", *(f"_{rank}" for rank in range(2, top + 1))]
    header = [f"{name}{suffix}" for suffix in suffixes for name in ("label", "probability")]
    rows = abstentions = 0
    for chosen, probabilities, files in pieces:
        if rows == 0:
            print(*header, *["file"] * (files is not None), sep=",", file=out)
        ranked = (
            np.argsort(-probabilities, axis=1, kind="stable")[:, :top] if top > 1 else probabilities.argmax(1)[:, None]
        )
        shares = np.take_along_axis(probabilities, ranked, axis=1)
        ranked[chosen == ABSTAIN, 0] = len(classes)
        columns = [own for rank in range(top) for own in (labels[ranked[:, rank]], shares[:, rank].tolist())]
        line = ",".join(["%s,%.6g"] * top + ["%s"] * bool(files)) + "\n"
        out.write("".join(map(line.__mod__, zip(*columns, *[map(_quoted, files or [])] * bool(files), strict=True))))
        rows, abstentions = rows + len(chosen), abstentions + int((chosen == ABSTAIN).sum())
    return rows, abstentions


def _quoted(value: object) -> str:
    csv.writer(text := io.StringIO()).writerow([as_cell(value)])
    return text.getvalue().removesuffix("\r\n")
