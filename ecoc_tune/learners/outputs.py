"""What a trained learner says about the validation and test rows, in the form that the bank keeps."""

import functools
import math
import time

import numpy as np
import torch

from ecoc_tune.ensemble.pools import Failed
from ecoc_tune.ensemble.scoring import scoring_for
from ecoc_tune.inputs.splits import Splits
from ecoc_tune.learners.assignment import TrainedLearner, TrainingData
from ecoc_tune.learners.devices import evaluate
from ecoc_tune.learners.tasks import TrainingTask, rows_to_score

# A finished learner whose loss is this many times that of guessing has diverged, even if the loss is finite.
_DIVERGED_LOSS = 50
_ROWS_TO_CHECK = 256


def with_outputs(
    task: TrainingTask, trained: TrainedLearner, data: TrainingData, splits: Splits
) -> TrainedLearner | Failed:
    """Returns the learner with its outputs, or why it cannot be banked."""
    began = time.perf_counter()
    fold = task.learner.fold
    n = task.pool.n
    module = task.recipe.module(data.layout, n, trained.weights, data.functions)

    def log_probabilities(rows: np.ndarray, piece: slice = slice(None)) -> torch.Tensor:
        return evaluate(module, data.inputs.batches(rows[piece], module[0]), data.inputs.device).log_softmax(dim=1)

    def meta_classes(rows: np.ndarray) -> np.ndarray:
        return task.column[splits.labels[rows].clip(max=len(task.column) - 1)]  # test rows may have unknown classes

    scoring = scoring_for(len(task.column))
    outputs: dict[str, np.ndarray] = {}
    for part, rows in rows_to_score(task, splits).items():
        outputs |= scoring.stored(part, functools.partial(log_probabilities, rows), task.column, n, meta_classes(rows))

    # A refit has no validation rows, so some of its training rows show whether it diverged.
    checked_rows = splits.held_out(fold or 0)[:_ROWS_TO_CHECK]
    checked = log_probabilities(checked_rows)
    targets = torch.tensor(meta_classes(checked_rows), dtype=torch.long, device=checked.device)
    loss = torch.nn.functional.nll_loss(checked, targets).item()
    if (
        np.isnan(loss)
        or any(np.isnan(array).any() for array in outputs.values())
        or loss >= _DIVERGED_LOSS * math.log(n)
    ):
        return Failed(task.recipe.why_it_diverged(loss), diverged=True)

    if task.pool.method == "boosting":
        outputs["train"] = log_probabilities(splits.training(fold)).argmax(dim=1).cpu().numpy().astype(np.int16)
    kept_weights = trained.weights if task.learner.can_be_exported else {}
    return TrainedLearner(trained.outputs | outputs, kept_weights, trained.seconds + time.perf_counter() - began)
