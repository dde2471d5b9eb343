"""Which rows to label next: those that the model is unsure of, and that differ from each other."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ecoc_tune.errors import InputError
from ecoc_tune.inputs.sources.unlabelled import encoded_pieces
from ecoc_tune.inputs.table import ReadOptions
from ecoc_tune.model.predictor import Predictor

_CLASSES_COMPARED = 8  # of each row
_CANDIDATES_FOR_A_ROW = 5
_MOST_ROWS = 20_000


def suggestions(
    predictor: Predictor, inputs: Any, rows: int, options: ReadOptions | None = None, keep: Sequence[str] = ()
) -> list[dict[str, Any]]:
    """Returns `row` (from 1), `label`, `probability` and the kept cells of each, the most useful first."""
    if not 1 <= rows <= _MOST_ROWS:
        raise InputError(f"The rows to suggest should be from 1 to {_MOST_ROWS:,}; got {rows}.")
    names = predictor.description.classes
    tops = []
    is_an_example = []
    digests = []
    passed: dict[str, list[str]] = {}
    # Rows that are unlike the training data are not refused here, since they are the ones that need labels.
    for piece in encoded_pieces(inputs, predictor.description.input_format, options, keep):
        tops += [batch.top(min(_CLASSES_COMPARED, len(names))) for batch in predictor.batches_of_piece(piece)]
        is_an_example.append(~np.isin(np.arange(piece.blocks.rows), piece.filler_rows))
        digests.append(piece.blocks.row_digests())
        for name, cells in piece.passed.items():
            passed.setdefault(f"input_{name}" if name in ("row", "label", "probability") else name, []).extend(cells)
    if not any(map(np.any, is_an_example)):
        raise InputError("There are no rows to choose from.")

    classes, probabilities = (np.concatenate(pieces) for pieces in zip(*tops, strict=True))
    examples = np.flatnonzero(np.concatenate(is_an_example))
    _, first_copies = np.unique(np.concatenate(digests)[examples], return_index=True)
    distinct = examples[np.sort(first_copies)]
    chosen = distinct[unsure_and_unlike(classes[distinct], probabilities[distinct], rows)]
    return [
        {"row": row + 1, "label": names[classes[row, 0]], "probability": round(float(probabilities[row, 0]), 6)}
        | {name: cells[row] for name, cells in passed.items()}
        for row in chosen.tolist()
    ]


def unsure_and_unlike(classes: np.ndarray, probabilities: np.ndarray, count: int) -> np.ndarray:
    """Returns row numbers. Both arrays are [m, some], with each row's likeliest classes first.

    Each next row has the largest product of its doubt and its distance from those chosen before it. The distance is
    Hellinger's, between the rows' probabilities, so the rows are spread over the model's different confusions.
    """
    doubt = 1 - (probabilities[:, 0] - probabilities[:, 1])
    candidates = np.argsort(-doubt, kind="stable")[: _CANDIDATES_FOR_A_ROW * count]
    classes, doubt = classes[candidates], doubt[candidates]
    roots = np.sqrt(probabilities[candidates] / probabilities[candidates].sum(axis=1, keepdims=True))

    distances = np.ones(len(candidates))
    of_the_latest = np.zeros(classes.max(initial=0) + 1)
    chosen = []
    for _ in range(min(count, len(candidates))):
        row = int(((doubt + 1e-12) * distances).argmax())
        chosen.append(row)
        of_the_latest[:] = 0
        of_the_latest[classes[row]] = roots[row]
        overlaps = (of_the_latest[classes] * roots).sum(axis=1)
        distances = np.minimum(distances, np.sqrt(np.maximum(1 - overlaps, 1e-12)))
        distances[row] = -1
    return candidates[chosen]
