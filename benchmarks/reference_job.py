"""The reference job beside a hand-written search and two ensemble libraries. Start-up is included."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import torch
from common import REFERENCE_SPACE, arguments, dataset_of, print_table, scaled_parts, space_of
from hand_written import CLASSES, EPOCHS, network
from torch.utils.data import DataLoader, TensorDataset

import ecoc_tune

UNITS = {"s": 1, "min": 60, "h": 3600, "kB": 1e3, "MB": 1e6, "GB": 1e9}


def timed(work, *inputs):
    began = time.perf_counter()
    return work(*inputs) | {"seconds": time.perf_counter() - began}


def python(*words):
    return subprocess.run([sys.executable, *map(str, words)], check=True, capture_output=True, text=True).stdout


def ours(places, folder):
    (folder / "space.yaml").write_text(json.dumps(space_of(places, "letters", space=REFERENCE_SPACE)))
    python("-m", "ecoc_tune", "search", folder / "space.yaml", "--out", folder / "run")
    run = ecoc_tune.open_run(folder / "run")
    return run.best | {"trainings": run.trainings}


def plan_against_reality(folder, seconds):
    plan = python("-m", "ecoc_tune", "plan", folder / "space.yaml")
    planned = [float(number) * UNITS[unit] for number, unit in re.findall(r"about ([\d.]+) (\w+)", plan)]
    disk = sum(file.stat().st_size for file in (folder / "run").rglob("*.*"))
    print(f"`plan` foresaw {planned[0] / seconds:.2f} times the time and {planned[1] / disk:.2f} times the disk")


def hand_written(arrays_file):
    return json.loads(python(Path(__file__).with_name("hand_written.py"), arrays_file).splitlines()[-1])


class Mlp(torch.nn.Sequential):
    def __init__(self):
        super().__init__(*network(CLASSES))


def torchensemble_voting(parts, learners):
    from torchensemble import VotingClassifier

    torch.manual_seed(0)
    ensemble = VotingClassifier(estimator=Mlp, n_estimators=learners, cuda=False, n_jobs=os.cpu_count())
    ensemble.set_optimizer("AdamW", lr=1e-2)
    ensemble.set_scheduler("CosineAnnealingLR", T_max=EPOCHS)  # it steps a schedule once an epoch
    ensemble.set_criterion(torch.nn.CrossEntropyLoss(label_smoothing=0.1))
    rows = TensorDataset(torch.tensor(parts["x_train"]), torch.tensor(parts["y_train"]))
    ensemble.fit(DataLoader(rows, 128, shuffle=True), epochs=EPOCHS, log_interval=10**9, save_model=False)
    predicted = ensemble.predict(parts["x_test"]).argmax(dim=1).numpy()
    return {
        "n": CLASSES,
        "learners": learners,
        "trainings": learners,
        "test_accuracy": (predicted == parts["y_test"]).mean(),
    }


def output_code_classifier(parts, learners):
    from sklearn.multiclass import OutputCodeClassifier
    from sklearn.neural_network import MLPClassifier

    # It has no one-cycle schedule, so it gets a constant rate between that schedule's ends.
    learner = MLPClassifier((128, 128), batch_size=128, max_iter=EPOCHS, learning_rate_init=3e-3, random_state=0)
    ensemble = OutputCodeClassifier(learner, code_size=(learners + 0.5) / CLASSES, random_state=0, n_jobs=-1)
    with warnings.catch_warnings(action="ignore"):
        accuracy = ensemble.fit(parts["x_train"], parts["y_train"]).score(parts["x_test"], parts["y_test"])
    return {"n": 2, "learners": learners, "trainings": learners, "test_accuracy": accuracy}


def main():
    places = arguments(__doc__).places
    parts, results = scaled_parts(dataset_of(places, "letters")), {}

    def measure(name, work, *inputs):
        results[name] = timed(work, *inputs)
        print(name, {key: results[name][key] for key in ("n", "learners", "test_accuracy", "seconds")}, file=sys.stderr)

    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "letters.npz"), **parts)
        measure("ecoc-tune", ours, places, Path(folder))
        print(ecoc_tune.open_run(Path(folder, "run")), end="\n\n")
        plan_against_reality(Path(folder), results["ecoc-tune"]["seconds"])
        learners = results["ecoc-tune"]["learners"]
        measure("torchensemble's voting", torchensemble_voting, parts, learners)
        measure("scikit-learn's OutputCodeClassifier", output_code_classifier, parts, learners)
        measure("hand-written Tune and Optuna search", hand_written, Path(folder, "letters.npz"))
    print_table(
        ["", "N", "L", "trainings", "test accuracy", "seconds", "times ecoc-tune's"],
        [
            [
                name,
                row["n"],
                row["learners"],
                row["trainings"],
                f"{row['test_accuracy']:.2%}",
                f"{row['seconds']:.0f}",
                f"{row['seconds'] / results['ecoc-tune']['seconds']:.1f}",
            ]
            for name, row in results.items()
        ],
    )


if __name__ == "__main__":
    main()
