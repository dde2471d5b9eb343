"""The verdict does not flatter."""

import numpy as np
import pytest

from ecoc_tune.report.charts import score_against_diversity
from ecoc_tune.space.keys import Data
from tests.support import QUICK, load_dataset, messages, quick_space, table

SPACE = quick_space(data={"label": "kind"}, training=QUICK | {"epochs": 20}, space={"n": [6], "learners": [2]})
ROWS = table()


def test_a_sound_model_is_shipped_and_the_report_says_what_it_learned_from(search_here):
    run = search_here(SPACE | {"refit": True}, data=ROWS)
    assert run.verdict.sentence.startswith("Ship the pick.")
    page = run.report().read_text(encoding="utf-8")
    assert "192 rows" in page
    assert "ecoc-tune export" in page


def test_a_leaked_label_is_named(search_here, capsys):
    run = search_here(SPACE, data=ROWS.assign(code=ROWS.kind.str[-1].astype(int) + 1))
    assert "read off 'code' alone" in capsys.readouterr().err
    assert "'code'" in run.verdict.sentence
    assert "Ship the pick" not in run.verdict.sentence


@pytest.mark.parametrize(
    ("column", "leaks"),
    [
        (ROWS.kind.str.upper(), True),
        ("closed as " + ROWS.kind + " " + messages(6, 40).text, True),
        (np.arange(240) // 6 % 20, False),
        (ROWS.kind.where(np.arange(240) % 7 > 0, "class 0"), False),
        (ROWS.kind.str[-1].astype(int) // 2, False),
    ],
)
def test_only_a_column_that_tells_the_whole_label_is_a_leak(column, leaks, caplog):
    load_dataset(Data(label="kind"), ROWS.assign(note=column))
    assert ("read off 'note'" in caplog.text) == leaks


def test_constant_features_are_not_shipped(search_here):
    run = search_here(SPACE, data=ROWS.assign(a=1, b=1, c=1, d=1, e=1))
    assert run.verdict.sentence.startswith("Do not ship")
    assert "commonest class" in run.verdict.sentence


def test_a_class_that_is_never_predicted_is_named(search_here):
    rows = table(rows=100)
    rows.loc[np.flatnonzero(rows.kind == "class 0")[::7], "kind"] = "rare"
    run = search_here(SPACE | {"space": {"n": [7], "learners": [2]}}, data=rows)
    assert "never predicted: 'rare'" in run.verdict.sentence
    assert "Ship the pick" not in run.verdict.sentence


def test_a_winning_baseline_that_cannot_be_exported_comes_with_advice(search_here):
    run = search_here(
        SPACE | {"training": QUICK | {"epochs": 2, "lr": 3e-3}, "compare": ["linear"]}, data=table(rows=100)
    )
    assert run.verdict.ship == "linear"
    assert "cannot export that model" in run.verdict.sentence


def test_a_class_that_first_occurs_in_validation_rows_leaves_the_others_calibrated(search_here):
    rows = table(4, 150).assign(day=np.arange(600))
    rows.loc[430::3, ["kind", "a"]] = "late", 9.0
    space = SPACE | {"data": {"label": "kind", "time": "day"}, "space": {"n": [5], "learners": [2]}, "refit": True}
    model = search_here(space, data=rows).model()
    usual = rows[480:][rows.kind[480:] != "late"]
    confidence = model.predict_proba(usual).max(axis=1).mean()
    assert confidence == pytest.approx((model.predict(usual) == usual.kind).mean(), abs=0.08)


def test_one_or_two_missed_rows_support_no_claim_about_a_class(search_here):
    rows = table(rows=100)
    rows.loc[np.flatnonzero(rows.kind == "class 0")[:5], "kind"] = "rare"
    run = search_here(SPACE | {"space": {"n": [7], "learners": [2]}}, data=rows)
    assert "never predicted" not in run.verdict.sentence


NOISE = table(rows=100).assign(kind=np.random.default_rng(0).permutation(np.arange(600) % 6))


@pytest.mark.parametrize(
    ("data", "keys", "cause"),
    [
        (NOISE.assign(kind=NOISE.kind.where(np.arange(600) % 8 == 0, 0)), {}, "has 90% of the rows"),
        (NOISE.assign(ticket_id=range(600)), {}, "left out: 'ticket_id'"),
        (NOISE, {}, "Your training keys"),
        ({"train": ROWS, "test": ROWS.assign(kind=np.roll(ROWS.kind, 1))}, {"group": "none"}, "same names or numbers"),
        ({"train": ROWS, "test": table(seed=1)[:2]}, {}, "2 test rows are too few"),
    ],
)
def test_the_advice_on_a_useless_model_names_its_cause(search_here, data, keys, cause):
    run = search_here(SPACE | {"data": SPACE["data"] | keys}, data=data)
    assert run.verdict.sentence.startswith("Do not ship")
    assert cause in run.verdict.sentence


def test_weighted_scores_say_so(search_here):
    run = search_here(SPACE | {"data": SPACE["data"] | {"weight": "w"}}, data=ROWS.assign(w=np.arange(240) % 5 + 1))
    assert "weighted" in str(run)


def test_a_plain_pick_is_set_beside_the_best_code(search_here):
    run = search_here(SPACE | {"space": {"n": [3, 6], "learners": [1, 8]}, "tolerance": 0.9}, data=NOISE)
    code = run.candidates.query("n == 3").accuracy.max()
    assert (run.best.n, run.best.learners) == (6, 1)
    assert f"N=3, L=8, has a validation accuracy of {code:.2%}" in run.verdict.sentence
    assert ("no code that was tried did better" in run.verdict.sentence) == (code <= run.best.accuracy)


def test_the_front_is_drawn_on_the_score(search_here):
    run = search_here(SPACE | {"score": "log_loss"}, data=ROWS)
    chart = score_against_diversity(run._results)
    assert chart["data"][0]["y"] == run.candidates.log_loss.tolist()
    assert "Log-loss against Q statistic" in run.report().read_text(encoding="utf-8")
