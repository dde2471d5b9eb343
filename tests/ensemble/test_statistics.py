import numpy as np
import pytest
from scipy.special import softmax
from sklearn import metrics

from ecoc_tune.ensemble.calibration import (
    calibration_error,
    fit_temperature,
    losses_and_confidence,
    out_of_fold_temperatures,
)
from ecoc_tune.ensemble.combiners import ABSTAIN
from ecoc_tune.ensemble.scores import Scores
from ecoc_tune.ensemble.statistics import (
    accuracy_interval,
    paired_difference,
    prediction_scores,
    row_gains,
    row_weights,
)


def lead(right, other_right, groups=None):
    return paired_difference(right.astype(float) - other_right, np.ones(len(right)), groups)


@pytest.mark.filterwarnings("ignore:y_pred contains")
@pytest.mark.parametrize("seed", range(5))
def test_scores_match_scikit_learn_and_count_abstentions_as_wrong(seed):
    rng = np.random.default_rng(seed)
    labels = rng.choice(5, 200, p=[0.5, 0.2, 0.1, 0.1, 0.1])
    predicted = np.where(rng.random(200) < 0.6, labels, rng.integers(ABSTAIN, 5, 200))
    assert prediction_scores(predicted, labels, 5) == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(labels, predicted),
            "balanced_accuracy": metrics.balanced_accuracy_score(labels, predicted),
            "macro_f1": metrics.f1_score(labels, predicted, labels=range(5), average="macro"),
            "coverage": (predicted != ABSTAIN).mean(),
        }
    )


@pytest.mark.parametrize("rows_in_a_group", [1, 5])
def test_the_interval_covers_the_truth_95_times_in_100(rows_in_a_group):
    rng, covered = np.random.default_rng(0), []
    groups = np.repeat(np.arange(300), rows_in_a_group)
    for _ in range(1000):
        kind = rng.choice(3, 300, p=[0.06, 0.03, 0.91])[groups]
        interval = lead(kind != 1, kind != 0, groups if rows_in_a_group > 1 else None)
        covered.append(interval.low <= 0.03 <= interval.high)
    assert 0.93 <= np.mean(covered) <= 0.98


@pytest.mark.parametrize("n_groups", [3, 10, 40])
@pytest.mark.parametrize("spread", [0, 0.1])
def test_the_interval_covers_the_truth_with_few_unequal_groups(n_groups, spread):
    rng, intervals = np.random.default_rng(0), []
    for _ in range(1000):
        groups = np.repeat(np.arange(n_groups), np.ceil(rng.lognormal(3.5, 1, n_groups)).astype(int))
        lead_of_group = (0.03 + spread * rng.normal(size=n_groups)).clip(-0.34, 0.4)[groups]
        draws = rng.random(len(groups))
        gains = (draws < 0.2 + lead_of_group / 2).astype(float) - (draws > 0.8 + lead_of_group / 2)
        intervals.append(paired_difference(gains, np.ones(len(gains)), groups))
    assert np.mean([one.low <= 0.03 <= one.high for one in intervals]) >= 0.935
    assert n_groups < 40 or np.median([one.high - one.low for one in intervals]) < 0.15


@pytest.mark.parametrize("score", ["accuracy", "balanced_accuracy", "macro_f1"])
def test_row_gains_add_up_to_the_lead_whose_interval_covers_the_truth(score):
    rng = np.random.default_rng(0)

    def drawn(rows):
        labels = rng.choice(4, rows, p=[0.7, 0.2, 0.06, 0.04])
        ours, theirs = (
            np.where(rng.random(rows) < skill, labels, rng.integers(ABSTAIN, 4, rows)) for skill in (0.8, 0.7)
        )
        gains = row_gains(ours, theirs, labels, 4, score)
        assert gains.mean() == pytest.approx(
            prediction_scores(ours, labels, 4)[score] - prediction_scores(theirs, labels, 4)[score]
        )
        return paired_difference(gains, row_weights(labels, score))

    truth = drawn(400_000).difference
    assert 0.93 <= np.mean([one.low <= truth <= one.high for one in (drawn(400) for _ in range(600))]) <= 0.99


def test_one_group_settles_nothing():
    assert lead(np.ones(500, bool), np.zeros(500, bool), np.zeros(500, int)).outcome == "too close to call"


def test_outcomes():
    right, often_wrong, once_wrong = np.ones(100, bool), np.arange(100) >= 12, np.arange(100) >= 1
    assert lead(right, often_wrong).outcome == "better"
    assert lead(often_wrong, right).outcome == "worse"
    assert lead(right, once_wrong).outcome == "too close to call"
    assert lead(right, right).high > 0


def test_calibration_recovers_the_temperature():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(6000, 5)) * 2
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    scores, is_right = Scores(logits * 7, labels), logits.argmax(axis=1) == labels
    assert fit_temperature(scores) == pytest.approx(7, rel=0.06)
    losses, confidence = losses_and_confidence(scores, 7.0)
    assert losses.mean() == pytest.approx(metrics.log_loss(labels, softmax(logits, axis=1)))
    assert calibration_error(confidence, is_right) < 0.03
    assert calibration_error(losses_and_confidence(scores, 1.0)[1], is_right) > 0.2


@pytest.mark.parametrize("score", ["accuracy", "balanced_accuracy", "macro_f1"])
def test_a_weight_counts_as_so_many_copies_of_its_row(score):
    rng = np.random.default_rng(0)
    labels, ours, theirs, weights = *rng.integers(0, 3, (3, 200)), rng.integers(1, 5, 200)
    copies = np.repeat(np.arange(200), weights)
    figures = [prediction_scores(predicted[copies], labels[copies], 3) for predicted in (ours, theirs)]
    assert prediction_scores(ours, labels, 3, weights) == pytest.approx(figures[0])
    assert row_gains(ours, theirs, labels, 3, score, weights).mean() == pytest.approx(
        figures[0][score] - figures[1][score]
    )
    scores = Scores(rng.normal(size=(200, 3)) + np.eye(3)[labels], labels)
    assert fit_temperature(scores, weights) == pytest.approx(fit_temperature(scores[copies]), rel=0.02)


def test_a_rows_temperature_ignores_its_own_fold():
    rng = np.random.default_rng(0)
    scores, folds = rng.normal(size=(100, 3)), np.arange(100) % 5
    labels = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    before, after = (
        out_of_fold_temperatures(Scores(scores, y), folds) for y in (labels, np.where(folds == 0, 0, labels))
    )
    assert before[0] == after[0]
    assert before[1] != after[1]


def test_faultless_rows_do_not_give_certainty():
    scores = np.eye(3)[np.arange(30) % 3]
    temperature = fit_temperature(Scores(scores, np.arange(30) % 3))
    assert 0.9 < softmax(scores / temperature, axis=1).max() < 0.99


@pytest.mark.parametrize("rows_in_a_group", [1, 8])
def test_the_interval_of_an_accuracy_covers_it_as_often_as_it_should(rows_in_a_group):
    rng = np.random.default_rng(0)
    groups = np.arange(320) // rows_in_a_group
    intervals = [accuracy_interval(rng.random(320) < rng.beta(1.6, 0.4, 320)[groups], None, groups) for _ in range(600)]
    assert 0.92 < np.mean([low <= 0.8 <= high for low, high in intervals]) < 0.985
