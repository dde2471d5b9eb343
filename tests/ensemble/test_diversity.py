import itertools
import math

import numpy as np
import pytest

from ecoc_tune.ensemble.diversity import Diversity, pareto_front
from tests.ensemble.cases import certain, random_ensemble


def measures(outputs, labels, n_classes):
    diversity = Diversity(np.array(labels), n_classes)
    for output in outputs:
        diversity.add(output.column, output.predicted)
    return diversity.measures()


def marking(members, as_group):
    column = np.full(10, 1 - as_group)
    column[members] = as_group
    return certain(column, [as_group])


@pytest.mark.parametrize(("other", "group", "distance"), [([2, 6], 0, 4), ([0, 6], 0, 2), ([0, 8], 1, 0)])
def test_worked_values(other, group, distance):
    assert measures([marking([0, 8], 0), marking(other, group)], [0], 10)["disagreement"] == distance


def test_worked_ensemble():
    code = np.array([[0, 0, 0], [0, 1, 1], [1, 0, 1], [1, 1, 0]])
    predictions = np.array([[0, 0, 0], [1, 0, 1], [0, 1, 0]])
    outputs = [certain(code[:, j], predictions[:, j]) for j in range(3)]
    assert measures(outputs, [0, 2, 1], 4)["disagreement"] == pytest.approx(2.0)


@pytest.mark.parametrize("seed", range(15))
def test_measures_match_their_definitions(seed):
    outputs, labels, n_classes = random_ensemble(seed)
    said = [output.log_probabilities.argmax(axis=1) for output in outputs]
    truth = [output.column[labels] for output in outputs]
    wrong = np.array(said) != np.array(truth)
    pairs, learners = list(itertools.combinations(range(len(outputs)), 2)), len(outputs)

    def disagreement(predictions):
        marks = [output.column == p[:, None] for output, p in zip(outputs, predictions, strict=True)]
        return np.mean([(marks[i] != marks[j]).sum(axis=1).mean() for i, j in pairs])

    def q(a, b):
        same, different = (a & b).sum() * (~a & ~b).sum(), (a & ~b).sum() * (~a & b).sum()
        return (same - different) / (same + different) if same + different else 0

    rates = wrong.mean(axis=1)
    outcomes = [
        np.array(errs) for errs in itertools.product([False, True], repeat=learners) if sum(errs) > learners / 2
    ]
    assert measures(outputs, labels, n_classes) == pytest.approx(
        {
            "base_accuracy": 1 - wrong.mean(),
            "disagreement": disagreement(said),
            "code_disagreement": disagreement(truth),
            "excess_disagreement": disagreement(said) - disagreement(truth),
            "q_statistic": np.mean([q(wrong[i], wrong[j]) for i, j in pairs]),
            "double_fault": np.mean([(wrong[i] & wrong[j]).mean() for i, j in pairs]),
            "majority_error": (wrong.mean(axis=0) > 0.5).mean(),
            "majority_error_independent": sum(np.where(errs, rates, 1 - rates).prod() for errs in outcomes),
            "majority_error_hoeffding": math.exp(-learners * (1 - 2 * rates.mean()) ** 2 / 2)
            if rates.mean() < 0.5
            else 1,
        }
    )


@pytest.mark.parametrize("seed", range(10))
def test_pareto_front_is_the_undominated(seed):
    points = np.random.default_rng(seed).integers(6, size=(25, 2))
    undominated = [not any((other >= point).all() and (other > point).any() for other in points) for point in points]
    assert pareto_front(points[:, 0], points[:, 1]).tolist() == undominated
