"""Random ensembles, for holding fast formulas against plain ones."""

import numpy as np
from scipy.special import log_softmax

from ecoc_tune.ensemble.codes import Codebook
from ecoc_tune.ensemble.combiners import Output
from ecoc_tune.ensemble.pools import Pool


def random_ensemble(seed, rows=40, skill=1.5):
    rng = np.random.default_rng(seed)
    n_classes = int(rng.integers(3, 10))
    n, learners = int(rng.integers(2, n_classes + 1)), int(rng.integers(4, 9))
    labels = rng.integers(n_classes, size=rows)
    outputs = []
    for column in Codebook(Pool.of(n, n_classes, "optimised"), n_classes, seed).matrix(learners).T:
        logits = rng.normal(size=(rows, n)) + skill * np.eye(n)[column[labels]]
        outputs.append(Output(column, log_softmax(logits, axis=1).astype(np.float32)))
    return outputs, labels, n_classes


def certain(column, predicted):
    column = np.array(column)
    return Output(column, np.log(np.eye(column.max() + 1)[predicted] + 1e-6).astype(np.float32))
