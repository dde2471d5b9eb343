"""From a run's bank to models, and to the search spaces that repeat them."""

from typing import Any

from ecoc_tune.ensemble.pools import Ensemble, Fold, Pool
from ecoc_tune.planning.judging import Judge, Judged
from ecoc_tune.predictor import Model
from ecoc_tune.spec.recipe import Recipe, training_keys
from ecoc_tune.storage.files import read_tensors
from ecoc_tune.storage.results import Candidate
from ecoc_tune.storage.run_folder import Manifest, RunFolder
from ecoc_tune.training.description import Description
from ecoc_tune.training.featurizer import Featurizer, trunk_of
from ecoc_tune.training.orders import Functions


class Shelf:
    """A run's candidates, ready to be taken away."""

    def __init__(self, folder: RunFolder, manifest: Manifest, functions: Functions) -> None:
        self._manifest, self._functions, self._bank = manifest, functions, folder.bank(manifest)
        self._judge = Judge(self._bank, folder.splits(), manifest)
        self._featurizer = Featurizer(manifest.input_format, trunk_of(manifest.recipes), {})
        if self._featurizer.has_network:
            self._featurizer = self._featurizer.with_tensors(read_tensors(folder.shared_file("trunk", manifest)))

    def model(self, candidate: Candidate) -> Model:
        ensemble = self._ensemble(candidate)
        learners, judged = ensemble.learners([shipped_fold(candidate)]), self.judged(candidate)
        owners = {"trunk": self._featurizer.weights} | {str(one.index): self._bank.weights(one) for one in learners}
        description = Description(
            n=candidate.n,
            classes=self._manifest.classes,
            label=self._manifest.given.data.label,
            code=[self._bank[learner].column.tolist() for learner in learners],
            combiner=judged.decoder.combiner,
            learner_weights=judged.decoder.weights.tolist(),
            class_bias=judged.decoder.bias.tolist(),
            temperature=judged.temperature,
            input_format=self._manifest.input_format,
            feature_format=self._featurizer.feature_format,
            recipes=self._recipes(candidate),
        )
        weights = {f"{owner}/{name}": value for owner, own in owners.items() for name, value in own.items()}
        return Model(description, weights, self._functions)

    def judged(self, candidate: Candidate) -> Judged:
        return self._judge.judge(self._ensemble(candidate), shipped_fold(candidate))

    def pinned_space(self, candidate: Candidate) -> dict[str, Any]:
        """With every default of training written out, so that it means the same in a later release."""
        space = self._manifest.resolved
        return {
            "seed": space.seed,
            "data": space.data.model_dump(exclude_defaults=True) | {"folds": self._manifest.folds},
            "training": training_keys(self._recipes(candidate)),
            "space": {"n": [candidate.n], "learners": [candidate.learners], "code": space.grid.code},
            "combiner": space.combiner,
            "score": space.score,
            "refit": candidate.refit,
            "resources": {"pack": space.resources.pack},
        }

    def test_figures(self, candidates: list[Candidate]) -> list[dict[str, float]]:
        points = [(self._ensemble(row).pool, shipped_fold(row), row.learners) for row in candidates]
        longest = {(pool, fold): size for pool, fold, size in points}  # they come in ascending order
        curves = {key: self._judge.test_curve(*key, size) for key, size in longest.items()}
        return [curves[pool, fold][size - 1] for pool, fold, size in points]

    def _recipes(self, candidate: Candidate) -> list[Recipe]:
        known = self._bank.recipes(self._manifest.recipes)
        return [known[name] for name in self._ensemble(candidate).pool.recipes]

    def _ensemble(self, candidate: Candidate) -> Ensemble:
        manifest = self._manifest
        rotation = tuple(candidate.recipe_names.split("+")) if candidate.recipe_names else manifest.rotation
        pool = Pool.of(candidate.n, len(manifest.classes), manifest.resolved.grid.code, rotation)
        return Ensemble(pool, candidate.learners)


def shipped_fold(candidate: Candidate) -> Fold:
    return None if candidate.refit else 0
