"""The accuracy that a search reports, beside that on fresh data, for made-up data whose rows are related."""

import logging
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import arguments, print_table

import ecoc_tune

sys.path.append(str(Path(__file__).parents[1]))
from tests.in_process import search_in_process  # without Ray, whose start would take longer than these searches

CLASSES = 3
FRESH_UNITS = 4000
SMALL = {
    "space": {"n": "all", "learners": [2]},
    "training": {"network": "tabular", "epochs": 20, "options": {"hidden": [64]}},
}


def measurements(rng, units, repeats, noise, with_id=False):
    kind = rng.integers(CLASSES, size=units)
    traits = rng.normal(size=(units, 8)) + 1.2 * np.eye(8)[kind]
    unit = np.repeat(np.arange(units), repeats)
    frame = pd.DataFrame(traits[unit] + noise * rng.normal(size=(len(unit), 8))).round(3).add_prefix("m")
    if with_id:
        frame["patient_id"] = [f"P{number}" for number in rng.permutation(10**6)[:units][unit]]
    return frame.assign(kind=kind[unit])


def messages(rng, units, repeats, edits):
    rows = []
    for kind in rng.integers(CLASSES, size=units):
        words = [f"hint{kind}" if rng.random() < 0.4 else "it", *(f"w{word}x" for word in rng.integers(600, size=13))]
        for _ in range(repeats):
            rows.append((" ".join(words + [f"w{word}x" for word in rng.integers(600, size=edits)]), kind))
    return pd.DataFrame(rows, columns=["text", "kind"]).rename_axis("ticket_id").reset_index()


def frames(rng, units, repeats):
    kind = rng.integers(CLASSES, size=units)
    scenes = rng.normal(120, 30, (units, 16)) + 35 * np.eye(16)[kind]
    pixels = np.kron(scenes.reshape(units, 4, 4), np.ones((4, 4))).repeat(repeats, axis=0)
    return (pixels + rng.normal(0, 4, pixels.shape)).clip(0, 255).astype(np.uint8), kind.repeat(repeats)


# Each makes so many independent units, with so many rows of each.
KINDS = {
    "independent rows": (lambda rng, units, repeats: measurements(rng, units, repeats, 0), 900, 1),
    "copied rows": (lambda rng, units, repeats: measurements(rng, units, repeats, 0), 300, 3),
    "near copies": (lambda rng, units, repeats: measurements(rng, units, repeats, 0.1), 150, 6),
    "repeated patients": (lambda rng, units, repeats: measurements(rng, units, repeats, 0.4, with_id=True), 150, 6),
    "copied messages": (lambda rng, units, repeats: messages(rng, units, repeats, 0), 400, 2),
    "edited messages": (lambda rng, units, repeats: messages(rng, units, repeats, 1), 400, 2),
    "frames of clips": (frames, 150, 6),
}


def reported_and_fresh(kind, seed, group):
    make, units, repeats = KINDS[kind]
    rng = np.random.default_rng(seed)
    data = make(rng, units, repeats)
    keys = {"group": group, "folds": 1} | ({} if isinstance(data, tuple) else {"label": "kind"})
    with tempfile.TemporaryDirectory() as folder:
        run = search_in_process(SMALL | {"data": keys}, data=data, out=folder)
        model = ecoc_tune.load_model(run.model(), allow_shift=True)
    fresh = ecoc_tune.evaluate(model, make(rng, FRESH_UNITS, 1)).accuracy
    return run.best.test_accuracy, fresh, run.best.test_accuracy_low <= fresh <= run.best.test_accuracy_high


def main():
    given = arguments(__doc__, kinds=KINDS, seeds=range(20))
    logging.disable(logging.WARNING)
    rows = []
    for kind in given.kinds:
        row = [kind]
        for group in ("auto", "none"):
            reported, fresh, is_within = np.mean(
                [reported_and_fresh(kind, seed, group) for seed in given.seeds], axis=0
            )
            row += [f"{reported:.1%}", f"{fresh:.1%}", f"{is_within:.0%}"]
        rows.append(row)
    columns = ["reported", "fresh", "within the interval"]
    print_table(["", *columns, *(f"{column}, with group: none" for column in columns)], rows)


if __name__ == "__main__":
    main()
