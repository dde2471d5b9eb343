import numpy as np
import pytest
import torch
from torch import nn

from ecoc_tune import InputError
from ecoc_tune.data.dataset import load_dataset
from ecoc_tune.ensemble.codes import Codebook, Pool
from ecoc_tune.spec.schema import Data, Network
from ecoc_tune.training import trainer as trainer_module
from ecoc_tune.training.augment import augment
from ecoc_tune.training.building import assemble
from ecoc_tune.training.checking import check_network
from ecoc_tune.training.devices import Rows, log_probabilities
from ecoc_tune.training.jobs import Failed, Job, Workload
from ecoc_tune.training.recipes import resolve_blueprint
from ecoc_tune.training.schedules import rate_factor
from ecoc_tune.training.trainer import Trainer
from tests.support import QUICK, blobs, pictures

CPU = torch.device("cpu")
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]
SMALL_CNN = {"network": "small_cnn", "options": {"width": 4}, "epochs": 12, "batch_size": 16}


def workload_of(data, functions=None, **training):
    dataset = load_dataset(Data(), data)
    blueprint = resolve_blueprint(Network(**training), dataset.input_format, len(dataset.splits.train), None)
    return Workload(dataset, [blueprint], functions=functions or {})


def jobs_of(workload, n, indices, method=None):
    n_classes = len(workload.dataset.classes)
    pool = Pool(method, n) if method else Pool.of(n, n_classes, "optimised")
    return [Job(pool, index, Codebook(pool, n_classes, 0).column(index), pool.seed(0, index)) for index in indices]


def accuracy(workload, job, trained):
    splits = workload.dataset.splits
    return (trained.outputs["validation"].argmax(axis=1) == job.column[splits.labels[splits.validation]]).mean()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", ["table", "images"])
def test_learners_learn_repeat_and_predict_alike_on_a_cpu(device, kind):
    workload = (
        workload_of(blobs(noise=0.3), **QUICK | {"epochs": 20})
        if kind == "table"
        else workload_of(pictures(rows=24), **SMALL_CNN)
    )
    jobs, dataset = jobs_of(workload, 3, range(2)), workload.dataset
    first, again = (Trainer(workload, torch.device(device)).train(jobs) for _ in range(2))
    assert min(accuracy(workload, *pair) for pair in zip(jobs, first, strict=True)) >= 0.9
    assert (first[1].outputs["test"] == again[1].outputs["test"]).all()
    learner = assemble(workload.blueprints[0], dataset.input_format, 3, first[1].weights, {})
    on_cpu = log_probabilities(learner, Rows(dataset.x, CPU, np.inf), dataset.splits.test)
    np.testing.assert_allclose(on_cpu, first[1].outputs["test"], atol=0 if device == "cpu" else 1e-3)


@pytest.mark.parametrize("device", DEVICES)
def test_streamed_data_trains_the_same_learner(device, monkeypatch):
    workload = workload_of(pictures(), **SMALL_CNN | {"epochs": 2})
    resident = Trainer(workload, torch.device(device)).train(jobs_of(workload, 2, [0]))[0]
    monkeypatch.setattr(trainer_module, "room_for_data", lambda device, share: 0)
    streamed = Trainer(workload, torch.device(device)).train(jobs_of(workload, 2, [0]))[0]
    assert (resident.outputs["test"] == streamed.outputs["test"]).all()


@pytest.mark.parametrize("device", [pytest.param("cpu", marks=pytest.mark.slow), DEVICES[1]])
def test_a_compiled_step_learns(device):
    workload = workload_of(blobs(noise=0.3), **QUICK | {"epochs": 20, "compile": True})
    jobs = jobs_of(workload, 3, range(2))
    assert accuracy(workload, jobs[0], Trainer(workload, torch.device(device)).train(jobs)[0]) >= 0.9


def test_a_learner_is_the_same_in_any_pack(monkeypatch):
    monkeypatch.setattr(trainer_module, "has_bfloat16", lambda device: False)
    workload = workload_of(blobs(), **QUICK | {"options": {"hidden": [13, 7]}})
    trainer = Trainer(workload, CPU)
    outputs = [
        trainer.train(jobs_of(workload, 3, pack))[pack.index(2)].outputs["test"] for pack in ([2], [0, 1, 2], [2, 5])
    ]
    np.testing.assert_allclose(outputs[1], outputs[0], atol=1e-5)
    np.testing.assert_allclose(outputs[2], outputs[0], atol=1e-5)


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_a_pack_matches_a_plain_training_loop(optimizer, monkeypatch):
    monkeypatch.setattr(trainer_module, "has_bfloat16", lambda device: False)
    workload = workload_of(blobs(), **QUICK | {"optimizer": optimizer, "label_smoothing": 0.1})
    dataset, recipe, jobs = workload.dataset, workload.blueprints[0].recipe, jobs_of(workload, 3, range(3))
    x = torch.tensor((dataset.x - dataset.input_format.mean) / dataset.input_format.scale).float()
    y = torch.tensor(jobs[1].column[dataset.splits.labels]).long()
    torch.manual_seed(jobs[1].seed)
    network = nn.Sequential(nn.Linear(5, 16), nn.ReLU(), nn.Linear(16, 3))
    kind, extra = (torch.optim.AdamW, {}) if optimizer == "adamw" else (torch.optim.SGD, {"momentum": 0.9})
    stepper = kind(network.parameters(), lr=recipe.lr, weight_decay=recipe.weight_decay, **extra)
    rng = np.random.default_rng(jobs[1].seed)
    batches = [rows for _ in range(4) for rows in rng.permutation(dataset.splits.train)[:160].reshape(-1, 32)]
    for step, rows in enumerate(batches):
        stepper.param_groups[0]["lr"] = recipe.lr * rate_factor("one_cycle", step, len(batches))
        stepper.zero_grad()
        nn.functional.cross_entropy(network(x[rows]), y[rows], label_smoothing=0.1).backward()
        stepper.step()
    plain = network(x[dataset.splits.test]).log_softmax(dim=1).detach()
    np.testing.assert_allclose(Trainer(workload, CPU).train(jobs)[1].outputs["test"], plain, atol=1e-4)


def test_mixed_precision_learns(monkeypatch):
    monkeypatch.setattr(trainer_module, "has_bfloat16", lambda device: True)
    for workload in (
        workload_of(blobs(noise=0.3), **QUICK | {"epochs": 20}),
        workload_of(pictures(rows=24), **SMALL_CNN),
    ):
        job = jobs_of(workload, 3, [0])[0]
        trained = Trainer(workload, CPU).train([job])[0]
        assert accuracy(workload, job, trained) >= 0.9 and trained.outputs["test"].dtype == np.float32


@pytest.mark.parametrize("rows", [65, 20])
def test_awkward_row_counts_train_with_batch_norm(rows):
    x, y = pictures(rows=30)
    parts = {"train": (x[:rows], y[:rows]), "validation": (x[70:71], y[70:71]), "test": (x[71:], y[71:])}
    workload = workload_of(parts, **SMALL_CNN | {"batch_size": 64, "epochs": 2})
    outputs = Trainer(workload, CPU).train(jobs_of(workload, 2, [0]))[0].outputs
    assert (outputs["validation"].shape, outputs["test"].shape) == ((1, 2), (49, 2))


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_divergence_is_a_failure(optimizer):
    workload = workload_of(blobs(), **QUICK | {"lr": 1e6, "optimizer": optimizer})
    result = Trainer(workload, CPU).train(jobs_of(workload, 3, [0]))[0]
    assert isinstance(result, Failed) and result.diverged and "training.lr" in result.reason


@pytest.mark.parametrize("name", ["lenet", "cifar10_quick", "cifar10_full", "nin", "alexnet", "resnet18"])
def test_named_networks_train_on_small_grey_images(name):
    x, y = pictures(side=8, channels=1, rows=4)
    dataset = load_dataset(Data(), (x, y))
    blueprint = resolve_blueprint(
        Network(network=name, steps=2, batch_size=4), dataset.input_format, 10, 64 if name == "alexnet" else None
    )
    workload = Workload(dataset, [blueprint])
    trained = Trainer(workload, CPU).train(jobs_of(workload, 3, [0]))[0]
    np.testing.assert_allclose(np.exp(trained.outputs["test"]).sum(axis=1), 1, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "parameters"), [("lenet", 431_080), ("cifar10_quick", 145_578), ("cifar10_full", 89_578), ("nin", 966_986)]
)
def test_the_papers_networks_have_their_published_size(name, parameters):
    from ecoc_tune.training.networks import NETWORKS

    network = NETWORKS[name]((1, 28, 28) if name == "lenet" else (3, 32, 32), 10)
    assert sum(tensor.numel() for tensor in network.parameters()) == parameters


def test_row_weights_and_bagging_choose_the_rows():
    train = np.arange(100, 200)
    bagged = trainer_module._epochs(Job(Pool("bagging", 2), 0, np.arange(2), 1), train)
    first, second = next(bagged), next(bagged)
    assert sorted(first) == sorted(second) and 50 < len(set(first)) < 75
    boosted = Job(Pool("boosting", 2), 0, np.arange(2), 1, row_weights=(train < 110) / 10)
    assert set(next(trainer_module._epochs(boosted, train))) <= set(range(100, 110))


def test_shifts_and_flips_move_whole_pixels():
    torch.manual_seed(0)
    images = torch.zeros(300, 1, 20, 30)
    images[:, :, 10, 8] = 1
    moved = augment(images, ["shift", "flip"])
    _, _, down, across = (moved > 0.999).nonzero().T
    assert set(down.tolist()) == set(range(8, 13)) and set(across.tolist()) == {*range(5, 12), *range(18, 25)}
    assert len(down) == 300


def test_a_users_network_may_flatten_with_view_and_is_checked():
    class Viewing(nn.Module):
        def __init__(self, input_shape, n_outputs):
            super().__init__()
            self.convolution, self.head = nn.Conv2d(3, 2, 1), nn.Linear(512, n_outputs)

        def forward(self, x):
            return self.head(self.convolution(x).view(len(x), -1))

    workload = workload_of(pictures(), {"mine:net": Viewing}, network="mine:net", epochs=1, augment=["shift"])
    assert Trainer(workload, CPU).train(jobs_of(workload, 2, [0]))[0].outputs["test"].shape[1] == 2
    for function, message in ((lambda shape, n: Viewing(shape, 2), "should return logits"), (lambda: 0, "input_shape")):
        with pytest.raises(InputError, match=message):
            check_network(workload.blueprints[0], workload.dataset.input_format, None, {"mine:net": function})
