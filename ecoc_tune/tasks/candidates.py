"""From a run's bank to models, and to the search spaces that repeat them."""

from typing import Any

from ecoc_tune.encoders.encoder import LoadedEncoder
from ecoc_tune.ensemble.pools import Ensemble, Fold, Pool
from ecoc_tune.files import read_tensors
from ecoc_tune.inputs.splits import Splits
from ecoc_tune.learners.description import Description, ensemble_weights
from ecoc_tune.learners.recipe import Recipe, training_keys
from ecoc_tune.learners.user_code import Functions
from ecoc_tune.model.predictor import Predictor
from ecoc_tune.runs.bank import Bank
from ecoc_tune.runs.results import Candidate
from ecoc_tune.runs.snapshot import RunSnapshot
from ecoc_tune.searching.evaluation import EvaluatedEnsemble, Evaluator
from ecoc_tune.searching.validation import ValidationSet


class Candidates:
    """What each candidate of a run is made of. It needs no learners."""

    def __init__(self, run: RunSnapshot) -> None:
        self._manifest = run.manifest
        self._folder = run.folder_with_bank()
        self.bank = self._folder.bank(run.manifest)

    def pinned_space(self, candidate: Candidate) -> dict[str, Any]:
        """Returns a search space with every training key written out, so that it means the same in a later release."""
        space = self._manifest.resolved
        n = "all" if candidate.n == len(self._manifest.classes) else [candidate.n]
        keys = {
            "seed": space.seed,
            "data": space.data.model_dump(exclude_defaults=True)
            | {"folds": self._manifest.folds}
            | self._pinned_encoders(candidate),
            "training": training_keys(self.recipes(self.ensemble(candidate).pool)),
            "space": {"n": n, "learners": [candidate.learners], "code": space.grid.code},
            "combiner": space.combiner,
            "score": space.score,
            "resources": {"pack": space.resources.pack},
        }
        # A refit that only a short budget left out is no setting to hand on.
        if candidate.refit or self._manifest.given.refit is False:
            keys["refit"] = candidate.refit
        if space.class_biases is not None:
            keys["class_biases"] = space.class_biases
        return keys

    def recipes(self, pool: Pool) -> list[Recipe]:
        by_name = self.bank.recipes(self._manifest.recipes)
        return [by_name[name] for name in pool.recipes]

    def ensemble(self, candidate: Candidate) -> Ensemble:
        manifest = self._manifest
        rotation = tuple(candidate.recipe_names.split("+")) if candidate.recipe_names else manifest.rotation
        pool = Pool.of(candidate.n, len(manifest.classes), manifest.resolved.grid.code, rotation)
        return Ensemble(pool, candidate.learners)

    def _pinned_encoders(self, candidate: Candidate) -> dict[str, Any]:
        encoders = self._manifest.encoders_read_by(self.recipes(self.ensemble(candidate).pool))
        names = [encoder.network for encoder in encoders if encoder.is_for_every_learner and encoder.network]
        if not names:
            return {"encoder": "none"} if self._manifest.given.data.encoder else {}
        return {"encoder": names[0] if len(names) == 1 else names}


class CandidateModels(Candidates):
    """Builds any candidate of a run, with the settings of the snapshot: a later search may have other ones."""

    def __init__(self, run: RunSnapshot, functions: Functions) -> None:
        super().__init__(run)
        manifest = run.manifest
        splits = self._folder.splits()
        self._folds = run.results.folds
        self._functions = functions
        self._splits = splits
        self._evaluator = Evaluator(self.bank, splits, ValidationSet(self.bank, splits, manifest, self._folds))

    def predictor(self, candidate: Candidate) -> Predictor:
        return self.predictor_of(
            self.ensemble(candidate), exported_fold(candidate), self.bank, self._splits, self._folds
        )

    def predictor_of(self, ensemble: Ensemble, fold: Fold, bank: Bank, splits: Splits, folds: int) -> Predictor:
        """Builds an ensemble of any bank whose learners were trained on this run's data."""
        learners = ensemble.learners([fold])
        validation = ValidationSet(bank, splits, self._manifest, folds)
        decoder, temperature = Evaluator(bank, splits, validation).fit(ensemble, fold)
        recipes = self.recipes(ensemble.pool)
        encoders = self._encoders_of(recipes)
        description = Description(
            n=ensemble.pool.n,
            classes=self._manifest.classes,
            label=self._manifest.given.data.label,
            weight=self._manifest.given.data.weight,
            relabel=self._manifest.given.data.relabel,
            code=[bank[learner].column.tolist() for learner in learners],
            combiner=decoder.combiner,
            learner_weights=decoder.weights.tolist(),
            class_bias=decoder.bias.tolist(),
            temperature=temperature,
            input_format=self._manifest.input_format,
            encoders=[loaded.encoder for loaded in encoders],
            recipes=recipes,
        )
        learner_weights = [bank.weights(learner) for learner in learners]
        weights = ensemble_weights([loaded.weights for loaded in encoders], learner_weights)
        return Predictor(description, weights, self._functions)

    def evaluate(self, candidate: Candidate) -> EvaluatedEnsemble:
        return self._evaluator.evaluate(self.ensemble(candidate), exported_fold(candidate))

    def test_figures(self, candidates: list[Candidate]) -> list[dict[str, float]]:
        """Returns each candidate's figures on test rows. Most have no refit, so all are scored without one.

        The candidates of one pool come in ascending order of L.
        """
        ensembles = [self.ensemble(candidate) for candidate in candidates]
        longest = {ensemble.pool: ensemble.size for ensemble in ensembles}
        curves = {pool: self._evaluator.test_curve(pool, size) for pool, size in longest.items()}
        return [curves[ensemble.pool][ensemble.size - 1] for ensemble in ensembles]

    def _encoders_of(self, recipes: list[Recipe]) -> list[LoadedEncoder]:
        manifest = self._manifest
        read = manifest.encoders_read_by(recipes)
        return [
            LoadedEncoder.from_tensors(encoder, read_tensors(self._folder.encoder_files(manifest, index)[0]))
            for index, encoder in enumerate(manifest.encoders)
            if encoder in read
        ]


def exported_fold(candidate: Candidate) -> Fold:
    return None if candidate.refit else 0
