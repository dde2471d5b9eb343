"""Up to 100,000 made-up classes in a table of numbers: a whole search, its export and its predictions.

Training is cut to 2 epochs and L to 2, which changes neither the memory nor the time of an epoch.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import arguments, print_table
from rivals import measured

import ecoc_tune

ROWS_OF_A_CLASS = 5
FEATURES = 32
EPOCHS = 2


def figures_for(n_classes, folder):
    rng = np.random.default_rng(0)
    y = np.arange(n_classes * ROWS_OF_A_CLASS) % n_classes
    x = rng.normal(size=(n_classes, FEATURES))[y] + 0.5 * rng.normal(size=(len(y), FEATURES))
    np.savez(folder / "rows.npz", x=x.astype(np.float32), y=y)
    data = {"source": "rows.npz", "validation": 2000 / len(y), "test": 2000 / len(y)}
    space = {"data": data, "training": {"epochs": EPOCHS}, "space": {"learners": [2]}, "refit": False}
    (folder / "space.yaml").write_text(json.dumps(space))
    cost = measured([sys.executable, "-m", "ecoc_tune", "search", "space.yaml", "--out", "run"], folder)

    run = ecoc_tune.open_run(folder / "run")
    predicted = ecoc_tune.load_model(run.export(folder / "export")).predict(x[-1000:])
    seconds_of_an_epoch = run.baseline.train_seconds / run.baseline.learners / EPOCHS
    figures = [f"{cost['seconds']:.0f}", f"{seconds_of_an_epoch:.1f}", f"{cost['peak_bytes'] / 1e9:.2f}"]
    return [f"{n_classes:,}", *figures, f"{run.best.test_accuracy:.1%}", f"{(predicted == y[-1000:]).mean():.1%}"]


def main():
    rows = []
    for n_classes in arguments(__doc__, classes=[10_000, 100_000]).classes:
        with tempfile.TemporaryDirectory() as folder:
            rows.append(figures_for(n_classes, Path(folder)))
    header = ["classes", "seconds", "an epoch, s", "memory, GB", "test accuracy", "the export, on training rows"]
    print_table(header, rows)


if __name__ == "__main__":
    main()
