"""The ensembles that the pick is compared with."""

from ecoc_tune.ensemble.pools import Ensemble, Pool
from ecoc_tune.storage.run_folder import Manifest
from ecoc_tune.training.classic import CLASSIC_MODELS


def plain_ensemble_of(pick: Ensemble, n_classes: int) -> Ensemble:
    return Ensemble(Pool("plain", n_classes, recipes=pick.pool.recipes), pick.size)


def baselines_of(pick: Ensemble, manifest: Manifest) -> dict[str, Ensemble]:
    """Returns them by name. Their networks have the pick's recipe, so each is tuned as hard as the pick."""
    n_classes = len(manifest.classes)
    recipes = pick.pool.recipes
    plain = plain_ensemble_of(pick, n_classes)
    baselines = {"plain_ensemble": plain, "single_network": Ensemble(plain.pool, 1)}
    for name in manifest.resolved.compare:
        if name == "binary_ecoc":
            pool = Pool.of(2, n_classes, manifest.resolved.grid.code, recipes)
        else:
            pool = Pool(name, n_classes, recipes=recipes)
        baselines[name] = Ensemble(pool, 1 if name in CLASSIC_MODELS else pick.size)
    return baselines
