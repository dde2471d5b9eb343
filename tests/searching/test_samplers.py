"""What holds under every sampler."""

import shutil
from collections import Counter
from pathlib import Path

import optuna
import pytest
from optuna.trial import TrialState

from ecoc_tune import InputError
from tests.support import QUICK, blobs, quick_space, studies

DATA = {"train": blobs(rows=20), "test": blobs(rows=5, seed=1)}
POINTS = {"n": [2, 3, 4, 6], "learners": {"low": 3, "high": 8}}
TINY = QUICK | {"epochs": 1}


class Repeating(optuna.samplers.RandomSampler):
    def sample_independent(self, study, trial, param_name, param_distribution):
        return {"n": 3, "learners": 4}[param_name]


SAMPLERS = {
    **dict.fromkeys(["forecast", "grid", "tpe", "random", "nsga2"], lambda: None),
    "user's grid": lambda: optuna.samplers.GridSampler({"n": [2, 4], "learners": [4, 8]}, seed=0),
    "user's brute force": lambda: optuna.samplers.BruteForceSampler(seed=0),
    "user's NSGA-II": lambda: optuna.samplers.NSGAIISampler(population_size=3, seed=0),
    "repeating": Repeating,
}


def space_for(name, trainings):
    strategy = {"strategy": name} if SAMPLERS[name]() is None else {}
    return quick_space(training=TINY, space=POINTS, budget={"trainings": trainings}, **strategy)


class Counting:
    """Trains as usual, and is interrupted once it has trained `stop_after` learners."""

    def __init__(self, stop_after=None):
        self.trained = Counter()
        self.stop_after = stop_after

    def __call__(self, worker, pack):
        if self.stop_after is not None and self.trained.total() >= self.stop_after:
            self.stop_after = None
            raise KeyboardInterrupt
        self.trained.update(task.learner for task in pack)
        return worker.train(pack)


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
@pytest.mark.parametrize("name", SAMPLERS)
@pytest.mark.slow
def test_a_learner_is_trained_once_the_budget_holds_and_a_resume_works(search_here, name):
    train = Counting(stop_after=3)
    with pytest.raises(KeyboardInterrupt):
        search_here(space_for(name, 20), data=DATA, train=train, sampler=SAMPLERS[name]())
    run = search_here(space_for(name, 20), data=DATA, train=train, sampler=SAMPLERS[name]())
    assert run.trainings == train.trained.total() <= 20
    assert run.baseline.learners == run.best.learners

    (study,) = studies()
    assert len(study.directions) == (2 if "nsga" in name.lower() else 1)
    assert not study.get_trials(states=(TrialState.RUNNING, TrialState.WAITING))
    for trial in study.get_trials(states=(TrialState.COMPLETE,)):
        assert trial.params.keys() == {"n", "learners"}
        assert len(trial.user_attrs["accuracy_curve"]) == trial.params["learners"]
        assert trial.user_attrs["accuracy_curve"][-1] == trial.values[0]
        assert "diversity" in trial.user_attrs

    larger = search_here(space_for(name, 32), data=DATA, train=train, sampler=SAMPLERS[name]())
    assert run.trainings <= larger.trainings <= 32
    assert set(train.trained.values()) == {1}


def test_what_is_trained_is_what_the_sampler_asks_for(search_here):
    run = search_here(space_for("repeating", 30), data=DATA, sampler=Repeating())
    assert run.trainings == 8  # the point, and its plain ensemble
    assert "no new point" in str(run)


def test_the_default_sampler_proposes_its_points_and_only_baselines_are_enqueued(search_here):
    search_here(space_for("forecast", 20), data=DATA)
    enqueued = {trial.params["n"] for trial in studies()[0].trials if "fixed_params" in trial.system_attrs}
    proposed = {trial.params["n"] for trial in studies()[0].trials if "fixed_params" not in trial.system_attrs}
    assert enqueued <= {6}
    assert proposed - {6}


def test_anything_else_is_refused_as_a_sampler(search_here):
    with pytest.raises(InputError, match="should be an Optuna sampler"):
        search_here(quick_space(), data=DATA, sampler="tpe")


@pytest.mark.slow
def test_a_resume_from_any_prefix_of_the_journal_gives_the_same_result(search_here):
    space = quick_space(training=TINY | {"lr": {"choices": [0.001, 0.03]}}, space={"n": [3], "learners": [3]})
    journals = []

    def keeping_copies(worker, pack):
        journals.append(len(Path("run/optuna.journal").read_bytes().splitlines()))
        shutil.copytree("run", f"before-{len(journals)}")
        return worker.train(pack)

    whole = search_here(space, data=DATA, train=keeping_copies)
    lines = Path("run/optuna.journal").read_bytes().splitlines(keepends=True)
    for length in range(len(lines)):
        copy = 1 + max([0, *(index for index, written in enumerate(journals) if written <= length)])
        folder = shutil.copytree(f"before-{copy}", f"resumed-{length}")
        Path(folder, "optuna.journal").write_bytes(b"".join(lines[:length]))
        resumed = search_here(space, data=DATA, out=folder)
        assert resumed.best.accuracy == whole.best.accuracy, length
        assert resumed.best.recipe == whole.best.recipe, length
        assert resumed.trainings == whole.trainings, length
