"""A doubt about related rows changes what is claimed, and never what is learned."""

import numpy as np
import pandas as pd
import pytest

import ecoc_tune
from ecoc_tune.space.keys import Data
from tests.support import load_dataset, messages, table

SPACE = {
    "data": {"label": "kind", "folds": 1},
    "training": {"network": "tabular", "options": {"hidden": [32], "frequencies": 0}, "epochs": 25},
    "space": {"n": "all", "learners": [1]},
}


def invoices(rows, seed, first_vendor=0):
    """The vendor tells one half of the class, and the amount the other."""
    rng = np.random.default_rng(seed)
    vendors = first_vendor + rng.integers(60, size=rows)
    amounts = rng.uniform(0, 100, rows).round(2)
    kinds = 2 * (vendors % 3) + (amounts > 50)
    return pd.DataFrame({"vendor_id": [f"V{vendor:03}" for vendor in vendors], "amount": amounts, "kind": kinds})


@pytest.fixture(scope="module")
def run(search_here, tmp_path_factory):
    return search_here(SPACE, data=invoices(1500, 0), out=tmp_path_factory.mktemp("returning") / "run")


def test_the_model_knows_every_subject_and_both_scores_are_true(run, caplog):
    returning = ecoc_tune.evaluate(run.model(), invoices(2000, 1)).accuracy
    new = ecoc_tune.evaluate(run.model(), invoices(2000, 2, first_vendor=100)).accuracy

    assert returning > 0.93
    assert run.best.test_accuracy_returning == pytest.approx(returning, abs=0.05)
    assert new > 0.28  # the amount is still used, and the other half is a guess
    assert run.best.test_accuracy_low < new < run.best.test_accuracy_high < 0.8
    assert "unlike" not in caplog.text


def test_a_new_subject_gets_an_unsure_answer(run):
    assert run.model().predict_proba(invoices(200, 2, first_vendor=100)).max(axis=1).mean() < 0.6


def test_the_verdict_ships_and_names_the_key(run):
    assert run.verdict.ship == "pick"
    assert "Do not ship" not in str(run)
    assert "'vendor_id'" in run.verdict.sentence
    assert "data.group" in run.verdict.sentence
    assert "V0" not in (run.export("export") / "model/model.json").read_text()


@pytest.mark.parametrize("group", ["vendor_id", "none"])
def test_a_declared_group_gives_one_score(search_here, group):
    run = search_here(SPACE | {"data": SPACE["data"] | {"group": group}}, data=invoices(600, 0))
    assert run.best.test_accuracy_returning is None
    assert ("vendor_id" in run.columns) == (group == "none")


@pytest.mark.parametrize("folds", [1, 3])
def test_held_out_rows_are_of_both_kinds_and_none_is_trained_on(folds):
    frame = invoices(1500, 0)
    splits = load_dataset(Data(label="kind", folds=folds), frame).splits

    def share_known(rows, fold):
        return frame.vendor_id[rows].isin(frame.vendor_id[splits.training(fold)]).mean()

    assert sorted([*splits.training(None), *splits.test, *splits.returning]) == list(range(1500))
    assert (share_known(splits.test, 0), share_known(splits.test, None)) == (0, 1)
    assert share_known(splits.returning, None) == 1
    assert 0.2 < share_known(splits.held_out(0), 0) < 0.9


def test_retraining_keeps_every_side_and_compares_on_relatives(run, without_ray):
    again = ecoc_tune.retrain(run, invoices(1500, 0), out="again")
    before, after = (each._snapshot.folder.splits() for each in (run, again))
    for part in ("test", "returning", "refit_only"):
        np.testing.assert_array_equal(getattr(after, part), getattr(before, part))
    assert again.comparisons[-1].rows == len(before.returning)


@pytest.mark.parametrize("name", ["years_as_customer", "calls_per_user", "age_of_account"])
def test_a_measure_that_is_named_after_a_subject_is_a_number(name):
    dataset = load_dataset(Data(label="kind"), table().assign(**{name: np.arange(240) % 31}))
    assert dataset.input_format.findings[name].kind == "number"
    assert dataset.grouped_by == []


def test_ids_that_would_link_all_rows_are_searched(caplog):
    rng = np.random.default_rng(0)
    frame = table(rows=200).assign(merchant_id=rng.integers(50, size=1200), customer_id=rng.integers(300, size=1200))
    dataset = load_dataset(Data(label="kind"), frame)

    assert dataset.grouped_by == ["customer_id"]
    assert {"customer_id", "merchant_id"} <= set(dataset.input_format.names)
    assert "related by 'merchant_id' are not kept together" in caplog.text


def test_where_no_stranger_can_be_held_out_the_verdict_says_so(search_here):
    frame = table(12, 20).assign(speaker=lambda rows: "of " + rows.kind)
    run = search_here(SPACE, data=frame)
    assert "untested on those" in run.verdict.sentence
    assert "the score says nothing of new ones" in str(run)


def test_copies_that_go_on_over_time_are_searched():
    frame = pd.concat([table()] * 3).assign(day=np.arange(720) // 240 * 240 + np.arange(720) % 240)
    splits = load_dataset(Data(label="kind", time="day", drop=["day"]), frame).splits
    assert splits.test.min() > splits.training(None).max()
    np.testing.assert_array_equal(splits.returning, splits.test)


@pytest.mark.parametrize("others", [[], ["a"]])
def test_a_column_with_many_values_for_each_class_is_no_leak(others, caplog):
    frame = table(rows=200).assign(
        shop=[f"shop {'abcdefghij'[row % 60 // 6]}{'klmnop'[row % 6]}" for row in range(1200)]
    )
    load_dataset(Data(label="kind"), frame[["shop", *others, "kind"]])
    assert "read off" not in caplog.text


def test_words_that_only_validation_rows_have_stay_unknown():
    """A learner that never met such a word would still have a vector for it, which is noise in its validation score."""
    rows = messages(rows=100)
    rows = pd.concat([rows, rows[:100]], ignore_index=True)
    rows["text"] += [f" word{number % 400}" for number in rows.index]  # a row and its copy share one
    dataset = load_dataset(Data(label="kind", folds=1), rows)
    assert dataset.splits.returning is not None
    (column,) = dataset.input_format.columns
    trained = {f"word{row % 400}" for row in dataset.splits.train}
    validated_twice = {f"word{row % 400}" for row in dataset.splits.validation if row >= 400} - trained
    assert validated_twice
    assert not column.words.places_of(validated_twice)
    assert column.words.places_of(trained)
