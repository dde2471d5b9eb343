"""An ensemble's log-loss, split into its average learner's loss less the gain from the learners' differences.

Learner j gives class c the probability q_j(c) ∝ p_j(code[c, j])^s. The normalised geometric mean of the q_j is the
`log_likelihood` combiner at the temperature L / s. For that mean, the split is exact, and the gain is the learners'
mean Kullback-Leibler divergence from it, so it is never negative (Wood et al., JMLR 2023). With a code, a learner's
loss includes what it cannot know: which class of its meta-class is meant.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ecoc_tune.ensemble.calibration import losses_and_confidence
from ecoc_tune.ensemble.combiners import LOG_PROBABILITY_FLOOR, Output
from ecoc_tune.ensemble.scores import Scores

# The sharpness s is a power of this step. It seldom changes as learners join, so their losses can be kept.
_SHARPNESS_STEP = 2 ** (1 / 8)
_MOST_STEPS = 48


def learner_losses(output: Any, labels: np.ndarray, sharpness: float) -> np.ndarray:
    """Returns [m] −log q(label), for an Output or a Shortlist."""
    from scipy.special import logsumexp

    if isinstance(output, Output):
        log_probabilities = output.log_probabilities
        true = log_probabilities[np.arange(len(labels)), output.column[labels]]
        classes_in_each = np.bincount(output.column, minlength=log_probabilities.shape[1])
    else:
        log_probabilities = np.column_stack([output.values, output.others])
        true = output.true
        listed = np.bincount(output.column)[output.likeliest]
        classes_in_each = np.column_stack([listed, len(output.column) - listed.sum(axis=1)])
    sharpened = sharpness * log_probabilities.clip(min=LOG_PROBABILITY_FLOOR)
    return logsumexp(sharpened, axis=1, b=classes_in_each) - sharpness * true.clip(min=LOG_PROBABILITY_FLOOR)


class Decomposition:
    """The split of one pool's ensembles, as learners join. `output_of(j)` gives the output of learner j."""

    def __init__(self, output_of: Callable[[int], Any], labels: np.ndarray, weights: np.ndarray | None) -> None:
        self._output_of = output_of
        self._labels = labels
        self._weights = weights
        self._steps = 0
        self._losses_by_steps: dict[int, list[float]] = {}  # of each learner

    def figures(self, log_likelihoods: Scores, learners: int) -> dict[str, float]:
        """`log_likelihoods` are the sums over the pool's first `learners`."""

        def combined_loss(steps: int) -> float:
            losses, _ = losses_and_confidence(log_likelihoods, learners / _SHARPNESS_STEP**steps)
            return float(np.average(losses, weights=self._weights))

        # The loss has one minimum, which lies near that of the shorter ensemble.
        combined = combined_loss(self._steps)
        for direction in (1, -1):
            while abs(self._steps + direction) <= _MOST_STEPS:
                further = combined_loss(self._steps + direction)
                if further >= combined:
                    break
                self._steps += direction
                combined = further

        losses = self._losses_by_steps.setdefault(self._steps, [])
        for index in range(len(losses), learners):
            of_rows = learner_losses(self._output_of(index), self._labels, _SHARPNESS_STEP**self._steps)
            losses.append(float(np.average(of_rows, weights=self._weights)))
        return loss_figures(float(np.mean(losses[:learners])), combined)


def loss_figures(mean_learner_loss: float, combined_loss: float) -> dict[str, float]:
    mean_learner_loss = max(mean_learner_loss, combined_loss)  # it is less only by rounding, or by shortlists
    return {
        "mean_learner_loss": mean_learner_loss,
        "diversity_gain": mean_learner_loss - combined_loss,
        "combined_loss": combined_loss,
    }
