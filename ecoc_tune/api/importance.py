"""How much of a model's score rests on each input column."""

import numpy as np

from ecoc_tune.data.formats import InputFormat, TableFormat, VectorFormat
from ecoc_tune.ensemble.measuring import figures_of, joined, predictions_from_probabilities
from ecoc_tune.inference.predictor import Predictor

_ROWS_TO_PREDICT = 300_000  # over all columns and shuffles
_ROWS_TO_EMBED = 10_000  # the same, where a sentence encoder runs on each
_FEWEST_ROWS = 50
_MOST_ROWS = 3000
_MOST_SHUFFLES = 5


def column_importance(
    predictor: Predictor,
    x: np.ndarray,
    labels: np.ndarray,
    held_out: np.ndarray,
    weights: np.ndarray | None,
    score: str,
) -> dict[str, float]:
    """Returns the score that is lost when each column is shuffled among the `held_out` rows, the largest first."""
    input_format = predictor.description.input_format
    places = _places_of_columns(input_format)
    if not places:
        return {}
    has_encoder = isinstance(input_format, TableFormat) and input_format.encoder is not None
    rows_for_a_column = (_ROWS_TO_EMBED if has_encoder else _ROWS_TO_PREDICT) // len(places)
    rng = np.random.default_rng(0)
    rows = rng.permutation(held_out)[: min(max(rows_for_a_column, _FEWEST_ROWS), _MOST_ROWS)]
    shuffles = min(max(min(rows_for_a_column, _MOST_ROWS) // len(rows), 1), _MOST_SHUFFLES)
    partners = np.concatenate([rng.permutation(rows) for _ in range(shuffles)])
    rows = np.tile(rows, shuffles)

    def score_of(inputs: np.ndarray) -> float:
        pieces = []
        start = 0
        for batch in predictor.batches_of_encoded(inputs):
            piece = rows[start : start + len(batch.classes)]
            pieces.append(predictions_from_probabilities(batch.classes, batch.probabilities, labels[piece]))
            start += len(piece)
        n_classes = len(predictor.description.classes)
        value = figures_of(joined(pieces), labels[rows], n_classes, None if weights is None else weights[rows])[score]
        return -value if score == "log_loss" else value

    whole_score = score_of(x[rows])
    lost = {}
    for name, positions in places.items():
        shuffled = x[rows]
        shuffled[:, positions] = x[partners[:, None], positions]
        lost[name] = whole_score - score_of(shuffled)
    return dict(sorted(lost.items(), key=lambda item: -item[1]))


def _places_of_columns(input_format: InputFormat) -> dict[str, list[int]]:
    """Returns where each column lies in an encoded row. An array's are named by their index, and images have none."""
    if isinstance(input_format, VectorFormat):
        return {str(index): [index] for index in range(len(input_format.mean))}
    if not isinstance(input_format, TableFormat):
        return {}
    widths = [(column.name, sum(slot.width for slot in column.slots())) for column in input_format.columns]
    if encoder := input_format.encoder:
        widths += [(name, encoder.width) for name in encoder.columns]
    places: dict[str, list[int]] = {}
    start = 0
    for name, width in widths:
        places.setdefault(name, []).extend(range(start, start + width))
        start += width
    return places
