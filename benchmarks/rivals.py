"""A default search and its peers on the same files. Each runs once, and its result is kept under --out."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

import ecoc_tune
from ecoc_tune.ensemble.statistics import paired_difference


def labelled_test_rows(places, name):
    data = places.source(name)
    return pd.read_csv(data["test"], dtype=str, keep_default_na=False)[data["label"]].to_numpy()


def test_labels(places, name):
    labels = labelled_test_rows(places, name)
    return labels[labels != ""]


def default_search(places, name, run_name=None, **data_keys):
    """The run, its labels for the test rows, and the seconds of the whole command."""
    data, folder = places.source(name), places.out / "defaults" / (run_name or name)
    if not (folder / "seconds").exists():
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "space.yaml").write_text(json.dumps({"data": data | data_keys}))
        command, began = [sys.executable, "-m", "ecoc_tune", "search", "space.yaml", "--out", "run"], time.monotonic()
        subprocess.run(command, cwd=folder, check=True, stdout=sys.stderr)
        (folder / "seconds").write_text(str(time.monotonic() - began))
    run = ecoc_tune.open_run(folder / "run")
    labels = run.model().predict(data["test"])[labelled_test_rows(places, name) != ""]
    return run, labels, float((folder / "seconds").read_text())


def peer_labels(places, name, peer, seconds=0):
    data, file = places.source(name), places.out / "peers" / f"{name}-{peer}.json"
    if not file.exists():
        file.parent.mkdir(exist_ok=True)
        words = [Path(__file__).with_name("peers.py"), peer, data["source"], data["test"], data["label"], seconds, file]
        subprocess.run([os.environ["PEERS_PYTHON"], *map(str, words)], check=True, stdout=sys.stderr)
    return np.array(json.loads(file.read_text())["labels"])


def lead(ours, theirs, truth):
    return paired_difference((ours == truth).astype(float) - (theirs == truth), np.ones(len(truth)))
