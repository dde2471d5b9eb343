"""Scheduling at scale on local Ray nodes, with learners that wait in place of training."""

import dataclasses
import functools
import os
import re
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from common import arguments, print_table
from scipy.special import log_softmax

from ecoc_tune.cluster.executor import TuneExecutor
from ecoc_tune.interface.functions import search_with
from ecoc_tune.learners.assignment import TrainedLearner
from ecoc_tune.learners.tasks import Workload
from tests.cluster.local import Cluster, free_port


@dataclasses.dataclass(frozen=True)
class WaitingWorker:
    """It sleeps, notes when, and returns made-up outputs of the real size."""

    workload: Workload
    cpus: float
    gpus: float
    seconds: float = 0.0
    diary: Path | None = None

    def train(self, pack):
        began, splits = time.time(), self.workload.dataset.splits
        time.sleep(self.seconds * len(pack))
        if self.diary:
            with self.diary.open("a") as file:
                file.write(f"{began} {time.time()}\n")
        results = []
        for task in pack:
            rng, outputs = np.random.default_rng(task.seed), {}
            for part in ("validation", "test"):
                labels = task.column[splits.labels[getattr(splits, part)]]
                logits = rng.normal(size=(len(labels), task.pool.n)) + 2 * np.eye(task.pool.n)[labels]
                outputs[part] = log_softmax(logits, axis=1).astype(np.float32)
            results.append(TrainedLearner(outputs, {"weights": np.zeros(25_000, np.float32)}, self.seconds))
        return results


class WaitingExecutor(TuneExecutor):
    def __init__(self, **waiting):
        super().__init__(None, make_worker=functools.partial(WaitingWorker, **waiting))
        self.clock = {}  # the driver's CPU time, by the learners banked

    def run(self, plan, workload, on_step):
        def noted():
            self.clock.setdefault(len(plan.state.bank), time.process_time())
            on_step()

        super().run(plan, workload, noted)


def search(cluster, folder, features, executor, **keys):
    """26 classes and 2,400 validation rows, as in the reference job. One learner in each trial."""
    import ray

    x, y = np.random.default_rng(0).random((20_000, features), np.float32), np.arange(20_000) % 26
    ray.init(cluster.address, log_to_driver=False, logging_level="ERROR")
    space = {"resources": {"pack": 1}, "training": {"network": "mlp"}, "refit": False} | keys
    with executor:
        return search_with(executor, space, (x, y), folder / "run")


def four_nodes(cluster, folder):
    ports = [free_port() for _ in range(4)]
    for port in ports:
        cluster.add_node("--num-cpus=4", f"--metrics-export-port={port}")
    executor, features = WaitingExecutor(seconds=10.0, diary=folder / "diary"), 1000
    space = {"n": [2, 3, 5, 8, 13, 20, 26], "learners": {"low": 4, "high": 80}}
    run = search(cluster, folder, features, executor, space=space, budget={"trainings": 320})
    starts, ends = np.loadtxt(folder / "diary").T
    whole = 16 * (ends.max() - starts.min())
    steady = np.linspace(np.sort(starts)[15], starts.max(), 2000)[:, None]
    print_table(
        [
            "learners of 10 s",
            "busy, first start to last end",
            "busy, from the 16th start to the last",
            "outside that span, s",
        ],
        [
            [
                run.trainings,
                f"{(ends - starts).sum() / whole:.1%}",
                f"{((starts <= steady) & (steady < ends)).sum(axis=1).mean() / 16:.1%}",
                f"{run._results.seconds - whole / 16:.0f}",
            ]
        ],
    )
    time.sleep(12)  # nodes report their metrics every 10 s
    received = []
    for port in ports:
        text = cluster.metrics(port)
        received.append(sum(map(float, re.findall(r'ray_object_manager_bytes\{.*Type="Received".*\} (\S+)', text))))
    size = 20_000 * features * 4
    print_table(
        ["data, MB", "received by each node, MB"],
        [[f"{size / 1e6:.0f}", ", ".join(f"{b / 1e6:.0f}" for b in received)]],
    )


def driver_cost(cluster, folder):
    cluster.add_node("--num-cpus=4")
    executor = WaitingExecutor()
    search(
        cluster,
        folder,
        16,
        executor,
        space={"n": {"low": 2, "high": 26}, "learners": {"low": 4, "high": 250}},
        budget={"trainings": 5050},
    )
    clock = np.interp(np.arange(5001), *zip(*executor.clock.items(), strict=True))
    costs = {at: (clock[at] - clock[at - 400]) / 400 for at in (500, 1000, 2500, 5000)}
    print_table(
        [
            "learners so far",
            "driver's CPU time for each of the last 400, ms",
            "slots that one core feeds, at 60 s a learner",
        ],
        [[at, f"{1000 * cost:.1f}", f"{60 / cost:,.0f}"] for at, cost in costs.items()],
    )


def on_a_new_cluster(measure):
    import ray

    with Cluster("--num-cpus=0") as cluster, tempfile.TemporaryDirectory() as folder:
        os.environ.update(cluster.env)
        try:
            measure(cluster, Path(folder))
        finally:
            ray.shutdown()


def main():
    parts = {"slots": four_nodes, "driver": driver_cost}
    for part in arguments(__doc__, parts=parts).parts:
        # A process keeps the token of the first cluster that it meets.
        with ProcessPoolExecutor(1, get_context("fork")) as process:
            process.submit(on_a_new_cluster, parts[part]).result()


if __name__ == "__main__":
    main()
