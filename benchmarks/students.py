"""Whether `export --distil` earns its place: the student beside its teacher, and beside single networks.

The rows that judge them are held out of each set's training part, since this decides whether the option stays.
"""

import contextlib
import json
import logging
import tempfile
from pathlib import Path
from unittest import mock

import pandas as pd
from common import arguments, print_table

from tests.in_process import InProcess, search_in_process

ROWS = 4000
SPACE = {"training": {"network": "tabular"}, "space": {"n": "all", "learners": [8]}, "refit": False}


def row_of(places, name):
    source = places.source(name)
    table = pd.read_csv(source["source"]).sample(frac=1, random_state=0)
    training_rows = min(ROWS, len(table) * 2 // 3)
    data = {"train": table[:training_rows], "test": table[training_rows:]}
    space = SPACE | {"data": {"label": source["label"], "folds": 1}}
    in_this_process = mock.patch(
        "ecoc_tune.cluster.executor.TuneExecutor", lambda _: contextlib.nullcontext(InProcess())
    )
    with tempfile.TemporaryDirectory() as folder, in_this_process:
        run = search_in_process(space, data=data, out=Path(folder, "run"))
        figures = json.loads((run.export(Path(folder, "export"), distil=True, data=data) / "student.json").read_text())
    single = next(row for row in run.comparisons if row.name == "single_network")
    accuracies = [
        single.test_accuracy,
        *(figures[key]["test_accuracy"] for key in ("labels_alone", "student", "teacher")),
    ]
    return [name, *(f"{1 - accuracy:.2%}" for accuracy in accuracies), figures["lead"]["outcome"]]


def main():
    given = arguments(__doc__, sets=["letters", "plants-shape", "kropt"])
    logging.getLogger("ecoc_tune").setLevel(logging.ERROR)
    header = ["errors", "one network", "one trained as long", "the student", "its teacher", "against the longer one"]
    print_table(header, [row_of(given.places, name) for name in given.sets])


if __name__ == "__main__":
    main()
