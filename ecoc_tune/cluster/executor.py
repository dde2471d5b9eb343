"""The product's executor: Ray Tune, on an embedded Ray or a cluster. Ray is imported when it is first needed."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from ecoc_tune.cluster.connection import ray_session
from ecoc_tune.cluster.job_driver import current_job, offer_for_fetching
from ecoc_tune.data.shards import ShardedImages
from ecoc_tune.planning.executor import Snapshot, Work
from ecoc_tune.spec.schema import Resources
from ecoc_tune.training.featurizer import Featurizer
from ecoc_tune.training.tasks import PackTrainer, WorkerFactory, Workload


def _make_worker(workload: Workload, cpus: float, gpus: float) -> PackTrainer:
    from ecoc_tune.training.worker import Worker  # only the process that trains needs torch

    return Worker(workload, cpus, gpus)


class TuneExecutor(ExitStack):
    """A Ray that it starts stops at the end of its `with` block, or if it `keeps_ray`, with this process."""

    def __init__(
        self, address: str | None, *, keeps_ray: bool = False, make_worker: WorkerFactory = _make_worker
    ) -> None:
        super().__init__()
        self._address = address
        self._keeps_ray = keeps_ray
        self._make_worker = make_worker
        self._is_started = False
        self._resources: Any = None  # of one trial, once they are reserved
        self._run_name = ""

    def start(self) -> None:
        if not self._is_started:
            self.enter_context(ray_session(self._address, keep=self._keeps_ray))
            self._is_started = True

    def reserve(self, resources: Resources, *, sharing: int) -> None:
        self.start()
        from ecoc_tune.cluster.capacity import TrialResources

        self._resources = TrialResources.of(resources, sharing=sharing)

    def announce(self, run_folder: Path) -> None:
        self._run_name = run_folder.name
        if job := current_job():
            self.start()
            offer_for_fetching(job, run_folder)

    def store_shards(self, images: ShardedImages) -> ShardedImages:
        from ecoc_tune.cluster.decoding import store_shards

        return store_shards(images, self._resources)

    def features(self, workload: Workload, featurizer: Featurizer) -> np.ndarray:
        if workload.dataset.is_sharded:
            from ecoc_tune.cluster.decoding import features_of_images

            return features_of_images(workload.dataset.x, featurizer, self._resources)
        from ecoc_tune.cluster.features import compute_features

        return compute_features(workload, featurizer, self._resources)

    def run(self, plan: Work, workload: Workload, snapshot: Snapshot) -> None:
        from ecoc_tune.cluster.metrics import Gauges
        from ecoc_tune.cluster.tuning import run_trials

        gauges = Gauges(self._run_name)
        run_trials(plan, workload, self._make_worker, self._resources, lambda: gauges.update(snapshot()))
