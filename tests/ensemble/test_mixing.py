"""The weights of a mix, and the split of an ensemble's loss, held against their definitions."""

import itertools

import numpy as np
import pytest
from scipy.special import log_softmax, rel_entr, softmax

from ecoc_tune.ensemble.combiners import Decoder, Output
from ecoc_tune.ensemble.decomposition import Decomposition, learner_losses
from ecoc_tune.ensemble.mixing import fit_weights, mixed_scores, residuals_of
from ecoc_tune.ensemble.scores import Scores
from ecoc_tune.ensemble.shortlists import shortlist_of

CLASSES = 7


def noisy_outputs(rng, labels, n, learners):
    columns = [rng.permutation(np.arange(CLASSES) % n) if n < CLASSES else np.arange(n) for _ in range(learners)]
    return [
        Output(c, log_softmax(rng.normal(size=(len(labels), n)) + 2 * np.eye(n)[c[labels]], axis=1)) for c in columns
    ]


@pytest.mark.parametrize("seed", range(5))
def test_no_weights_on_a_grid_have_a_lower_brier_loss(seed):
    rng = np.random.default_rng(seed)
    labels = rng.integers(CLASSES, size=3000)
    members = [
        Scores(rng.normal(size=(3000, CLASSES)) + skill * np.eye(CLASSES)[labels], labels) for skill in (2, 1.5, 0)
    ]

    def brier(weights):
        mean = np.exp(mixed_scores(members, [1.0, 0.5, 2.0], np.array(weights)).values)
        return np.square(mean - np.eye(CLASSES)[labels]).sum()

    residuals = [
        residuals_of(scores, t, labels, CLASSES).toarray() for scores, t in zip(members, [1, 0.5, 2], strict=True)
    ]
    products = np.einsum("imk,jmk->ij", residuals, residuals, dtype=float)
    weights = fit_weights(products)
    assert weights.sum() == pytest.approx(1)
    assert weights @ products @ weights == pytest.approx(brier(weights), rel=1e-4)
    grid = [(a / 10, b / 10, (10 - a - b) / 10) for a, b in itertools.product(range(11), repeat=2) if a + b <= 10]
    assert brier(weights) <= min(map(brier, grid)) + 0.1


def test_members_that_the_rows_cannot_tell_apart_get_equal_weights():
    np.testing.assert_allclose(fit_weights(np.diag([0.001, 0.02])), [0.5, 0.5], atol=0.01)


@pytest.mark.parametrize(("n", "learners"), [(CLASSES, 1), (CLASSES, 4), (3, 6), (2, 9)])
def test_the_gain_is_the_mean_divergence_of_the_learners_from_their_geometric_mean(n, learners):
    rng = np.random.default_rng(n)
    labels = rng.integers(CLASSES, size=300)
    outputs = noisy_outputs(rng, labels, n, learners)
    sums = Decoder("log_likelihood", np.ones(learners), np.zeros(CLASSES)).scores(outputs)
    figures = Decomposition(outputs.__getitem__, labels, None).figures(Scores(sums, labels), learners)

    def split_at(sharpness):
        each = [softmax(sharpness * output.log_probabilities[:, output.column], axis=1) for output in outputs]
        mean = softmax(np.log(each).mean(axis=0), axis=1)
        losses = [-np.log(own[np.arange(300), labels]).mean() for own in [mean, *each]]
        return losses[0], np.mean(losses[1:]), np.mean([rel_entr(mean, own).sum(axis=1) for own in each])

    combined, of_learners, divergence = min(split_at(2 ** (step / 8)) for step in range(-48, 49))
    assert figures["combined_loss"] == pytest.approx(combined, abs=1e-4)
    assert figures["mean_learner_loss"] == pytest.approx(of_learners, abs=1e-4)
    assert figures["diversity_gain"] == pytest.approx(divergence, abs=1e-4)


def test_a_shortlist_that_lists_everything_has_the_same_losses():
    rng = np.random.default_rng(0)
    labels = rng.integers(CLASSES, size=50)
    (output,) = noisy_outputs(rng, labels, 3, 1)
    order = np.argsort(-output.log_probabilities, axis=1)
    true = output.log_probabilities[np.arange(50), output.column[labels]]
    values = np.take_along_axis(output.log_probabilities, order, axis=1)
    shortlist = shortlist_of(output.column, order, values, true, np.zeros(50), 3)
    np.testing.assert_allclose(learner_losses(shortlist, labels, 1.7), learner_losses(output, labels, 1.7), atol=1e-5)
