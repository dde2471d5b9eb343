"""What is grouped in each data set and how long that takes, and whether the check of new input suspects its test part.

The test part is tried whole, sorted by class, and one class at a time. No model is trained: a column counts as
suspected even if no model would rely on it, which is stricter than the product is.
"""

import logging
import time
from unittest import mock

import numpy as np
from common import arguments, print_table

from ecoc_tune.inputs.sources.labelled import read_parts
from ecoc_tune.model.shift import ShiftCheck
from ecoc_tune.space.keys import Data
from tests import in_process

TABLES = [
    "letters",
    "soybean",
    "kropt",
    "plants-shape",
    "pendigits",
    "texture",
    "mfeat-factors",
    "yeast",
    "nyc311",
    "netflix",
]
TEXTS = ["banking77", "clinc150", "jobs1k", "jobs3k", "skills13k", "places67k"]
IMAGES = ["gtsrb", "flowers102", "cifar100", "omniglot"]
MADE_UP = "80,000 made-up images"
ROWS_IN_A_PIECE = 55  # as for images of 224 pixels, whose pieces are the smallest


def suspected_columns(dataset, rows, piece):
    check = ShiftCheck(dataset.input_format, None)
    check._matters = lambda column: True
    for start in range(0, len(rows), piece):
        check.add(dataset.blocks.take(rows[start : start + piece]))
    return check.unlike_rows().keys()


def made_up_images():
    """Four noisy frames of each of 20,000 scenes, at 32 pixels."""
    rng = np.random.default_rng(0)
    scenes = rng.integers(0, 240, (20_000, 8, 8, 3), np.uint8).repeat(4, axis=1).repeat(4, axis=2)
    frames = scenes.repeat(4, axis=0)
    return frames + rng.integers(0, 16, frames.shape, np.uint8), rng.integers(100, size=len(scenes)).repeat(4)


def row_of(places, name):
    given = made_up_images() if name == MADE_UP else None
    spec = Data(folds=1) if given else Data(**places.source(name), folds=1)
    seconds = []

    def timed(*given, find_groups=in_process.find_groups):
        began = time.perf_counter()
        grouping = find_groups(*given)
        seconds.append(time.perf_counter() - began)
        return grouping

    with read_parts(spec, given) as parts, mock.patch.object(in_process, "find_groups", timed):
        dataset = in_process.make_dataset(parts, spec)
    splits = dataset.splits
    test = splits.test[np.argsort(splits.labels[splits.test], kind="stable")]
    classes = np.split(test, np.flatnonzero(np.diff(splits.labels[test])) + 1)
    alarms = [suspected_columns(dataset, rows, len(rows)) for rows in [test, *classes]]
    alarms.append(suspected_columns(dataset, test, ROWS_IN_A_PIECE))
    sizes = np.ones(1) if splits.groups is None else np.bincount(splits.groups[splits.training(None)])
    grouped = [", ".join(dataset.grouped_by), f"{sizes[sizes > 1].sum() / sizes.sum():.1%}", int(sizes.max())]
    suspected = f"{sum(map(bool, alarms))} of {len(alarms):,} {sorted(set().union(*alarms)) or ''}"
    return [name, f"{dataset.blocks.rows:,}", *grouped, f"{seconds[0]:.1f}", suspected]


def main():
    given = arguments(__doc__, sets=[*TABLES, *TEXTS, *IMAGES, MADE_UP])
    logging.getLogger("ecoc_tune").setLevel(logging.ERROR)
    header = ["data", "rows", "grouped by", "rows in groups", "largest", "seconds", "inputs suspected"]
    print_table(header, [row_of(given.places, name) for name in given.sets])


if __name__ == "__main__":
    main()
