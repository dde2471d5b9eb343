"""The paper's findings, repeated at a size that two CPU cores can manage. Figures go to --out."""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import get_args

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from common import arguments, dataset_of, letters_run, print_table, recipe_of, searched, space_of, tasks_of

from ecoc_tune.api.seeds import summary_of_seeds
from ecoc_tune.spec.schema import Baseline
from ecoc_tune.training.tasks import Workload
from ecoc_tune.training.worker import Worker

# As in the paper: no training aids, and plain random codes.
NO_AIDS = {"class_head": 0, "label_smoothing": 0}
PATTERNS = {
    "fashion": ({"network": "lenet", "steps": 300}, [2, 3, 5, 8, 10], 12),
    "cifar100": ({"network": "small_cnn", "options": {"width": 8}, "epochs": 3}, [2, 5, 10, 30, 50, 75, 95, 100], 2),
}
FILTERS = {"network": "cifar10_quick", "steps": 600}
SMALL_OMNIGLOT = {"network": "small_cnn", "options": {"width": 8}, "epochs": 8}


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


def omniglot_run(places, seed):
    space = {"n": [30, 120, 242], "learners": {"low": 4, "high": 6}}
    keys = {"training": SMALL_OMNIGLOT, "space": space, "seed": seed, "compare": list(get_args(Baseline))}
    return searched(places, f"small-omniglot-{seed}", space_of(places, "omniglot", **keys))


def baselines(places):
    summaries = [summary_of_seeds([run(places, seed) for seed in range(3)]) for run in (letters_run, omniglot_run)]

    def spread(figure):
        return f"{100 * figure['mean']:.2f} ± {100 * figure['sd']:.2f}"

    picks = [
        "; ".join(f"{run['best']['n']}, {run['best']['learners']}" for run in summary["runs"]) for summary in summaries
    ]
    rows = [
        ["the pick's N, L", *picks],
        ["the pick", *(spread(summary["best"]["test_accuracy"]) for summary in summaries)],
    ]
    for pair in zip(*(summary["comparisons"] for summary in summaries), strict=True):
        rows.append([pair[0]["name"].replace("_", " "), *(spread(row["test_accuracy"]) for row in pair)])
    print_table(["test accuracy, %", "letters", "Omniglot"], rows)


def curves(places):
    figure, axes = plt.subplots(2, 2, figsize=(9, 6), layout="constrained", sharey="row")
    for (against_size, against_diversity), title, run in zip(
        axes, ("letters", "Omniglot"), (letters_run, omniglot_run), strict=True
    ):
        rows = pd.concat(run(places, seed).candidates.assign(seed=seed) for seed in range(3))
        for colour, (n, pool) in enumerate(rows.groupby("n")):
            for seed, one in pool.groupby("seed"):
                label = f"N={n}" if seed == pool.seed.min() else None
                against_size.plot(one.learners, 100 * one.accuracy, f"C{colour}.-", lw=0.8, ms=2, label=label)
            against_diversity.plot(pool.diversity, 100 * pool.accuracy, f"C{colour}.", ms=4)
        against_size.set(xlabel="L", ylabel=f"{title}: validation accuracy, %")
        against_size.set_ylim(100 * rows.accuracy.quantile(0.05), 100 * rows.accuracy.max() + 0.1)
        against_diversity.set(xlabel="extended disagreement")
        against_size.legend(fontsize=8, ncols=2, loc="lower right")
    figure.savefig(places.out / "curves.png", dpi=100)


def main():
    parts = {part.__name__: part for part in (patterns, filters, baselines, curves)}
    given = arguments(__doc__, parts=parts)
    for name in given.parts:
        parts[name](given.places)


if __name__ == "__main__":
    main()
