"""The neighbours network and the probe, held against their plain definitions."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression

from ecoc_tune.learners.logistic import fit_logistic
from ecoc_tune.learners.soft_neighbours import NeighbourLosses, Votes, centres_of_groups


@pytest.mark.parametrize("seed", range(5))
def test_the_written_out_gradient_is_that_of_the_definition(seed):
    generator = torch.Generator().manual_seed(seed)
    points = torch.randn(20, 4, dtype=torch.float64, generator=generator, requires_grad=True)
    classes = torch.cat([torch.randint(3, (19,), generator=generator), torch.tensor([7])])  # the last has no partner
    row_weights = torch.rand(20, dtype=torch.float64, generator=generator)

    def defined_loss(row):
        others = [other for other in range(20) if other != row]
        chances = (-(points[others] - points[row]).norm(dim=1)).softmax(dim=0)
        is_alike = classes[others] == classes[row]
        return -chances[is_alike].sum().log() if is_alike.any() else points.new_zeros(())

    expected = torch.stack([defined_loss(row) for row in range(20)])
    found = NeighbourLosses.apply(points, classes)
    torch.testing.assert_close(found, expected)
    gradients = [torch.autograd.grad(losses @ row_weights, points)[0] for losses in (found, expected)]
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("most_centres", [1000, 10])
def test_no_centre_is_a_row_and_every_row_votes(most_centres):
    rng = np.random.default_rng(0)
    classes = np.repeat([0, 1, 2, 4], [1, 2, 40, 61])
    points = (rng.normal(size=(len(classes), 6)) + 3 * classes[:, None]).astype(np.float32)
    centres = centres_of_groups(points, classes, np.ones(len(classes)), most_centres)
    assert np.linalg.norm(points[:, None] - centres["centres"], axis=2).min() > 0.2
    assert np.bincount(centres["meta_classes"], centres["sizes"]).tolist() == [1, 2, 40, 0, 61]
    assert len(centres["centres"]) <= most_centres + 4

    log_probabilities = Votes(**centres, n=5)(torch.tensor(points))
    assert log_probabilities.isfinite().all()  # also for the class with no rows
    assert (log_probabilities.argmax(dim=1).numpy() == classes)[3:].all()


def test_the_probe_is_a_logistic_regression_on_blocks_of_equal_variance():
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=200)
    x = np.hstack(
        [5 + 30 * (rng.normal(size=(200, 8)) + y[:, None] / 3), rng.normal(size=(200, 2)) + (y[:, None] == 1)]
    )
    weights = rng.uniform(0.5, 2, 200)
    scales = np.repeat([np.sqrt(x[:, :8].var(axis=0).sum()), np.sqrt(x[:, 8:].var(axis=0).sum())], [8, 2])
    scaled = (x - x.mean(axis=0)) / scales
    expected = LogisticRegression(C=2, tol=1e-8).fit(scaled, y, sample_weight=weights).predict_proba(scaled)

    weight, bias = fit_logistic(
        x=torch.tensor(x),
        targets=torch.tensor(y),
        row_weights=torch.tensor(weights),
        blocks=torch.tensor([1] * 8 + [0] * 2),
        n=3,
        penalty=0.5,
        steps=200,
    )
    np.testing.assert_allclose((torch.tensor(x) @ weight.T + bias).softmax(dim=1), expected, atol=2e-3)
