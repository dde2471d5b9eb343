"""The paper's findings, repeated at a size that two CPU cores can manage. Figures go to --out."""

import json
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from common import arguments, dataset_of, letters_run, print_table, recipe_of, tasks_of

from ecoc_tune.learners.tasks import Workload
from ecoc_tune.learners.worker import Worker

# As in the paper: no training aids, and plain random codes.
NO_AIDS = {"class_head": 0, "label_smoothing": 0}
PATTERNS = {
    "fashion": ({"network": "lenet", "steps": 300}, [2, 3, 5, 8, 10], 12),
    "cifar100": ({"network": "small_cnn", "options": {"width": 8}, "epochs": 3}, [2, 5, 10, 30, 50, 75, 95, 100], 2),
}
FILTERS = {"network": "cifar10_quick", "steps": 600}


def first_learners(places, name, training, ns, learners):
    """Trains a few learners of each pool directly: too few for an ensemble, enough for their mean."""
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as processes:
        futures = {n: processes.submit(train_few, places, name, training, n, learners) for n in ns}
        return {n: future.result() for n, future in futures.items()}


def train_few(places, name, training, n, learners):
    dataset = dataset_of(places, name)
    n_classes, labels = len(dataset.classes), dataset.splits.labels[dataset.splits.test]
    orders = tasks_of(recipe_of(dataset, training | NO_AIDS), n, n_classes, range(learners), code="random")
    trained = Worker(Workload(dataset), 1, 0).train(orders)
    right = [
        result.outputs["test"].argmax(axis=1) == order.column[labels]
        for order, result in zip(orders, trained, strict=True)
    ]
    return float(np.mean(right)), trained[0].weights


def patterns(places):
    for name, (training, ns, learners) in PATTERNS.items():
        pools = first_learners(places, name, training, ns, learners)
        print_table([f"{name}: N", *ns], [["mean base accuracy on test rows", *(f"{pools[n][0]:.1%}" for n in ns)]])


def filters(places):
    figure, axes = plt.subplots(1, 2, figsize=(8, 2.5), layout="constrained")
    pools = first_learners(places, "cifar100", FILTERS, [2, 100], 1)
    for axis, (n, (accuracy, weights)) in zip(axes, pools.items(), strict=True):
        kernels = weights["1.weight"].transpose(0, 2, 3, 1)
        scaled = 0.5 + 0.5 * kernels / np.abs(kernels).max(axis=(1, 2, 3), keepdims=True)
        tiles = np.pad(scaled, ((0, 0), (0, 1), (0, 1), (0, 0)), constant_values=1).reshape(4, 8, 6, 6, 3)
        axis.imshow(tiles.transpose(0, 2, 1, 3, 4).reshape(24, 48, 3))
        axis.set_title(f"N={n}: {accuracy:.0%} right, weights' spread {kernels.std():.1e}", fontsize=10)
        axis.axis("off")
    figure.savefig(places.out / "filters.png", dpi=100)


def baselines(places):
    folders = [letters_run(places, seed).path for seed in range(3)]
    summary = json.loads(subprocess.check_output([sys.executable, "-m", "ecoc_tune", "show", *folders, "--json"]))
    accuracies = {"the pick": summary["best"]["test_accuracy"]}
    accuracies |= {row["name"].replace("_", " "): row["test_accuracy"] for row in summary["comparisons"]}
    rows = [[name, f"{100 * figure['mean']:.2f} ± {100 * figure['sd']:.2f}"] for name, figure in accuracies.items()]
    print_table(["", "test accuracy, %"], rows)


def curves(places):
    figure, (against_size, against_diversity) = plt.subplots(1, 2, figsize=(9, 3.5), layout="constrained", sharey=True)
    rows = pd.concat(letters_run(places, seed).candidates.assign(seed=seed) for seed in range(3))
    for colour, (n, pool) in enumerate(rows.groupby("n")):
        for seed, one in pool.groupby("seed"):
            label = f"N={n}" if seed == pool.seed.min() else None
            against_size.plot(one.learners, 100 * one.accuracy, f"C{colour}.-", lw=0.8, ms=2, label=label)
        against_diversity.plot(pool.diversity, 100 * pool.accuracy, f"C{colour}.", ms=4)
    against_size.set(xlabel="L", ylabel="validation accuracy, %")
    against_size.set_ylim(100 * rows.accuracy.quantile(0.05), 100 * rows.accuracy.max() + 0.1)
    against_size.legend(fontsize=8, ncols=2, loc="lower right")
    against_diversity.set(xlabel="extended disagreement")
    figure.savefig(places.out / "curves.png", dpi=100)


def main():
    parts = {part.__name__: part for part in (patterns, filters, baselines, curves)}
    given = arguments(__doc__, parts=parts)
    for name in given.parts:
        parts[name](given.places)


if __name__ == "__main__":
    main()
