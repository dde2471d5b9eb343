"""`retrain`, `n: all`, `data.relabel` and `data.weight`."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import ecoc_tune
from ecoc_tune import InputError
from ecoc_tune.space.keys import Data
from ecoc_tune.space.loading import load_space
from tests.support import QUICK, ROOT, blobs, load_dataset, quick_space, table

TRAINING = QUICK | {"epochs": 15}
OLD = table(4, 60).assign(note="x")
NEW = pd.concat([OLD, table(6, 60, seed=1).assign(note="x")], ignore_index=True)


@pytest.fixture
def previous(search_here, without_ray):
    OLD.to_csv("old.csv", index=False)
    data = {"source": "old.csv", "label": "kind", "drop": ["note"]}
    return search_here(quick_space(data=data, training=TRAINING, space={"n": "all", "learners": [2]}, refit=None))


def files(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


def test_new_and_merged_classes_are_named_and_the_models_compared_on_unseen_rows(previous, run_command):
    before = files("run")
    NEW.assign(colour="red").to_csv("new.csv", index=False)
    status, out, _ = run_command(
        "retrain", "run", "new.csv", "--out", "new", "--set", "data.relabel={class 1: class 0}"
    )
    assert status == 0
    assert out.startswith("Replace the previous model.")
    assert files("run") == before
    assert all(words in out for words in ("'class 4', 'class 5'", "'class 1 to class 0'", "New columns: 'colour'"))

    run = ecoc_tune.open_run("new")
    assert (run.best.n, run.best.learners, run.best.recipe, run.trainings) == (5, 2, previous.best.recipe, 4)
    assert "note" not in run.columns
    assert "Against the previous model" in run.report().read_text(encoding="utf-8")
    compared = json.loads(run_command("show", "new", "--json")[1])["comparisons"][-1]
    rows = np.setdiff1d(run._snapshot.folder.splits().test, previous._snapshot.folder.splits().training(None))
    truth = NEW.kind[rows].replace("class 1", "class 0")
    theirs = (
        pd.Series(previous.model().predict(NEW.iloc[rows])).replace("class 1", "class 0") == truth.to_numpy()
    ).mean()
    ours = (run.model().predict(NEW.iloc[rows].assign(colour="red")) == truth).mean()
    assert (compared["name"], compared["rows"]) == ("previous_model", len(rows))
    assert (compared["test_accuracy"], compared["difference"]) == pytest.approx((theirs, ours - theirs))

    run.export("out")
    assert json.loads(run_command("evaluate", "out", "new.csv", "--json")[1])["unseen_classes"] == []


def test_a_worse_model_is_not_recommended(previous):
    rows = pd.concat([OLD, table(4, 60, seed=1).assign(note="x")])
    run = ecoc_tune.retrain(previous, rows, out="new", settings={"training.lr": 1e-6})
    assert run.retraining.replace is False
    assert run.retraining.sentence.startswith("Keep the previous model.")


def test_it_says_when_there_can_be_no_comparison(previous):
    same_rows = ecoc_tune.retrain(previous, {"train": OLD, "test": OLD[:60]}, out="same")
    assert "too few test rows are new to both" in str(same_rows)
    assert len(same_rows.comparisons) == 2
    narrower = ecoc_tune.retrain(previous, NEW.drop(columns="a"), out="narrower")
    assert "cannot read the new data" in str(narrower)
    assert narrower.retraining.lost_columns == ["a"]
    with pytest.raises(InputError, match="should be a new folder"):
        ecoc_tune.retrain(previous, NEW, out="./run")

    stored = ROOT / "tests/upgrades/format_2"
    older = ecoc_tune.retrain(shutil.copytree(stored / "run", "older"), stored / "rows.csv", out="from-older")
    assert "cannot be known" in str(older)


def test_best_yaml_stays_a_plain_ensemble_and_hands_on_no_skipped_refit(search_here):
    space = quick_space(space={"n": ["all"], "learners": [2]}, refit=None, budget={"trainings": 2})
    run = search_here(space, data=blobs(4))
    assert not run.best.refit
    assert load_space(run.export("out") / "best.yaml").grid.n == ["all"]
    again = search_here("out/best.yaml", data=blobs(6), out="again")
    assert (again.best.n, again.best.refit) == (6, True)


def test_relabelling_keeps_whole_numbers_and_names_as_typed():
    Path("space.yaml").write_text("data: {relabel: {007: no, 1: 0}}")
    assert load_space("space.yaml").data.relabel == {"007": "no", "1": "0"}
    assert load_dataset(Data(relabel={1: 0, 2: 10}), blobs(4)).classes == [0, 3, 10]


def test_weights_weigh_training_and_every_score_and_are_no_input(search_here, run_command):
    rows = table(2, 200).assign(a=0, b=0, c=0, d=0, e=np.random.default_rng(0).normal(size=400).round(3))
    rows["importance"] = np.where(rows.kind == "class 1", 4.0, 1.0)
    rows.to_csv("rows.csv", index=False)
    data = {"source": "rows.csv", "test": "rows.csv", "label": "kind", "weight": "importance"}
    run = search_here(quick_space(data=data, training=TRAINING, space={"learners": [2]}, compare=["linear"]))
    probabilities = run.model().predict_proba(rows.drop(columns="importance"))
    assert "importance" not in run.columns
    assert probabilities[:, 1].mean() == pytest.approx(0.8, abs=0.04)
    assert run.best.test_accuracy == pytest.approx(0.8) == run.comparisons[-1].test_accuracy
    expected = metrics.log_loss(rows.kind, probabilities, sample_weight=rows.importance)
    assert run.best.test_log_loss == pytest.approx(expected, rel=1e-4)
    assert run.best.test_calibration_error < 0.05
    run.export("out")
    assert json.loads(run_command("evaluate", "out", "rows.csv", "--json")[1])["log_loss"] == pytest.approx(expected)


def test_bad_weights_are_named_and_rows_without_weight_are_left_out():
    spec = Data(label="kind", weight="w")
    for weights, message in ((-1, "is no weight"), ("heavy", "is no weight"), (0, "Every weight")):
        with pytest.raises(InputError, match=message):
            load_dataset(spec, OLD.assign(w=weights))
    with pytest.raises(InputError, match="no column or array named 'w'"):
        load_dataset(spec, OLD)
    x, y = blobs(3)
    np.savez("rows.npz", x=x, y=y, w=y)
    assert load_dataset(Data(source="rows.npz", weight="w")).classes == [1, 2]


def test_a_setting_reaches_every_recipe_of_a_mix(search_here, without_ray):
    training = QUICK | {"network": ["mlp", "tabular"]}
    previous = search_here(quick_space(training=training, space={"n": [3], "learners": [2]}), data=blobs())
    run = ecoc_tune.retrain(previous, blobs(seed=1), out="new", settings={"training.epochs": 2})
    assert [keys["epochs"] for keys in run.best.recipe["network"]] == [2, 2]
    assert run.best.n == 3


def test_rows_keep_their_sides_when_the_data_grow(previous):
    grown = NEW.sample(frac=1, random_state=0)
    run = ecoc_tune.retrain(previous, grown, out="new")
    before, after = (each._snapshot.folder.splits() for each in (previous, run))
    assert set(grown.index[after.test]) & set(OLD.index) == set(before.test)
    assert run.comparisons[-1].rows == len(after.test)


def test_the_previous_model_is_not_judged_on_relatives_of_its_training_rows(search_here, without_ray):
    def visits(seed, first_patient):
        return table(4, 60, seed=seed).assign(patient_id=[f"P{first_patient + row % 60}" for row in range(240)])

    previous = search_here(quick_space(data={"label": "kind"}, space={"n": "all", "learners": [2]}), data=visits(0, 0))
    later = pd.concat(
        [visits(1, 0), visits(2, 60)], ignore_index=True
    )  # none of the old rows, but half of the patients
    run = ecoc_tune.retrain(previous, later, out="new")
    trained = set(visits(0, 0).patient_id[previous._snapshot.folder.splits().training(None)])
    assert trained.isdisjoint(later.patient_id[run._snapshot.folder.splits().test])


def test_data_that_lack_most_old_classes_do_not_replace_the_model(previous):
    run = ecoc_tune.retrain(previous, NEW[NEW.kind >= "class 3"], out="new")
    assert run.retraining.replace is False
    assert "lack most of its classes" in run.retraining.sentence
    assert run.verdict.ship == "previous_model"
    assert str(run).startswith("Keep the previous model.")
    page = run.report().read_text(encoding="utf-8")
    assert re.search(r'<header class="worse">.*<h1>Keep the previous model.</h1>', page)
    assert "Ship the pick" not in page + str(run)


def test_texts_that_share_common_words_stay_test_rows(search_here, without_ray):
    rng = np.random.default_rng(0)
    words = [f"w{number}x" for number in range(14)]
    texts = [" ".join([*rng.choice(words, 6, replace=False), f"only{row}"]) for row in range(400)]
    rows = pd.DataFrame({"text": texts, "kind": np.arange(400) % 4})
    previous = search_here(quick_space(data={"label": "kind"}, space={"n": "all", "learners": [1]}), data=rows)
    again = ecoc_tune.retrain(previous, rows, out="again")
    np.testing.assert_array_equal(again._snapshot.folder.splits().test, previous._snapshot.folder.splits().test)
