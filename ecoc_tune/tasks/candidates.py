"""From a run's bank to models, and to the search spaces that repeat them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ecoc_tune.encoders.encoder import LoadedEncoder
from ecoc_tune.ensemble.pools import Ensemble, Fold, Mix, Pool
from ecoc_tune.files import read_tensors
from ecoc_tune.inputs.blocks import TOKENS
from ecoc_tune.inputs.splits import Splits
from ecoc_tune.learners.description import Description, Member, ensemble_weights
from ecoc_tune.learners.recipe import Recipe, training_keys
from ecoc_tune.learners.tasks import TrainingTask
from ecoc_tune.learners.user_code import Functions
from ecoc_tune.model.predictor import Predictor
from ecoc_tune.runs.bank import Bank
from ecoc_tune.runs.results import Candidate, ScoredMember
from ecoc_tune.runs.snapshot import RunSnapshot
from ecoc_tune.searching.evaluation import EvaluatedEnsemble, Evaluator, FittedMix
from ecoc_tune.searching.mixer import Mixer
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
        data = space.data.model_dump(exclude_defaults=True) | {"folds": self._manifest.folds}
        has_own_pack = self._manifest.given.resources.pack or not self._manifest.makes_a_mix
        keys = {
            "seed": space.seed,
            "data": data | self._pinned_encoders(candidate),
            **self._pinned_ensembles(self.mix(candidate)),
            "combiner": space.combiner,
            "score": space.score,
            "resources": {"pack": space.resources.pack} if has_own_pack else {},
        }
        # A refit that only a short budget left out is no setting to hand on.
        if candidate.refit or self._manifest.given.refit is False:
            keys["refit"] = candidate.refit
        if space.class_biases is not None:
            keys["class_biases"] = space.class_biases
        return keys

    def recipes(self, names: Sequence[str]) -> list[Recipe]:
        by_name = self.bank.recipes(self._manifest.recipes)
        return [by_name[name] for name in names]

    def mix(self, candidate: Candidate) -> Mix:
        if not candidate.is_a_mix:
            return Mix((self._ensemble(candidate),))
        return Mix(tuple(map(self._ensemble, candidate.members)), tuple(member.weight for member in candidate.members))

    def tasks_of(self, mix: Mix, folds: Sequence[Fold]) -> list[TrainingTask]:
        """Returns what trains its learners once more, as the run would."""
        manifest = self._manifest
        n_classes = len(manifest.classes)
        tasks = {}
        for member in mix.members:
            pool = member.pool
            for learner in member.learners(folds):
                is_plain = pool.method == "plain"
                column = np.arange(n_classes) if is_plain else self.bank[pool.learner(learner.index, 0)].column
                (recipe,) = self.recipes([learner.recipe])
                tasks[learner] = TrainingTask(
                    pool, learner, recipe, column, pool.seed(manifest.resolved.seed, learner.index)
                )
        return list(tasks.values())

    def _ensemble(self, scored: Candidate | ScoredMember) -> Ensemble:
        manifest = self._manifest
        rotation = tuple(scored.recipe_names.split("+")) if scored.recipe_names else manifest.rotation
        pool = Pool.of(scored.n, len(manifest.classes), manifest.resolved.grid.code, rotation)
        return Ensemble(pool, scored.learners)

    def _pinned_ensembles(self, mix: Mix) -> dict[str, Any]:
        code = self._manifest.resolved.grid.code
        members = [
            {
                "weight": weight,
                "n": "all" if member.pool.method == "plain" else member.pool.n,
                "learners": member.size,
                "training": training_keys(self.recipes(member.pool.recipes)),
            }
            for member, weight in zip(mix.members, mix.weights, strict=True)
        ]
        if self._manifest.makes_a_mix:
            return {"members": members, "space": {"code": code}}
        (only,) = members
        n = "all" if only["n"] == "all" else [only["n"]]
        return {"training": only["training"], "space": {"n": n, "learners": [only["learners"]], "code": code}}

    def _pinned_encoders(self, candidate: Candidate) -> dict[str, Any]:
        encoders = self._manifest.encoders_read_by(self.recipes(self.mix(candidate).recipes))
        names = [encoder.network for encoder in encoders if encoder.is_for_every_learner and encoder.network]
        if not names:
            return {"encoder": "none"} if self._manifest.given.data.encoder else {}
        return {"encoder": names[0] if len(names) == 1 else names}


class CandidateModels(Candidates):
    """Builds any candidate of a run, with the settings of the snapshot: a later search may have other ones."""

    def __init__(self, run: RunSnapshot, functions: Functions) -> None:
        super().__init__(run)
        splits = self._folder.splits()
        self._folds = run.results.folds
        self.functions = functions
        self.evaluator = self._evaluator_of(self.bank, splits, self._folds)

    def predictor(self, candidate: Candidate, weights_from: Bank | None = None) -> Predictor:
        """`weights_from` is another bank, in which the same learners were trained on more rows."""
        fold = exported_fold(candidate)
        mix = self.mix(candidate)
        fitted = self.evaluator.fit(mix, fold)
        return self._predictor(mix, fitted, weights_from or self.bank, None if weights_from else fold)

    def predictor_of(self, mix: Mix, bank: Bank, splits: Splits, folds: int) -> Predictor:
        """Builds the first fold's learners of any bank that was trained on this run's data."""
        return self._predictor(mix, self._evaluator_of(bank, splits, folds).fit(mix, 0), bank, 0)

    def evaluate(self, candidate: Candidate) -> EvaluatedEnsemble:
        return self.evaluator.evaluate(self.mix(candidate), exported_fold(candidate))

    def _evaluator_of(self, bank: Bank, splits: Splits, folds: int) -> Evaluator:
        validation = ValidationSet(bank, splits, self._manifest, folds)
        return Evaluator(bank, splits, validation, None if self._manifest.resolved.members else Mixer(validation))

    def _predictor(self, mix: Mix, fitted: FittedMix, bank: Bank, fold: Fold) -> Predictor:
        members = [
            Member(
                weight=weight,
                n=ensemble.pool.n,
                code=[bank[learner].column.tolist() for learner in ensemble.learners([fold])],
                combiner=decoder.combiner,
                learner_weights=decoder.weights.tolist(),
                class_bias=decoder.bias.tolist(),
                temperature=temperature,
                recipes=self.recipes(ensemble.pool.recipes),
            )
            for ensemble, weight, decoder, temperature in zip(
                mix.members, mix.weights, fitted.decoders, fitted.temperatures, strict=True
            )
        ]
        encoders = self._encoders_of(self.recipes(mix.recipes))
        input_format = self._manifest.input_format
        if all(loaded.encoder.reads != TOKENS for loaded in encoders):
            input_format = input_format.model_copy(update={"tokenizer": None})
        description = Description(
            classes=self._manifest.classes,
            label=self._manifest.given.data.label,
            weight=self._manifest.given.data.weight,
            relabel=self._manifest.given.data.relabel,
            members=members,
            temperature=fitted.temperature if len(members) > 1 else 1.0,
            input_format=input_format,
            encoders=[loaded.encoder for loaded in encoders],
        )
        learner_weights = [bank.weights(learner) for learner in mix.learners([fold])]
        weights = ensemble_weights([loaded.weights for loaded in encoders], learner_weights)
        return Predictor(description, weights, self.functions)

    def test_figures(self, candidates: list[Candidate]) -> list[dict[str, float]]:
        """Returns each candidate's figures on test rows. Most have no refit, so all are scored without one.

        The candidates of one pool come in ascending order of L.
        """
        ensembles = [self._ensemble(candidate) for candidate in candidates]
        longest = {ensemble.pool: ensemble.size for ensemble in ensembles}
        curves = {pool: self.evaluator.test_curve(pool, size) for pool, size in longest.items()}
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
