import numpy as np
import pytest
from scipy.special import log_softmax

from ecoc_tune.ensemble.compact import compacted, expanded
from tests.support import QUICK, blobs, quick_space


@pytest.mark.parametrize("spread", [0.0, 0.5, 3.0, 40.0])
def test_wide_outputs_shrink_and_keep_their_decisions(spread):
    whole = log_softmax(np.random.default_rng(0).normal(size=(50, 900)) * spread, axis=1).astype(np.float32)
    stored = compacted({"test": whole, "narrow": whole[:, :256]})
    back, floored = expanded(stored, "test"), whole.clip(min=-30)
    assert expanded(stored, "narrow").tobytes() == whole[:, :256].tobytes()
    assert sum(array.nbytes for name, array in stored.items() if name != "narrow") < 0.27 * whole.nbytes
    assert back.dtype == np.float32
    assert np.abs(back - floored).max() < 30 / 255
    np.testing.assert_allclose(np.sort(back)[:, -8:], np.sort(floored)[:, -8:], atol=1e-6)
    assert not spread or (back.argmax(axis=1) == whole.argmax(axis=1)).all()


@pytest.mark.slow
def test_a_search_with_many_classes_gives_the_pick_of_whole_outputs(search_here, monkeypatch):
    data = {"train": blobs(400, 8, features=8), "test": blobs(400, 3, features=8, seed=1)}
    space = quick_space(training=QUICK | {"epochs": 3, "lr": 0.03}, space={"n": [20, 300], "learners": [3, 5]})
    run = search_here(space, data=data)
    monkeypatch.setattr("ecoc_tune.learners.worker.compacted", dict)
    whole = search_here(space, data=data, out="whole")
    assert (run.best.n, run.best.learners) == (whole.best.n, whole.best.learners)
    assert whole.baseline.test_accuracy > 0.1
    # Rounding can turn a near tie: this allows 3 rows of 1,200.
    assert run.baseline.test_accuracy == pytest.approx(whole.baseline.test_accuracy, abs=0.003)
    assert run.baseline.test_log_loss == pytest.approx(whole.baseline.test_log_loss, abs=0.005)
    assert run.baseline.test_log_loss != whole.baseline.test_log_loss
