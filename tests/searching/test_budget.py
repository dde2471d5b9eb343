"""What small and large budgets are spent on."""

import dataclasses
import re
from pathlib import Path
from types import SimpleNamespace

import pytest
from optuna.trial import TrialState

from ecoc_tune import InputError
from ecoc_tune.runs.bank import Bank
from ecoc_tune.searching.pace import Pace
from tests.support import QUICK, blobs, quick_space, studies, table

ROWS = table().assign(colour=["red", "blue"] * 120)
DEFAULTS = {"data": {"label": "kind"}, "training": {"epochs": 2}}


def codes_tried(run):
    return set(run.candidates.n) - {6}


def test_a_small_budget_pays_for_the_refit_then_a_code_and_only_then_folds(search_here):
    space = DEFAULTS | {"space": {"n": [3, 6], "learners": [3]}}
    refit_only = search_here(space | {"budget": {"trainings": 6}}, data=ROWS)
    assert refit_only.trainings == 6
    assert refit_only.best.refit
    assert not codes_tried(refit_only)
    assert "No code was tried" in refit_only.verdict.sentence
    assert "budget" in str(refit_only)

    with_a_code = search_here(space | {"budget": {"trainings": 12}}, data=ROWS, out="twelve")
    assert with_a_code.best.refit
    assert codes_tried(with_a_code) == {3}
    assert with_a_code._results.folds == 1


@pytest.mark.parametrize("keys", [{"mix": False}, {"data": {"label": "kind", "folds": 1}}])
def test_a_short_time_is_spent_in_the_same_order(search_here, monkeypatch, keys):
    class Clock:
        """Each learner takes a minute of it."""

        now = 0.0

        @classmethod
        def monotonic(cls):
            return cls.now

    def slowly(worker, pack):
        Clock.now += 60 * len(pack)
        return [dataclasses.replace(trained, seconds=60.0) for trained in worker.train(pack)]

    monkeypatch.setattr("ecoc_tune.searching.budget.time", Clock)
    run = search_here(DEFAULTS | keys | {"budget": {"time": "30m"}}, data=ROWS, train=slowly)
    assert run.best.refit
    assert codes_tried(run)
    assert run._results.folds == 1
    assert Clock.now <= 1.25 * 30 * 60


@pytest.mark.slow
def test_a_large_budget_buys_recipes_round_the_presets_and_more_learners(search_here):
    space = {"data": {"label": "kind", "folds": 1}, "training": {"epochs": 1}, "space": {"n": [3, 6]}}
    usual = search_here(space, data=ROWS)
    larger = search_here(space | {"budget": {"trainings": 2 * usual.trainings + 60}}, data=ROWS, out="larger")
    assert len(larger._results.recipes) > len(usual._results.recipes) + 5
    assert larger.candidates.learners.max() > usual.candidates.learners.max()
    assert larger.trainings <= 2 * usual.trainings + 60


def test_a_limit_that_only_the_smallest_recipe_meets_is_met(search_here):
    training = QUICK | {"options": {"hidden": [{"low": 8, "high": 2048}]}}
    space = quick_space(training=training, space={"n": [3, 6], "learners": [3]})
    with pytest.raises(InputError) as refusal:
        search_here(space | {"limit": {"bytes": 100}}, data=blobs())
    advised = re.search(r"limit.bytes (\w+)", str(refusal.value))[1]
    run = search_here(space | {"limit": {"bytes": advised}}, data=blobs())
    assert run.best.recipe["options"]["hidden"][0] < 16
    assert studies()[0].get_trials(states=(TrialState.PRUNED,))


def test_time_left_counts_what_the_driver_takes_too(monkeypatch):
    def forecast(arrival_times):
        monkeypatch.setattr("ecoc_tune.searching.pace.time", SimpleNamespace(monotonic=iter(arrival_times).__next__))
        pace = Pace(Bank(Path("bank")))
        for _ in arrival_times:
            pace.record("recipe", seconds=1.0)
        return pace.forecast(5, None)

    assert forecast([0.0, 10.0, 20.0]) == 50
    assert forecast([0.0, 0.0, 0.0]) == pytest.approx(5, rel=0.2)
