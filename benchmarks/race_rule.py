"""The race's rule, replayed on recorded learners at several prices of compute. It reads no test rows.

Each learner is trained once and kept under --out, so a change to the rule costs only the learners that it adds.
"""

import logging
import shutil
import statistics

import numpy as np
from common import arguments, print_table
from safetensors.numpy import load_file, save_file

from ecoc_tune.learners.assignment import TrainedLearner
from ecoc_tune.searching.stages import racing
from tests.in_process import search_in_process

TABLES = [
    "yeast",
    "plants-shape",
    "mfeat-factors",
    "pendigits",
    "letters",
    "kropt",
    "hpc-jobs",
    "diamonds",
    "forest-cover",
]


def recording_in(folder):
    def file_of(task):
        learner = task.learner
        return folder / f"{learner.pool}-{learner.recipe}-{learner.index}-{learner.fold}.safetensors"

    def train(worker, pack):
        missing = [task for task in pack if not file_of(task).exists()]
        for task, trained in zip(missing, worker.train(missing) if missing else [], strict=True):
            weights = {f"weights/{name}": array for name, array in trained.weights.items()}
            save_file(trained.outputs | weights | {"seconds": np.array([trained.seconds])}, file_of(task))
        return [replayed(load_file(file_of(task))) for task in pack]

    folder.mkdir(parents=True, exist_ok=True)
    return train


def replayed(arrays):
    (seconds,) = arrays.pop("seconds")
    weights = {name.removeprefix("weights/"): arrays.pop(name) for name in list(arrays) if name.startswith("weights/")}
    return TrainedLearner(arrays, weights, float(seconds))


def raced(places, name, price):
    racing.PRICE_OF_COMPUTE = price
    out = places.out / "races" / "runs" / name
    shutil.rmtree(out, ignore_errors=True)
    space = {"data": places.source(name) | {"test": 0}, "refit": False}
    return search_in_process(space, out=out, train=recording_in(places.out / "races" / name))._results


def main():
    given = arguments(__doc__, sets=TABLES, prices=[0.32, 0.16, 0.08])
    logging.disable(logging.WARNING)
    rows = []
    figures = {price: [] for price in given.prices}
    for name in given.sets:
        for price in given.prices:
            results = raced(given.places, name, price)
            best = results.best
            errors = round((1 - best.accuracy) * results.rows["validation"])
            mix = ", ".join(f"{m.weight:.2f} {m.name} N={m.n} L={m.learners}" for m in best.members)
            rows.append([name, price, errors, f"{best.log_loss:.4f}", round(results.train_seconds), mix])
            figures[price].append((errors + 1, best.log_loss, results.train_seconds))
    print_table(["", "price", "validation errors", "log-loss", "training seconds", "the mix"], rows)
    means = [
        [price, *(f"{statistics.geometric_mean(x):.4g}" for x in zip(*own, strict=True))]
        for price, own in figures.items()
    ]
    print_table(["price", "validation errors + 1", "log-loss", "training seconds"], means)


if __name__ == "__main__":
    main()
