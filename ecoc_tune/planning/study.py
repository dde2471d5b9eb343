"""Optuna's study of a run: it proposes recipes, and remembers every point. It can be rebuilt from the bank."""

import hashlib
import json
import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import optuna
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock, JournalStorage
from optuna.trial import TrialState

from ecoc_tune.ensemble.pools import Ensemble, Pool
from ecoc_tune.planning.grid import Grid
from ecoc_tune.planning.screening import RecipeSpace, first_look
from ecoc_tune.settings import log_level
from ecoc_tune.spec.ranges import Dimension, Params, WholeInterval
from ecoc_tune.spec.recipe import Proposal, Recipe
from ecoc_tune.spec.schema import SearchSpace
from ecoc_tune.storage.files import write_whole
from ecoc_tune.storage.results import Candidate

_NOTED = ("diversity", "base_accuracy")
_RANDOM_RECIPES = 5  # before TPE has enough to go by
_MOST_OPEN_RECIPES = 4  # so that even on a large cluster, most are proposed from results
_TRIES_FOR_A_NEW_RECIPE = 30


class SearchStudy:
    """One study for each space, combiner and score, all in the run's journal.

    A trial's parameters are a recipe's, N and L. A mix of recipes has those of its best one.
    """

    def __init__(
        self, journal: Path, space: SearchSpace, grid: Grid, recipe_space: RecipeSpace | None, proposals: list[Proposal]
    ) -> None:
        """`proposals` is the bank's list, which grows."""
        self._space, self._grid, self._recipe_space, self._proposals = space, grid, recipe_space, proposals
        _repair(journal)
        # This kind of lock needs no symbolic links, which Windows may not grant.
        storage = JournalStorage(JournalFileBackend(str(journal), JournalFileOpenLock(str(journal))))
        digest = hashlib.sha256(space.grid.model_dump_json().encode()).hexdigest()[:8]
        with log_level("optuna", logging.WARNING):
            self._study = optuna.create_study(
                study_name=f"{space.score}-{space.combiner}-{digest}",
                storage=storage,
                direction="minimize" if space.score == "log_loss" else "maximize",
                load_if_exists=True,
            )
        self._open: dict[Ensemble, optuna.Trial] = {}
        self._told = set()
        for trial in self._study.get_trials(deepcopy=False):
            if trial.state in (TrialState.COMPLETE, TrialState.PRUNED):
                self._told.add((trial.params["n"], trial.params["learners"], trial.user_attrs.get("recipes")))
            elif trial.state == TrialState.RUNNING:  # its driver was killed; what it banked is opened again
                self._study.tell(trial.number, state=TrialState.FAIL)

    @property
    def may_propose(self) -> bool:
        assert self._recipe_space
        most_open = _MOST_OPEN_RECIPES if len(self._proposals) >= _RANDOM_RECIPES else _RANDOM_RECIPES
        return len(self._proposals) < self._recipe_space.size and bool(
            self._recipe_space.every or len(self._open) < most_open
        )

    def propose(self, is_allowed: Callable[[list[Recipe]], object]) -> Proposal | None:
        """Opens a trial for the first look at a new recipe, if one can be found."""
        assert self._recipe_space
        tried = [proposal.params for proposal in self._proposals]
        untried = [params for params in self._recipe_space.every or [] if params not in tried]
        for attempt in range(len(untried) if self._recipe_space.every else _TRIES_FOR_A_NEW_RECIPE):
            # A sampler with a fixed seed would repeat itself after a restart. TPE repeats itself among few choices.
            seed = (self._space.seed + 1009 * len(self._study.get_trials(deepcopy=False))) % 2**32
            tpe = optuna.samplers.TPESampler(n_startup_trials=_RANDOM_RECIPES, seed=seed)
            self._study.sampler = optuna.samplers.RandomSampler(seed) if attempt else tpe
            turns = len(self._proposals[0].recipes) if self._proposals else None
            trial, proposal = self._ask(untried[attempt] if untried else {}, self._grid.n_classes, turns)
            assert proposal
            if is_allowed(proposal.recipes) and all(proposal.rotation != one.rotation for one in self._proposals):
                self._keep_open(first_look(proposal.rotation, self._grid.n_classes), trial)
                return proposal
            self._study.tell(trial, state=TrialState.FAIL)
        return None

    def open(self, ensemble: Ensemble) -> None:
        """A trial for a point that the strategy chose or the bank already had, unless the study has it too."""
        pool = ensemble.pool
        if ensemble in self._open or {(pool.n, ensemble.size, name) for name in (None, pool.label)} & self._told:
            return
        params = {proposal.rotation: proposal.params for proposal in self._proposals}
        trial, _ = self._ask(params.get(pool.recipes, params.get(pool.recipes[:1], {})), pool.n, ensemble.size)
        self._keep_open(ensemble, trial)

    def tell(self, candidates: Mapping[Pool, Sequence[Candidate]], first_failure: Callable[[Pool], int]) -> None:
        """Finishes the open trials that the pools' candidates, one for each L, now reach."""
        for ensemble, trial in list(self._open.items()):
            if found := candidates.get(ensemble.pool, [])[ensemble.size - 1 : ensemble.size]:
                for name in _NOTED:
                    trial.set_user_attr(name, getattr(found[0], name))
                self._study.tell(trial, getattr(found[0], self._space.score))
            elif first_failure(ensemble.pool) < ensemble.size:
                self._study.tell(trial, state=TrialState.PRUNED)  # TPE learns from these, and not from failed ones
            else:
                continue
            self._told.add((ensemble.pool.n, ensemble.size, ensemble.pool.label))
            del self._open[ensemble]

    def close(self) -> None:
        while self._open:
            self._study.tell(self._open.popitem()[1], state=TrialState.FAIL)

    def _ask(self, params: Params, n: int, learners: int | None) -> tuple[optuna.Trial, Proposal | None]:
        """The sampler fills in what `params` lacks."""
        self._study.enqueue_trial(params | {"n": n, "learners": learners or 1})
        trial, proposal = self._study.ask(), None

        def choose(name: str, dimension: Dimension) -> Any:
            if isinstance(dimension, list):
                return trial.suggest_categorical(name, dimension)
            if isinstance(dimension, WholeInterval):
                return trial.suggest_int(name, dimension.low, dimension.high, log=dimension.log)
            return trial.suggest_float(name, dimension.low, dimension.high, log=dimension.log)

        ns = list(self._grid.sizes)
        if self._recipe_space:
            recipes = self._recipe_space.draw(choose)
            proposal, ns = Proposal(params=trial.params, recipes=recipes), sorted({*ns, self._grid.n_classes})
        trial.suggest_categorical("n", ns)
        trial.suggest_int("learners", 1, max(self._grid.most_learners, learners or 1))
        return trial, proposal

    def _keep_open(self, ensemble: Ensemble, trial: optuna.Trial) -> None:
        trial.set_user_attr("recipes", ensemble.pool.label)
        self._open[ensemble] = trial


def _repair(journal: Path) -> None:
    """A killed driver or a full disk can leave Optuna's lock, and half a line."""
    Path(f"{journal}.lock").unlink(missing_ok=True)
    content = journal.read_bytes() if journal.exists() else b""
    whole = 0
    for line in content.splitlines(keepends=True):
        try:
            json.loads(line)
        except ValueError:
            break
        whole += len(line) if line.endswith(b"\n") else 0
    if whole < len(content):
        write_whole(journal, content[:whole])
