"""`audit`."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ecoc_tune import InputError
from tests.support import QUICK, banked, blobs, quick_space

FLIPPED = [4, 50, 133, 201]


@pytest.fixture(autouse=True)
def _rows():
    x, y = blobs(4, 60, features=2, noise=0.1)
    y[FLIPPED] = (y[FLIPPED] + 1) % 4
    frame = pd.DataFrame({"id": [f"{row:04}" for row in range(240)], "a": x[:, 0], "b": x[:, 1]})
    frame = frame.assign(noise=np.random.default_rng(1).normal(size=240), kind=[f"=c{label}" for label in y])
    frame.loc[1, "kind"] = ""  # it still counts among the file's rows
    frame.to_csv("rows.csv", index=False)


def space(folds, **keys):
    data = {"source": "rows.csv", "label": "kind", "test": 0, "folds": folds}
    return quick_space(data=data, training=QUICK | {"epochs": 30}, space={"n": [4], "learners": [2]}, **keys)


@pytest.mark.parametrize(("folds", "keys"), [(1, {}), (3, {}), (3, {"refit": True, "keep_weights": "best"})])
@pytest.mark.slow
def test_flipped_labels_come_first_and_nothing_is_trained_twice(search_here, run_command, without_ray, folds, keys):
    run = search_here(space(folds, **keys))
    before = banked("run")
    status, out, err = run_command("audit", "run", "--keep", "id")
    suspects = pd.read_csv(io.StringIO(out), dtype=str)
    assert status == 0
    assert list(suspects) == ["row", "label", "suggested", "probability", "id"]
    assert sorted(suspects.row[:4].astype(int) - 1) == sorted(suspects.id[:4].astype(int)) == FLIPPED
    assert suspects.label[0].startswith("'=")
    assert suspects.id[0].startswith("0")
    assert "of 239 rows" in err
    trained = {file: file.stat().st_mtime_ns for file in Path("run/audit").rglob("*.outputs.*")}
    assert bool(trained) == (folds == 1 or bool(keys))
    assert banked("run") == before

    found = json.loads(run_command("audit", "run", "--json")[1])
    assert found == run.audit()
    assert len(found["suspects"]) == len(suspects)
    assert found["confusions"]
    assert max(found["importance"].values()) > 0.2 > 0.05 > abs(found["importance"]["noise"])
    assert trained == {file: file.stat().st_mtime_ns for file in trained}
    page = run.report().read_text(encoding="utf-8")
    assert all(words in page for words in ("may be mislabelled", "The columns that matter", "239 held-out rows"))


def test_changed_data_and_an_unknown_column_are_refused(search_here, without_ray):
    run = search_here(space(3))
    with pytest.raises(InputError, match="no column 'ids'"):
        run.audit(keep=["ids"])
    pd.read_csv("rows.csv").assign(a=0).to_csv("rows.csv", index=False)
    with pytest.raises(InputError, match="needs what the run was trained on"):
        run.audit()
