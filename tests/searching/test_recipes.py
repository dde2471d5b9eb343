"""Searching recipes."""

import shutil
from pathlib import Path

import numpy as np
import optuna
import pytest

from ecoc_tune import InputError
from ecoc_tune.ensemble.pools import Failed
from ecoc_tune.learners.assignment import TrainedLearner
from ecoc_tune.space.loading import load_space
from ecoc_tune.space.ranges import corners, every_draw
from tests.seeded import seeded_search
from tests.support import QUICK, banked, blobs, quick_space, studies, table

DATA = {"train": blobs(), "test": blobs(rows=15, seed=1)}
RATES = QUICK | {"lr": {"low": 1e-6, "high": 1e-1, "log": True}, "options": {"hidden": {"choices": [[4], [16]]}}}


@pytest.mark.slow
def test_optuna_learns_which_recipes_work(search_here):
    run = search_here(quick_space(training=RATES), data=DATA)
    (study,) = studies()
    looks = [trial for trial in study.trials if trial.params["learners"] == 1 and trial.value is not None]
    rates = np.log10([trial.params["lr"] for trial in looks])
    assert len(set(rates)) == 24
    assert np.median(rates[-12:]) > -2.5
    assert run.best.recipe["lr"] > 3e-3
    assert run.baseline.recipe == run.best.recipe
    assert run.best.recipe.get("epochs", 4) == 4
    importances = optuna.importance.get_param_importances(study)
    assert importances.keys() == {"lr", "options.hidden", "n", "learners"}
    assert max(importances, key=importances.get) == "lr"

    before = banked("run")
    Path("run/optuna.journal").unlink()
    Path("run/results.json").unlink()
    assert search_here(quick_space(training=RATES), data=DATA).best == run.best
    assert banked("run") == before
    assert {trial.params["lr"] for trial in studies()[0].trials} == {trial.params["lr"] for trial in looks}
    search_here(quick_space(training=RATES, score="log_loss"), data=DATA)
    assert banked("run") == before

    again = search_here(run.export("out") / "best.yaml", data=DATA, out="again")
    assert again.best.recipe == run.best.recipe
    assert again.best.accuracy == run.best.accuracy
    with pytest.raises(InputError, match=r"what changed: training\.epochs \(4 before, 5 now\)"):
        search_here(quick_space(training=RATES | {"epochs": 5}), data=DATA)


@pytest.mark.slow
def test_an_interrupted_search_of_recipes_resumes(search_here):
    def until_the_tenth(worker, pack):
        if len(banked("run")) >= 10:
            raise KeyboardInterrupt
        return worker.train(pack)

    with pytest.raises(KeyboardInterrupt):
        search_here(quick_space(training=RATES), data=DATA, train=until_the_tenth)
    before, run = banked("run"), search_here(quick_space(training=RATES), data=DATA)
    assert before.items() < banked("run").items()
    assert run.trainings == len(banked("run"))
    assert len({row.name for row in run._results.recipes if row.score is not None}) == 24


def test_few_choices_are_each_tried_once_and_a_diverging_one_is_passed_over(search_here):
    run = search_here(quick_space(training=QUICK | {"lr": {"choices": [1e6, 1e-6, 0.03]}}), data=DATA)
    assert [(row.params["lr"], row.score is None) for row in run._results.recipes] == [
        (1e6, True),
        (1e-6, False),
        (0.03, False),
    ]
    assert run.best.recipe["lr"] == 0.03
    assert "failed" in str(run)
    assert studies()[0].trials[0].state == optuna.trial.TrialState.PRUNED


@pytest.mark.slow
def test_default_recipes_keep_the_users_keys_and_shrink_to_a_budget(search_here):
    space = {"data": {"label": "kind"}, "training": {"epochs": 3}, "space": {"n": [3, 6], "learners": [3]}}
    rows = table().assign(colour=["red", "blue"] * 120)
    small = search_here(space | {"budget": {"trainings": 6}}, data=rows)
    assert (small.trainings, len(small._results.recipes), small._results.folds) == (6, 1, 1)
    larger = search_here(space | {"budget": {"trainings": 36}}, data=rows)
    assert (larger._results.folds, larger.best.refit) == (1, True)
    tried = [row.recipe for row in larger._results.recipes if row.params.keys() == {"recipe"}]
    assert len(tried) == 3
    assert {keys["epochs"] for keys in tried} == {3}
    assert len({tuple(keys["options"]["hidden"]) for keys in tried}) == 3
    assert search_here(space, data=rows, out="default")._results.folds == 5
    for network, training in (("mlp", {"network": "mlp"}), ("tabular", {"options": {"hidden": [8]}})):
        fixed = search_here(
            space | {"training": training | {"epochs": 1}, "budget": {"trainings": 6}}, data=rows, out=network
        )
        assert fixed.best.recipe["network"] == network
        assert not fixed._results.recipes


def test_heads_on_a_trunk_are_searched_on_features_that_are_computed_once(search_here, capsys):
    pytest.importorskip("timm")
    space, data = seeded_search("trunk")
    run = search_here(space | {"training": {"network": "trunk", "freeze": True, "epochs": 10}}, data=data)
    assert len(run._results.recipes) >= 2
    assert capsys.readouterr().err.count("features of") == 1
    again = search_here(run.export("out") / "best.yaml", data=data, out="again")
    shutil.rmtree("trunk")
    np.testing.assert_allclose(again.model().predict_proba(data[0]), run.model().predict_proba(data[0]), atol=0.02)


def test_recipes_that_err_on_different_rows_are_mixed_on_request(search_here):
    def each_blind_to_half(worker, pack):
        results = []
        for task, trained in zip(pack, worker.train(pack), strict=True):
            for log_p in trained.outputs.values():
                log_p[task.recipe.epochs % 2 :: 2] = -np.log(task.pool.n)
            results.append(TrainedLearner(trained.outputs, trained.weights, trained.seconds))
        return results

    space = quick_space(training=QUICK | {"epochs": {"choices": [20, 21]}}, mix=True, space={"n": "all", "learners": 1})
    run = search_here(space, data=DATA, train=each_blind_to_half)
    assert sorted(member["recipe"]["epochs"] for member in run.best.members) == [20, 21]
    assert run.best.accuracy > max(member["accuracy"] for member in run.best.members) + 0.15
    assert len(load_space(run.export("out") / "best.yaml").members) == 2


def test_a_search_in_which_every_recipe_fails_says_why(search_here):
    with pytest.raises(Exception, match="No ensemble could be completed: it broke"):
        search_here(quick_space(training=RATES), data=DATA, train=lambda worker, pack: [Failed("it broke")] * len(pack))


def test_choices_may_hold_ranges_of_their_own():
    networks = ["mlp", {"network": "tabular", "options": {"frequencies": {"low": 0, "high": 2}}}]
    ranges = load_space({"training": {"network": {"choices": networks}, "epochs": {"choices": (2, 3)}}}).training
    assert len(every_draw(ranges.draw, 8)) == 8
    assert every_draw(ranges.draw, 7) is None
    assert len(corners(ranges.draw)) == 4
    assert [member.options for member in ranges.members() if member.network == "tabular"] == [
        {"frequencies": 0},
        {"frequencies": 2},
    ]


@pytest.mark.parametrize(
    ("training", "message"),
    [
        ({"lr": {"low": 0.1, "high": 0.01}}, r"training\.lr should have low at or below high"),
        ({"lr": {"low": 0, "high": 0.01}}, r"training\.lr should be greater than 0"),
        ({"lr": {"low": 0.1, "hihg": 1}}, r"training\.lr should have numbers as low and high"),
        ({"epochs": {"low": 1.5, "high": 3}}, r"training\.epochs should have whole numbers"),
        ({"epochs": {"choices": []}}, r"training\.epochs\.choices should be a list"),
        ({"optimizer": {"choices": ["sgd", "lion"]}}, r"training\.optimizer should be 'adamw', 'adam', 'sgd' or"),
        ({"epoch": {"choices": [1, 2]}}, "Did you mean 'epochs'"),
        ({"network": {"choices": ["mlp", "lenet"]}}, "takes images"),
        ({"network": "tabular", "options": {"dropout": {"low": 0, "high": 1}}}, "below 1"),
    ],
)
def test_faulty_ranges_are_named_before_any_training(search_here, training, message):
    with pytest.raises(InputError, match=message):
        search_here({"training": training}, data=DATA)
    assert not Path("run").exists()
