import lightgbm
import numpy as np
import pytest
import torch

from ecoc_tune import InputError, load_model, plan
from ecoc_tune.learners.forest import Forest, forest_weights
from tests.support import banked, blobs, messages, pictures, quick_space, table

TREES = {"network": "boosted_trees", "steps": 20, "options": {"leaves": 4, "rows_in_a_leaf": 3}}


@pytest.mark.parametrize("n", [2, 3, 7])
@pytest.mark.parametrize("seed", range(3))
def test_the_arrays_give_lightgbms_own_probabilities(seed, n):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(400, 6)).astype(np.float32)
    x[:, 0] = x[:, 0] > 0
    x[:, 1] = 1 + rng.integers(4, size=400) * np.finfo(np.float32).eps  # no float32 lies between these values
    labels = (x[:, 0] + (x[:, 2] > 0.5) + np.unique(x[:, 1], return_inverse=True)[1] * 2).astype(int) % n
    kind = {"objective": "binary"} if n == 2 else {"objective": "multiclass", "num_class": n}
    booster = lightgbm.train(kind | {"verbosity": -1, "num_threads": 1}, lightgbm.Dataset(x[:300], labels[:300]), 10)

    weights = forest_weights([tree["tree_structure"] for tree in booster.dump_model()["tree_info"]])
    found = Forest(weights, n)(torch.tensor(x)).softmax(dim=1).numpy()
    np.testing.assert_allclose(found[:, 1] if n == 2 else found, booster.predict(x), atol=1e-5)


@pytest.mark.parametrize("onnx", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_trees_take_a_code_resume_and_export(search_here, onnx):
    rows = table(4, 40).assign(text=messages(4, 40).text, colour=["red", None, "blue", "red"] * 40)
    rows.iloc[::9, 0] = np.nan
    space = quick_space(data={"label": "kind"}, training=TREES, space={"n": [2], "learners": [3]}, refit=True)
    run = search_here(space, data=rows)
    assert run.best.n == 2
    assert run.best.test_accuracy > 0.6

    before = banked("run")
    search_here(space, data=rows)
    assert banked("run") == before
    exported = load_model(run.export("out", onnx=onnx))
    np.testing.assert_allclose(exported.predict_proba(rows), run.model().predict_proba(rows), atol=1e-4)
    assert run.report().exists()


def test_rows_that_allow_no_split_get_the_classes_shares(search_here):
    training = TREES | {"options": {"rows_in_a_leaf": 1000}}
    x, y = blobs(3)
    run = search_here(quick_space(training=training, space={"n": [3], "learners": [1]}), data=(x, y))
    np.testing.assert_allclose(run.model().predict_proba(x[:2]), 1 / 3, atol=0.02)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"options": {"leafs": 4}}, "Did you mean 'leaves'"),
        ({"options": {"feature_share": 2}}, "feature_share should be less than or equal to 1"),
        ({"epochs": 3, "steps": None}, "training.epochs: 3 does not apply"),
    ],
)
def test_keys_that_trees_cannot_take_are_refused(keys, words):
    with pytest.raises(InputError, match=words):
        plan(quick_space(training=TREES | keys), data=blobs())


def test_pixels_are_refused_with_the_way_out():
    with pytest.raises(InputError, match=r"Set data\.encoder"):
        plan(quick_space(training=TREES), data=pictures())
