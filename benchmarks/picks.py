"""The default pick over five splits, beside every default recipe and N at the largest L. All are refitted."""

import dataclasses

import numpy as np
from common import arguments, print_table, searched, tasks_of

from ecoc_tune.api.preparing import prepare_afresh
from ecoc_tune.ensemble.combiners import Decoder, Output
from ecoc_tune.spec.loading import load_space
from ecoc_tune.training.worker import Worker


def every_accuracy(space, folder):
    """{(recipe's name, N): test accuracy}. Each is measured once, and kept in the folder."""
    folder.mkdir(parents=True, exist_ok=True)
    prepared = prepare_afresh(load_space(space))
    dataset, grid, worker = prepared.workload.dataset, prepared.grid, Worker(prepared.workload, 1, 0)
    decoder = Decoder("log_likelihood", np.ones(grid.most_learners), np.zeros(grid.n_classes))
    truth = dataset.splits.labels[dataset.splits.test]

    def accuracy(recipe, n):
        file = folder / f"{recipe.name}-{n}-{grid.most_learners}"
        if not file.exists():
            orders = tasks_of(recipe, n, grid.n_classes, range(grid.most_learners))
            orders = [dataclasses.replace(one, learner=one.pool.learner(one.learner.index, None)) for one in orders]
            results = [result for at in range(0, len(orders), 8) for result in worker.train(orders[at : at + 8])]
            outputs = (Output(one.column, result.outputs["test"]) for one, result in zip(orders, results, strict=True))
            file.write_text(str((decoder.scores(outputs).argmax(axis=1) == truth).mean()))
        return float(file.read_text())

    recipes = zip(prepared.manifest.portfolio, prepared.manifest.recipes, strict=True)
    return {(name, n): accuracy(recipe, n) for name, recipe in recipes for n in grid.sizes}


def main():
    given = arguments(__doc__, sets=["soybean", "plants-shape"], seeds=range(5))
    rows = []
    for name in given.sets:
        data = given.places.source(name)
        spaces = {f"{name}-split-{seed}": {"data": data | {"split_seed": seed}} for seed in given.seeds}
        picks = [searched(given.places, split, space).best for split, space in spaces.items()]
        # With a test file, every split refits on the same rows.
        splits = list(spaces)[: 1 if "test" in data else None]
        grids = [every_accuracy(spaces[split], given.places.out / "grids" / split) for split in splits]
        means = {point: np.mean([grid[point] for grid in grids]) for point in grids[0]}
        best, ours = max(means, key=means.get), np.mean([pick.test_accuracy for pick in picks])
        rows.append(
            [name, f"{ours:.2%}", "{}, N={}".format(*best), f"{means[best]:.2%}", f"{np.median([*means.values()]):.2%}"]
        )
    print_table(
        ["", "the pick, on average", "the best recipe and N, in hindsight", "its accuracy", "the median one's"], rows
    )


if __name__ == "__main__":
    main()
