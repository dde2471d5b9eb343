"""Cross-entropy losses for a pack of P learners. Logits are [P, outputs, B], and each loss is [P], a mean over rows."""

from torch import Tensor, nn

from ecoc_tune.spec.recipe import Recipe


def label_loss(logits: Tensor, classes: Tensor, *, columns: Tensor, n: int, recipe: Recipe) -> Tensor:
    """Returns the loss on meta-classes. `classes` is [P, B], and `columns` [P, K] maps them to meta-classes.

    Any outputs after the first `n` belong to the class head, which adds a loss on the classes themselves.
    """
    meta_classes = columns.gather(1, classes)
    if logits.shape[1] == n:
        return _cross_entropy(logits, meta_classes, recipe.label_smoothing)
    meta_class_loss = _cross_entropy(logits[:, :n], meta_classes, recipe.label_smoothing)
    class_loss = _cross_entropy(logits[:, n:], classes, recipe.label_smoothing)
    return meta_class_loss + recipe.class_head * class_loss


def distillation_loss(logits: Tensor, teacher_probabilities: Tensor) -> Tensor:
    """The teacher's probabilities are [P, B, outputs]."""
    return _cross_entropy(logits, teacher_probabilities.mT.float(), 0.0)


def _cross_entropy(logits: Tensor, targets: Tensor, smoothing: float) -> Tensor:
    row_losses = nn.functional.cross_entropy(logits.float(), targets, reduction="none", label_smoothing=smoothing)
    return row_losses.mean(dim=1)
