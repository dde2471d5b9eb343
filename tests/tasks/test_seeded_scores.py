"""Test log-losses in float32, recorded with the release of format 1. A change of structure must not move them."""

import pytest

from tests.seeded import seeded_search

RECORDED = {
    "table": {
        "pick": 0.9983,
        "plain_ensemble": 0.9983,
        "single_network": 1.14657,
        "bagging": 0.96855,
        "boosting": 1.11832,
        "random_forest": 0.39335,
    },
    "images": {"pick": 1.09602, "plain_ensemble": 1.09602, "single_network": 1.17709},
    "trunk": {"pick": 0.51494, "plain_ensemble": 0.53999, "single_network": 0.66129},
}


@pytest.mark.parametrize("kind", RECORDED)
def test_seeded_scores_hold(search_here, monkeypatch, kind):
    monkeypatch.setattr("ecoc_tune.learners.devices.has_bfloat16", lambda device: False)
    space, data = seeded_search(kind)
    run = search_here(space, data=data)
    losses = {"pick": run.best.test_log_loss} | {row.name: row.test_log_loss for row in run.comparisons}
    assert losses == pytest.approx(RECORDED[kind], abs=2e-3)
