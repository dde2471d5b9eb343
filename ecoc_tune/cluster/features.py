"""A frozen trunk's features, computed once, on workers: the driver's node may have no GPU."""

from typing import Any

import numpy as np
import ray

from ecoc_tune.cluster.capacity import Demand
from ecoc_tune.cluster.tuning import share
from ecoc_tune.training.featurizer import Featurizer
from ecoc_tune.training.orders import Workload

# Fixed blocks, so that the batches, and with them the rounding, do not depend on the number of workers.
_ROWS_IN_A_BLOCK = 2048


def compute_features(workload: Workload, featurizer: Featurizer, demand: Demand) -> np.ndarray:
    shared, rows = (share(workload), ray.put(featurizer)), len(workload.dataset.x)
    starts = np.arange(0, rows, _ROWS_IN_A_BLOCK)
    task: Any = ray.remote(_features_of).options(num_cpus=demand.cpus, num_gpus=demand.gpus, name="trunk features")
    shares = np.array_split(starts, min(demand.slots()[1], len(starts)))
    return np.concatenate(ray.get([task.remote(*shared, demand, own) for own in shares]))


def _features_of(workload: Workload, featurizer: Featurizer, demand: Demand, starts: np.ndarray) -> np.ndarray:
    from ecoc_tune.training.worker import Worker

    blocks = [np.arange(start, min(start + _ROWS_IN_A_BLOCK, len(workload.dataset.x))) for start in starts]
    return Worker(workload, demand.cpus, demand.gpus).features(featurizer, blocks)
