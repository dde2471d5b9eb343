import re
from pathlib import Path

import pytest

from ecoc_tune import InputError
from ecoc_tune.space.loading import load_space
from tests.seeded import write_trunk
from tests.support import banked, blobs, messages, pictures, quick_space


def folder_bytes(run, **candidate):
    return sum(file.stat().st_size for file in (run.export("out", **candidate) / "model").iterdir())


def test_units():
    limit = load_space({"limit": {"bytes": "1.5 MiB", "latency": "250us"}}).limit
    assert (limit.bytes, limit.latency) == (1.5 * 2**20, pytest.approx(0.00025))
    with pytest.raises(InputError, match=r"limit\.bytes should be such as 500kB"):
        load_space({"limit": {"bytes": "5 ms"}})


@pytest.mark.parametrize("kind", ["array", "text", "trunk"])
def test_sizes_are_those_of_the_whole_folder(search_here, kind):
    space, data = quick_space(space={"n": [3], "learners": [3]}), blobs()
    if kind == "text":
        space, data = space | {"data": {"label": "kind", "folds": 1}, "score": "macro_f1"}, messages()
    if kind == "trunk":
        space, data = space | {"training": {"network": write_trunk(), "freeze": True, "epochs": 1}}, pictures()
    run = search_here(space, data=data)
    assert folder_bytes(run) <= run.best.model_bytes <= 1.1 * folder_bytes(run)


def test_the_least_limit_that_is_named_can_be_met_and_nothing_larger_is_trained(search_here):
    space = {
        "training": {"network": "mlp", "options": {"hidden": {"choices": [[64], [8]]}}, "epochs": 2},
        "data": {"folds": 1},
        "refit": False,
    }
    with pytest.raises(InputError, match="least that would do") as refusal:
        search_here(space | {"limit": {"bytes": 100}}, data=blobs())
    assert not Path("run").exists()
    least = re.search(r"limit\.bytes (\d+)kB", str(refusal.value))[1]
    run = search_here(space | {"limit": {"bytes": f"{least}kB"}}, data=blobs())
    assert folder_bytes(run) <= int(least) * 1000 >= run.candidates.model_bytes.max()
    assert run.best.recipe["options"] == {"hidden": [8]}
    assert len({path.name.split("-")[1] for path in banked("run")}) == 1
    assert max(int(path.name[:4]) for path in banked("run")) < run.candidates.learners.max()
    assert search_here(space, data=blobs()).candidates.learners.max() > run.candidates.learners.max()


def test_latency_bounds_the_pick(search_here, monkeypatch):
    with pytest.raises(InputError, match=r"would do is limit\.latency [\d.]+ms"):
        search_here(quick_space(limit={"latency": "1us"}), data=blobs())
    monkeypatch.setattr(
        "ecoc_tune.searching.model_limits.ModelLimits._timed", lambda self, recipe, learners: (1 + learners) / 1000
    )
    space = quick_space(limit={"latency": "6ms"})
    assert search_here(space, data=blobs()).candidates.learners.tolist() == [4, 4]
    assert len(banked("run")) == 8
