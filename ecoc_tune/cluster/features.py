"""A frozen trunk's features, computed once, on a worker: the driver's node may have no GPU."""

import numpy as np
import ray

from ecoc_tune.cluster.capacity import Demand
from ecoc_tune.cluster.tuning import share
from ecoc_tune.training.jobs import Workload

_ROWS_IN_A_TASK = 2048


def compute_features(workload: Workload, demand: Demand) -> np.ndarray:
    """[m, features] for every row."""
    shared, rows = share(workload), len(workload.dataset.x)
    tasks = min(demand.slots()[1], -(-rows // _ROWS_IN_A_TASK))
    task = ray.remote(_features_of).options(num_cpus=demand.cpus, num_gpus=demand.gpus, name="trunk features")
    edges = np.linspace(0, -(-rows // _ROWS_IN_A_TASK), tasks + 1).round().astype(int) * _ROWS_IN_A_TASK
    spans = zip(edges[:-1].tolist(), np.minimum(edges[1:], rows).tolist(), strict=True)
    return np.concatenate(ray.get([task.remote(shared, demand, start, end) for start, end in spans]))


def _features_of(workload: Workload, demand: Demand, start: int, end: int) -> np.ndarray:
    trainer = workload.trainer(demand.cpus, demand.gpus)
    # Fixed blocks, so that the batches, and with them the rounding, do not depend on the number of workers.
    blocks = [np.arange(first, min(first + _ROWS_IN_A_TASK, end)) for first in range(start, end, _ROWS_IN_A_TASK)]
    return np.concatenate(trainer.trunk_features(blocks))
