"""Time and memory at ten times the usual size."""

import contextlib
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from common import TRAINING, arguments, print_table
from PIL import Image

COMMAND = [sys.executable, "-m", "ecoc_tune"]


def measured(*words):
    """CPU seconds and peak memory of the whole family of processes, with shared pages counted once (Linux)."""
    seconds, peak = {}, 0
    process = psutil.Popen([*COMMAND, *map(str, words)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            seconds |= {member.pid: sum(member.cpu_times()[:2]) for member in family}
            peak = max(peak, sum(member.memory_full_info().pss for member in family))
        time.sleep(2)
    assert process.returncode == 0, words
    return sum(seconds.values()), peak


def write_table(places, path, rows):
    letters = pd.read_csv(places.source("letters")["source"]).sample(rows, replace=True, random_state=0)
    numbers = letters.columns[1:]
    letters[numbers] += np.random.default_rng(0).normal(0, 0.3, (rows, 16)).round(2)
    letters.round(2).to_csv(path, index=False)
    return {
        "data": {"source": str(path), "label": "lettr"},
        "training": TRAINING["letters"] | {"epochs": 5},
    }, rows * 16 * 4


def write_images(places, path, rows):
    arrays = np.load(places.source("cifar100")["source"])
    x, y = arrays["x_train"], arrays["y_train"]
    for index, row in enumerate(np.resize(np.random.default_rng(0).permutation(len(x)), rows)):
        (path / str(y[row])).mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.roll(x[row], index // len(x), axis=1)).save(path / str(y[row]) / f"{index}.jpg")
    training = {"network": "small_cnn", "options": {"width": 2}, "epochs": 1}
    return {"data": {"source": str(path)}, "training": training}, rows * 32 * 32 * 3


def main():
    given = arguments(__doc__, kinds=["images", "table"])
    cases = {"table": (write_table, "rows.csv", 16_000, 4), "images": (write_images, "images", 18_000, 2)}
    for kind in given.kinds:
        write, name, usual, learners = cases[kind]
        rows, tiny_peak = [], None
        for count in (500, usual, 10 * usual):
            with tempfile.TemporaryDirectory() as scratch:
                folder = Path(scratch)
                space, decoded = write(given.places, folder / name, count)
                space["data"]["folds"] = 1
                (folder / "space.yaml").write_text(
                    json.dumps(space | {"space": {"n": [13], "learners": [learners]}, "refit": False})
                )
                seconds, peak = measured("search", folder / "space.yaml", "--out", folder / "run")
            tiny_peak = tiny_peak or peak
            megabytes = (f"{size / 1e6:,.0f}" for size in (decoded, peak, peak - tiny_peak))
            rows.append([f"{count:,}", f"{seconds:.0f}", *megabytes])
        print_table([f"{kind}: rows", "CPU seconds", "decoded, MB", "peak, MB", "above the tiny search, MB"], rows)


if __name__ == "__main__":
    main()
