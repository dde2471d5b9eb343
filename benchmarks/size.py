"""Time and memory at ten times the usual size, and how well `plan` foresees time and disk."""

import contextlib
import json
import re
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
UNITS = {"s": 1, "min": 60, "h": 3600, "kB": 1e3, "MB": 1e6, "GB": 1e9}


def measured(*words):
    """Seconds, and the peak memory of the whole family of processes with shared pages counted once (Linux)."""
    began, peak = time.perf_counter(), 0
    process = psutil.Popen([*COMMAND, *map(str, words)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            peak = max(peak, sum(member.memory_full_info().pss for member in [process, *process.children(True)]))
        time.sleep(0.5)
    assert process.returncode == 0, words
    return time.perf_counter() - began, peak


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
    training = {"network": "small_cnn", "options": {"width": 4}, "epochs": 1}
    return {"data": {"source": str(path)}, "training": training}, rows * 32 * 32 * 3


def main():
    given = arguments(__doc__, kinds=["table", "images"])
    cases = {"table": (write_table, "rows.csv", 16_000, 4), "images": (write_images, "images", 18_000, 2)}
    rows = []
    for kind in given.kinds:
        write, name, usual, learners = cases[kind]
        tiny_peak = None
        for count in (500, usual, 10 * usual):
            with tempfile.TemporaryDirectory() as scratch:
                folder = Path(scratch)
                space, decoded = write(given.places, folder / name, count)
                (folder / "space.yaml").write_text(json.dumps(space | {"space": {"n": [13], "learners": [learners]}}))
                plan = subprocess.run(
                    [*COMMAND, "plan", folder / "space.yaml"], capture_output=True, text=True, check=True
                ).stdout
                time_plan, disk_plan = (
                    float(n.replace(",", "")) * UNITS[unit] for n, unit in re.findall(r"about ([\d.,]+) (\w+)", plan)
                )
                seconds, peak = measured("search", folder / "space.yaml", "--out", folder / "run")
                disk = sum(file.stat().st_size for file in (folder / "run").rglob("*") if file.is_file())
                measured("export", folder / "run", "--out", folder / "export")
                _, predict_peak = measured("predict", folder / "export", folder / name)
            tiny_peak = tiny_peak or peak
            memory = [
                f"{decoded / 1e6:.0f}",
                f"{peak / 1e6:.0f}",
                f"{(peak - tiny_peak) / 1e6:.0f}",
                f"{predict_peak / 1e6:.0f}",
            ]
            rows.append(
                [kind, f"{count:,}", f"{seconds:.0f}", *memory, f"{time_plan / seconds:.2f}", f"{disk_plan / disk:.2f}"]
            )
    header = [
        "decoded, MB",
        "peak, MB",
        "above the tiny search",
        "predict's peak",
        "planned / real time",
        "planned / real disk",
    ]
    print_table(["", "rows", "seconds", *header], rows)


if __name__ == "__main__":
    main()
