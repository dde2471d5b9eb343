"""Multi-class AdaBoost (SAMME), worked out from what the banked learners said about the training rows."""

import numpy as np

from ecoc_tune.data.splits import Splits
from ecoc_tune.ensemble.combiners import skill_weight
from ecoc_tune.ensemble.pools import Ensemble, Fold
from ecoc_tune.storage.bank import Bank


def boosting_weights(bank: Bank, ensemble: Ensemble, fold: Fold, splits: Splits) -> tuple[np.ndarray, np.ndarray]:
    """The learners' say in the vote [L], and the next learner's emphasis on each training row."""
    labels = splits.labels[splits.training(fold)]
    emphasis = uniform = np.full(len(labels), 1 / len(labels))
    says = []
    for learner in ensemble.learners([fold]):
        wrong = bank.array(learner, "train") != labels
        error = float(emphasis[wrong].sum())
        says.append(float(skill_weight(1 - error, ensemble.pool.n)))
        # AdaBoost would stop at a learner that is faultless or useless; starting afresh fills the L places.
        emphasis = emphasis * np.exp(says[-1] * wrong) if 0 < error < 1 - 1 / ensemble.pool.n else uniform
        emphasis = emphasis / emphasis.sum()
    return np.array(says), emphasis
