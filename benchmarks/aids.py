"""Which training aids make better ensembles? EvaluatedEnsemble on validation rows alone."""

import numpy as np
from common import arguments, dataset_of, print_table, train_pools, trained_pool
from scipy.special import log_softmax

from ecoc_tune.ensemble.calibration import out_of_fold_temperatures, probability_quality
from ecoc_tune.ensemble.combiners import Decoder, Output, fold_of_rows

CASES = {  # N, L and seeds
    "letters": (3, 24, range(3)),
    "fashion": (4, 16, range(2)),
    "digits": (3, 16, range(3)),
    "omniglot": (60, 6, range(1)),
    "cifar100": (30, 6, range(1)),
}
AIDS = {
    "none": {"class_head": 0, "label_smoothing": 0},
    "class head": {"class_head": 1, "label_smoothing": 0},
    "label smoothing": {"class_head": 0, "label_smoothing": 0.1},
    "both": {"class_head": 1, "label_smoothing": 0.1},
}


def tempered(output, labels, folds):
    temperatures = out_of_fold_temperatures(output.log_probabilities, output.column[labels], folds)
    return Output(output.column, log_softmax(output.log_probabilities / temperatures[:, None], axis=1))


def error_and_loss(places, name, n, aid, with_temperatures):
    dataset, (_, learners, seeds) = dataset_of(places, name), CASES[name]
    labels = dataset.splits.labels[dataset.splits.validation]
    folds = fold_of_rows(labels, None)
    figures = []
    for seed in seeds:
        outputs = trained_pool(places, name, n, learners, seed, AIDS[aid])["validation"]
        outputs = [tempered(output, labels, folds) for output in outputs] if with_temperatures else outputs
        scores = Decoder("log_likelihood", np.ones(learners), np.zeros(len(dataset.classes))).scores(outputs)
        losses, _ = probability_quality(scores, labels, out_of_fold_temperatures(scores, labels, folds))
        figures.append((100 * (scores.argmax(axis=1) != labels).mean(), losses.mean()))
    return np.mean(figures, axis=0)


def main():
    given = arguments(__doc__, sets=CASES)
    places = given.places
    pools = [(name, n) for name in given.sets for n in (CASES[name][0], len(dataset_of(places, name).classes))]
    train_pools(
        (places, name, n, CASES[name][1], seed, aid)
        for name, n in pools
        for seed in CASES[name][2]
        for aid in AIDS.values()
        if n == CASES[name][0] or not aid["class_head"]
    )
    variants = {aid: (aid, False) for aid in AIDS} | {"temperature for each learner": ("none", True)}
    figures = {pool: [error_and_loss(places, *pool, *variant) for variant in variants.values()] for pool in pools}
    for place, title in enumerate(["validation errors, %", "validation log-loss"]):
        print_table(
            [title, "N", "L", *variants],
            [[name, n, CASES[name][1], *(f"{own[place]:.3f}" for own in figures[name, n])] for name, n in pools],
        )


if __name__ == "__main__":
    main()
