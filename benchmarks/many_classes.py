"""A search of 2,000 classes and 40,000 made-up rows: the driver's memory, the bank, and the forecast of time left.

Training is cut to 3 epochs, which changes neither size, and makes the forecast harder: the driver's part grows.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from common import arguments, print_table

CLASSES, ROWS, FEATURES = 2000, 40_000, 32


def main():
    arguments(__doc__)
    rng, y = np.random.default_rng(0), np.arange(ROWS) % CLASSES
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        x = rng.normal(size=(CLASSES, FEATURES))[y] + rng.normal(size=(ROWS, FEATURES))
        np.savez(folder / "rows.npz", x=x.astype(np.float32), y=y)
        space = {
            "data": {"source": "rows.npz"},
            "training": {"epochs": 3},
            "space": {"learners": {"low": 4, "high": 8}},
        }
        (folder / "space.yaml").write_text(json.dumps(space))
        command = [sys.executable, "-m", "ecoc_tune", "search", "space.yaml", "--out", "run"]
        driver, peak, forecasts = psutil.Popen(command, cwd=folder, stdout=sys.stderr, stdin=subprocess.DEVNULL), 0, {}
        while driver.poll() is None:
            peak = max(peak, driver.memory_info().rss)
            if (file := folder / "run/results.json").exists():
                results = json.loads(file.read_bytes())
                if results["seconds_left"]:
                    forecasts[results["seconds"]] = results["seconds_left"]
            time.sleep(0.2)
        whole = json.loads(file.read_bytes())["seconds"]
        bank = sum(file.stat().st_size for file in folder.glob("run/bank/*/*"))
    nearest = (min(forecasts, key=lambda at: abs(at - share * whole)) for share in (0.25, 0.5, 0.75))
    print_table(
        ["seconds", "driver, GB", "bank, GB", "time left, forecast over real: at a quarter", "half", "three quarters"],
        [
            [
                f"{whole:.0f}",
                f"{peak / 1e9:.2f}",
                f"{bank / 1e9:.2f}",
                *(f"{forecasts[at] / (whole - at):.2f}" for at in nearest),
            ]
        ],
    )


if __name__ == "__main__":
    main()
