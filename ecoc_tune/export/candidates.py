"""From a run's bank to models, and to the search spaces that repeat them."""

from typing import Any

from ecoc_tune.ensemble.pools import Ensemble, Fold, Pool
from ecoc_tune.inference.predictor import Predictor
from ecoc_tune.planning.evaluation import EvaluatedEnsemble, Evaluator
from ecoc_tune.planning.validation import ValidationSet
from ecoc_tune.spec.recipe import Recipe, training_keys
from ecoc_tune.storage.files import read_tensors
from ecoc_tune.storage.results import Candidate
from ecoc_tune.storage.snapshot import RunSnapshot
from ecoc_tune.training.description import Description
from ecoc_tune.training.featurizer import Featurizer, trunk_of
from ecoc_tune.training.tasks import Functions, ensemble_weights


class CandidateModels:
    """Builds any candidate of a run, with the settings of the snapshot: a later search may have other ones."""

    def __init__(self, run: RunSnapshot, functions: Functions) -> None:
        folder = run.folder_with_bank()
        manifest = run.manifest
        splits = folder.splits()
        self._manifest = manifest
        self._folds = run.results.folds
        self._functions = functions
        self._bank = folder.bank(manifest)
        self._evaluator = Evaluator(self._bank, splits, ValidationSet(self._bank, splits, manifest, self._folds))
        self._featurizer = Featurizer(manifest.input_format, trunk_of(manifest.recipes), {})
        if self._featurizer.has_network:
            self._featurizer = self._featurizer.with_tensors(read_tensors(folder.shared_file("trunk", manifest)))

    def predictor(self, candidate: Candidate) -> Predictor:
        learners = self._ensemble(candidate).learners([exported_fold(candidate)])
        decoder, temperature = self._evaluator.fit(self._ensemble(candidate), exported_fold(candidate))
        description = Description(
            n=candidate.n,
            classes=self._manifest.classes,
            label=self._manifest.given.data.label,
            code=[self._bank[learner].column.tolist() for learner in learners],
            combiner=decoder.combiner,
            learner_weights=decoder.weights.tolist(),
            class_bias=decoder.bias.tolist(),
            temperature=temperature,
            input_format=self._manifest.input_format,
            feature_format=self._featurizer.feature_format,
            recipes=self._recipes(candidate),
        )
        weights = ensemble_weights(self._featurizer.weights, [self._bank.weights(learner) for learner in learners])
        return Predictor(description, weights, self._functions)

    def evaluate(self, candidate: Candidate) -> EvaluatedEnsemble:
        return self._evaluator.evaluate(self._ensemble(candidate), exported_fold(candidate))

    def pinned_space(self, candidate: Candidate) -> dict[str, Any]:
        """Returns a search space with every training key written out, so that it means the same in a later release."""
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
        """Returns each candidate's figures on test rows. Those of one pool come in ascending order of L."""
        points = [(self._ensemble(row).pool, exported_fold(row), row.learners) for row in candidates]
        longest = {(pool, fold): learners for pool, fold, learners in points}
        curves = {(pool, fold): self._evaluator.test_curve(pool, fold, size) for (pool, fold), size in longest.items()}
        return [curves[pool, fold][learners - 1] for pool, fold, learners in points]

    def _recipes(self, candidate: Candidate) -> list[Recipe]:
        by_name = self._bank.recipes(self._manifest.recipes)
        return [by_name[name] for name in self._ensemble(candidate).pool.recipes]

    def _ensemble(self, candidate: Candidate) -> Ensemble:
        manifest = self._manifest
        rotation = tuple(candidate.recipe_names.split("+")) if candidate.recipe_names else manifest.rotation
        pool = Pool.of(candidate.n, len(manifest.classes), manifest.resolved.grid.code, rotation)
        return Ensemble(pool, candidate.learners)


def exported_fold(candidate: Candidate) -> Fold:
    return None if candidate.refit else 0
