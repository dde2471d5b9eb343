from typing import get_args

import numpy as np
import pytest
from scipy.special import log_softmax
from sklearn.multiclass import OutputCodeClassifier
from sklearn.naive_bayes import GaussianNB

from ecoc_tune.ensemble import combiners
from ecoc_tune.ensemble.combiners import ABSTAIN, Combination, Decoder, Output, fold_of_rows
from ecoc_tune.space.keys import Combiner
from tests.ensemble.cases import certain, random_ensemble
from tests.support import blobs


def combined(combiner, outputs, labels, n_classes, folds=None):
    folds = fold_of_rows(labels, None) if folds is None else folds
    combination = Combination(combiner, labels, folds, n_classes, outputs.__getitem__)
    for output in outputs:
        combination.add(output)
    return combination


def rows_of(outputs, rows):
    return [Output(output.column, output.log_probabilities[rows]) for output in outputs]


@pytest.mark.parametrize("seed", range(10))
def test_scores_match_their_definitions(seed, monkeypatch):
    monkeypatch.setattr(combiners, "_BLOCK_CELLS", 50)
    outputs, labels, n_classes = random_ensemble(seed)
    terms = {
        "log_likelihood": lambda p, group: p[group],
        "average": lambda p, group: np.exp(p[group]),
        "vote": lambda p, group: p.argmax() == group,
    }
    for combiner, term in terms.items():
        plain = [
            [sum(term(o.log_probabilities[row], o.column[c]) for o in outputs) for c in range(n_classes)]
            for row in range(len(labels))
        ]
        np.testing.assert_allclose(combined(combiner, outputs, labels, n_classes).scores, plain, atol=1e-3)


@pytest.mark.parametrize("combiner", get_args(Combiner))
@pytest.mark.parametrize("seed", range(3))
def test_each_fold_is_scored_by_a_decoder_fitted_on_the_others(combiner, seed):
    outputs, labels, n_classes = random_ensemble(seed, rows=80)
    held = fold_of_rows(labels, None) == 2
    others = combined(combiner, rows_of(outputs, ~held), labels[~held], n_classes).decoder()
    scores = combined(combiner, outputs, labels, n_classes).scores
    np.testing.assert_allclose(scores[held], others.scores(rows_of(outputs, held)), atol=1e-4)


@pytest.mark.parametrize("combiner", ["weighted_vote", "weighted_average", "stacking"])
def test_fitted_combiners_discount_a_useless_learner(combiner):
    outputs, labels, n_classes = random_ensemble(1, rows=600, skill=2.5)
    noise = np.random.default_rng(0).normal(size=outputs[0].log_probabilities.shape) * 3
    outputs[0] = Output(outputs[0].column, log_softmax(noise, axis=1).astype(np.float32))
    weights = combined(combiner, outputs, labels, n_classes).decoder().weights
    assert weights[0] < weights[1:].min() / 3


def test_stacking_is_least_squares(monkeypatch):
    monkeypatch.setattr(combiners, "_RIDGE", 0)
    outputs, labels, n_classes = random_ensemble(2, rows=60)
    features = [np.exp(o.log_probabilities)[:, o.column].ravel() for o in outputs]
    design = np.column_stack([*features, np.tile(np.eye(n_classes), (len(labels), 1))])
    solution = np.linalg.lstsq(design, np.eye(n_classes)[labels].ravel())[0]
    decoder = combined("stacking", outputs, labels, n_classes).decoder()
    np.testing.assert_allclose([*decoder.weights, *decoder.bias], solution, atol=1e-3)


def test_majority_abstains_without_a_sole_winner_above_half():
    votes = np.array([[0, 0, 0, 1], [0, 0, 1, 2], [2, 2, 1, 1]])
    outputs = [certain([0, 1, 2], votes[:, j]) for j in range(4)]
    assert combined("majority", outputs, np.zeros(3, int), 3).predictions().tolist() == [0, ABSTAIN, ABSTAIN]
    merged = [certain([0, 0, 1], [0])] * 3
    assert combined("majority", merged, np.zeros(1, int), 3).predictions().tolist() == [ABSTAIN]


def test_tied_votes_favour_no_class():
    rng = np.random.default_rng(0)
    outputs = [
        Output(np.arange(4), log_softmax(rng.normal(size=(4000, 4)) * 5, axis=1).astype(np.float32)) for _ in range(2)
    ]
    predicted = combined("vote", outputs, np.zeros(4000, int), 4).predictions()
    np.testing.assert_allclose(np.bincount(predicted) / 4000, 0.25, atol=0.03)


def test_a_groups_rows_share_a_fold():
    groups = np.repeat(np.arange(10), 3)
    assert (fold_of_rows(np.arange(30) % 2, groups).reshape(10, 3).std(axis=1) == 0).all()


@pytest.mark.parametrize("seed", range(3))
def test_average_predicts_what_scikit_learn_does(seed):
    (x, y), (new, _) = blobs(noise=2), blobs(noise=2, seed=1)
    theirs = OutputCodeClassifier(GaussianNB(), code_size=3, random_state=seed).fit(x, y)
    outputs = [
        Output(column.astype(int), np.log(learner.predict_proba(new) + 1e-30))
        for column, learner in zip(theirs.code_book_.T, theirs.estimators_, strict=True)
        if column.std()  # a column that merges every class scores them all alike
    ]
    ours = Decoder("average", np.ones(len(outputs)), np.zeros(6))
    assert (ours.decide(ours.scores(outputs)) == theirs.predict(new)).all()
