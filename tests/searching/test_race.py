"""The race's rule on made-up standings, and the default search from its first learner to its export."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

import ecoc_tune
from ecoc_tune import InputError, load_model
from ecoc_tune.ensemble.pools import Ensemble, Failed
from ecoc_tune.learners.entry import Entry
from ecoc_tune.runs.answers import validated_baseline
from ecoc_tune.searching.grid import Grid
from ecoc_tune.searching.race import PRICE_OF_COMPUTE, Race, Runner
from ecoc_tune.space.loading import load_space
from tests.in_process import search_in_process
from tests.support import banked, blobs, messages, studies, table, write_encoder

GRID = Grid(8, "optimised", {2: list(range(3, 33)), 4: list(range(2, 33)), 8: list(range(1, 33))}, {2: 3, 4: 2, 8: 1})
SPACE = {"data": {"label": "kind", "folds": 2}, "training": {"epochs": 3}}
MEMBERS = [
    {"weight": 3, "learners": 2, "training": {"network": "tabular", "epochs": 3}},
    {"weight": 1, "n": 3, "learners": 3, "training": {"network": "boosted_trees", "steps": 5}},
    {"weight": 1, "training": {"network": "neighbours", "steps": 10}},
]


def runner(name, seconds, **entry):
    return Runner(name, Entry(**entry), {}, (name,), GRID, dict.fromkeys(GRID.sizes, seconds))


class KnownLosses:
    """Any two pools err on the same rows as far as their losses allow."""

    def __init__(self, losses):
        self._losses = losses

    def loss(self, ensemble):
        return self._losses[ensemble.pool]

    def noise(self, ensemble):
        return 0.0

    def products(self, ensembles):
        own = np.array([self.loss(ensemble) for ensemble in ensembles])
        return np.minimum.outer(own, own)


def next_steps(runners, losses, price=PRICE_OF_COMPUTE):
    scored = [Ensemble(pool, 2) for pool in losses]
    race = Race(runners, dict.fromkeys(losses, 2), scored, KnownLosses(losses), seconds_to_start=15, is_mixed=True)
    steps = race.next_round(price, grows_pools=True, may_take=lambda steps: True)
    return [(step.runner.name, step.ensemble.pool.n) for step in steps]


def test_the_cheapest_entries_come_first():
    assert next_steps([runner("a", 9), runner("b", 1), runner("c", 3)], {}) == [("b", 8), ("c", 8)]
    assert next_steps([runner("b", 1), runner("c", 3), runner("probe", 9, comes_first=True)], {}) == [
        ("probe", 8),
        ("b", 8),
    ]


@pytest.mark.parametrize(("loss_of_the_short", "goes_on"), [(180, True), (400, False)])
def test_a_full_training_follows_only_a_promising_short_one(loss_of_the_short, goes_on):
    head, short, full = runner("head", 1), runner("short", 20), runner("full", 150, follows="short", expected_loss=0.5)
    assert ("full", 8) not in next_steps([head, short, full], {head.plain: 100})
    assert (
        ("full", 8) in next_steps([head, short, full], {head.plain: 100, short.plain: loss_of_the_short})
    ) == goes_on


def test_a_step_must_promise_more_the_more_it_costs():
    first = runner("first", 1, expected_loss_of_a_code=None)
    runners = [first, runner("cheap", 2), runner("costly", 2000)]
    assert next_steps(runners, {first.plain: 500}) == [("cheap", 8)]
    assert next_steps(runners, {first.plain: 500}, price=0) == [("cheap", 8), ("costly", 8)]


def test_with_nothing_left_to_gain_one_code_is_still_tried():
    runners = [runner("costly", 5), runner("cheap", 1), runner("untried", 1)]
    faultless = {runners[0].plain: 0.1, runners[1].plain: 0.1}
    assert next_steps(runners, faultless) == [("cheap", 4)]
    assert next_steps(runners, faultless | {GRID.pool(4, ("cheap",)): 0.2}) == []


def test_a_useful_code_leads_to_the_n_beside_it():
    trees = runner("trees", 1)
    assert ("trees", 2) in next_steps([trees], {trees.plain: 300, GRID.pool(4, ("trees",)): 200})
    assert ("trees", 2) not in next_steps([trees], {trees.plain: 300, GRID.pool(4, ("trees",)): 400})


@pytest.fixture(scope="module")
def raced(tmp_path_factory):
    return search_in_process(SPACE, data=table(), out=tmp_path_factory.mktemp("raced") / "run")


@pytest.fixture(scope="module")
def pinned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pinned")
    table().to_csv(folder / "train.csv", index=False)
    table(rows=15, seed=1).to_csv(folder / "test.csv", index=False)
    data = {"source": str(folder / "train.csv"), "test": str(folder / "test.csv"), "label": "kind", "folds": 2}
    return search_in_process({"data": data, "members": MEMBERS}, out=folder / "run")


def test_the_default_search_races_kinds_tries_a_code_and_says_what_that_bought(raced):
    assert {"linear", "tabular"} <= {recipe.recipe["network"] for recipe in raced._results.recipes}
    assert (raced.candidates.n < 6).any()
    assert sum(member["weight"] for member in raced.best.members) == pytest.approx(1)
    assert raced.best.learners == sum(member["learners"] for member in raced.best.members)
    is_one_enough = raced.baseline.recipe["network"] == "linear"  # further probes would all be the same
    assert raced.baseline.learners == (1 if is_one_enough else raced.best.learners)
    assert "the best single recipe" in raced.verdict.sentence
    assert "The cheapest model" in raced.verdict.sentence
    assert "--all-rows" in raced.verdict.sentence
    proposed = {(trial.user_attrs["recipes"], trial.params["n"]) for trial in studies(raced.path)[0].trials}
    assert proposed == set(zip(raced.candidates.recipe_names, raced.candidates.n, strict=True))


def test_validation_figures_name_only_the_learners_that_were_validated(raced):
    results = raced._results
    longer = results.model_copy(update={"baseline": results.baseline.model_copy(update={"learners": 32})})
    assert validated_baseline(longer) in results.candidates
    assert validated_baseline(longer).name == results.baseline.name


def test_an_interrupted_race_has_a_model_and_ends_as_an_unbroken_one_does(raced, search_here):
    def until_the_second_round(worker, pack):
        if len(banked("run")) >= 4:
            raise KeyboardInterrupt
        return worker.train(pack)

    with pytest.raises(KeyboardInterrupt):
        search_here(SPACE, data=table(), train=until_the_second_round)
    assert len(load_model(ecoc_tune.open_run("run").export("early")).predict(table())) == 240
    assert search_here(SPACE, data=table()).best.members == raced.best.members
    assert {file.name[:-30] for file in banked("run")} == {file.name[:-30] for file in banked(raced.path)}

    before = banked("run")
    for lost in ([], ["results.json", "optuna.journal"]):
        for name in lost:
            Path("run", name).unlink()
        assert search_here(SPACE, data=table()).best.members == raced.best.members
        assert banked("run") == before


@pytest.mark.parametrize("trainings", [1, 3, 8])
def test_a_small_budget_is_kept(search_here, trainings):
    run = search_here(
        {"data": {"label": "kind"}, "training": {"epochs": 2}, "budget": {"trainings": trainings}}, data=table()
    )
    assert 1 <= run.trainings <= trainings
    assert run.verdict


def test_a_member_grows_as_far_as_the_budget_pays_for_it_and_its_refit(search_here):
    training = {"network": "mlp", "options": {"hidden": [2]}, "epochs": 5, "lr": 0.03}
    keys = {"data": {"folds": 1}, "training": training, "mix": True, "space": {"n": "all"}, "budget": {"trainings": 12}}
    run = search_here(keys, data=blobs(classes=8, rows=200))
    assert run.candidates.learners.max() == 4


def test_a_kind_that_fails_is_passed_over(search_here):
    def without_probes(worker, pack):
        return [Failed("it broke")] * len(pack) if pack[0].recipe.network == "linear" else worker.train(pack)

    run = search_here(SPACE | {"data": {"label": "kind", "folds": 1}}, data=table(), train=without_probes)
    assert all(member["recipe"]["network"] != "linear" for member in run.best.members)
    assert "it broke" in str(run)


def test_a_mix_keeps_to_a_limit_on_its_size(search_here):
    run = search_here(SPACE | {"data": {"label": "kind", "folds": 1}, "limit": {"bytes": "120kB"}}, data=table())
    assert (
        sum(file.stat().st_size for file in (run.export("out") / "model").iterdir())
        <= run.best.model_bytes + 500
        <= 120_500
    )


def test_a_pinned_mix_is_the_weighted_mean_of_its_members(pinned):
    assert [(member["weight"], member["n"], member["learners"]) for member in pinned.best.members] == [
        (0.6, 6, 2),
        (0.2, 3, 3),
        (0.2, 6, 1),
    ]
    new = table(rows=15, seed=1)
    model = load_model(pinned.export("out"))
    assert (model.predict(new) == new.kind).mean() == pytest.approx(pinned.best.test_accuracy)
    assert ecoc_tune.evaluate(model, new).log_loss == pytest.approx(pinned.best.test_log_loss, rel=1e-3)
    assert pinned.best.combined_loss == pytest.approx(pinned.best.mean_learner_loss - pinned.best.diversity_gain)

    stored = load_file("out/model/weights.safetensors")
    rows = table().drop(columns="kind").to_numpy(np.float32)
    assert not any(np.isin(rows, tensor).all(axis=1).any() for tensor in stored.values() if tensor.dtype.kind == "f")


def test_best_yaml_and_retrain_repeat_a_mix(pinned, search_here, without_ray):
    again = search_here(pinned.export("out") / "best.yaml")
    assert (again.best.members, again.best.test_accuracy) == (pinned.best.members, pinned.best.test_accuracy)

    retrained = ecoc_tune.retrain(pinned, table(seed=2), out="new", settings={"training.epochs": 2})
    assert [member["weight"] for member in retrained.best.members] == [0.6, 0.2, 0.2]
    lengths = [(member["recipe"].get("epochs"), member["recipe"].get("steps")) for member in retrained.best.members]
    assert lengths == [(2, None), (None, 5), (2, None)]


def test_a_mix_is_audited_and_trained_on_all_the_rows(pinned, without_ray, run_command):
    shutil.copytree(pinned.path, "run")
    assert ecoc_tune.open_run("run").audit().rows == 240
    assert (
        run_command("export", "run", "--out", "tested")[0]
        == run_command("export", "run", "--out", "whole", "--all-rows")[0]
        == 0
    )
    assert [json.loads(Path(out, "model/model.json").read_text())["is_tested"] for out in ("tested", "whole")] == [
        True,
        False,
    ]
    sizes = [load_file(f"{out}/model/weights.safetensors")["5/sizes"].sum() for out in ("tested", "whole")]
    assert sizes == [240, 240 + 90]
    status, _, error = run_command("export", "run", "--out", "whole", "--all-rows", "--precision", "0.8")
    assert (status, "which a promise needs" in error) == (2, True)


def test_the_top_configurations_are_search_spaces(raced):
    out = raced.export("out", top=3)
    top = pd.read_csv(out / "top.csv")
    assert list(top["rank"]) == [1, 2, 3]
    assert top.accuracy[0] == pytest.approx(raced.best.accuracy)
    assert top.accuracy[1] >= top.accuracy[2]
    assert [
        sum(member.learners for member in load_space(out / f"top/{rank}/best.yaml").members) for rank in top["rank"]
    ] == list(top.learners)
    raced.export("out", top=2)
    assert sorted(folder.name for folder in (out / "top").iterdir()) == ["1", "2"]


@pytest.mark.slow
def test_a_mix_has_a_graph_and_a_student(pinned, without_ray):
    shutil.copytree(pinned.path, "run")
    out = ecoc_tune.open_run("run").export("out", onnx=True, distil=True)
    new = table(seed=5)
    np.testing.assert_allclose(load_model(out).predict_proba(new), pinned.model().predict_proba(new), atol=1e-3)
    assert (load_model(out / "student").predict(new) == new.kind).mean() > 0.6


@pytest.mark.slow
def test_an_encoder_that_adds_nothing_stays_out_of_the_export(search_here):
    rows = table(4).assign(note=messages(4, 40).text.sample(frac=1, random_state=0).to_numpy())
    keys = {"label": "kind", "folds": 2, "encoder": write_encoder(), "group": "none"}
    networks = [{"network": "linear", "reads": reads} for reads in ("features", "columns")]
    run = search_here({"data": keys, "training": {"network": networks}, "mix": True}, data=rows)
    assert run.encoders == []
    out = run.export("out", onnx=True)
    assert "tokenizers" not in (out / "requirements.txt").read_text()
    assert not any(name.startswith("trunk") for name in load_file(out / "model/weights.safetensors"))
    assert (load_model(out).predict(rows) == rows.kind).mean() > 0.7


@pytest.mark.parametrize(
    ("keys", "makes_a_mix"),
    [
        ({}, True),
        ({"training": {"epochs": 3}, "budget": {"time": "1m"}, "score": "macro_f1"}, True),
        ({"training": {"network": "mlp"}}, False),
        ({"space": {"n": [3]}}, False),
        ({"strategy": "tpe"}, False),
        ({"space": {"n": [3]}, "mix": True}, True),
        ({"mix": False}, False),
    ],
)
def test_which_searches_make_a_mix(keys, makes_a_mix):
    assert load_space(keys).makes_a_mix == makes_a_mix


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"members": MEMBERS, "space": {"n": [3]}}, "members pins each network"),
        ({"mix": True, "tolerance": 0.01}, "tolerance is for a study"),
        ({"members": [{"n": 2, "learners": 2}]}, "Member 1 has N=2 and L=2, which cannot tell 6 classes apart"),
        ({"members": [{"n": 9}]}, "Member 1 has N=9"),
        ({"members": [{"weigth": 1}]}, "Did you mean 'weight'"),
        ({"members": [{"training": {"network": "linear", "reads": "features"}}]}, "no encoder's features"),
    ],
)
def test_a_mix_that_cannot_be_is_refused(search_here, keys, message):
    with pytest.raises(InputError, match=message):
        search_here(keys, data=blobs())
