"""Optuna's study of a run. It is derived from the bank, and can be rebuilt from it."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import optuna
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock, JournalStorage
from optuna.trial import TrialState

from ecoc_tune.planning.sampler import ForecastSampler
from ecoc_tune.spec.schema import SearchSpace
from ecoc_tune.storage.files import write_whole

_NOTED = ("diversity", "base_accuracy")


class SearchStudy:
    """One study for each space, combiner and score, all in the run's journal."""

    def __init__(self, journal: Path, space: SearchSpace, sampler: ForecastSampler) -> None:
        self._sampler, self._score = sampler, space.score
        _repair(journal)
        # This kind of lock needs no symbolic links, which Windows may not grant.
        storage = JournalStorage(JournalFileBackend(str(journal), JournalFileOpenLock(str(journal))))
        digest = hashlib.sha256(space.space.model_dump_json().encode()).hexdigest()[:8]
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._study = optuna.create_study(
            study_name=f"{space.score}-{space.combiner}-{digest}",
            storage=storage,
            sampler=sampler,
            direction="minimize" if space.score == "log_loss" else "maximize",
            load_if_exists=True,
        )
        optuna.logging.set_verbosity(verbosity)
        self._open: dict[tuple[int, int], optuna.Trial] = {}
        self._told = set()
        for trial in self._study.get_trials(deepcopy=False):
            if trial.state == TrialState.COMPLETE:
                self._told.add((trial.params["n"], trial.params["learners"]))
            elif trial.state == TrialState.RUNNING:  # its driver was killed; what it banked is seeded again
                self._study.tell(trial.number, state=TrialState.FAIL)

    def ask(self) -> None:
        """Opens the sampler's next point."""
        trial = self._study.ask(self._sampler.distributions)
        self._open[trial.params["n"], trial.params["learners"]] = trial

    def tell_scored(self, n: int, figures: Sequence[Mapping[str, float]]) -> None:
        """Finishes the open points of a pool that its `figures`, one for each L, now reach."""
        for point in [point for point in self._open if point[0] == n and point[1] <= len(figures)]:
            trial, found = self._open.pop(point), figures[point[1] - 1]
            for name in _NOTED:
                trial.set_user_attr(name, found[name])
            self._study.tell(trial, found[self._score])

    def seed(self, n: int, learners: int, figures: Mapping[str, float]) -> None:
        """Adds a point that the bank already had, unless the study has it too."""
        if (n, learners) not in self._told:
            trial = optuna.trial.create_trial(
                params={"n": n, "learners": learners},
                distributions=self._sampler.distributions,
                value=figures[self._score],
                user_attrs={name: figures[name] for name in _NOTED},
            )
            self._study.add_trial(trial)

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
