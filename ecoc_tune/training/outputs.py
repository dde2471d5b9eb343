"""What a trained learner says about the validation and test rows, in the form that the bank keeps."""

import math
import time

import numpy as np
import torch
from torch import nn

from ecoc_tune.ensemble.pools import Failed
from ecoc_tune.ensemble.shortlists import BANKED_CLASSES, Shortlist, shortlist_of
from ecoc_tune.spec.schema import has_many_classes
from ecoc_tune.training.building import assemble
from ecoc_tune.training.devices import Rows, evaluate
from ecoc_tune.training.tasks import TrainedLearner, TrainingTask, Workload, rows_to_score

# A finished learner whose loss is this many times that of guessing has diverged, even if the loss is finite.
_DIVERGED_LOSS = 50
_ROWS_TO_CHECK = 256
_VALUES_AT_ONCE = 1 << 23


def score_learner(
    task: TrainingTask, trained: TrainedLearner, workload: Workload, inputs: Rows
) -> TrainedLearner | Failed:
    """Returns the learner with its outputs, or why it cannot be banked."""
    began = time.perf_counter()
    splits = workload.dataset.splits
    fold = task.learner.fold
    network = assemble(task.recipe, workload.dataset.input_format, task.pool.n, trained.weights, workload.functions)

    def meta_classes(rows: np.ndarray) -> np.ndarray:
        return task.column[splits.labels[rows].clip(max=len(task.column) - 1)]  # test rows may have unknown classes

    outputs = dict(trained.outputs)
    for part, rows in rows_to_score(task, splits).items():
        if has_many_classes(len(task.column)):
            outputs |= _shortlist(network, inputs, rows, meta_classes(rows), task).arrays(part)
        else:
            outputs[part] = _log_probabilities(network, inputs, rows).numpy()

    # A refit has no validation rows, so some of its training rows show whether it diverged.
    checked_rows = splits.held_out(fold or 0)[:_ROWS_TO_CHECK]
    checked = _log_probabilities(network, inputs, checked_rows).numpy()
    loss = -checked[np.arange(len(checked_rows)), meta_classes(checked_rows)].mean()
    has_nan = np.isnan(loss) or any(np.isnan(outputs[name]).any() for name in outputs.keys() - trained.outputs.keys())
    if has_nan or loss >= _DIVERGED_LOSS * math.log(task.pool.n):
        reason = f"training diverged at training.lr {task.recipe.lr:g} (loss {loss:.3g}); lower it"
        return Failed(reason, diverged=True)

    if task.pool.method == "boosting":
        on_training_rows = _log_probabilities(network, inputs, splits.training(fold))
        outputs["train"] = on_training_rows.argmax(dim=1).numpy().astype(np.int16)
    kept_weights = trained.weights if task.learner.can_be_exported else {}
    return TrainedLearner(outputs, kept_weights, trained.seconds + time.perf_counter() - began)


def _log_probabilities(network: nn.Sequential, inputs: Rows, rows: np.ndarray) -> torch.Tensor:
    return evaluate(network, inputs.batches(rows, network), inputs.device).log_softmax(dim=1)


def _shortlist(
    network: nn.Sequential, inputs: Rows, rows: np.ndarray, meta_classes: np.ndarray, task: TrainingTask
) -> Shortlist:
    n = task.pool.n
    step = max(1, _VALUES_AT_ONCE // n)
    # Small pieces, if kept between the large blocks, would split the heap so that no freed block is ever used again.
    likeliest = np.empty((len(rows), min(BANKED_CLASSES, n)), np.int32)
    values = np.empty(likeliest.shape, np.float32)
    true = np.empty(len(rows), np.float32)
    squares_left = np.empty(len(rows), np.float32)
    for start in range(0, len(rows), step):
        block = slice(start, start + step)
        log_probabilities = _log_probabilities(network, inputs, rows[block])
        best = log_probabilities.topk(likeliest.shape[1], dim=1)
        values[block] = best.values.numpy()
        likeliest[block] = best.indices.numpy()
        true[block] = log_probabilities.numpy()[np.arange(len(log_probabilities)), meta_classes[block]]
        probabilities_left = log_probabilities.exp_().scatter_(1, best.indices, 0)
        squares_left[block] = probabilities_left.square_().sum(dim=1).numpy()
    return shortlist_of(task.column, likeliest, values, true, squares_left, n)
