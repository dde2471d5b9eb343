"""A model's policy, and `drift`, `suggest` and `--explain`, as users meet them."""

import io
import json
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient

import ecoc_tune
from ecoc_tune import EcocTuneClassifier, InputError, create_app, load_model
from ecoc_tune.mlflow_model import _load_pyfunc
from tests.in_process import InProcess, search_in_process
from tests.support import messages

TEAMS = np.array(["billing/refund", "billing/invoice", "fraud", "tech/login"])
LINEAR = {"training": {"network": "linear"}, "space": {"n": "all", "learners": 1}}


def tickets(rows, seed):
    """`amount` and `age` tell the team, though not always. The other columns tell nothing."""
    rng = np.random.default_rng(seed)
    team = rng.choice(4, rows, p=[0.35, 0.3, 0.1, 0.25])
    return pd.DataFrame(
        {
            "amount": (2.5 * (team % 2) + rng.normal(size=rows)).round(3),
            "age": (2.5 * (team // 2) + rng.normal(size=rows)).round(3),
            "noise": rng.normal(size=rows).round(3),
            "channel": rng.choice(["mail", "chat", "phone"], rows),
            "team": TEAMS[team],
        }
    )


NEW = tickets(3000, seed=1)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    space = LINEAR | {"data": {"label": "team", "folds": 1, "test": 0.4}}
    return search_in_process(space, data=tickets(4000, seed=0), out=tmp_path_factory.mktemp("tickets") / "run")


@pytest.fixture(autouse=True)
def _files():
    NEW.to_csv("new.csv", index=False)
    Path("costs.csv").write_text("true,answer,cost\nbilling/*,billing/*,0.2\nfraud,*,10\n")


def predicted(run_command, *options):
    status, out, error = run_command("predict", "out", "new.csv", *options)
    assert status == 0, error
    return pd.read_csv(io.StringIO(out), keep_default_na=False)


def test_every_way_to_predict_keeps_the_promises(run, run_command):
    status, out, _ = run_command("export", run.path, "--out", "out", "--precision", 0.92, "--coverage", 0.95)
    assert status == 0
    assert "With 95% confidence, at least 92% of its answers are right" in out
    assert "drawn like the 1,600 test rows" in out

    answers = predicted(run_command)
    is_answered = answers.label != ""
    assert 0.3 < is_answered.mean() < 0.9
    assert (answers.label == NEW.team)[is_answered].mean() >= 0.92
    shortlists = answers.shortlist.str.split(" | ", regex=False)
    is_listed = np.array([team in names for team, names in zip(NEW.team, shortlists, strict=True)])
    assert min(is_listed.mean(), is_listed[~is_answered].mean()) >= 0.935
    assert shortlists.str.len().mean() < 2.2

    expected = [label or None for label in answers.label]
    assert list(load_model("out").predict(NEW)) == expected
    assert list(_load_pyfunc("out/model").predict(NEW)) == expected
    assert load_model("out").predict_shortlist(NEW) == list(shortlists)
    served = TestClient(create_app("out")).post("/predict", json={"rows": NEW[:40].to_dict("records")}).json()
    assert [(row["label"], row["shortlist"]) for row in served["predictions"]] == list(
        zip(expected[:40], shortlists, strict=False)
    )

    figures = ecoc_tune.evaluate("out", NEW)
    assert figures.coverage == pytest.approx(is_answered.mean())
    assert figures.policy["precision"] == pytest.approx((answers.label == NEW.team)[is_answered].mean())
    assert figures.policy["shortlist_coverage"] == pytest.approx(is_listed.mean())
    assert all(point["low"] < point["accuracy"] < point["high"] for point in figures.coverage_curve[:-1])


def test_a_promise_that_cannot_be_kept_writes_nothing(run, finished_run):
    with pytest.raises(InputError, match=r"needs about [\d,]+ independent test rows.*It could promise 0\.\d+ now"):
        finished_run.export("out", precision=0.99)
    with pytest.raises(InputError, match=r"coverage of 0\.999 needs 999 independent test rows"):
        finished_run.export("out", coverage=0.999)
    with pytest.raises(InputError, match="between 0 and 1"):
        run.export("out", precision=98)
    assert not Path("out").exists()


def test_a_promise_is_about_weights_that_saw_no_relative_of_the_test_rows(search_here):
    rows = pd.concat([tickets(300, seed=0)] * 3)
    run = search_here(LINEAR | {"data": {"label": "team", "folds": 1, "test": 0.4}}, data=rows)
    model = run.model(precision=0.6)
    assert "from before the refit" in model.policy[0]
    assert "independent ones" in model.policy[-1]
    assert not np.allclose(model.predict_proba(NEW), run.model().predict_proba(NEW))


def test_costs_change_the_answers_and_nothing_else(run, run_command):
    status, out, _ = run_command("export", run.path, "--out", "out", "--costs", "costs.csv")
    assert (status, "without the costs it is" in out) == (0, True)
    answers = predicted(run_command, "--top", 2)
    plain = run.model()
    assert list(answers.label_1) == list(plain.predict(NEW))
    assert (answers.probability <= answers.probability_1).all()
    is_fraud = NEW.team == "fraud"
    assert (answers.label[is_fraud] == "fraud").mean() > (answers.label_1[is_fraud] == "fraud").mean() + 0.15
    figures = ecoc_tune.evaluate("out", NEW).policy
    assert figures["cost"] < 0.8 * figures["cost_without"]
    assert plain.policy == []


def test_a_costs_file_may_be_saved_as_a_spreadsheet_saves_it(run):
    Path("german.csv").write_text(
        "\ufeffTrue;Answer;Cost\r\nbilling/*;billing/*;0,2\r\n;;\r\nfraud ;*;10\r\n", encoding="utf-8"
    )
    expected = run.model(costs="costs.csv").predict(NEW)
    np.testing.assert_array_equal(run.model(costs="german.csv").predict(NEW), expected)
    np.testing.assert_array_equal(run.model(costs=pd.read_csv("costs.csv")).predict(NEW), expected)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fruad,*,3", "row 3: 'fruad' in column 'true' names no class of this model. Did you mean 'fraud'"),
        ("*,sales/*,3", r"row 3: 'sales/\*' in column 'answer' names no class"),
        ("fraud,*,-1", "row 3: '-1' in column 'cost' is no cost"),
        ("fraud,*,", "row 3: '' in column 'cost' is no cost"),
        ("fraud,fraud,2", "row 3.*is for a right answer"),
    ],
)
def test_a_bad_line_of_costs_is_named(run, line, message):
    Path("costs.csv").write_text(f"true,answer,cost\nfraud,fraud,0\n{line}\n")
    with pytest.raises(InputError, match=message):
        run.export("out", costs="costs.csv")


def test_the_estimator_follows_its_policy(monkeypatch):

    monkeypatch.setattr(EcocTuneClassifier, "_executor", lambda self: nullcontext(InProcess()))
    rows = tickets(2500, seed=0)
    estimator = EcocTuneClassifier(LINEAR | {"data": {"folds": 1}}, precision=0.85, costs="costs.csv")
    labels = estimator.fit(rows.drop(columns="team"), rows.team).predict(NEW)
    assert list(labels) == list(estimator.run_.model(precision=0.85, costs="costs.csv").predict(NEW))
    assert None in list(labels)
    assert estimator.score(NEW, NEW.team) == pytest.approx(np.mean(labels == NEW.team))


@pytest.mark.parametrize("rows", [10, 60, 400, 3000])
def test_rows_like_those_of_training_raise_no_alarm(run, rows):
    model = run.model(precision=0.9)
    for seed in range(2, 8):
        found = ecoc_tune.drift(model, tickets(rows, seed))
        assert (found.drifted, found.columns, found.promise_holds) == (False, [], True)
    assert found.expected_accuracy == pytest.approx(run.best.test_accuracy, abs=0.02 + 1 / rows**0.5)


def test_texts_of_rare_terms_raise_no_alarm_until_they_change(search_here):
    def with_places(rows, seed):
        points = np.random.default_rng(seed).random((rows, 2))
        return tickets(rows, seed).assign(place=[f"POINT ({x:.14f} {y:.14f})" for x, y in points])

    space = LINEAR | {"data": {"label": "team", "folds": 1, "encoder": "none", "columns": {"place": "text"}}}
    model = search_here(space, data=with_places(600, seed=0)).model()
    new = with_places(600, seed=1)
    assert ecoc_tune.drift(model, new).columns == []
    assert ecoc_tune.drift(model, new.assign(place="not given")).columns == ["place"]


def test_drift_names_what_has_moved(run, run_command):
    run.export("out", precision=0.9)
    NEW.assign(noise=NEW.noise + 0.6, channel=NEW.channel.replace("phone", "app")).to_csv("moved.csv", index=False)
    found = json.loads(run_command("drift", "out", "moved.csv", "--json")[1])
    assert (found["drifted"], set(found["columns"]), found["promise_holds"]) == (True, {"noise", "channel"}, False)
    assert "cannot be trusted" in run_command("drift", "out", "moved.csv")[1]

    more_fraud = pd.concat([NEW[:500], NEW[NEW.team == "fraud"]])
    assert ecoc_tune.drift("out", more_fraud).classes[0]["label"] == "fraud"
    between_the_teams = ecoc_tune.drift("out", NEW[:200].assign(amount=1.25))
    assert between_the_teams.is_less_sure
    assert between_the_teams.expected_accuracy < 0.5


def test_the_service_exports_what_drift_compares(run):
    client = TestClient(create_app(run.export("out")))
    client.post("/predict", json={"rows": NEW[:200].to_dict("records")})
    lines = [line.rpartition(" ") for line in client.get("/metrics").text.splitlines() if not line.startswith("#")]
    metrics = {name.removeprefix("ecoc_tune_"): float(value) for name, _, value in lines}
    found = ecoc_tune.drift("out", NEW[:200])
    assert metrics["probability_total"] / 200 == pytest.approx(found.mean_probability)
    assert metrics["probably_right_rows_total"] / 200 == pytest.approx(found.expected_accuracy)
    assert metrics["reference_probability"] == pytest.approx(found.mean_probability_before)
    assert sum(value for name, value in metrics.items() if name.startswith("class_rows_total")) == 200
    assert sum(value for name, value in metrics.items() if name.startswith("bin_rows_total") and "noise" in name) == 200


def test_suggestions_are_unsure_and_never_copies(run, run_command):
    run.export("out")
    pd.concat([NEW[:500], NEW[:500]]).to_csv("twice.csv", index=False)
    status, out, _ = run_command("suggest", "out", "twice.csv", "--rows", 30, "--keep", "team")
    found = pd.read_csv(io.StringIO(out))
    assert (status, list(found), found.row.nunique()) == (0, ["row", "label", "probability", "team"], 30)
    assert found.row.between(1, 500).all()
    assert list(found.team) == list(NEW.team[found.row - 1])
    assert found.probability.mean() < 0.55
    assert len(ecoc_tune.suggest("out", NEW[:5])) == 5


def test_an_explanation_names_the_columns_that_cause_the_class(run, run_command):
    run.export("out")
    answers = predicted(run_command, "--explain")
    sure = answers.because[answers.probability > 0.9].str.split(" | ", regex=False)
    assert sure.map(lambda names: set(names) <= {"amount", "age"}).mean() > 0.98
    assert load_model("out").explain(NEW[7:8]) == [answers.because[7].split(" | ")]


def test_an_explanation_names_the_words_that_cause_the_class(search_here):
    rows = messages(rows=60)
    training = {"network": "mlp", "options": {"hidden": []}, "epochs": 10}
    model = search_here(LINEAR | {"training": training, "data": {"label": "kind", "folds": 1}}, data=rows).model()
    words = rows.assign(word=rows.text.str.split()).explode("word").groupby("word").kind
    causes = set(words.nunique().index[(words.nunique() == 1) & (words.size() > 15)])
    new = messages(rows=10, seed=1)
    assert np.mean([reasons[0] in causes for reasons in model.explain(list(new.text))]) > 0.9
