"""What the benchmarks share: their data sets, pools trained once and kept, and tables."""

import argparse
import functools
import hashlib
import logging
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from typing import get_args

import numpy as np
import pandas as pd

import ecoc_tune
from ecoc_tune.ensemble.codes import Codebook
from ecoc_tune.ensemble.combiners import Output
from ecoc_tune.ensemble.pools import Pool
from ecoc_tune.inputs.blocks import VALUES
from ecoc_tune.inputs.sources.labelled import read_parts
from ecoc_tune.inputs.sources.named import read_named
from ecoc_tune.learners.families import family_of
from ecoc_tune.learners.recipe import Assets, Problem
from ecoc_tune.learners.tasks import TrainingTask, Workload
from ecoc_tune.space.keys import Baseline, Data
from ecoc_tune.space.training import RecipeKeys

sys.path.append(str(Path(__file__).parents[1]))
from tests.in_process import make_dataset

# Sized for two CPU cores.
TRAINING = {
    "letters": {"network": "mlp", "options": {"hidden": [128, 128]}, "epochs": 20, "batch_size": 128, "lr": 1e-2},
    "digits": {"network": "mlp", "options": {"hidden": [64]}, "epochs": 20},
    "soybean": {"network": "mlp"},
    **{name: {"network": "mlp", "options": {"hidden": [64]}} for name in ("pendigits", "texture", "plants-shape")},
}

REFERENCE_SPACE = {"n": [2, 3, 5, 8, 13, 20, 26], "learners": {"low": 4, "high": 40}}


def version_of(files):
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:8]


@functools.cache
def product_version():
    """Kept results are filed under this, so that none outlives the code that gave it."""
    return version_of(sorted(Path(ecoc_tune.__file__).parent.rglob("*.py")))


@dataclass(frozen=True)
class Places:
    data: Path
    out: Path

    def source(self, name):
        """The `data` section of a search space."""
        if name == "letters":
            train, test = (str(self.data / f"letter-{part}.csv") for part in ("train", "test"))
            return {"source": train, "test": test, "label": "lettr"}
        if name.endswith("-50"):
            return self._with_50_rows_a_class(name.removesuffix("-50"))
        for folder in self.data.glob(f"*/{name}"):
            label = {"nyc311": "Descriptor", "netflix": "rating"}.get(name, "label")
            train, test = (str(next(folder.glob(f"{part}.csv*"))) for part in ("train", "test"))
            return {"source": train, "test": test, "label": label}
        if name == "soybean":
            return {"source": str(self.data / "soybean.csv"), "label": "Class"}
        if name == "fashion":
            return {"source": str(self._fashion_sample()), "validation": 0.3}
        if name in ("gtsrb", "flowers102"):
            return {"source": str(self.data / "photos" / f"{name}.zip")}
        if name == "omniglot":
            return {"source": str(self.data / "omniglot242.npz")}
        if name == "cifar100":
            return {"source": str(self.data / "cifar100-18k.npz")}
        return {"source": name}

    def _with_50_rows_a_class(self, name):
        whole = self.source(name)
        path = self.out / f"{name}-50.csv"
        if not path.exists():
            shuffled = pd.read_csv(whole["source"], dtype=str, keep_default_na=False).sample(frac=1, random_state=0)
            shuffled.groupby("label").head(50).to_csv(path, index=False)
        return whole | {"source": str(path)}

    def _fashion_sample(self):
        path = self.out / "fashion-12k.npz"
        if not path.exists():
            (x, y), (x_test, y_test) = read_named("fashion_mnist", None).values()
            np.savez(path, x_train=x[:12_000], y_train=y[:12_000], x_test=x_test[:4000], y_test=y_test[:4000])
        return path


def arguments(description, **parts):
    """Parses --data, --out and, for each keyword, an option whose default is all of its choices."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, default=Path("data"), help="the folder of data files")
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks"), help="where work is kept")
    for name, choices in parts.items():
        parser.add_argument(f"--{name}", nargs="*", default=list(choices), type=type(next(iter(choices))))
    parsed = parser.parse_args()
    parsed.out.mkdir(parents=True, exist_ok=True)
    parsed.places = Places(parsed.data.absolute(), parsed.out.absolute())
    flags = Path("/proc/cpuinfo").read_text()
    print(f"{len(os.sched_getaffinity(0))} cores, {'with' if 'bf16' in flags else 'without'} bfloat16\n", flush=True)
    return parsed


@functools.cache
def dataset_of(places, name):
    return dataset_from(Data(**places.source(name), folds=1))


def dataset_from(spec, given=None):
    logging.getLogger("ecoc_tune").setLevel(logging.ERROR)
    with read_parts(spec, given) as parts:
        return make_dataset(parts, spec)


def recipe_of(dataset, training):
    problem = Problem(dataset.layouts, len(dataset.splits.train), len(dataset.classes))
    return family_of(training["network"], 0).complete(RecipeKeys(**training), problem, Assets({}))


def tasks_of(recipe, n, n_classes, indices, seed=0, code="optimised"):
    pool = Pool.of(n, n_classes, code, (recipe.name,))
    codebook = Codebook(pool, n_classes, seed)
    return [TrainingTask(pool, pool.learner(i), recipe, codebook.column(i), pool.seed(seed, i)) for i in indices]


def trained_pool(places, name, n, learners, seed=0, changes=None):
    """{part: [Output, ...]} of the first learners of a pool. Each is trained once and kept under --out."""
    from ecoc_tune.learners.worker import Worker

    dataset = dataset_of(places, name)
    n_classes, training = len(dataset.classes), TRAINING[name] | (changes or {})
    recipe = recipe_of(dataset, training | ({"class_head": 0.0} if n == n_classes else {}))
    folder = places.out / "pools" / product_version() / f"{name}-{recipe.name}-{n}-{seed}"
    folder.mkdir(parents=True, exist_ok=True)
    tasks = tasks_of(recipe, n, n_classes, range(learners), seed)
    files = {task.learner: folder / f"{task.learner.index}.npz" for task in tasks}
    missing = [task for task in tasks if not files[task.learner].exists()]
    worker, size = Worker(Workload(dataset), 1, 0), 8
    for start in range(0, len(missing), size):
        pack = missing[start : start + size]
        for task, trained in zip(pack, worker.train(pack), strict=True):
            np.savez(files[task.learner], **trained.outputs)
    return {
        part: [Output(task.column, np.load(files[task.learner])[part]) for task in tasks]
        for part in ("validation", "test")
    }


def _train_only(request):
    trained_pool(*request)


def train_pools(requests):
    """Fills the store for many `trained_pool` calls, on every core."""
    with ProcessPoolExecutor(len(os.sched_getaffinity(0)), mp_context=get_context("spawn")) as processes:
        list(processes.map(_train_only, requests))


def print_table(header, rows):
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(map(str, row)) + " |")
    print(flush=True)


def space_of(places, name, **keys):
    """One recipe, one split and no refit, so that N and L alone differ."""
    return {"data": places.source(name) | {"folds": 1}, "training": TRAINING[name], "refit": False} | keys


def scaled_parts(dataset):
    """x_train, y_train and so on, standardised, for the programs that ecoc-tune is compared with."""
    mean, scale = (
        np.array([getattr(c, key) for c in dataset.input_format.slots()], np.float32) for key in ("mean", "scale")
    )
    rows = {part: getattr(dataset.splits, part) for part in ("train", "validation", "test")}
    return {f"x_{part}": (dataset.blocks[VALUES][at] - mean) / scale for part, at in rows.items()} | {
        f"y_{part}": dataset.splits.labels[at] for part, at in rows.items()
    }


def searched(places, run_name, space):
    """A finished search is only opened, so benchmarks share their runs."""
    return ecoc_tune.search(space, out=places.out / "runs" / product_version() / run_name)


def letters_run(places, seed):
    """The reference job, with every baseline."""
    space = space_of(places, "letters", seed=seed, space=REFERENCE_SPACE, compare=list(get_args(Baseline)))
    return searched(places, f"letters-{seed}", space)
