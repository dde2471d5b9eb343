"""The aggregator at 1,000 classes, 50,000 rows and 100 learners, beside one pass that adds up the same scores."""

import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from common import arguments, print_table
from scipy.special import log_softmax

from ecoc_tune.data.formats import VectorFormat
from ecoc_tune.data.splits import Splits
from ecoc_tune.ensemble.pools import Pool
from ecoc_tune.planning.aggregator import Aggregator
from ecoc_tune.planning.grid import Grid
from ecoc_tune.planning.validation import ValidationSet
from ecoc_tune.spec.schema import SearchSpace
from ecoc_tune.storage.bank import Bank
from ecoc_tune.storage.run_folder import Manifest

CLASSES, ROWS, LEARNERS = 1000, 50_000, 100
LABELS = np.arange(ROWS) % CLASSES


def fill_bank(folder, pool):
    rng, bank = np.random.default_rng(0), Bank(folder)
    for index in range(LEARNERS):
        column = (rng.permutation(CLASSES) % pool.n).astype(np.int16)
        logits = rng.standard_normal((ROWS, pool.n), np.float32)
        logits[np.arange(ROWS), column[LABELS]] += 1
        bank.add(
            pool.learner(index),
            column,
            {"validation": log_softmax(logits, axis=1)},
            {},
            seconds=0.0,
            for_comparison=False,
        )


def numpy_pass(folder, pool):
    bank, began = Bank(folder), time.perf_counter()
    scores = np.zeros((ROWS, CLASSES), np.float32)
    for index in range(LEARNERS):
        output = bank.output(pool.learner(index), "validation")
        scores += output.log_probabilities.take(output.column, axis=1)  # faster than [:, column]
    return time.perf_counter() - began, (scores.argmax(axis=1) == LABELS).mean()


def aggregate(folder, pool):
    space = SearchSpace(space={"n": [pool.n], "learners": {"low": 1, "high": LEARNERS}})
    rows, bank, began = np.arange(ROWS), Bank(folder), time.perf_counter()
    facts = {"run_id": "", "recipes": [], "data_fingerprint": "", "input_format": VectorFormat(mean=[], scale=[])}
    manifest = Manifest(given=space, resolved=space, classes=list(range(CLASSES)), **facts)
    validation = ValidationSet(bank, Splits(rows[:CLASSES], rows, rows[:0], LABELS), manifest, 1)
    aggregator = Aggregator(bank, Grid.of(space, CLASSES), validation, manifest)
    aggregator.update(pool, LEARNERS)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return time.perf_counter() - began, aggregator.candidates[pool][-1].accuracy, peak


def main():
    rows = []
    for n in arguments(__doc__, n=[10, 100]).n:
        pool = Pool("ecoc", n, recipes=("made_up",))
        with (
            tempfile.TemporaryDirectory() as folder,
            ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as fresh,
        ):
            fresh.submit(fill_bank, Path(folder), pool).result()
            plain, expected = fresh.submit(numpy_pass, Path(folder), pool).result()
            seconds, accuracy, peak = fresh.submit(aggregate, Path(folder), pool).result()
        assert abs(accuracy - expected) < 1e-4
        rows.append([n, f"{plain:.1f}", f"{seconds:.1f}", f"{seconds / plain:.1f}", f"{peak / 1e9:.2f}"])
    print_table(["N", "one NumPy pass, s", "every L scored, s", "ratio", "peak memory, GB"], rows)


if __name__ == "__main__":
    main()
