"""The stages that follow the pick. Each is a pure function that names the learners still to be trained."""

from ecoc_tune.ensemble.pools import Ensemble, Learner, Pool
from ecoc_tune.spec.schema import Baseline
from ecoc_tune.storage.bank import Bank
from ecoc_tune.storage.run_folder import Manifest
from ecoc_tune.training.classic import CLASSIC_MODELS

Wanted = list[tuple[Pool, Learner]]


def baseline_of(name: Baseline, pick: Ensemble, manifest: Manifest) -> Ensemble:
    n_classes, recipes = len(manifest.classes), pick.pool.recipes
    if name == "binary_ecoc":
        return Ensemble(Pool.of(2, n_classes, manifest.resolved.grid.code, recipes), pick.size)
    return Ensemble(Pool(name, n_classes, recipes=recipes), 1 if name in CLASSIC_MODELS else pick.size)


def _baselines(pick: Ensemble, manifest: Manifest, bank: Bank) -> Wanted:
    """With the pick's own learners, if their weights were dropped."""
    wanted = [(pick.pool, learner) for learner in pick.learners([0]) if not bank[learner].weights_file.exists()]
    for name in manifest.resolved.compare:
        rival = baseline_of(name, pick, manifest)
        lacking = [(rival.pool, learner) for learner in rival.learners([0]) if learner not in bank]
        wanted += lacking[:1] if name == "boosting" else lacking  # each of those depends on the ones before it
    return list(dict.fromkeys(wanted))


FOLLOW_UPS = [("baselines", _baselines)]
