import math
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn
from torch.optim import lr_scheduler

from ecoc_tune import InputError
from ecoc_tune.ensemble.codes import Codebook
from ecoc_tune.ensemble.pools import Failed, Pool
from ecoc_tune.learners.assignment import Assignment
from ecoc_tune.learners.augment import augment
from ecoc_tune.learners.convolutional_layers import NETWORKS, WithinChannelNorm
from ecoc_tune.learners.devices import full_float32
from ecoc_tune.learners.optimizer import rate_factors
from ecoc_tune.learners.packs import compiled
from ecoc_tune.learners.recipe import Assets
from ecoc_tune.learners.tasks import TrainingTask, Workload
from ecoc_tune.learners.user_code import import_function
from ecoc_tune.learners.worker import Worker
from ecoc_tune.space.keys import Data
from ecoc_tune.space.loading import user_networks
from ecoc_tune.space.training import RecipeKeys
from tests.support import DEVICES, QUICK, blobs, load_dataset, matrix, pictures, recipe_for

SMALL_CNN = {"network": "small_cnn", "options": {"width": 4}, "epochs": 12, "batch_size": 16}


class Case:
    def __init__(self, data, functions=None, image_size=None, **training):
        self.dataset = load_dataset(Data(folds=1), data)
        self.functions = functions or {name: import_function(name) for name in user_networks([RecipeKeys(**training)])}
        self.recipe = recipe_for(self.dataset, training, image_size, self.functions)
        self.layout = self.recipe.layout(self.dataset.layouts)

    def tasks(self, n, indices):
        n_classes = len(self.dataset.classes)
        pool = Pool.of(n, n_classes, "optimised", (self.recipe.name,))
        code = Codebook(pool, n_classes, 0)
        return [TrainingTask(pool, pool.learner(i), self.recipe, code.column(i), pool.seed(0, i)) for i in indices]

    def train(self, tasks, device="cpu", room=np.inf):
        worker = Worker(Workload(self.dataset, functions=self.functions), 1, device == "cuda")
        worker._room = room
        return worker.train(tasks)


def accuracy(case, task, trained):
    splits = case.dataset.splits
    return (trained.outputs["validation"].argmax(axis=1) == task.column[splits.labels[splits.validation]]).mean()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", ["table", "images"])
def test_learners_learn_repeat_and_predict_alike_on_a_cpu(device, kind):
    case = Case(blobs(noise=0.3), **QUICK | {"epochs": 20}) if kind == "table" else Case(pictures(rows=24), **SMALL_CNN)
    tasks, dataset = case.tasks(3, range(2)), case.dataset
    first, again = (case.train(tasks, device) for _ in range(2))
    assert min(accuracy(case, *pair) for pair in zip(tasks, first, strict=True)) >= 0.9
    assert (first[1].outputs["test"] == again[1].outputs["test"]).all()
    learner = case.recipe.module(case.layout, 3, first[1].weights, {})
    on_cpu = learner(torch.tensor(matrix(dataset)[dataset.splits.test])).log_softmax(dim=1).detach()
    np.testing.assert_allclose(on_cpu, first[1].outputs["test"], atol=0 if device == "cpu" else 1e-3)


@pytest.mark.parametrize("device", DEVICES)
def test_streamed_data_trains_the_same_learner(device):
    case = Case(pictures(), **SMALL_CNN | {"epochs": 2})
    resident = case.train(case.tasks(2, [0]), device)[0]
    streamed = case.train(case.tasks(2, [0]), device, room=0)[0]
    assert (resident.outputs["test"] == streamed.outputs["test"]).all()


@pytest.mark.parametrize("device", [pytest.param("cpu", marks=pytest.mark.slow), DEVICES[1]])
@pytest.mark.parametrize("network", ["tabular", "tests.learners.test_terms:own"])
def test_a_compiled_step_trains_the_same_learner(device, network, monkeypatch):
    monkeypatch.setattr("ecoc_tune.learners.devices.has_bfloat16", lambda device: False)
    cases = (Case(blobs(), network=network, epochs=4, batch_size=32, lr=3e-3, compile=flag) for flag in (False, True))
    eager, replayed = (case.train(case.tasks(3, range(2)), device)[1].outputs["test"] for case in cases)
    np.testing.assert_allclose(replayed, eager, atol=1e-3)


def test_a_worker_compiles_more_than_eight_shapes(monkeypatch):
    graphs, compile = [], torch.compile

    def counted(function, mode):
        return compile(function, dynamic=False, backend=lambda graph, _: graphs.append(graph) or graph)

    monkeypatch.setattr(torch, "compile", counted)
    doubled = compiled(lambda x: 2 * x)
    for size in range(1, 13):
        doubled(torch.ones(size))
    assert len(graphs) == 12


@pytest.mark.parametrize("network", ["mlp", "tabular"])
def test_a_learner_is_the_same_in_any_pack(network, monkeypatch):
    monkeypatch.setattr("ecoc_tune.learners.devices.has_bfloat16", lambda device: False)
    case = Case(blobs(), **QUICK | {"network": network, "options": {"hidden": [13, 7]}})
    outputs = [case.train(case.tasks(3, pack))[pack.index(2)].outputs["test"] for pack in ([2], [0, 1, 2], [2, 5])]
    np.testing.assert_allclose(outputs[1], outputs[0], atol=1e-5)
    np.testing.assert_allclose(outputs[2], outputs[0], atol=1e-5)


@pytest.mark.parametrize("optimizer", ["adamw", "adam", "sgd"])
def test_a_pack_matches_a_plain_training_loop(optimizer, monkeypatch):
    monkeypatch.setattr("ecoc_tune.learners.devices.has_bfloat16", lambda device: False)
    case = Case(blobs(), **QUICK | {"optimizer": optimizer, "label_smoothing": 0.1, "weight_decay": 0.02})
    dataset, recipe, tasks = case.dataset, case.recipe, case.tasks(3, range(3))
    mean, scale = np.array([(slot.mean, slot.scale) for slot in case.layout]).T
    x = torch.tensor((matrix(dataset) - mean) / scale).float()
    y = torch.tensor(tasks[1].column[dataset.splits.labels]).long()
    torch.manual_seed(tasks[1].seed)
    network = nn.Sequential(nn.Linear(5, 16), nn.ReLU(), nn.Linear(16, 3))
    kind = {"adamw": torch.optim.AdamW, "adam": torch.optim.Adam, "sgd": partial(torch.optim.SGD, momentum=0.9)}
    stepper = kind[optimizer](network.parameters(), lr=recipe.lr, weight_decay=recipe.weight_decay)
    rng = np.random.default_rng(tasks[1].seed)
    batches = [rows for _ in range(4) for rows in rng.permutation(dataset.splits.train)[:160].reshape(-1, 32)]
    for factor, rows in zip(rate_factors("one_cycle", len(batches)), batches, strict=True):
        stepper.param_groups[0]["lr"] = recipe.lr * factor
        stepper.zero_grad()
        nn.functional.cross_entropy(network(x[rows]), y[rows], label_smoothing=0.1).backward()
        stepper.step()
    plain = network(x[dataset.splits.test]).log_softmax(dim=1).detach()
    np.testing.assert_allclose(case.train(tasks)[1].outputs["test"], plain, atol=1e-4)


def test_an_outlier_does_not_flatten_a_column_for_the_table_network():
    x, y = blobs()
    x[::120, 0] = 1e7
    case = Case({"train": (x, y), "validation": blobs(seed=1), "test": blobs(seed=2)}, network="tabular")
    scaled = case.recipe.scaler(case.layout)(torch.tensor(x))
    assert scaled.abs().max() < 5
    assert scaled[1:120, 0].std() > 0.5


def test_mixed_precision_learns(monkeypatch):
    monkeypatch.setattr("ecoc_tune.learners.devices.has_bfloat16", lambda device: True)
    for case in (
        Case(blobs(noise=0.3), **QUICK | {"epochs": 20}),
        Case(pictures(rows=24), **SMALL_CNN),
    ):
        task = case.tasks(3, [0])[0]
        trained = case.train([task])[0]
        assert accuracy(case, task, trained) >= 0.9
        assert trained.outputs["test"].dtype == np.float32


@pytest.mark.parametrize("rows", [65, 20])
def test_awkward_row_counts_train_with_batch_norm(rows):
    x, y = pictures(rows=30)
    parts = {"train": (x[:rows], y[:rows]), "validation": (x[70:71], y[70:71]), "test": (x[71:], y[71:])}
    case = Case(parts, **SMALL_CNN | {"batch_size": 64, "epochs": 2})
    outputs = case.train(case.tasks(2, [0]))[0].outputs
    assert (outputs["validation"].shape, outputs["test"].shape) == ((1, 2), (49, 2))


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_divergence_is_a_failure(optimizer):
    case = Case(blobs(), **QUICK | {"lr": 1e6, "optimizer": optimizer})
    result = case.train(case.tasks(3, [0]))[0]
    assert isinstance(result, Failed)
    assert result.diverged
    assert "training.lr" in result.reason


@pytest.mark.parametrize("name", ["lenet", "cifar10_quick", "cifar10_full", "nin", "alexnet", "resnet18"])
@pytest.mark.slow
def test_named_networks_train_on_small_grey_images(name):
    case = Case(
        pictures(side=8, channels=1, rows=4),
        image_size=64 if name == "alexnet" else None,
        network=name,
        steps=2,
        batch_size=4,
    )
    (task,) = case.tasks(3, [0])
    (trained,) = case.train([task])
    torch.manual_seed(task.seed)
    scaler = case.recipe.scaler(case.layout)
    first = case.recipe.untrained(scaler, 3, {})
    moved = [np.abs(trained.weights[key] - value.detach().numpy()).max() for key, value in first.named_parameters()]
    assert 0 < min(moved) <= max(moved) < 1  # every tensor has left its seeded start, by a little
    assert trained.outputs["test"].shape == (len(case.dataset.splits.test), 3)


@pytest.mark.parametrize(
    ("name", "parameters"), [("lenet", 431_080), ("cifar10_quick", 145_578), ("cifar10_full", 89_578), ("nin", 966_986)]
)
def test_the_papers_networks_have_their_published_size(name, parameters):
    network = NETWORKS[name]((1, 28, 28) if name == "lenet" else (3, 32, 32), 10)
    assert sum(tensor.numel() for tensor in network.parameters()) == parameters


def test_row_weights_and_bagging_choose_the_rows():
    train = np.arange(100, 200)
    bagged = Assignment(train, len(train), np.arange(2), 2, 1, is_bagged=True).epochs()
    first, second = next(bagged), next(bagged)
    assert sorted(first) == sorted(second)
    assert 50 < len(set(first)) < 75
    boosted = Assignment(train, len(train), np.arange(2), 2, 1, row_chances=(train < 110) / 10)
    assert set(next(boosted.epochs())) <= set(range(100, 110))


def test_shifts_and_flips_move_whole_pixels():
    torch.manual_seed(0)
    images = torch.zeros(300, 1, 20, 30)
    images[:, :, 10, 8] = 1
    moved = augment(images, ["shift", "flip"])
    _, _, down, across = (moved > 0.999).nonzero().T
    assert set(down.tolist()) == set(range(8, 13))
    assert set(across.tolist()) == {*range(5, 12), *range(18, 25)}
    assert len(down) == 300


def test_a_users_network_may_flatten_with_view_and_is_checked():
    class Viewing(nn.Module):
        def __init__(self, input_shape, n_outputs):
            super().__init__()
            self.convolution, self.head = nn.Conv2d(3, 2, 1), nn.Linear(512, n_outputs)

        def forward(self, x):
            return self.head(self.convolution(x).view(len(x), -1))

    case = Case(pictures(), {"mine:net": Viewing}, network="mine:net", epochs=1, augment=["shift"])
    assert case.train(case.tasks(2, [0]))[0].outputs["test"].shape[1] == 2
    for function, message in ((lambda shape, n: Viewing(shape, 2), "should return logits"), (lambda: 0, "input_shape")):
        with pytest.raises(InputError, match=message):
            case.recipe.checked(case.dataset.layouts, Assets({"mine:net": function}))


@pytest.mark.parametrize("steps", [1, 2, 7, 140])
def test_schedules_match_torchs_at_the_middle_of_each_step(steps):
    ticks = 2 * steps

    def one_cycle(warm_up, shape):
        keys = {"anneal_strategy": shape, "cycle_momentum": False, "final_div_factor": math.inf}
        peak = (warm_up * ticks + 1) / (ticks + 1)
        return partial(lr_scheduler.OneCycleLR, max_lr=1.0, total_steps=ticks + 1, pct_start=peak, **keys)

    def drops(*shares):
        return partial(lr_scheduler.MultiStepLR, milestones=[math.ceil(share * ticks) for share in shares])

    schedulers = {
        "one_cycle": one_cycle(0.3, "cos"),
        "linear": one_cycle(0.1, "linear"),
        "cosine": partial(lr_scheduler.CosineAnnealingLR, T_max=ticks),
        "constant": drops(),
        "inverse": partial(lr_scheduler.LambdaLR, lr_lambda=lambda tick: (1 + 1e-4 * (tick // 2)) ** -0.75),
        "one_drop": drops(4 / 5),
        "two_drops": drops(12 / 14, 13 / 14),
    }
    for name, kind in schedulers.items():
        scheduler = kind(clock := torch.optim.SGD([torch.zeros(1)], lr=1.0))
        clock.step()
        rates = [scheduler.step() or scheduler.get_last_lr()[0] for _ in range(ticks)]
        np.testing.assert_allclose(list(rate_factors(name, steps)), rates[::2], atol=1e-9, err_msg=name)


def test_layers_that_a_network_never_uses_are_left_alone():
    class Spare(nn.Linear):
        def __init__(self, input_shape, n_outputs):
            super().__init__(input_shape[0], n_outputs)
            self.unused = nn.Parameter(torch.ones(3))

    case = Case(blobs(), {"mine:net": Spare}, network="mine:net", epochs=2, weight_decay=0.5)
    assert case.train(case.tasks(2, [0]))[0].weights["unused"].tolist() == [1, 1, 1]


def test_each_learner_records_its_loss_by_epoch(monkeypatch):
    monkeypatch.setattr("ecoc_tune.learners.devices.has_bfloat16", lambda device: False)
    learning = Case(blobs(noise=0.3), **QUICK | {"epochs": 10})
    first, second = (trained.outputs["loss_by_epoch"] for trained in learning.train(learning.tasks(3, range(2))))
    assert first.shape == (10,)
    assert first[-1] < first[0] / 2
    assert (first != second).all()

    # With all rows in each batch and weights that do not move, every epoch has the loss of the finished network.
    still = Case(blobs(), **QUICK | {"epochs": None, "steps": 3, "lr": 1e-12, "batch_size": 999, "label_smoothing": 0})
    (task,), dataset = still.tasks(3, [0]), still.dataset
    (trained,) = still.train([task])
    network = still.recipe.module(still.layout, 3, trained.weights, {})
    rows = dataset.splits.train
    targets = torch.tensor(task.column[dataset.splits.labels[rows]]).long()
    loss = nn.functional.cross_entropy(network(torch.tensor(matrix(dataset)[rows])), targets).item()
    np.testing.assert_allclose(trained.outputs["loss_by_epoch"], [loss] * 3, rtol=1e-5)


@pytest.mark.slow
def test_average_pooling_has_the_same_gradients_when_compiled():
    pooling = next(layer for layer in NETWORKS["small_cnn"]((1, 5, 5), 2, 1) if isinstance(layer, nn.AvgPool2d))
    x = torch.rand(1, 1, 5, 5, requires_grad=True)
    (eager,) = torch.autograd.grad(pooling(x).sum(), x)
    (replayed,) = torch.autograd.grad(torch.compile(pooling)(x).sum(), x)
    assert eager[0, 0, -1, -1] == 1
    torch.testing.assert_close(replayed, eager)


@pytest.mark.parametrize("device", DEVICES)
def test_local_normalisation_has_the_right_gradients_in_channels_last(device):
    torch.manual_seed(0)
    x = (100 * torch.randn(2, 3, 6, 6)).requires_grad_()
    plain = x * (1 + 5e-5 * nn.functional.avg_pool2d(x * x, 3, 1, padding=1)) ** -0.75
    ours = WithinChannelNorm()(x.to(device).contiguous(memory_format=torch.channels_last))
    torch.testing.assert_close(ours.cpu(), plain)
    torch.testing.assert_close(torch.autograd.grad(ours.sum(), x), torch.autograd.grad(plain.sum(), x))


def test_full_precision_is_set_only_for_its_block_so_that_torch_can_still_export():
    convolutions = torch.backends.cudnn.conv
    before = convolutions.fp32_precision
    with full_float32(torch.device("cuda")):
        assert convolutions.fp32_precision == "ieee" != before
    assert convolutions.fp32_precision == before
    assert torch.export.export(nn.Conv2d(1, 1, 1), (torch.zeros(1, 1, 2, 2),)).module()(torch.ones(1, 1, 2, 2)).any()
