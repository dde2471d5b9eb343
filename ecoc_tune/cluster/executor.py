"""The product's executor: Ray Tune, on an embedded Ray or a cluster. Ray is imported when it is first needed."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from ecoc_tune.cluster.connection import ray_session
from ecoc_tune.cluster.job_driver import Job, keep_ending, link_by_name
from ecoc_tune.encoders.encoder import LoadedEncoder
from ecoc_tune.inputs.blocks import Blocks
from ecoc_tune.inputs.input_format import InputFormat
from ecoc_tune.inputs.shards import sharded_in
from ecoc_tune.learners.tasks import PackTrainer, WorkerFactory, Workload
from ecoc_tune.runs.folder import Manifest
from ecoc_tune.runs.results import InTraining, Results, State
from ecoc_tune.searching.executor import Executor, Work
from ecoc_tune.space.keys import Resources


def _make_worker(workload: Workload, cpus: float, gpus: float) -> PackTrainer:
    from ecoc_tune.learners.worker import Worker  # only the process that trains needs torch

    return Worker(workload, cpus, gpus)


class TuneExecutor(ExitStack, Executor):
    """A Ray that it starts stops at the end of its `with` block, or if it `keeps_ray`, with this process."""

    def __init__(
        self,
        address: str | None,
        *,
        job: Job | None = None,
        keeps_ray: bool = False,
        make_worker: WorkerFactory = _make_worker,
    ) -> None:
        super().__init__()
        self._address = address
        self._job = job
        self._keeps_ray = keeps_ray
        self._make_worker = make_worker
        self._is_started = False
        self._resources: Any = None  # of one trial, once they are reserved
        self._folder: Path | None = None
        self._gauges: Any = None  # made when the first results come from Ray
        self._headline: str | None = None

    def start(self) -> None:
        if not self._is_started:
            self.enter_context(ray_session(self._address, keep=self._keeps_ray, is_a_job=self._job is not None))
            self._is_started = True

    def reserve(self, resources: Resources, *, sharing: int) -> None:
        self.start()
        from ecoc_tune.cluster.capacity import TrialResources

        self._resources = TrialResources.of(resources, sharing=sharing)

    def began(self, manifest: Manifest, folder: Path) -> None:
        self._folder = folder
        self._gauges = None
        self._headline = None
        self.preparing(folder)

    def preparing(self, folder: Path) -> None:
        if self._job:
            self.start()
            link_by_name(self._job, folder)

    def progressed(self, results: Results) -> None:
        from ecoc_tune.cluster.metrics import Gauges, headline

        self._gauges = self._gauges or Gauges(self._folder.name if self._folder else "")
        self._gauges.update(results)
        self._headline = headline(results)

    def finished(self, results: Results) -> None:
        self.stopped(results.state)

    def stopped(self, state: State) -> None:
        if self._folder and self._job:
            keep_ending(self._job, self._folder)

    def placed(self, blocks: Blocks) -> Blocks:
        for name, images in sharded_in(blocks).items():
            from ecoc_tune.cluster.decoding import store_shards

            blocks = Blocks(blocks | {name: store_shards(images, self._resources)})
        return blocks

    def features(
        self, loaded: LoadedEncoder, input_format: InputFormat, block: Any, pieces: list[np.ndarray]
    ) -> Iterator[np.ndarray]:
        from ecoc_tune.cluster.features import compute_features

        return compute_features(loaded, input_format, block, pieces, self._resources)

    def run(self, plan: Work, workload: Workload, on_step: Callable[[], None]) -> None:
        from ecoc_tune.cluster.tuning import run_trials

        def on_step_with(in_training: list[InTraining]) -> str | None:
            self.in_training = in_training
            on_step()
            return self._headline

        run_trials(plan, workload, self._make_worker, self._resources, on_step_with)
