"""The ensembles that the pick is compared with, and boosting's weights."""

import numpy as np

from ecoc_tune.ensemble.combiners import skill_weight
from ecoc_tune.ensemble.pools import Ensemble, Fold, Pool
from ecoc_tune.inputs.splits import Splits
from ecoc_tune.learners.classic import CLASSIC_MODELS
from ecoc_tune.runs.bank import Bank
from ecoc_tune.runs.folder import Manifest


def baselines_of(plain: Ensemble, manifest: Manifest) -> dict[str, Ensemble]:
    """Returns them by name. All have the recipe of the `plain` ensemble, so each is tuned as hard as the pick."""
    n_classes = len(manifest.classes)
    recipes = plain.pool.recipes
    baselines = {"plain_ensemble": plain, "single_network": Ensemble(plain.pool, 1)}
    for name in manifest.resolved.compare:
        if name == "binary_ecoc":
            pool = Pool.of(2, n_classes, manifest.resolved.grid.code, recipes)
        else:
            pool = Pool(name, n_classes, recipes=recipes)
        baselines[name] = Ensemble(pool, 1 if name in CLASSIC_MODELS else plain.size)
    return baselines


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
