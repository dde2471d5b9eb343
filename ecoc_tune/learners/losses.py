"""Cross-entropy losses for a pack of P learners. Logits are [P, outputs, B], and the losses of rows are [P, B]."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from ecoc_tune.learners.descent import Descent

_LOGIT_OF_A_REPEAT = -1e4  # it gets no probability


def label_losses(logits: Tensor, classes: Tensor, *, columns: Tensor, n: int, settings: Descent) -> Tensor:
    """Returns the losses on meta-classes. `classes` is [P, B], and `columns` [P, K] maps them to meta-classes.

    Any outputs after the first `n` belong to the class head, which adds a loss on the classes themselves.
    """
    meta_classes = columns.gather(1, classes)
    if logits.shape[1] == n:
        return _cross_entropy(logits, meta_classes, settings.label_smoothing)
    meta_class_losses = _cross_entropy(logits[:, :n], meta_classes, settings.label_smoothing)
    class_losses = _cross_entropy(logits[:, n:], classes, settings.label_smoothing)
    return meta_class_losses + settings.class_head * class_losses


def distillation_losses(logits: Tensor, teacher_probabilities: Tensor) -> Tensor:
    """The teacher's probabilities are [P, B, outputs]."""
    return _cross_entropy(logits, teacher_probabilities.mT.float(), 0.0)


class SampledSoftmax:
    """One learner's softmax over the meta-classes of its batch, and `draws` more drawn at random."""

    def __init__(
        self, draws: int, smoothing: float, column: Tensor, n: int, training_classes: Tensor, batch_size: int
    ) -> None:
        self._draws = draws
        self._smoothing = smoothing
        self._column = column
        self._n = n
        # Common classes are in the sample more often. Taking the log of that chance off a logit makes up for it.
        shares = torch.bincount(column[training_classes], minlength=n).double() / len(training_classes)
        chance_to_be_absent = (1 - shares) ** batch_size * (1 - 1 / n) ** self._draws
        self._log_chances = (1 - chance_to_be_absent).log().float()

    def losses(self, logits_of: Callable[[Tensor], Tensor], classes: Tensor) -> Tensor:
        """`logits_of(sample)` gives [1, sample, B], and `classes` is [1, B]."""
        targets = self._column[classes[0]]
        drawn = torch.randint(self._n, (self._draws,), device=targets.device)
        sample = torch.cat([targets, drawn]).sort().values
        if sample.is_cpu:  # a GPU keeps the repeats, because the host would have to wait to learn their number
            sample = sample.unique_consecutive()
        is_first = nn.functional.pad(sample[1:] != sample[:-1], (1, 0), value=True)

        offsets = torch.where(is_first, -self._log_chances[sample], _LOGIT_OF_A_REPEAT)
        log_probabilities = (logits_of(sample).float() + offsets[:, None]).log_softmax(dim=1)
        places = torch.searchsorted(sample, targets)
        losses = nn.functional.nll_loss(log_probabilities, places[None], reduction="none")
        if not self._smoothing:
            return losses
        losses_of_an_even_guess = -(is_first / is_first.sum()) @ log_probabilities
        return torch.lerp(losses, losses_of_an_even_guess, self._smoothing)


def _cross_entropy(logits: Tensor, targets: Tensor, smoothing: float) -> Tensor:
    return nn.functional.cross_entropy(logits.float(), targets, reduction="none", label_smoothing=smoothing)
