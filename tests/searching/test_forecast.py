import dataclasses

import numpy as np
import pytest

from ecoc_tune.ensemble.pools import Ensemble, Pool
from ecoc_tune.searching.curves import Curve
from ecoc_tune.searching.forecast import Allowance, PoolProgress, by_forecast
from ecoc_tune.searching.grid import Grid, default_grid
from ecoc_tune.searching.picking import smallest_within_tolerance
from ecoc_tune.space.keys import GridKeys, SearchSpace


def spend(grid, loss_at, trainings, pack_size=4, **options):
    """The lengths, the proposals and the ending, where each result is seen at once."""
    planned = dict.fromkeys([*grid.sizes, grid.n_classes], 0)
    allowance = Allowance(trainings, dict.fromkeys(planned, grid.most_learners), pack_size, **options)
    now = PoolProgress(grid, allowance, planned, {})
    proposals = []
    while isinstance(step := by_forecast(now), tuple):
        assert by_forecast(now) == step
        proposals.append(step)
        planned = now.lengthened(now.planned, *step)
        curves = {
            n: Curve([loss_at(n, max(size - least + 1, 1)) for size in range(1, planned[n] + 1)], least, 1e-3)
            for n, least in grid.shortest.items()
            if planned[n] >= least
        }
        now = dataclasses.replace(now, planned=planned, curves=curves)
    return now.planned, proposals, step


def grid_of(ns, learners, n_classes=26):
    return Grid.of(SearchSpace(space={"n": ns, "learners": learners}), n_classes)


def slow_winner(n, spare):
    return {2: 0.03, 3: 0.015, 5: 0.025}.get(n, 0.03) + 0.3 / n / spare


def test_the_winner_is_finished_although_it_starts_slowly():
    planned, _, ending = spend(
        grid_of([2, 3, 5, 8, 13, 20, 26], {"low": 4, "high": 40}), slow_winner, 140, may_stop_early=True
    )
    assert slow_winner(3, 2) > slow_winner(26, 4)
    assert planned[3] == 40 == planned[26]
    assert ending == "settled"
    assert sum(planned.values()) < 140


@pytest.mark.parametrize("seed", range(60))
def test_any_budget_is_kept_and_ends_with_a_candidate_and_its_baseline(seed):
    rng = np.random.default_rng(seed)
    ns = rng.choice(np.arange(2, 27), rng.integers(1, 6), replace=False).tolist()
    grid = grid_of(
        ns, rng.choice(np.arange(5, 40), rng.integers(1, 5)).tolist() if seed % 2 else {"low": 2, "high": 17}
    )
    least = min(sizes[0] * (1 if pool == 26 else 2) for pool, sizes in grid.sizes.items())
    trainings, floors = int(rng.integers(least, grid.whole_cost + 10)), rng.random(27) / 10
    planned, proposals, ending = spend(
        grid, lambda n, spare: floors[n] + 0.1 / spare, trainings, int(rng.choice([1, 4, 8]))
    )
    reached = [size for pool, sizes in grid.sizes.items() for size in sizes if size <= planned[pool]]
    assert sum(planned.values()) <= trainings
    assert len(set(proposals)) == len(proposals)
    assert reached
    assert planned[26] >= max(reached)
    assert (ending == "exhausted") == (trainings >= grid.whole_cost)


@pytest.mark.parametrize("seed", range(20))
def test_the_default_budget_keeps_the_baselines_share_from_the_other_pools(seed):
    grid, rng = grid_of([2, 3, 5, 8, 13, 20, 26], {"low": 4, "high": 40}), np.random.default_rng(seed)
    noise = rng.normal(0, 0.002, (27, 41))  # close pools, so that the leader keeps changing
    planned, _, _ = spend(grid, lambda n, spare: 0.02 + 0.01 / spare + noise[n, spare], 140, 8, may_stop_early=True)
    assert sum(planned.values()) - planned[26] <= 100


def test_the_curve_smooths_a_lucky_length_away():
    losses = 0.05 + 0.2 / np.arange(1, 31)
    losses[7] = 0.05
    smoothed = Curve(losses, 1, 1e-3).at(range(1, 31))
    assert (np.diff(smoothed) <= 0).all()
    assert smoothed[7] == pytest.approx(0.075, abs=0.005)
    assert (
        smallest_within_tolerance(
            {Ensemble(Pool("ecoc", 3), size): loss for size, loss in enumerate(smoothed, 1)}, 0.002
        ).size
        > 16
    )


@pytest.mark.parametrize("losses", [[0.0], [0.0] * 9, [1.0] * 3, [0.1, 0.2, 0.3], [0.5, 0.0]])
def test_degenerate_curves_stay_in_range(losses):
    smoothed = Curve(losses, 1, 0.01).at([1, 5, 100])
    assert (np.diff(smoothed) <= 1e-12).all()
    assert smoothed.min() >= 0
    assert smoothed.max() <= 1 + 1e-9


def test_the_pick_is_the_smallest_within_the_tolerance():
    three, five = Pool("ecoc", 3), Pool("ecoc", 5)
    losses = {Ensemble(three, 8): 0.05, Ensemble(three, 16): 0.02, Ensemble(five, 8): 0.03, Ensemble(five, 4): 0.06}
    assert [losses[smallest_within_tolerance(losses, t)] for t in (0, 0.035, 0.5)] == [0.02, 0.03, 0.06]


@pytest.mark.parametrize("n_classes", [2, 3, 10, 26, 242, 1000])
def test_the_default_grid_holds_the_plain_ensemble_and_only_usable_codes(n_classes):
    space = default_grid(GridKeys(), n_classes, 16)
    grid = Grid.of(SearchSpace(space=space), n_classes)
    assert list(grid.sizes) == space.n
    assert space.n[-1] == n_classes
    assert len(space.n) <= 7
