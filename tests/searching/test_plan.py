"""Whole searches, through `search_here`."""

import shutil
from pathlib import Path
from typing import get_args

import numpy as np
import pytest

from ecoc_tune import EcocTuneError, InputError, open_run
from ecoc_tune.ensemble.pools import Ensemble, Failed, Pool
from ecoc_tune.learners.families.mlp import MLPS
from ecoc_tune.learners.tasks import TrainingTask
from ecoc_tune.runs.folder import RunFolder
from ecoc_tune.searching.baselines import boosting_weights
from ecoc_tune.searching.pack_queue import PackQueue
from ecoc_tune.space.keys import Baseline, Combiner
from tests.support import QUICK, banked, blobs, quick_space, scores, studies

DATA = {"train": blobs(), "test": blobs(rows=15, seed=1)}
WIDE = {"n": [2, 3, 4, 5, 6], "learners": {"low": 3, "high": 12}}


def test_four_points_are_scored_once_and_the_search_says_why_it_ended(search_here):
    space = quick_space(budget={"trainings": 100})
    run = search_here(space, data=DATA)
    assert [row[:2] for row in scores(run)] == [[3, 4], [3, 6], [6, 4], [6, 6]]
    assert run.trainings == 12
    assert "every point of the space is scored" in str(run)
    assert (run.baseline.n, run.baseline.learners) == (6, run.best.learners)
    before, trials = banked("run"), studies()[0].trials
    assert len({tuple(trial.params.values()) for trial in trials}) == len(trials) > 0
    accuracy = {(n, size): value for n, size, value, *_ in scores(run)}
    assert all(trial.value == accuracy[trial.params["n"], trial.params["learners"]] for trial in trials)
    assert search_here(space, data=DATA).best == run.best
    assert banked("run") == before


def test_a_larger_budget_or_wider_space_trains_only_what_is_new(search_here):
    first = search_here(quick_space(space=WIDE, budget={"trainings": 20}), data=DATA)
    before = banked("run")
    assert first.trainings == len(before) <= 20
    assert "budget of 20 trainings" in str(first)
    second = search_here(quick_space(space=WIDE, budget={"trainings": 40}), data=DATA)
    assert 20 < second.trainings <= 40
    assert before.items() <= banked("run").items()
    third = search_here(quick_space(space={"n": [3], "learners": [20]}), data=DATA)
    assert (third.best.n, third.best.learners) == (3, 20)
    assert before.items() <= banked("run").items()
    assert len(studies()) == 2


def test_a_time_budget_ends_the_search_with_a_verdict(search_here):
    run = search_here(quick_space(space=WIDE, budget={"time": 0.001}), data=DATA)
    assert "time budget" in str(run)
    assert run.trainings == 3
    assert run.verdict is not None


def test_a_budget_too_small_for_any_point_is_refused(search_here):
    with pytest.raises(InputError, match="at least 16"):
        search_here(quick_space(space={"n": [3], "learners": [8]}, budget={"trainings": 10}), data=DATA)
    assert not Path("run").exists()


@pytest.mark.slow
def test_the_grid_strategy_trains_every_pool_whole(search_here):
    run = search_here(quick_space(space=WIDE | {"code": "random"}, strategy="grid"), data=DATA)
    assert run.trainings == 60
    assert run.candidates.groupby("n").learners.max().tolist() == [12] * 5
    assert run.candidates.min_row_distance.min() >= 1


@pytest.mark.slow
def test_other_combiners_and_scores_train_nothing(search_here):
    search_here(quick_space(space=WIDE), data=DATA)
    before, seen = banked("run"), set()
    choices = [{"combiner": name} for name in get_args(Combiner)]
    choices += [{"score": "macro_f1"}, {"score": "log_loss"}, {"tolerance": 0.9, "diversity": "disagreement"}]
    for choice in choices:
        run = search_here(quick_space(space=WIDE, **choice), data=DATA)
        predicted = run.model().predict(DATA["test"][0])
        assert banked("run") == before
        assert (predicted == DATA["test"][1]).mean() == run.best.test_accuracy
        assert run.best.test_coverage == np.mean([label is not None for label in predicted])
        assert run.best.diversity == run.best[choice.get("diversity", "q_statistic")]
        seen.add(tuple(run.candidates.accuracy))
    assert run.best.learners == 3
    assert len(seen) >= 5


def test_test_rows_choose_nothing(search_here):
    x, y = DATA["test"]
    runs = [
        search_here(quick_space(space=WIDE, combiner="stacking"), data=DATA | {"test": test}, out=out)
        for out, test in (("a", (x, y)), ("b", (x * 3, y[::-1])))
    ]
    assert scores(runs[0]) == scores(runs[1])
    assert runs[0].best.test_accuracy > runs[1].best.test_accuracy
    assert (runs[0].best.n, runs[0].best.learners) == (runs[1].best.n, runs[1].best.learners)


@pytest.mark.slow
def test_baselines_are_banked_outside_the_budget(search_here):
    space = quick_space(space={"n": [3], "learners": [4]}, budget={"trainings": 8}, compare=list(get_args(Baseline)))
    run = search_here(space, data=DATA)
    assert [row.name for row in run.comparisons] == ["plain_ensemble", "single_network", *get_args(Baseline)]
    assert [row.learners for row in run.comparisons] == [4, 1, 4, 4, 4, 1, 1, 1]
    assert run.trainings == 20
    for row in run.comparisons:
        assert row.difference == pytest.approx(run.best.test_accuracy - row.test_accuracy)
        assert row.low < row.difference < row.high
        assert row.test_accuracy > 0.3
    before = banked("run")
    assert search_here(space, data=DATA).comparisons == run.comparisons
    assert banked("run") == before

    folder = RunFolder(Path("run"))
    bank, splits, pool = (
        folder.bank(run._snapshot.manifest),
        folder.splits(),
        Pool("boosting", 6, recipes=run._snapshot.manifest.rotation),
    )
    wrong = bank.array(pool.learner(0), "train") != splits.labels[splits.train]
    says, emphasis = boosting_weights(bank, Ensemble(pool, 1), 0, splits)
    assert says[0] == pytest.approx(np.log((1 - wrong.mean()) / wrong.mean()) + np.log(5))
    assert emphasis[wrong].sum() == pytest.approx(5 / 6)  # SAMME leaves the last learner at chance


@pytest.mark.parametrize("seed", range(3))
def test_a_comparison_changes_no_candidate(search_here, seed):
    space = quick_space(space=WIDE, budget={"trainings": 24}, seed=seed)
    alone = search_here(space, data=DATA, out="alone")
    for _ in range(2):
        compared = search_here(space | {"compare": ["binary_ecoc"]}, data=DATA)
        assert scores(compared) == scores(alone)
        assert compared.best.test_log_loss == alone.best.test_log_loss
    assert compared.comparisons[-1].name == "binary_ecoc"


def test_impossible_points_are_left_out_with_a_note(search_here, capsys):
    run = search_here(quick_space(space={"n": [2, 3, 9], "learners": [2, 3]}), data=DATA)
    assert [row[:2] for row in scores(run)] == [[2, 3], [3, 2], [3, 3]]
    notes = capsys.readouterr().err
    assert "Left out N above 6" in notes
    assert "N=2 with L below 3" in notes
    with pytest.raises(InputError, match="no point left"):
        search_here(quick_space(space={"n": [2], "learners": [2]}), data=DATA, out="other")


def test_two_classes_give_a_plain_ensemble(search_here, capsys):
    run = search_here({"training": QUICK, "space": {"learners": [3]}, "compare": ["binary_ecoc"]}, data=blobs(2))
    assert "nothing to merge" in capsys.readouterr().err
    assert "The pick is the plain ensemble" in run.verdict.sentence
    assert str(run).count("the same") == 2  # neither baseline gets an interval against itself


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"training": QUICK | {"epochs": 5}}, r"training\.epochs \(4 before, 5 now\)"),
        ({"training": {key: QUICK[key] for key in QUICK if key != "options"}}, r"training\.options"),
        ({"seed": 1}, "seed"),
        ({"data": {"validation": 0.3}}, r"data\.validation \(not set before, 0\.3 now\)"),
        ({}, "the data in"),
    ],
)
def test_other_data_or_training_is_refused_and_nothing_changes(search_here, finished_run, change, named):
    shutil.copytree(finished_run.path, "run")
    files = {file: file.read_bytes() for file in Path("run").rglob("[!.]*.*")}
    with pytest.raises(InputError, match=named):
        search_here(quick_space(**change), data=DATA if change else DATA | {"train": blobs(seed=5)})
    assert {file: file.read_bytes() for file in Path("run").rglob("[!.]*.*")} == files


def test_a_later_default_does_not_change_a_run(search_here, finished_run, monkeypatch):
    shutil.copytree(finished_run.path, "run")
    space = quick_space(space={"n": [3], "learners": [8]})
    undisturbed = search_here(space, data=DATA, out="undisturbed")
    monkeypatch.setitem(MLPS["mlp"], "lr", 1e-5)
    monkeypatch.setattr("ecoc_tune.inputs.splits.DEFAULT_FRACTIONS", {"test": 0.5, "validation": 0.5})
    assert search_here(space, data=DATA).best.accuracy == undisturbed.best.accuracy


def test_when_all_learners_diverge_the_search_fails_with_the_cause(search_here):
    with pytest.raises(EcocTuneError, match="diverged") as raised:
        search_here(quick_space(training=QUICK | {"lr": 1e6}), data=DATA)
    assert not isinstance(raised.value, InputError)
    assert open_run("run").state == "failed"
    assert not banked("run")
    assert search_here(quick_space(), data=DATA).state == "finished"


@pytest.mark.parametrize("n", [3, 6])
def test_no_ensemble_is_scored_across_a_failed_learner(search_here, n):
    def with_one_failure(worker, pack):
        results = zip(pack, worker.train(pack), strict=True)
        return [
            Failed("it diverged", True) if (o.pool.n, o.learner.index) == (n, 4) else result for o, result in results
        ]

    search_here(quick_space(tolerance=0), data=DATA, train=with_one_failure)
    Path("run/results.json").unlink()  # the bank alone remembers the failure
    run = search_here(quick_space(tolerance=0), data=DATA)
    assert [n, 6] not in [row[:2] for row in scores(run)]
    assert run.baseline.learners == run.best.learners
    assert "1 learner failed because" in str(run)


def test_weights_can_be_kept_for_the_best_alone(search_here):
    space = quick_space(space=WIDE, strategy="grid")
    whole, lean = (search_here(space, data=DATA, out="whole"), search_here(space | {"keep_weights": "best"}, data=DATA))
    assert scores(lean) == scores(whole)
    assert lean.best.test_accuracy == whole.best.test_accuracy
    assert len(list(Path("run").glob("bank/*/*.weights.*"))) <= 2 * lean.best.learners
    assert (lean.model().predict(DATA["test"][0]) == DATA["test"][1]).mean() == lean.best.test_accuracy
    other = 2 if lean.best.n != 2 else 3
    with pytest.raises(InputError, match="were not kept"):
        lean.model(n=other)
    pinned = search_here(quick_space(space={"n": [other], "learners": [5]}), data=DATA)
    assert pinned.trainings == lean.trainings + 5
    assert len(pinned.model().predict(DATA["test"][0])) == 90


def test_packs_are_fixed_by_index_and_shrink_when_memory_runs_out():
    queue, pool = PackQueue(4), Pool("ecoc", 3, recipes=("a",))
    queue.add([TrainingTask(pool, pool.learner(index), None, np.zeros(3), 0) for index in range(2, 12)])
    assert [task.learner.index for task in queue.take()] == [2, 3]
    assert queue.retry(queue.take(), "memory")
    assert [[task.learner.index for task in queue.take()] for _ in range(3)] == [[4, 5], [6, 7], [8, 9]]
    last = queue.take()
    assert queue.retry(last, "error")
    assert not queue.retry(queue.take(), "error")


def test_a_space_of_one_network_ends(search_here):
    assert search_here(quick_space(space={"n": 6, "learners": 1}), data=DATA).trainings == 1
