"""Optuna's study of a run. It is derived from the bank, and can be rebuilt from it."""

import hashlib
import json
import logging
from collections.abc import Sequence
from pathlib import Path

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock, JournalStorage
from optuna.trial import TrialState

from ecoc_tune.planning.grid import Grid
from ecoc_tune.settings import log_level
from ecoc_tune.spec.schema import SearchSpace
from ecoc_tune.storage.files import write_whole
from ecoc_tune.storage.results import Candidate

_NOTED = ("diversity", "base_accuracy")


class SearchStudy:
    """One study for each space, combiner and score, all in the run's journal."""

    def __init__(self, journal: Path, space: SearchSpace, grid: Grid) -> None:
        self._score = space.score
        self._distributions: dict[str, BaseDistribution] = {
            "n": CategoricalDistribution(list(grid.sizes)),
            "learners": IntDistribution(1, grid.most_learners),
        }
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
        self._open: dict[tuple[int, int], optuna.Trial] = {}
        self._told = set()
        for trial in self._study.get_trials(deepcopy=False):
            if trial.state == TrialState.COMPLETE:
                self._told.add((trial.params["n"], trial.params["learners"]))
            elif trial.state == TrialState.RUNNING:  # its driver was killed; what it banked is seeded again
                self._study.tell(trial.number, state=TrialState.FAIL)

    def open(self, n: int, learners: int) -> None:
        self._study.enqueue_trial({"n": n, "learners": learners})
        self._open[n, learners] = self._study.ask(self._distributions)

    def tell_scored(self, candidates: Sequence[Candidate]) -> None:
        """Finishes the open points that a pool's candidates, one for each L, now reach."""
        for n, learners in [(n, size) for n, size in self._open if size <= len(candidates) and n == candidates[0].n]:
            trial, found = self._open.pop((n, learners)), candidates[learners - 1]
            for name in _NOTED:
                trial.set_user_attr(name, getattr(found, name))
            self._study.tell(trial, getattr(found, self._score))

    def seed(self, candidates: Sequence[Candidate]) -> None:
        """Adds the last of the candidates that the bank already had, unless the study has it too."""
        if candidates and (candidates[-1].n, len(candidates)) not in self._told:
            self.open(candidates[-1].n, len(candidates))
            self.tell_scored(candidates)

    def fail_open_points(self) -> None:
        while self._open:
            self._study.tell(self._open.popitem()[1], state=TrialState.FAIL)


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
