"""Every default, beside the same search by an earlier release: errors, CPU time and the time for one row.

EARLIER_RELEASE names a checkout of that release. --latency names the sets whose exports are timed.
"""

import os
import statistics
import time
from pathlib import Path

import pandas as pd
from common import arguments, print_table
from rivals import default_search, lead, mix_of, test_labels, test_rows

import ecoc_tune

GROUPS = {
    "clean tables": ["yeast", "plants-shape", "mfeat-factors", "texture", "pendigits", "letters", "kropt"],
    "mixed and untidy tables": ["hpc-jobs", "diamonds", "forest-cover", "nyc311", "netflix"],
    "text": ["banking77", "clinc150", "banking77-50", "clinc150-50"],
    "photos": ["gtsrb", "flowers102"],
    "catalogues": ["jobs1k", "jobs3k"],
}


def milliseconds_for_a_row(run, inputs):
    """Of its ONNX export. Both releases' models are run by this one."""
    model = ecoc_tune.load_model(run.export(Path(run.path).with_name("export"), onnx=True))
    row = inputs[:1] if isinstance(inputs, list) else pd.read_csv(inputs, nrows=1).to_dict("records")
    timings = []
    for _ in range(30):
        began = time.thread_time()
        model.predict(row)
        timings.append(time.thread_time() - began)
    return 1000 * statistics.median(timings)


def compared(places, name, *, with_latency):
    """Returns a row of the table, and the ratios of the errors and of the CPU time."""
    truth = test_labels(places, name)
    before, theirs, cost_before = default_search(places, name, checkout=Path(os.environ["EARLIER_RELEASE"]))
    now, ours, cost = default_search(places, name)
    errors = [int((labels != truth).sum()) for labels in (theirs, ours)]
    seconds = [cost_before["cpu_seconds"], cost["cpu_seconds"]]
    inputs, _ = test_rows(places, name)
    latencies = [f"{milliseconds_for_a_row(run, inputs):.1f}" if with_latency else "" for run in (before, now)]
    row = [name, len(truth), *errors, lead(ours, theirs, truth).outcome, *map(round, seconds), *latencies, mix_of(now)]
    return row, (errors[1] + 1) / (errors[0] + 1), seconds[1] / seconds[0]


def main():
    sets = [name for names in GROUPS.values() for name in names]
    given = arguments(__doc__, sets=sets, latency=sets)
    header = ["", "test rows", "errors before", "now", "now is", "CPU seconds before", "now"]
    header += ["ms for a row before", "now", "the mix"]
    for group, names in GROUPS.items():
        chosen = [name for name in names if name in given.sets]
        if results := [compared(given.places, name, with_latency=name in given.latency) for name in chosen]:
            rows, errors, seconds = zip(*results, strict=True)
            print_table(header, rows)
            changes = statistics.geometric_mean(errors) - 1, statistics.geometric_mean(seconds)
            print("{}: errors {:+.1%}, in {:.2f} times the CPU time\n".format(group, *changes))


if __name__ == "__main__":
    main()
