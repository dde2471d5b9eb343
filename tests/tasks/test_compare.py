import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ecoc_tune
from ecoc_tune import InputError
from tests.support import QUICK, quick_space, table


@pytest.fixture
def search(search_here):
    table().to_csv("rows.csv", index=False)

    def run(out, data=None, **keys):
        data = {"source": "rows.csv", "label": "kind"} | (data or {})
        return search_here(quick_space(data=data, space={"n": "all", "learners": [2]}, **keys), out=out)

    return run


def test_runs_of_one_split_are_compared_on_its_test_rows_also_without_the_data(search, run_command):
    weak, good = search("weak", training=QUICK | {"lr": 1e-6}), search("good")
    found = json.loads(run_command("compare", "weak", "good", "--json")[1])
    assert found["rows"] == good._results.rows["test"]
    assert [run["accuracy"] for run in found["runs"]] == pytest.approx(
        [weak.best.test_accuracy, good.best.test_accuracy]
    )
    lead = found["runs"][1]
    assert lead["difference"] == pytest.approx(good.best.test_accuracy - weak.best.test_accuracy)
    assert 0 < lead["low"] < lead["difference"] < lead["high"]
    assert lead["outcome"] == "better"
    assert lead["latency"] > 0
    assert "training.lr" in run_command("compare", "weak", "good")[1]

    Path("rows.csv").unlink()
    assert ecoc_tune.compare(["weak", "good"]).runs[1] == lead | {"latency": None}


def test_rows_that_any_run_trained_on_never_count(search):
    pd.concat([table(), table(seed=1)]).to_csv("more.csv", index=False)
    runs = [search("few", {"drop": ["a"]}), search("more", {"source": "more.csv"})]
    few, more = (run._snapshot.folder.splits() for run in runs)
    assert ecoc_tune.compare(runs).rows == len(np.setdiff1d(more.test, few.training(None)))

    fresh = table(seed=2)
    pd.concat([fresh, table().iloc[few.train]]).to_csv("mixed.csv", index=False)
    found = ecoc_tune.compare(runs, data="mixed.csv")
    assert found.rows == len(fresh)
    assert found.runs[1]["accuracy"] == pytest.approx(ecoc_tune.evaluate(runs[1].model(), fresh).accuracy)


def test_it_says_when_there_are_no_such_rows_and_refuses_another_task(search):
    found = ecoc_tune.compare([search("all", {"test": 0}), search("some")])
    assert found.rows == 0
    assert found.runs[1]["accuracy"] is None
    assert "--data" in found.sentence

    table(names=list("uvwxyz")).to_csv("other.csv", index=False)
    with pytest.raises(InputError, match="not of one task"):
        ecoc_tune.compare(["some", search("other", {"source": "other.csv"})])
