"""A run's Optuna study. Its samplers propose every recipe, N and L, and it can be rebuilt from the bank."""

import hashlib
import json
import logging
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import optuna
from optuna.samplers import BaseSampler, PartialFixedSampler, RandomSampler
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock, JournalStorage
from optuna.trial import FrozenTrial, TrialState

from ecoc_tune.ensemble.diversity import LARGER_IS_MORE_DIVERSE
from ecoc_tune.ensemble.pools import Ensemble, Pool
from ecoc_tune.files import write_whole
from ecoc_tune.learners.families import Proposal
from ecoc_tune.runs.results import Candidate
from ecoc_tune.searching.grid import Grid
from ecoc_tune.searching.recipe_space import DrawRecipes, RecipeSpace
from ecoc_tune.searching.samplers import curve_attribute, recipe_params
from ecoc_tune.space.keys import SearchSpace
from ecoc_tune.space.ranges import Choose, Dimension, Params, WholeInterval
from ecoc_tune.temporary import log_level


class _AskAndTellStudy(optuna.Study):
    """A sampler that runs out of points calls `stop`, which Optuna itself allows only inside `optimize`."""

    was_stopped = False

    def stop(self) -> None:
        self.was_stopped = True


@dataclass(frozen=True)
class OpenTrial:
    trial: optuna.Trial
    sampler: BaseSampler  # the one that proposed it, which alone is told its result


class SearchStudy:
    """A run's journal holds one study for each space, combiner and score.

    A trial's parameters are those of a recipe, `n` and `learners`.
    """

    def __init__(
        self,
        journal: Path,
        space: SearchSpace,
        grid: Grid,
        recipe_space: RecipeSpace | None,
        *,
        folds: int,
        has_two_objectives: bool,
        is_banked: Callable[[Ensemble], bool],
    ) -> None:
        self._space = space
        self._grid = grid
        self._recipe_space = recipe_space
        self._objectives = [space.score, "diversity"] if has_two_objectives else [space.score]
        self._open_trials: list[tuple[Ensemble, OpenTrial]] = []

        _repair(journal)
        # This kind of lock needs no symbolic links, which Windows may not grant.
        storage = JournalStorage(JournalFileBackend(str(journal), JournalFileOpenLock(str(journal))))
        self.study = self._load(storage, self._name(folds))
        if not all(map(is_banked, self._scored_ensembles())):  # the bank is the truth, and it has lost learners
            optuna.delete_study(study_name=self.study.study_name, storage=storage)
            self.study = self._load(storage, self._name(folds))
        self._fail_abandoned_trials()
        self._known = set(self._scored_ensembles())

    @property
    def open_trials(self) -> int:
        return len(self._open_trials)

    @property
    def trial_count(self) -> int:
        return len(self.study.get_trials(deepcopy=False))

    def fresh_seed(self) -> int:
        """Returns a seed for a new sampler. With the run's own, it would repeat its proposals after a restart."""
        return (self._space.seed + 1009 * self.trial_count) % 2**32

    def ask_recipe(self, sampler: BaseSampler, draw: DrawRecipes) -> tuple[OpenTrial, Proposal]:
        """Returns a trial for one learner of each drawn recipe, in the plain pool."""
        plain = self._grid.n_classes
        asked = self._ask(_with_fixed({"n": plain, "learners": 1}, sampler))
        recipes = draw(_suggester(asked.trial))
        self.study.sampler = _with_fixed({"n": plain, "learners": len(recipes)}, sampler)  # known only now
        self._suggest_point(asked.trial, range(1, max(self._grid.most_learners, len(recipes)) + 1))
        return asked, Proposal(params=recipe_params(asked.trial), recipes=recipes)

    def ask_point(self, sampler: BaseSampler, recipe: Params, sizes: range) -> tuple[OpenTrial, int, int]:
        """Returns a trial with this recipe, and the N and L that the sampler gave it."""
        asked = self._ask(_with_fixed(recipe, sampler))
        self._suggest_recipe(asked.trial, recipe)
        return asked, *self._suggest_point(asked.trial, sizes)

    def track(self, asked: OpenTrial, ensemble: Ensemble) -> None:
        """Keeps the trial open until `tell_scores` finds its ensemble."""
        asked.trial.set_user_attr("recipes", ensemble.pool.label)
        self._open_trials.append((ensemble, asked))
        self._known.add(ensemble)

    def reject(self, asked: OpenTrial, reason: str) -> None:
        """Ends a trial that will not be trained. It is pruned, because samplers learn nothing from failed ones."""
        asked.trial.set_user_attr("rejected", reason)
        self._tell(asked, state=TrialState.PRUNED)

    def knows(self, ensemble: Ensemble) -> bool:
        return ensemble in self._known

    def add_known(self, ensemble: Ensemble, recipe: Params, sizes: range) -> None:
        """Enqueues a baseline, or a point that the bank already has, unless the study has it too."""
        if ensemble in self._known:
            return
        self.study.enqueue_trial(recipe | {"n": ensemble.pool.n, "learners": ensemble.size})
        asked = self._ask(RandomSampler())
        self._suggest_recipe(asked.trial, recipe)
        self._suggest_point(asked.trial, sizes if ensemble.size in sizes else range(1, ensemble.size + 1))
        self.track(asked, ensemble)

    def tell_scores(self, candidates: Mapping[Pool, Sequence[Candidate]], first_failure: Callable[[Pool], int]) -> None:
        """Finishes each open trial whose ensemble is scored or has failed. `candidates[pool][i]` has i + 1 learners."""
        still_open = []
        for ensemble, asked in self._open_trials:
            curve = candidates.get(ensemble.pool, [])[: ensemble.size]
            if len(curve) == ensemble.size:
                self._complete(asked, curve)
            elif first_failure(ensemble.pool) < ensemble.size:
                self.reject(asked, "a learner failed")
            else:
                still_open.append((ensemble, asked))
        self._open_trials = still_open

    def close(self) -> None:
        while self._open_trials:
            _, asked = self._open_trials.pop()
            self._tell(asked, state=TrialState.FAIL)

    def _name(self, folds: int) -> str:
        space = self._space
        digest = hashlib.sha256(space.grid.model_dump_json().encode()).hexdigest()[:8]
        name = f"{space.score}-{space.combiner}-{digest}"
        if "diversity" in self._objectives:
            name += f"-{space.diversity}"
        if folds < (space.data.folds or 1):
            name += f"-{folds}-folds"
        return name

    def _load(self, storage: JournalStorage, name: str) -> _AskAndTellStudy:
        directions: list[Any] = ["minimize" if self._space.score == "log_loss" else "maximize"]
        if "diversity" in self._objectives:
            directions.append("maximize" if LARGER_IS_MORE_DIVERSE[self._space.diversity] else "minimize")
        with log_level("optuna", logging.WARNING):
            optuna.create_study(study_name=name, storage=storage, directions=directions, load_if_exists=True)
        return _AskAndTellStudy(name, storage, RandomSampler())

    def _scored_ensembles(self) -> list[Ensemble]:
        trials = self.study.get_trials(deepcopy=False, states=(TrialState.COMPLETE,))
        return [self._ensemble_of(trial) for trial in trials if curve_attribute("accuracy") in trial.user_attrs]

    def _ensemble_of(self, trial: FrozenTrial) -> Ensemble:
        recipes = tuple(trial.user_attrs["recipes"].split("+"))
        return Ensemble(self._grid.pool(trial.params["n"], recipes), trial.params["learners"])

    def _fail_abandoned_trials(self) -> None:
        """A killed driver leaves trials running, or waiting. The next `ask` would return a waiting one."""
        for _ in self.study.get_trials(deepcopy=False, states=(TrialState.WAITING,)):
            self.study.ask()
        for trial in self.study.get_trials(deepcopy=False, states=(TrialState.RUNNING,)):
            self.study.tell(trial.number, state=TrialState.FAIL)

    def _ask(self, sampler: BaseSampler) -> OpenTrial:
        self.study.sampler = sampler
        return OpenTrial(self.study.ask(), sampler)

    def _tell(self, asked: OpenTrial, **result: Any) -> None:
        self.study.sampler = asked.sampler
        self.study.tell(asked.trial, **result)

    def _complete(self, asked: OpenTrial, curve: Sequence[Candidate]) -> None:
        for score in dict.fromkeys(["accuracy", self._space.score]):
            asked.trial.set_user_attr(curve_attribute(score), [getattr(candidate, score) for candidate in curve])
        asked.trial.set_user_attr("diversity", curve[-1].diversity)
        asked.trial.set_user_attr("base_accuracy", curve[-1].base_accuracy)
        self._tell(asked, values=[getattr(curve[-1], objective) for objective in self._objectives])

    def _suggest_recipe(self, trial: optuna.Trial, recipe: Params) -> None:
        if self._recipe_space:
            self._recipe_space.drawer_of(recipe)(_suggester(trial))

    def _suggest_point(self, trial: optuna.Trial, sizes: range) -> tuple[int, int]:
        # Optuna allows no change in a parameter's choices, and recipes are tried at N=K.
        tries_recipes = self._recipe_space or self._space.mix is True
        ns = sorted({*self._grid.sizes, self._grid.n_classes}) if tries_recipes else list(self._grid.sizes)
        n = trial.suggest_categorical("n", ns)
        learners = trial.suggest_int("learners", sizes[0], sizes[-1], step=sizes.step)
        return n, learners


def _suggester(trial: optuna.Trial) -> Choose:
    def suggest(name: str, dimension: Dimension) -> Any:
        if isinstance(dimension, list):
            return trial.suggest_categorical(name, dimension)
        if isinstance(dimension, WholeInterval):
            return trial.suggest_int(name, dimension.low, dimension.high, log=dimension.log)
        return trial.suggest_float(name, dimension.low, dimension.high, log=dimension.log)

    return suggest


def _with_fixed(params: Params, sampler: BaseSampler) -> BaseSampler:
    if not params:
        return sampler
    with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
        return PartialFixedSampler(params, sampler)


def _repair(journal: Path) -> None:
    """A killed driver or a full disk can leave Optuna's lock, and half a line."""
    Path(f"{journal}.lock").unlink(missing_ok=True)
    content = journal.read_bytes() if journal.exists() else b""
    whole_bytes = 0
    for line in content.splitlines(keepends=True):
        try:
            json.loads(line)
        except ValueError:
            break
        if line.endswith(b"\n"):
            whole_bytes += len(line)
    if whole_bytes < len(content):
        write_whole(journal, content[:whole_bytes])
