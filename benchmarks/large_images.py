"""Image sets larger than memory, on made-up JPEGs.

The search is told that the machine has CAP bytes of memory. Nothing enforces that, so the memory of all its processes
is sampled, with shared memory and Ray's object store counted once.
"""

import contextlib
import functools
import json
import os
import statistics
import sys
import time

import numpy as np
import psutil
import torch
from common import arguments, dataset_from, print_table, recipe_of, tasks_of
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

from ecoc_tune.inputs import shard_cache
from ecoc_tune.inputs.blocks import PIXELS
from ecoc_tune.inputs.images import Fitting
from ecoc_tune.inputs.shard_cache import FOLDER_VARIABLE
from ecoc_tune.inputs.shards import ShardedImages
from ecoc_tune.learners.devices import RowsOnDisk
from ecoc_tune.learners.tasks import Workload
from ecoc_tune.learners.worker import Worker
from ecoc_tune.space.keys import Data

CAP = 3e9
SIDE = 224
CLASSES = 10
DIFFERENT_IMAGES = 500
TRAINING = {"network": "small_cnn", "options": {"width": 8}, "batch_size": 64, "augment": []}
WITH_THE_CAP = (
    "import ecoc_tune.inputs.limits as limits; from ecoc_tune.cli.main import main;"
    f"limits.memory_limit = lambda: {CAP}; main()"
)


def write_folder(folder, count):
    """Each class is a bright band. Past the first few hundred, the files are links to those."""
    rng = np.random.default_rng(0)
    for index in range(count):
        file = folder / f"class-{index % CLASSES}" / f"{index}.jpg"
        if file.exists():
            continue
        file.parent.mkdir(parents=True, exist_ok=True)
        if index >= DIFFERENT_IMAGES:
            file.hardlink_to(file.with_name(f"{index % DIFFERENT_IMAGES}.jpg"))
            continue
        coarse = rng.integers(0, 200, (4 * CLASSES, 4 * CLASSES, 3), np.uint8)
        coarse[4 * (index % CLASSES) :][:4] += 55
        Image.fromarray(coarse).resize((256, 256), Image.Resampling.BICUBIC).save(file, quality=90)
    return folder


def search(out, count):
    folder = write_folder(out / f"images-{count}", count)
    data = {"source": str(folder), "image_size": SIDE, "validation": 0.02, "test": 0.02}
    training = TRAINING | {"steps": count // 640}  # a tenth of an epoch
    space = {"data": data, "training": training, "space": {"n": "all", "learners": [1]}, "refit": False}
    (out / "space.yaml").write_text(json.dumps(space))
    began = time.monotonic()
    driver = psutil.Popen(
        [sys.executable, "-c", WITH_THE_CAP, "search", "space.yaml", "--out", f"run-{began}"],
        cwd=out,
        stdout=sys.stderr,
    )
    most_in_all = 0
    most_in_driver = 0
    while driver.poll() is None:
        with contextlib.suppress(psutil.Error):
            shares = [member.memory_full_info().pss for member in [driver, *driver.children(recursive=True)]]
            most_in_all = max(most_in_all, sum(shares))
            most_in_driver = max(most_in_driver, shares[0])
        time.sleep(2)
    assert driver.returncode == 0
    sizes = (count * SIDE * SIDE * 3, most_in_all, most_in_driver)
    return [f"{count:,}", f"{time.monotonic() - began:.0f}", *(f"{size / 1e9:.2f}" for size in sizes)]


def seconds_of(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def speeds(out):
    torch.set_num_threads(1)
    folder = write_folder(out / "images-2000", 2000)
    in_memory = dataset_from(Data(source=str(folder), image_size=SIDE, folds=1))
    files = sorted(map(str, folder.rglob("*.jpg")))
    images = ShardedImages.of(files, (SIDE, SIDE, 3), Fitting())
    for shard in map(images.shard, range(len(images.names))):
        shard_cache.write(shard.name, shard.decoded(shard.contents()))

    tasks = tasks_of(recipe_of(in_memory, TRAINING | {"epochs": 1}), CLASSES, CLASSES, [0])
    workers = [
        Worker(Workload(dataset), 1, 0)
        for dataset in (in_memory, in_memory.with_block(PIXELS, images, in_memory.layouts[PIXELS]))
    ]
    outputs = [worker.train(tasks)[0].outputs["test"] for worker in workers]
    turns = [[seconds_of(functools.partial(worker.train, tasks)) for worker in workers] for _ in range(3)]
    from_memory, from_shards = map(statistics.median, zip(*turns, strict=True))
    print_table(
        ["a training from memory, s", "from shards, s", "share of the speed", "the same outputs"],
        [[f"{from_memory:.2f}", f"{from_shards:.2f}", f"{from_memory / from_shards:.0%}", np.array_equal(*outputs)]],
    )

    batches = torch.randperm(len(files)).split(64)
    ours = seconds_of(lambda: sum(map(len, RowsOnDisk(images, torch.device("cpu")).stream(batches))))
    to_pixels = transforms.Compose([transforms.Resize((SIDE, SIDE)), transforms.PILToTensor()])
    loader = DataLoader(datasets.ImageFolder(folder, to_pixels), 64, shuffle=True)
    theirs = seconds_of(lambda: sum(len(x) for x, _ in loader))
    print_table(
        ["images a second from shards", "from a DataLoader", "times as many"],
        [[f"{len(files) / ours:,.0f}", f"{len(files) / theirs:,.0f}", f"{theirs / ours:.1f}"]],
    )


def main():
    given = arguments(__doc__, parts=["speed", "searches"], images=[8000, 80_000])
    out = given.places.out / "large-images"
    os.environ[FOLDER_VARIABLE] = str(out / f"shards-{time.time():.0f}")
    if "speed" in given.parts:
        speeds(out)
    if "searches" in given.parts:
        rows = [search(out, count) for count in given.images]
        print_table(["images", "seconds", "decoded, GB", "all processes, GB", "the driver, GB"], rows)


if __name__ == "__main__":
    main()
