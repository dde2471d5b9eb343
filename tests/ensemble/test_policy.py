"""Costs and promises, held against their definitions and against simulated draws."""

import tracemalloc

import numpy as np
import pytest

from ecoc_tune.ensemble.costs import CostRule, Costs
from ecoc_tune.ensemble.promises import Answered, PrecisionTests, rows_worth, shortlist_threshold
from ecoc_tune.model.suggest import unsure_and_unlike


@pytest.mark.parametrize("seed", range(20))
def test_costs_are_those_of_the_whole_matrix(seed):
    rng = np.random.default_rng(seed)
    sets = [rng.choice(9, rng.choice([1, 1, 1, 3, 9]), replace=False) for _ in range(2 * (seed % 8))]
    rules = [
        CostRule(true, answers, float(rng.uniform(0, 5))) for true, answers in zip(sets[::2], sets[1::2], strict=True)
    ]
    matrix = np.ones((9, 9))
    for rule in rules:
        matrix[np.ix_(rule.true, rule.answers)] = rule.cost
    np.fill_diagonal(matrix, 0)

    costs = Costs.model_validate_json(Costs.of(rules, 9).model_dump_json())
    true, answers = np.indices((9, 9)).reshape(2, -1)
    np.testing.assert_allclose(costs.of_answers(true, answers), matrix.ravel(), atol=1e-12)
    probabilities = rng.dirichlet(np.ones(9), 50)
    np.testing.assert_array_equal(costs.cheapest_answers(probabilities), (probabilities @ matrix).argmin(axis=1))


def test_costs_of_100_000_classes_take_little_memory():
    departments = np.arange(100_000).reshape(100, -1)
    rules = [CostRule(own, own, 0.2) for own in departments] + [CostRule(np.array([5]), departments.ravel(), 50)]
    probabilities = np.zeros((2, 100_000))
    probabilities[0, [5, 2000]] = 0.1, 0.9
    probabilities[1, [1000, 2000, 2001]] = 0.4, 0.31, 0.29
    tracemalloc.start()
    answers = Costs.of(rules, 100_000).cheapest_answers(probabilities)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert answers.tolist() == [5, 2000]
    assert peak < 50e6


def answered(rng, groups, copies=1):
    """The model is too sure of itself: a row of probability p is right with a chance of p²."""
    probabilities = rng.beta(5, 0.5, groups)
    is_right = rng.random(groups) < probabilities**2
    return Answered(
        probabilities.repeat(copies),
        is_right.repeat(copies),
        np.ones(groups * copies),
        np.arange(groups).repeat(copies),
    )


@pytest.mark.parametrize("copies", [1, 5])
def test_a_promised_precision_holds_as_often_as_it_says(copies):
    rng = np.random.default_rng(0)
    world = answered(rng, 200_000)
    thresholds = [
        PrecisionTests(answered(rng, 600), answered(rng, 600, copies)).threshold_for(0.93) for _ in range(100)
    ]
    promised = [threshold for threshold in thresholds if threshold is not None]
    precisions = [world.is_right[world.probabilities >= threshold].mean() for threshold in promised]
    assert len(promised) >= 90
    assert np.sum(np.array(precisions) < 0.93) <= 9  # of 100 draws with a chance of 5%, more is a rare event
    assert np.mean([np.mean(world.probabilities >= threshold) for threshold in promised]) > 0.6


def test_too_few_rows_say_how_many_would_do_and_what_they_can_promise():
    def faultless(rows):
        return Answered(np.linspace(0.9, 1, rows), np.ones(rows, bool), np.ones(rows), np.arange(rows))

    tests = PrecisionTests(faultless(300), faultless(50))
    assert tests.threshold_for(0.98) is None
    assert 149 <= tests.rows_needed(0.98) <= 165  # 0.98 ** 149 is the first power below 5%
    assert tests.highest_precision(below=0.98) == 0.941
    assert PrecisionTests(faultless(300), faultless(149)).threshold_for(0.98) == 0


def test_a_shortlist_holds_the_truth_as_often_as_it_says():
    rng = np.random.default_rng(0)
    thresholds = [shortlist_threshold(rng.random(59), np.ones(59), np.arange(59), 0.9) for _ in range(2000)]
    assert 1 - np.mean(thresholds) == pytest.approx(0.9, abs=0.003)
    assert shortlist_threshold(rng.random(8), np.ones(8), np.arange(8), 0.9) is None
    assert shortlist_threshold(rng.random(80), np.ones(80), np.arange(80) // 10, 0.9) is None
    assert rows_worth(np.ones(80), np.arange(80) // 10) == 8


def test_suggestions_spread_over_the_confusions():
    classes = np.array([[0, 1]] * 10 + [[2, 3], [4, 5]] + [[0, 2]] * 3)
    highest = np.array([0.5 + row / 1000 for row in range(10)] + [0.6, 0.6] + [0.99] * 3)
    assert set(unsure_and_unlike(classes, np.column_stack([highest, 1 - highest]), 3)) == {0, 10, 11}
