"""Every default on four sets of 1,000 to 67,000 classes, beside the label trees of PECOS and napkinXC.

PEERS_PYTHON names the interpreter of an environment that has them; see label_trees.py.
"""

import statistics
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from common import arguments, print_table
from rivals import default_search, peer_result, test_labels

SETS = ["jobs1k", "jobs3k", "skills13k", "places67k"]
PEERS = ["pecos", "napkinxc"]


def milliseconds_for_a_row(run, test_file):
    """One raw text with its top 5, on one core."""
    torch.set_num_threads(1)
    model = run.model()
    timings = []
    for text in pd.read_csv(test_file, dtype=str, keep_default_na=False).text[:200]:
        began = time.perf_counter()
        model.predict_top([text], 5)
        timings.append(time.perf_counter() - began)
    return 1000 * statistics.median(timings)


def main():
    given = arguments(__doc__, sets=SETS)
    places = given.places
    accuracy_rows = []
    cost_rows = []
    ratios = []
    for name in given.sets:
        run, ours, cost = default_search(places, name)
        truth = test_labels(places, name)
        peers = {peer: peer_result(places, name, peer) for peer in PEERS}
        accuracies = [(ours == truth).mean(), *((np.array(peer["labels"]) == truth).mean() for peer in peers.values())]
        ratios.append((1 - accuracies[0]) / (1 - max(accuracies[1:])))
        longest = run.candidates[run.candidates.learners == run.candidates.learners.max()].sort_values("n")
        accuracy_rows.append(
            [
                name,
                run.best.n,
                run.best.learners,
                *(f"{accuracy:.1%}" for accuracy in accuracies),
                f"{ratios[-1] - 1:+.0%}",
                f"{run.best.test_accuracy:.1%}, {run.best.test_top_5_accuracy:.1%}",
                f"{run.best.test_calibration_error:.1%}",
                ", ".join(f"N={row.n}: {row.accuracy:.1%}" for row in longest.itertuples()),
            ]
        )
        folder_bytes = sum(file.stat().st_size for file in Path(run.path).rglob("*"))
        cost_rows.append(
            [
                name,
                run.trainings,
                f"{cost['cpu_seconds']:.0f}",
                *(f"{peer['cpu_seconds']:.0f}" for peer in peers.values()),
                f"{cost['cpu_seconds'] / peers['pecos']['cpu_seconds']:.1f}",
                *(f"{size / 1e6:,.0f}" for size in (cost["peak_bytes"], folder_bytes, run.best.model_bytes)),
                f"{milliseconds_for_a_row(run, places.source(name)['test']):.1f}",
            ]
        )
    headings = ["errors", "the run's own top 1 and 5", "calibration error", "on validation rows"]
    print_table(["", "N", "L", "ecoc-tune", *PEERS, *headings], accuracy_rows)
    sizes = ["memory, MB", "run, MB", "model, MB", "a row, ms"]
    print_table(["", "trainings", "CPU seconds", *PEERS, "times PECOS", *sizes], cost_rows)
    print(f"Errors against the better peer, as a geometric mean: {statistics.geometric_mean(ratios) - 1:+.1%}")


if __name__ == "__main__":
    main()
