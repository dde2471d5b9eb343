"""What a trial asks for, on clusters that are only described."""

import pytest

from ecoc_tune import InputError
from ecoc_tune.cluster import capacity
from ecoc_tune.cluster.features import workers_worth_having
from ecoc_tune.space.keys import Resources


@pytest.fixture
def demand(monkeypatch):
    def on(live, possible=(), sharing=100, **resources):
        monkeypatch.setattr(capacity.ray, "nodes", lambda: [{"Alive": True, "Resources": node} for node in live])
        monkeypatch.setattr(capacity, "_possible_nodes", lambda: None if possible is None else list(possible))
        return capacity.TrialResources.of(Resources(**resources), sharing=sharing)

    return on


def test_a_gpu_is_refused_where_there_is_none(demand):
    head = [{"CPU": 2}]
    assert demand(head).gpus == 0
    with pytest.raises(InputError, match=r"1 GPUs.*is 2 CPUs and 0 GPUs"):
        demand(head, gpus=1)
    assert demand(head, [{"CPU": 4, "GPU": 1}] * 3).slots() == (0, 12)
    assert demand(head, None, gpus=1, max_trials=5).slots() == (0, 5)


@pytest.mark.parametrize(
    ("cpus", "sharing", "share"), [(32, 1, 1), (32, 4, 1), (32, 5, 0.5), (32, 12, 0.33), (32, 99, 0.25), (4, 99, 1)]
)
def test_trials_spread_over_the_gpus_before_they_share_one(demand, cpus, sharing, share):
    assert demand([{"CPU": cpus, "GPU": 4}], sharing=sharing).gpus == share


def test_an_apple_gpu_does_not_count(demand):
    assert demand([{"CPU": 10, "GPU": 1, "accelerator_type:M3-Pro": 1}]).slots() == (10, 10)
    assert demand([{"CPU": 10, "GPU": 1, "accelerator_type:M60": 1}]).slots() == (4, 4)


def test_under_an_unseen_autoscaler_the_first_worker_shows_whether_there_are_gpus(demand, monkeypatch, caplog):
    live = [{"CPU": 0}]
    monkeypatch.setattr(capacity, "_wait_for_a_node_with", lambda cpus: live.append({"CPU": 4, "GPU": 1}))
    assert demand(live, None).gpus > 0
    assert "train on CPUs" not in caplog.text

    assert demand([{"CPU": 4}], None).gpus == 0
    assert "train on CPUs" in caplog.text


@pytest.mark.parametrize(
    ("seconds_of_work", "slots_now", "workers"), [(0, 0, 1), (10, 0, 1), (10, 3, 3), (1000, 1, 3), (1e6, 1, 8)]
)
def test_features_wake_only_the_nodes_that_their_work_repays(seconds_of_work, slots_now, workers):
    assert workers_worth_having(seconds_of_work, slots_now, slots_wanted=8) == workers
