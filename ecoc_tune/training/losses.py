"""Cross-entropies, as their gradients at the logits: training never needs their values.

Shapes are [P, outputs, B]. Each is a mean over rows and a sum over learners, so each learns as it would alone.
"""

import torch
from torch import Tensor

from ecoc_tune.spec.recipe import Recipe


def label_errors(logits: Tensor, classes: Tensor, *, columns: Tensor, n: int, recipe: Recipe) -> Tensor:
    """Any outputs after the first `n` are the class head's."""
    groups = columns.gather(1, classes)
    if logits.shape[1] == n:
        return _smoothed(logits, groups, recipe.label_smoothing)
    of_head = recipe.class_head * _smoothed(logits[:, n:], classes, recipe.label_smoothing)
    return torch.cat([_smoothed(logits[:, :n], groups, recipe.label_smoothing), of_head], dim=1)


def _smoothed(logits: Tensor, labels: Tensor, smoothing: float) -> Tensor:
    errors = logits.softmax(1, torch.float32).sub_(smoothing / logits.shape[1])
    return errors.scatter_(1, labels.unsqueeze(1), smoothing - 1, reduce="add").div_(logits.shape[2])


def teacher_errors(logits: Tensor, probabilities: Tensor) -> Tensor:
    """The teacher's probabilities are [P, B, outputs]."""
    return (logits.softmax(1, torch.float32) - probabilities.mT) / logits.shape[2]
