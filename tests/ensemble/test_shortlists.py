"""What many classes get, against the exact definitions."""

import numpy as np
import pytest
from scipy.special import log_softmax

from ecoc_tune.ensemble.calibration import fit_temperature, losses_and_confidence
from ecoc_tune.ensemble.codes import Codebook, RowDistances
from ecoc_tune.ensemble.combiners import Decoder, Output
from ecoc_tune.ensemble.diversity import Disagreement, PairwiseDisagreement
from ecoc_tune.ensemble.measuring import figures_of, predictions_of
from ecoc_tune.ensemble.pools import Pool
from ecoc_tune.ensemble.scores import Scores
from ecoc_tune.ensemble.shortlists import BANKED_CLASSES, shortlist_of, shortlisted_scores

CLASSES, ROWS, LEARNERS = 3000, 300, 3


def outputs_of(n, labels, rng, sharpness):
    """The learners share most of what they see, as trained ones do."""
    shared = 3 * rng.normal(size=(ROWS, CLASSES))
    shared[np.arange(ROWS), labels] += 11
    code = Codebook(Pool.of(n, CLASSES, "optimised"), CLASSES, 0)
    for index in range(LEARNERS):
        column = code.column(index)
        logits = np.full((ROWS, n), -np.inf)
        np.maximum.at(logits.T, column, (shared + rng.normal(size=shared.shape)).T)
        yield Output(column, log_softmax(sharpness * logits, axis=1).astype(np.float32))


def shortened(output, labels):
    log_p = output.log_probabilities
    likeliest = np.argsort(-log_p, axis=1)[:, :BANKED_CLASSES]
    true = log_p[np.arange(ROWS), output.column[labels]]
    values = np.take_along_axis(log_p, likeliest, 1)
    squares_left = np.exp(2 * np.sort(log_p, axis=1)[:, :-BANKED_CLASSES]).sum(axis=1)
    return shortlist_of(output.column, likeliest, values, true, squares_left, log_p.shape[1])


@pytest.mark.parametrize("n", [60, 1500, CLASSES])
@pytest.mark.parametrize("combiner", ["log_likelihood", "average", "vote"])
def test_shortlists_give_the_figures_of_exact_scoring(n, combiner):
    rng = np.random.default_rng(0)
    labels = rng.integers(0, CLASSES, ROWS)
    outputs = list(outputs_of(n, labels, rng, sharpness=1))
    decoder = Decoder(combiner, np.ones(LEARNERS), np.zeros(CLASSES))
    exact = Scores(decoder.scores(outputs), labels)
    short = shortlisted_scores(decoder, [shortened(output, labels) for output in outputs], labels)
    assert short.values.shape[1] < 100

    # The exported model is exact, and has the temperature that was fitted on shortlists.
    temperature = fit_temperature(short)
    reported, real = (predictions_of(s, decoder.decide(s.values), temperature) for s in (short, exact))
    assert (reported.classes == real.classes).mean() >= 0.99
    reported, real = (figures_of(predictions, labels, CLASSES, None) for predictions in (reported, real))
    assert 0.2 < real["accuracy"] < 0.9
    assert reported == pytest.approx(real, rel=0.05, abs=0.03)
    assert temperature == pytest.approx(fit_temperature(exact), rel=0.06)


@pytest.mark.parametrize("sharpness", [0.3, 0.5, 0.7])
def test_timid_learners_get_the_log_loss_and_the_temperature_of_exact_scoring(sharpness):
    rng = np.random.default_rng(0)
    labels = rng.integers(0, CLASSES, ROWS)
    outputs = list(outputs_of(CLASSES, labels, rng, sharpness))
    decoder = Decoder("log_likelihood", np.ones(LEARNERS), np.zeros(CLASSES))
    exact = Scores(decoder.scores(outputs), labels)
    short = shortlisted_scores(decoder, [shortened(output, labels) for output in outputs], labels)
    temperature = fit_temperature(short)
    reported, real = (losses_and_confidence(scores, temperature)[0].mean() for scores in (short, exact))
    assert reported == pytest.approx(real, rel=0.03)
    assert temperature == pytest.approx(fit_temperature(exact), rel=0.05)


@pytest.mark.parametrize("seed", range(3))
def test_disagreement_by_pairs_is_that_from_vote_counts(seed):
    rng = np.random.default_rng(seed)
    weights = rng.random(50)
    by_counts, by_pairs = Disagreement(weights, 23), PairwiseDisagreement(weights, 23)
    for _ in range(5):
        column, predicted = rng.permutation(23) % 4, rng.integers(0, 4, 50)
        by_counts.add(column, predicted)
        by_pairs.add(column, predicted)
    assert by_pairs.value == pytest.approx(by_counts.value)


@pytest.mark.parametrize("n", [2, 7, 300, 40_000])
@pytest.mark.slow
def test_a_code_of_many_classes_is_balanced_and_each_block_tells_them_apart(n):
    n_classes = 70_001
    code = Codebook(Pool.of(n, n_classes, "optimised"), n_classes, 0)
    shortest = code.shortest_distinct(100)
    matrix = code.matrix(2 * shortest)
    assert all(np.ptp(np.bincount(column, minlength=n)) <= 1 for column in matrix.T)
    assert all(len(np.unique(block, axis=0)) == n_classes for block in np.split(matrix, 2, axis=1))
    distances = RowDistances(n_classes)
    for column in matrix.T:
        distances.add(column)
    assert 2 <= distances.least <= 2 * shortest


def test_class_numbers_do_not_wrap():
    assert Codebook(Pool.of(70_000, 70_000, "optimised"), 70_000, 0).column(0).tolist() == list(range(70_000))
