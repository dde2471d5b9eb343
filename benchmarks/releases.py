"""Every default, beside the same search by an earlier release: errors, CPU time and the time to a first model.

EARLIER_RELEASE names a checkout of that release. Each search starts with no cached features.
"""

import json
import os
import shutil
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from common import arguments, print_table, version_of
from photos_and_text import as_table, unpacked
from rivals import lead, measured

import ecoc_tune

GROUPS = {
    "clean tables": ["yeast", "plants-shape", "mfeat-factors", "texture", "pendigits", "letters", "kropt"],
    "mixed and untidy tables": ["hpc-jobs", "diamonds", "forest-cover", "nyc311", "netflix"],
    "text": ["banking77", "clinc150", "banking77-50", "clinc150-50"],
    "photos": ["gtsrb", "flowers102"],
    "catalogues": ["jobs1k", "jobs3k"],
}
THIS_RELEASE = Path(ecoc_tune.__file__).parents[1]


def data_keys(places, name):
    if name in GROUPS["photos"]:
        return {"source": str(unpacked(places, name) / "train"), "test": str(unpacked(places, name) / "test")}
    return places.source(name)


def searched_by(checkout, places, name):
    """Returns the folder that holds the run, and what the whole command cost."""
    folder = places.out / "releases" / version_of(sorted(checkout.glob("ecoc_tune/**/*.py"))) / name
    if not (folder / "cost.json").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        (folder / "space.yaml").write_text(json.dumps({"data": data_keys(places, name)}))
        os.environ.update(PYTHONPATH=str(checkout), ECOC_TUNE_SHARDS=str(folder / "cache"))
        began = time.time()
        cost = measured([sys.executable, "-m", "ecoc_tune", "search", "space.yaml", "--out", "run"], folder)
        (folder / "cost.json").write_text(json.dumps(cost | {"began": began}))
    return folder, json.loads((folder / "cost.json").read_text())


def test_rows(places, name):
    """Returns what a model is given, and the true labels. An empty label is none."""
    if name in GROUPS["photos"]:
        table = as_table(unpacked(places, name), "test")
        return table.image.tolist(), table.label.to_numpy()
    data = places.source(name)
    return data["test"], pd.read_csv(data["test"], dtype=str, keep_default_na=False)[data["label"]].to_numpy()


def labels_of(folder, inputs):
    if not (folder / "labels.json").exists():
        labels = ecoc_tune.open_run(folder / "run").model().predict(inputs)
        (folder / "labels.json").write_text(json.dumps(list(map(str, labels))))
    return np.array(json.loads((folder / "labels.json").read_text()))


def compared(places, name):
    """Returns a row of the table, and the ratios of the errors and of the CPU time."""
    inputs, truth = test_rows(places, name)
    is_labelled = truth != ""
    before, cost_before = searched_by(Path(os.environ["EARLIER_RELEASE"]), places, name)
    now, cost = searched_by(THIS_RELEASE, places, name)
    theirs, ours = (labels_of(folder, inputs)[is_labelled] for folder in (before, now))
    truth = truth[is_labelled]
    errors = [int((labels != truth).sum()) for labels in (theirs, ours)]
    seconds = [cost_before["cpu_seconds"], cost["cpu_seconds"]]
    members = ecoc_tune.open_run(now / "run").best.members
    mix = ", ".join(f"{member['name']} (N={member['n']}, L={member['learners']})" for member in members)
    row = [name, len(truth), *errors, lead(ours, theirs, truth).outcome, *map(round, seconds), mix]
    return row, (errors[1] + 1) / (errors[0] + 1), seconds[1] / seconds[0]


def main():
    given = arguments(__doc__, sets=[name for names in GROUPS.values() for name in names])
    header = ["", "test rows", "errors before", "now", "now is", "CPU seconds before", "now", "the mix"]
    for group, names in GROUPS.items():
        if results := [compared(given.places, name) for name in names if name in given.sets]:
            rows, errors, seconds = zip(*results, strict=True)
            print_table(header, rows)
            changes = statistics.geometric_mean(errors) - 1, statistics.geometric_mean(seconds)
            print("{}: errors {:+.1%}, in {:.2f} times the CPU time\n".format(group, *changes))


if __name__ == "__main__":
    main()
