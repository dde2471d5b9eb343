"""The stages that follow the pick. Each is a pure function that names the learners still to be trained."""

from collections.abc import Iterable

from ecoc_tune.ensemble.pools import Ensemble, Fold, Learner, Pool
from ecoc_tune.storage.bank import Bank
from ecoc_tune.storage.run_folder import Manifest
from ecoc_tune.training.classic import CLASSIC_MODELS

Wanted = list[tuple[Pool, Learner]]


def rivals_of(pick: Ensemble, manifest: Manifest) -> dict[str, Ensemble]:
    """Networks have the pick's recipe, so every one of them is tuned as hard as it."""
    n_classes, recipes = len(manifest.classes), pick.pool.recipes
    plain = Pool("plain", n_classes, recipes=recipes)
    rivals = {"plain_ensemble": Ensemble(plain, pick.size), "single_network": Ensemble(plain, 1)}
    for name in manifest.resolved.compare:
        pool = Pool(name, n_classes, recipes=recipes)
        if name == "binary_ecoc":
            pool = Pool.of(2, n_classes, manifest.resolved.grid.code, recipes)
        rivals[name] = Ensemble(pool, 1 if name in CLASSIC_MODELS else pick.size)
    return rivals


def lacking(ensembles: Iterable[Ensemble], folds: Iterable[Fold], bank: Bank) -> Wanted:
    wanted: Wanted = []
    for ensemble in ensembles:
        for fold in folds:
            absent = [(ensemble.pool, learner) for learner in ensemble.learners([fold]) if learner not in bank]
            wanted += absent[:1] if ensemble.pool.method == "boosting" else absent  # each needs those before it
    return list(dict.fromkeys(wanted))


def _baselines(pick: Ensemble, shipped: Fold, manifest: Manifest, bank: Bank) -> Wanted:
    return lacking(rivals_of(pick, manifest).values(), range(manifest.folds), bank)


def _refit(pick: Ensemble, shipped: Fold, manifest: Manifest, bank: Bank) -> Wanted:
    """The learners that are shipped and tested, with those of the pick whose weights were dropped."""
    dropped = [one for one in pick.learners([shipped]) if one in bank and not bank[one].weights_file.exists()]
    return [(pick.pool, one) for one in dropped] + lacking([pick, *rivals_of(pick, manifest).values()], [shipped], bank)


FOLLOW_UPS = {"baselines": _baselines, "refit": _refit}
