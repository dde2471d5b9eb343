"""The learner for many terms and classes."""

import numpy as np
import pytest
import torch

from ecoc_tune import InputError, load_model
from ecoc_tune.ensemble.pools import Pool
from ecoc_tune.learners.families.mlp import MlpRecipe
from ecoc_tune.learners.losses import SampledSoftmax
from ecoc_tune.learners.mlp_layers import WithBags, mlp, with_cosine_output
from ecoc_tune.learners.optimizer import RowAdagrad
from ecoc_tune.learners.sparse_mlp import SparseMlp
from ecoc_tune.learners.tasks import TrainingTask, Workload
from ecoc_tune.learners.worker import Worker
from ecoc_tune.space.keys import Data
from tests.support import DEVICES, QUICK, blobs, load_dataset, messages, pictures, quick_space, recipe_for

RECIPE = MlpRecipe(network="mlp", batch_size=4, lr=0.1, optimizer="adagrad", sampled_classes=20)


@pytest.mark.parametrize("is_sparse", [True, False])
def test_row_adagrad_is_its_definition(is_sparse):
    torch.manual_seed(0)
    table = torch.nn.Parameter(torch.randn(6, 3))
    expected, squares = table.detach().clone(), torch.zeros(6, 1)
    optimizer = RowAdagrad([{"params": [table], "lr": 0.1}])
    for rows in ([0, 2, 2], [2, 5]):
        optimizer.zero_grad()
        torch.nn.functional.embedding(torch.tensor(rows), table, sparse=is_sparse).square().sum().backward()
        gradient = table.grad.to_dense()
        squares += gradient.square().mean(dim=1, keepdim=True)
        expected -= 0.1 * gradient / (squares.sqrt() + 1e-10)
        optimizer.step()
    torch.testing.assert_close(table.detach(), expected)


@pytest.mark.parametrize("output", ["cosine", "linear"])
def test_a_step_sees_the_network_that_is_exported_and_touches_only_what_it_uses(output):
    torch.manual_seed(0)
    layers = mlp((2,), 9, [5])
    network = WithBags(with_cosine_output(layers) if output == "cosine" else layers, terms=30, bag_width=2)
    learner = SparseMlp(network, RECIPE)
    x = torch.tensor([[0.3, -1, 4, 7, 0.6, 0.8], [1, 2, 7, 0, 1, 0]])
    logits = learner.logits(x, torch.tensor([1, 8]))
    logits.sum().backward()
    used = [table.grad.coalesce().indices()[0].tolist() for table in learner.parameter_groups(1)[0]["params"]]
    assert used == [[1, 8], [4, 7]]
    learner.state_dicts()
    torch.testing.assert_close(logits[0].T, network.eval()(x)[:, [1, 8]])


def test_the_sampled_softmax_learns_the_classes_true_shares():
    torch.manual_seed(0)
    shares = torch.tensor([0.3, 0.2] + [0.5 / 198] * 198)
    classes = torch.multinomial(shares, 20_000, replacement=True)
    softmax = SampledSoftmax(20, 0.0, torch.arange(200), 200, classes, batch_size=16)
    logits = torch.zeros(200, requires_grad=True)
    optimizer = torch.optim.Adagrad([logits], 0.5)
    for batch in classes.view(-1, 1, 16)[:600]:
        optimizer.zero_grad()
        softmax.losses(lambda sample: logits[sample, None].expand(1, -1, 16), batch).mean().backward()
        optimizer.step()
    torch.testing.assert_close(logits.softmax(0)[:2].detach(), shares[:2], atol=0.06, rtol=0)


@pytest.mark.parametrize(
    "keys", [{"output": "cosine"}, {"optimizer": "adagrad", "sampled_classes": 2, "batch_size": 2}]
)
@pytest.mark.parametrize("kind", ["text", "numbers"])
@pytest.mark.slow
def test_the_keys_learn_text_and_tables_and_export(search_here, keys, kind):
    frame = messages(6, 20)
    x, y = (frame[["text"]], frame.kind) if kind == "text" else blobs(rows=20, noise=0.3)
    training = QUICK | {"epochs": 8} | keys
    run = search_here(quick_space(training=training, space={"n": [6], "learners": [2]}), data=(x, y))
    assert run.best.test_accuracy > 0.8
    exported = load_model(run.export("out", onnx="output" in keys and kind == "text"))
    np.testing.assert_allclose(exported.predict_proba(x), run.model().predict_proba(x), atol=1e-4)


def test_the_keys_are_refused_for_other_networks(search_here):
    with pytest.raises(InputError, match="output: cosine does not apply"):
        search_here({"training": {"output": "cosine"}}, data=pictures())


@pytest.mark.parametrize("device", DEVICES)
def test_a_sparse_learner_trains_on_each_device(device):
    dataset = load_dataset(Data(label="kind", folds=1), messages(6, 40))
    keys = QUICK | {"output": "cosine", "optimizer": "adagrad", "sampled_classes": 1, "batch_size": 4}
    recipe = recipe_for(dataset, keys)
    pool = Pool("plain", 6, recipes=(recipe.name,))
    (trained,) = Worker(Workload(dataset), 1, device == "cuda").train(
        [TrainingTask(pool, pool.learner(0), recipe, np.arange(6), 0)]
    )
    assert (trained.outputs["test"].argmax(axis=1) == dataset.splits.labels[dataset.splits.test]).mean() > 0.8


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
@pytest.mark.parametrize("keeps_repeats", [False, True])
def test_the_sampled_softmax_is_a_cross_entropy_over_the_distinct_classes(smoothing, keeps_repeats, monkeypatch):
    if keeps_repeats:  # as a GPU does
        monkeypatch.setattr(torch.Tensor, "unique_consecutive", lambda sample: sample)
    torch.manual_seed(0)
    classes, logits = torch.randint(12, (1, 16)), torch.randn(1, 30, 16)
    softmax = SampledSoftmax(10, smoothing, torch.arange(30), 30, classes[0], batch_size=16)
    torch.manual_seed(1)
    losses = softmax.losses(lambda sample: logits[:, sample], classes)

    torch.manual_seed(1)
    sample, places = torch.cat([classes[0], torch.randint(30, (10,))]).unique(return_inverse=True)
    corrected = logits[:, sample] - softmax._log_chances[sample, None]
    expected = torch.nn.functional.cross_entropy(
        corrected, places[None, :16], reduction="none", label_smoothing=smoothing
    )
    torch.testing.assert_close(losses, expected)
