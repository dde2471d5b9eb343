"""Multi-class AdaBoost (SAMME), worked out from the banked learners' predictions for the training rows."""

import numpy as np

from ecoc_tune.data.splits import Splits
from ecoc_tune.ensemble.combiners import skill_weight
from ecoc_tune.ensemble.pools import Ensemble, Fold
from ecoc_tune.storage.bank import Bank


def boosting_weights(bank: Bank, ensemble: Ensemble, fold: Fold, splits: Splits) -> tuple[np.ndarray, np.ndarray]:
    """Returns the learners' weights in the vote [L], and the next learner's sampling weight for each training row."""
    labels = splits.labels[splits.training(fold)]
    uniform = np.full(len(labels), 1 / len(labels))
    row_weights = uniform
    vote_weights = []
    for learner in ensemble.learners([fold]):
        is_wrong = bank.array(learner, "train") != labels
        error = float(row_weights[is_wrong].sum())
        vote_weights.append(float(skill_weight(1 - error, ensemble.pool.n)))
        if 0 < error < 1 - 1 / ensemble.pool.n:
            row_weights = row_weights * np.exp(vote_weights[-1] * is_wrong)
        else:  # AdaBoost would stop at a learner that is faultless or useless, but L learners are needed
            row_weights = uniform
        row_weights = row_weights / row_weights.sum()
    return np.array(vote_weights), row_weights
