"""From a run's bank to a model, and to the search space that repeats it."""

from typing import Any

from ecoc_tune.data.formats import VectorFormat
from ecoc_tune.ensemble.codes import Pool
from ecoc_tune.planning.judging import Judge
from ecoc_tune.predictor import Description, Model
from ecoc_tune.storage.bank import Bank
from ecoc_tune.storage.files import read_tensors
from ecoc_tune.storage.run_folder import Manifest, RunFolder
from ecoc_tune.training.building import Functions
from ecoc_tune.training.recipes import Blueprint


def model_of(folder: RunFolder, bank: Bank, n: int, learners: int, functions: Functions) -> Model:
    manifest = folder.manifest()
    space, n_classes = manifest.resolved, len(manifest.classes)
    pool = Pool.of(n, n_classes, space.space.code)
    weights = {f"{i}/{name}": value for i in range(learners) for name, value in bank.weights(pool, i).items()}
    judged = Judge(bank, folder.splits(), space, n_classes).judge(pool, learners)
    blueprints = [Blueprint.model_validate(blueprint) for blueprint in manifest.blueprints]
    feature_format = None
    if blueprints[0].recipe.freeze:
        trunk = read_tensors(folder.shared_file("trunk", manifest))
        feature_format = VectorFormat(mean=trunk.pop("/mean").tolist(), scale=trunk.pop("/scale").tolist())
        weights |= {f"trunk/{name}": value for name, value in trunk.items()}
    description = Description(
        n=n,
        classes=manifest.classes,
        code=[bank.of(pool)[index].column.tolist() for index in range(learners)],
        combiner=judged.decoder.combiner,
        learner_weights=judged.decoder.weights.tolist(),
        class_bias=judged.decoder.bias.tolist(),
        temperature=judged.temperature,
        input_format=manifest.input_format,
        feature_format=feature_format,
        blueprints=blueprints,
    )
    return Model(description, weights, functions)


def pinned_space(manifest: Manifest, n: int, learners: int) -> dict[str, Any]:
    """With every default of training written out, so that it means the same in a later release."""
    space = manifest.resolved
    recipes = [{k: v for k, v in blueprint["recipe"].items() if v is not None} for blueprint in manifest.blueprints]
    return {
        "seed": space.seed,
        "data": space.data.model_dump(exclude_defaults=True),
        "training": recipes[0] if len(recipes) == 1 else {"network": recipes},
        "space": {"n": [n], "learners": [learners], "code": space.space.code},
        "combiner": space.combiner,
        "score": space.score,
        "resources": {"pack": space.resources.pack},
    }
