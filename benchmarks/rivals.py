"""A default search and its peers on the same files. Each result is kept under --out, by its code's version."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from common import product_version, version_of
from image_sets import PHOTOS, as_table, unpacked

import ecoc_tune
from ecoc_tune.ensemble.statistics import paired_difference

THIS_RELEASE = Path(ecoc_tune.__file__).parents[1]


def data_of(places, name):
    """Returns the `data` keys of its search."""
    if name in PHOTOS:
        return {"source": str(unpacked(places, name) / "train"), "test": str(unpacked(places, name) / "test")}
    if name == "fashion":
        train, test = (str(unpacked(places, name) / f"{part}.csv") for part in ("train", "test"))
        return {"source": train, "test": test, "label": "articleType"}
    return places.source(name)


def test_rows(places, name):
    """Returns what a model is given, and the true labels. An empty label is none."""
    if name in PHOTOS:
        table = as_table(unpacked(places, name), "test")
        return table.image.tolist(), table.label.to_numpy()
    data = data_of(places, name)
    return data["test"], pd.read_csv(data["test"], dtype=str, keep_default_na=False)[data["label"]].to_numpy()


def test_labels(places, name):
    _, labels = test_rows(places, name)
    return labels[labels != ""]


def default_search(places, name, run_name=None, keys=None, checkout=THIS_RELEASE, **data_keys):
    """Returns the run, its labels for the test rows, and what the whole command cost.

    A set's first search starts with no cached features.
    """
    of_release = places.out / "defaults" / version_of(sorted(checkout.glob("ecoc_tune/**/*.py")))
    folder = of_release / (run_name or name)
    if not (folder / "cost.json").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        (folder / "space.yaml").write_text(json.dumps({"data": data_of(places, name) | data_keys} | (keys or {})))
        os.environ.update(PYTHONPATH=str(checkout), ECOC_TUNE_SHARDS=str(of_release / name / "cache"))
        cost = measured([sys.executable, "-m", "ecoc_tune", "search", "space.yaml", "--out", "run"], folder)
        (folder / "cost.json").write_text(json.dumps(cost))
    run = ecoc_tune.open_run(folder / "run")
    inputs, truth = test_rows(places, name)
    if not (folder / "labels.json").exists():
        (folder / "labels.json").write_text(json.dumps(list(map(str, run.model().predict(inputs)))))
    labels, cost = (json.loads((folder / f"{file}.json").read_text()) for file in ("labels", "cost"))
    return run, np.array(labels)[truth != ""], cost


def mix_of(run):
    return ", ".join(f"{member['name']} (N={member['n']}, L={member['learners']})" for member in run.best.members)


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
