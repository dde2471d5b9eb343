"""How much each column matters to a model."""

import numpy as np

from ecoc_tune.ensemble.measuring import figures_of
from ecoc_tune.inputs.blocks import PIXELS, Blocks
from ecoc_tune.inputs.dataset import Dataset
from ecoc_tune.model.predictor import Predictor
from ecoc_tune.tasks.evaluate import labelled_predictions

_ROWS_TO_PREDICT = 300_000  # over all columns and shuffles
_ROWS_TO_EMBED = 10_000  # the same, where a sentence encoder runs on each
_IMAGES_TO_PREDICT = 1000
_FEWEST_ROWS = 50
_MOST_ROWS = 3000
_MOST_SHUFFLES = 5


def column_importance(predictor: Predictor, dataset: Dataset, held_out: np.ndarray, score: str) -> dict[str, float]:
    """Returns the score that is lost when each column is shuffled among the `held_out` rows, the largest first."""
    places = predictor.description.input_format.places_to_shuffle()
    if not places:
        return {}
    rows_for_a_column = (_ROWS_TO_EMBED if predictor.description.encoders else _ROWS_TO_PREDICT) // len(places)
    if PIXELS in dataset.blocks:
        rows_for_a_column = _IMAGES_TO_PREDICT // len(places)
    rng = np.random.default_rng(0)
    rows = rng.permutation(held_out)[: min(max(rows_for_a_column, _FEWEST_ROWS), _MOST_ROWS)]
    shuffles = min(max(min(rows_for_a_column, _MOST_ROWS) // len(rows), 1), _MOST_SHUFFLES)
    partners = np.concatenate([rng.permutation(rows) for _ in range(shuffles)])
    rows = np.tile(rows, shuffles)
    labels = dataset.splits.labels[rows]

    def score_of(blocks: Blocks) -> float:
        predictions = labelled_predictions(predictor.batches_of_encoded(blocks), labels)
        value = figures_of(predictions, labels, len(dataset.classes), dataset.splits.weights_of(rows))[score]
        return -value if score == "log_loss" else value

    whole_score = score_of(dataset.blocks.take(rows))
    lost = {}
    for name, of_column in places.items():
        shuffled = dataset.blocks.take(rows)
        for block, positions in of_column:
            shuffled[block][:, positions] = dataset.blocks[block][partners][:, positions]
        lost[name] = whole_score - score_of(shuffled)
    return dict(sorted(lost.items(), key=lambda item: -item[1]))
