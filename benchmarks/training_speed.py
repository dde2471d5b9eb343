"""The trainer beside plain loops, on one core or one GPU. It needs no Ray, Optuna or data files.

Speed does not depend on what the rows hold, so they are random, in the shapes of letters and CIFAR-100.
"""

import dataclasses
import functools
import statistics
import time

import numpy as np
import torch
from common import TRAINING, arguments, dataset_from, print_table, recipe_of, scaled_parts, tasks_of
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset
from torch.utils.flop_counter import FlopCounterMode
from torchvision import transforms

from ecoc_tune.inputs.blocks import PIXELS
from ecoc_tune.learners.devices import has_bfloat16, named_device
from ecoc_tune.learners.tasks import Workload
from ecoc_tune.learners.worker import Worker
from ecoc_tune.space.keys import Data

DEVICE = named_device(None)
REPEATS = 5
TABULAR = {"network": "tabular", "epochs": 10}
QUICK = {"network": "cifar10_quick", "steps": 1000 if DEVICE.type == "cuda" else 40, "augment": ["shift", "flip"]}


def seconds_of(work):
    began = time.perf_counter()
    work()
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - began


def plain_loop(model, loader, optimizer, steps, smoothing):
    model.to(DEVICE)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, optimizer.defaults["lr"], total_steps=steps)
    batches = (batch for _ in range(steps) for batch in loader)
    for _, (inputs, targets) in zip(range(steps), batches, strict=False):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(inputs.to(DEVICE)), targets.to(DEVICE), label_smoothing=smoothing).backward()
        optimizer.step()
        schedule.step()


def network_of(dataset, recipe):
    return recipe.untrained(recipe.scaler(recipe.layout(dataset.layouts)), len(dataset.classes), {})


def plain_mlp(dataset, recipe, steps):
    parts, model = scaled_parts(dataset), network_of(dataset, recipe).to(DEVICE)
    loader = DataLoader(
        TensorDataset(torch.tensor(parts["x_train"]), torch.tensor(parts["y_train"])), recipe.batch_size, shuffle=True
    )
    plain_loop(model, loader, torch.optim.AdamW(model.parameters(), lr=1e-2), steps, 0.1)


class Photos(Dataset):
    """As torchvision's CIFAR classes serve them."""

    def __init__(self, dataset):
        self.x, self.y = dataset.blocks[PIXELS][dataset.splits.train], dataset.splits.labels[dataset.splits.train]
        moves = [transforms.RandomCrop(32, padding=3, padding_mode="edge"), transforms.RandomHorizontalFlip()]
        self.transform = transforms.Compose(
            [*moves, transforms.ToTensor(), transforms.Normalize([0.5] * 3, [0.25] * 3)]
        )

    def __len__(self):
        return len(self.x)

    def __getitem__(self, index):
        return self.transform(Image.fromarray(self.x[index])), self.y[index]


def plain_quick(dataset, recipe, steps):
    model, workers = network_of(dataset, recipe).to(DEVICE), 4 * (DEVICE.type == "cuda")
    loader = DataLoader(Photos(dataset), 100, shuffle=True, num_workers=workers, persistent_workers=workers > 0)
    plain_loop(model, loader, torch.optim.SGD(model.parameters(), 1e-3, 0.9, weight_decay=0.004), steps, 0)


def ours(dataset, training, pack):
    """What trains one pack. The plain loops score nothing, so here two rows are scored."""
    splits = dataclasses.replace(dataset.splits, validation=dataset.splits.validation[:1], test=dataset.splits.test[:1])
    worker = Worker(Workload(dataclasses.replace(dataset, splits=splits)), 1, DEVICE.type == "cuda")
    tasks = tasks_of(recipe_of(dataset, training), len(dataset.classes), len(dataset.classes), range(pack))
    return functools.partial(worker.train, tasks)


def peak_flops():
    side = 8192 if DEVICE.type == "cuda" else 1024
    matrix = torch.randn(side, side, device=DEVICE, dtype=torch.bfloat16 if has_bfloat16(DEVICE) else torch.float32)
    product = functools.partial(torch.mm, matrix, matrix, out=matrix @ matrix)
    return 50 * 2 * side**3 / seconds_of(lambda: [product() for _ in range(50)])


def flops_of_a_step(model, *shape):
    with FlopCounterMode(display=False) as counter:
        model(torch.zeros(shape)).sum().backward()
    return counter.get_total_flops()


def main():
    given = arguments(__doc__, steps=["eager", "compiled"])
    torch.set_num_threads(1)
    torch.compiler.config.force_disable_caches = True  # so that warm-ups are those of a new worker
    print(f"{DEVICE}, {'bfloat16' if has_bfloat16(DEVICE) else 'float32'}")
    rng, rows = np.random.default_rng(0), []
    table = dataset_from(Data(folds=1), (rng.random((20_000, 16), np.float32), np.arange(20_000) % 26))
    images = dataset_from(Data(folds=1), (rng.integers(0, 256, (18_000, 32, 32, 3), np.uint8), np.arange(18_000) % 100))
    for dataset, training, pack, plain, shape in [
        (table, TRAINING["letters"], 8, plain_mlp, (16,)),
        (table, TABULAR, 8, plain_mlp, (16,)),
        (images, QUICK, 1, plain_quick, (3, 32, 32)),
    ]:
        recipe = recipe_of(dataset, training)
        batch, steps = recipe.batch_and_steps(len(dataset.splits.train))
        step_flops = flops_of_a_step(network_of(dataset, recipe), batch, *shape)
        works = {kind: ours(dataset, training | {"compile": kind == "compiled"}, pack) for kind in given.steps}
        firsts = {kind: seconds_of(work) for kind, work in works.items()}
        works["plain"] = functools.partial(plain, dataset, recipe, steps)
        # A shared machine's speed drifts, so they take turns, the peak included.
        turns = [{"peak": peak_flops()} | {kind: seconds_of(works[kind]) for kind in works} for _ in range(REPEATS)]
        medians = {kind: statistics.median(turn[kind] for turn in turns) for kind in turns[0]}
        for kind in given.steps:
            seconds, theirs, peak = medians[kind] / pack, medians["plain"], medians["peak"]
            figures = [f"{theirs:.2f}", f"{seconds:.2f}", f"{theirs / seconds:.1f}", f"{peak / 1e9:.0f}"]
            figures += [f"{steps * step_flops / seconds / peak:.0%}", f"{max(firsts[kind] - medians[kind], 0):.0f}"]
            rows.append([f"{training['network']}, {steps} steps, {kind}", *figures])
    header = ["", "plain loop, s", "ecoc-tune, s", "times as fast", "peak, GFLOP/s", "share of peak", "warm-up, s"]
    print_table(header, rows)


if __name__ == "__main__":
    main()
