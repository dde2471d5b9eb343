"""Reading, checking and encoding large tables, beside pandas.read_csv. Each runs in a new process."""

import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from common import arguments, print_table

from ecoc_tune.api.preparing import prepare_afresh
from ecoc_tune.spec.loading import load_space


def decimals(places, rows, columns):
    rng = np.random.default_rng(0)
    return (
        pd.DataFrame(rng.normal(size=(rows, columns)).round(8)).add_prefix("x").assign(label=rng.integers(0, 10, rows))
    )


def messages(places, rows):
    """Two real messages joined, so that nearly all differ."""
    real = pd.read_csv(places.source("clinc150")["source"])
    first, second = (real.sample(rows, replace=True, random_state=seed).reset_index(drop=True) for seed in range(2))
    return first.assign(text=first.text + " " + second.text)


def write(file, make, *sizes):
    make(*sizes).to_csv(file, index=False)


def ours(file):
    prepare_afresh(load_space({"data": {"source": file, "label": "label"}}))


def measured(work, file):
    """Seconds, and the peak of memory above that of the imports."""
    before, began = psutil.Process().memory_info().rss, time.perf_counter()
    work(file)
    return time.perf_counter() - began, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before) / 1e6


def main():
    places, rows = arguments(__doc__).places, []
    cases = {
        f"{rows:,} × {columns:,} decimals": (decimals, places, rows, columns)
        for rows, columns in ((10**6, 30), (2000, 500), (2000, 5000))
    }
    cases |= {f"{rows:,} messages": (messages, places, rows) for rows in (15_000, 150_000)}
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as fresh,
    ):
        for title, case in cases.items():
            fresh.submit(write, file := Path(folder, "table.csv"), *case).result()
            figures = [fresh.submit(measured, work, file).result() for work in (ours, pd.read_csv)]
            rows.append([title, *(f"{seconds:.2f}" for seconds, _ in figures), *(f"{size:.0f}" for _, size in figures)])
    print_table(["", "ecoc-tune, s", "pandas, s", "ecoc-tune, MB", "pandas, MB"], rows)


if __name__ == "__main__":
    main()
