"""A frozen trunk's or an encoder's features, computed once, on workers: the driver's node may have no GPU."""

import logging
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import ray

from ecoc_tune.cluster.capacity import TrialResources
from ecoc_tune.cluster.tuning import share
from ecoc_tune.errors import EcocTuneError, UnusableGpuError, first_line
from ecoc_tune.training.featurizer import Featurizer
from ecoc_tune.training.tasks import Workload

log = logging.getLogger(__name__)

# Fixed blocks, so that the batches, and with them the rounding, do not depend on the number of workers.
_ROWS_IN_A_BLOCK = 512
_LINE_SECONDS = 5.0


def compute_features(workload: Workload, featurizer: Featurizer, resources: TrialResources) -> np.ndarray:
    rows = len(workload.dataset.x)
    blocks = np.split(np.arange(rows), range(_ROWS_IN_A_BLOCK, rows, _ROWS_IN_A_BLOCK))
    shared_workload = share(workload)
    shared_featurizer = ray.put(featurizer)
    # A process that ends with its task gives its GPU memory back.
    task: Any = ray.remote(num_cpus=resources.cpus, num_gpus=resources.gpus, max_calls=1)(_features_of)
    _, slots_wanted = resources.slots()
    workers = min(slots_wanted, len(blocks))
    streams = [
        task.options(name="features").remote(shared_workload, shared_featurizer, resources, blocks[worker::workers])
        for worker in range(workers)
    ]
    features = np.empty(0)
    logged_at = time.monotonic()
    for index, block in enumerate(blocks):
        try:
            computed = ray.get(next(streams[index % workers]))
        except ray.exceptions.RayError as error:
            if isinstance(cause := getattr(error, "cause", error), UnusableGpuError):
                raise cause from None
            raise EcocTuneError(f"The features could not be computed ({first_line(cause)}).") from error
        if index == 0:
            features = np.empty((rows, computed.shape[1]), np.float32)
        features[block] = computed
        if time.monotonic() - logged_at > _LINE_SECONDS or block is blocks[-1]:
            log.info(f"Features: {block[-1] + 1:,} of {rows:,} rows ({(block[-1] + 1) / rows:.0%}).")
            logged_at = time.monotonic()
    return features


def _features_of(
    workload: Workload, featurizer: Featurizer, resources: TrialResources, blocks: list[np.ndarray]
) -> Iterator[np.ndarray]:
    from ecoc_tune.training.worker import Worker

    yield from Worker(workload, resources.cpus, resources.gpus).features(featurizer, blocks)
