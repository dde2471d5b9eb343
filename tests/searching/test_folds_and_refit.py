import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ecoc_tune import InputError, load_model
from ecoc_tune.ensemble.pools import Ensemble, Failed, Pool
from ecoc_tune.searching.picking import largest_unless_equal
from ecoc_tune.space.keys import Data
from tests.support import QUICK, banked, blobs, load_dataset, quick_space, table

DATA = {"train": blobs(), "test": blobs(rows=15, seed=1)}
POINT = {"n": [3], "learners": [4]}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("group", [None, "owner"])
def test_each_row_is_held_out_once_and_groups_stay_together(seed, group):
    frame = table().assign(owner=np.random.default_rng(seed).integers(30, size=240))
    frame.loc[0, ["kind", "owner"]] = "lone", 99
    splits = load_dataset(Data(label="kind", group=group, split_seed=seed), frame).splits
    assert sorted([*splits.train, *splits.validation, *splits.test]) == list(range(240))
    assert splits.train.tolist() == [0]
    for fold in splits.folds:
        training, held_out = splits.training(fold), splits.held_out(fold)
        assert sorted([*training, *held_out]) == sorted(splits.training(None))
        assert 20 < len(held_out) < 60
        assert not group or set(frame.owner[training]).isdisjoint(frame.owner[held_out])


def test_folds_follow_the_size_of_the_data_unless_validation_is_set():
    def folds(rows, **keys):
        return len(load_dataset(Data(**keys), blobs(rows=rows)).splits.folds)

    assert [folds(40), folds(800), folds(2000), folds(40, validation=0.2), folds(2000, folds=4)] == [5, 3, 1, 1, 4]
    with pytest.raises(InputError, match="for 20 folds"):
        folds(3, folds=20)


def test_held_out_rows_are_never_trained_on(search_here):
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(150, 30)).astype(np.float32), np.arange(150) % 3
    training = {"options": {"hidden": [64]}, "epochs": 40}
    run = search_here({"training": training, "data": {"test": 0}, "space": {"n": [3], "learners": [2]}}, data=noise)
    assert run.best.accuracy < 0.5
    assert run.trainings == 2 * 5 + 2
    assert (run.model().predict(noise[0]) == noise[1]).all()  # the refit has seen every row
    assert run.verdict is None
    assert run.best.test_accuracy is None
    assert "no verdict" in str(run)
    assert run.report().exists()


@pytest.mark.slow
def test_the_refit_is_what_is_tested_and_exported(search_here):
    space = quick_space(
        space={"n": [2, 3], "learners": [4]}, data={"folds": 3}, refit=True, compare=["boosting", "linear"]
    )
    run, (x, y) = search_here(space, data=DATA), DATA["test"]
    assert run.best.refit
    assert all(row.refit for row in run.comparisons)
    assert run.trainings == 3 * 12 + 8 + 4 * 4
    probabilities = load_model(run.export("out", test_scores=True)).predict_proba(x)
    assert -np.log(probabilities[np.arange(90), y]).mean() == pytest.approx(run.best.test_log_loss, abs=1e-5)
    for row in pd.read_csv("out/candidates.csv").itertuples():
        assert row.refit == (row.n == run.best.n)
        assert (run.model(n=row.n).predict(x) == y).mean() == pytest.approx(row.test_accuracy)
    assert search_here("out/best.yaml", data=DATA, out="again").best.test_log_loss == pytest.approx(
        run.best.test_log_loss, abs=0.01
    )
    with pytest.raises(InputError, match=r"data\.folds \(3 before, 2 now\)"):
        search_here(space | {"data": {"folds": 2}}, data=DATA)


def test_a_refit_resumes_and_can_be_asked_for_later(search_here):
    first = search_here(quick_space(space=POINT), data=DATA)

    def until_the_baseline(worker, pack):
        if len(banked("run")) > 8:
            raise KeyboardInterrupt
        return worker.train(pack)

    with pytest.raises(KeyboardInterrupt):
        search_here(quick_space(space=POINT, refit=True), data=DATA, train=until_the_baseline)
    before, run = banked("run"), search_here(quick_space(space=POINT, refit=True), data=DATA)
    assert (len(before), run.trainings) == (12, 16)
    assert before.items() < banked("run").items()
    assert run.best.accuracy == first.best.accuracy
    assert run.best.test_log_loss != first.best.test_log_loss


@pytest.mark.parametrize("trainings", [4, 9, 20, 33, 70, 400])
@pytest.mark.slow
def test_a_users_budget_holds_the_recipes_the_folds_and_the_refit(search_here, trainings):
    space = {
        "training": {"epochs": 1},
        "space": {"learners": {"low": 4, "high": 8}},
        "budget": {"trainings": trainings},
    }
    run = search_here(space, data=DATA)
    assert run.trainings <= trainings
    assert run.best.refit != ("not trained again" in str(run))
    assert trainings < 33 or (run.best.refit and run.candidates.n.nunique() >= 3)
    assert all(f"{n}" in str(run).split("Never tried")[1] for n in run._results.untried_n)
    assert search_here(space, data=DATA).best == run.best


def test_a_failed_refit_leaves_the_first_fold(search_here):
    def failing_refit(worker, pack):
        return [Failed("it diverged", True)] * len(pack) if pack[0].learner.fold is None else worker.train(pack)

    run = search_here(quick_space(space=POINT, refit=True), data=DATA, train=failing_refit)
    assert not run.best.refit
    assert "one of its learners failed" in str(run)
    assert run.verdict


def test_a_run_of_format_1_is_refitted_only_on_request(search_here):
    stored = Path(__file__).parents[1] / "upgrades" / "format_1"
    shutil.copytree(stored / "run", "run")
    space = {
        "data": {"label": "kind"},
        "training": {"options": {"hidden": [6]}, "epochs": 12},
        "space": {"n": 2, "learners": 3},
    }
    rows = pd.read_csv(stored / "rows.csv")
    assert [search_here(space | keys, data=rows).trainings for keys in ({}, {}, {"refit": True})] == [6, 6, 12]


def test_learners_are_given_up_only_where_the_rows_show_no_loss():
    rng, code, plain = np.random.default_rng(0), Pool("ecoc", 3), Pool("plain", 9)
    candidates = [Ensemble(code, size) for size in range(4, 17)] + [Ensemble(plain, 4)]
    hard = (rng.random(400) < 0.1).astype(float)

    def by_luck(one):  # every candidate has a few rows of its own wrong
        return hard + (rng.random(400) < 0.02)

    assert np.mean([largest_unless_equal(candidates, by_luck).size == 16 for _ in range(200)]) > 0.85
    assert largest_unless_equal(candidates, lambda one: np.tile(hard, 10) + 0.05 * (one.size < 9)).size == 9
    assert largest_unless_equal(candidates, lambda one: hard * (one.pool == code)) == Ensemble(plain, 4)


def test_a_handful_of_mistakes_cannot_show_that_nothing_is_lost():
    rng, hard = np.random.default_rng(0), np.arange(1000) < 2
    candidates = [Ensemble(Pool("plain", 9), 8), *(Ensemble(Pool("ecoc", n), 4) for n in (3, 5, 7))]

    def half_as_many_more_mistakes_if_small(one):
        return hard * rng.uniform(1.9, 2.1) + 2 * (rng.random(1000) < 0.001 * (one.size < 8))

    assert (
        np.mean([largest_unless_equal(candidates, half_as_many_more_mistakes_if_small).size == 8 for _ in range(200)])
        >= 0.95
    )


@pytest.mark.parametrize("score", ["balanced_accuracy", "macro_f1"])
def test_biases_lift_rare_classes_with_no_new_search(search_here, score):
    def skewed(seed, rows):
        x, y = blobs(rows=rows, noise=1.6, seed=seed)
        kept = np.random.default_rng(seed).random(len(y)) < np.where(y < 2, 1, 0.05)
        return x[kept], y[kept]

    data, space = (
        {"train": skewed(0, 500), "test": skewed(1, 2000)},
        quick_space(space={"n": [6], "learners": [3]}, data={"folds": 3}),
    )
    plain, before = search_here(space, data=data), banked("run")
    run = search_here(space | {"score": score}, data=data)
    assert banked("run") == before
    assert run.best[f"test_{score}"] > plain.best[f"test_{score}"] + 0.03
    assert (run.model().predict(data["test"][0]) == data["test"][1]).mean() == run.best.test_accuracy
    single = run.comparisons[1]
    assert single.difference == pytest.approx(run.best[f"test_{score}"] - single[f"test_{score}"])


def test_the_verdict_names_a_baseline_that_wins_and_export_repeats_it(search_here, run_command, caplog):
    space = quick_space(training=QUICK | {"lr": 1e-5}, space=POINT, compare=["linear", "bagging"], score="log_loss")
    run = search_here(space, data=DATA)
    assert run.verdict.ship == "linear"
    assert run.verdict.sentence.startswith("Ship the linear model, not the pick")
    assert "test log-loss" in run.verdict.sentence
    assert "bagging" in run.verdict.sentence
    assert run.comparisons[2].difference == pytest.approx(run.comparisons[2].test_log_loss - run.best.test_log_loss)
    assert run_command("export", "run", "--out", "out")[0] == 0
    assert run.verdict.sentence in caplog.text


def test_folds_of_unequal_sizes_train_in_one_pack_as_they_would_alone(search_here):
    x, y = blobs(3, rows=60)
    groups = np.where(np.arange(len(y)) < 100, 0, np.arange(len(y)))  # the first is larger than a fold's share
    frame = pd.DataFrame(x, columns=list("abcde")).assign(kind=y, site=groups)
    data = {"label": "kind", "group": "site", "folds": 3, "test": 0}
    losses = []
    for pack in (1, 6):
        space = quick_space(data=data, space={"n": [3], "learners": [2]}, resources={"pack": pack}, score="log_loss")
        run = search_here(space, data=frame, out=f"pack-{pack}")
        losses.append(run.best.log_loss)
    splits = run._snapshot.folder.splits()
    assert np.ptp([len(splits.held_out(fold)) for fold in splits.folds]) > QUICK["batch_size"]
    assert losses[0] == pytest.approx(losses[1], rel=0.01)
