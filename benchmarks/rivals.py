"""A default search and its peers on the same files. Each result is kept under --out, by its code's version."""

import contextlib
import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from common import product_version, version_of

import ecoc_tune
from ecoc_tune.ensemble.statistics import paired_difference


def labelled_test_rows(places, name):
    data = places.source(name)
    return pd.read_csv(data["test"], dtype=str, keep_default_na=False)[data["label"]].to_numpy()


def test_labels(places, name):
    labels = labelled_test_rows(places, name)
    return labels[labels != ""]


def default_search(places, name, run_name=None, keys=None, **data_keys):
    """Returns the run, its labels for the test rows, and what the whole command cost."""
    data = places.source(name)
    folder = places.out / "defaults" / product_version() / (run_name or name)
    if not (folder / "cost.json").exists():
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "space.yaml").write_text(json.dumps({"data": data | data_keys} | (keys or {})))
        cost = measured([sys.executable, "-m", "ecoc_tune", "search", "space.yaml", "--out", "run"], folder)
        (folder / "cost.json").write_text(json.dumps(cost))
    run = ecoc_tune.open_run(folder / "run")
    labels = run.model().predict(data["test"])[labelled_test_rows(places, name) != ""]
    return run, labels, json.loads((folder / "cost.json").read_text())


def measured(command, folder):
    """Runs a command. Returns its seconds, the CPU seconds of all its processes, and the most memory of any one."""
    began = time.monotonic()
    process = psutil.Popen(command, cwd=folder, stdout=sys.stderr)
    cpu_seconds = {}
    peak_bytes = 0
    has_ended = threading.Event()
    threading.Thread(target=lambda: (process.wait(), has_ended.set())).start()
    while not has_ended.wait(0.5):
        with contextlib.suppress(psutil.Error):
            for member in [process, *process.children(recursive=True)]:
                cpu_seconds[member.pid] = sum(member.cpu_times()[:2])
                peak_bytes = max(peak_bytes, member.memory_info().rss)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return {"seconds": time.monotonic() - began, "cpu_seconds": sum(cpu_seconds.values()), "peak_bytes": peak_bytes}


def peer_result(places, name, peer, seconds=0):
    """Returns its labels for the test rows, and its time. AutoGluon is given as many `seconds` as ecoc-tune took."""
    data = places.source(name)
    is_tree = peer in ("pecos", "napkinxc")
    script = Path(__file__).with_name("label_trees.py" if is_tree else "peers.py")
    version = product_version() if peer == "autogluon" else ""
    file = places.out / "peers" / (version_of([script]) + version) / f"{name}-{peer}.json"
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        words = [script, peer, data["source"], data["test"], *([] if is_tree else [data["label"], seconds]), file]
        subprocess.run([os.environ["PEERS_PYTHON"], *map(str, words)], check=True, stdout=sys.stderr)
    return json.loads(file.read_text())


def peer_labels(places, name, peer, seconds=0):
    return np.array(peer_result(places, name, peer, seconds)["labels"])


def lead(ours, theirs, truth):
    return paired_difference((ours == truth).astype(float) - (theirs == truth), np.ones(len(truth)))
