"""A process that trains: it hands each pack to its method."""

import ctypes
import dataclasses
import platform
from collections.abc import Iterator

import numpy as np
import torch

from ecoc_tune.ensemble.compact import compacted
from ecoc_tune.ensemble.pools import Failed
from ecoc_tune.errors import UnusableGpuError
from ecoc_tune.training.classic import CLASSIC_MODELS, ClassicModels
from ecoc_tune.training.devices import Rows, evaluate, gpu_trouble, room_for_data
from ecoc_tune.training.featurizer import Featurizer
from ecoc_tune.training.orders import Method, Order, Trained, Workload
from ecoc_tune.training.student import Student
from ecoc_tune.training.trainer import Trainer

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


class Worker:
    def __init__(self, workload: Workload, cpus: float, gpus: float) -> None:
        """For a process that has these resources to itself, so its global settings are ours."""
        if gpus and (trouble := gpu_trouble()):
            raise UnusableGpuError(trouble)
        torch.set_num_threads(max(1, int(cpus)))
        _keep_freed_memory()
        if gpus:
            torch.backends.cudnn.deterministic = True
            torch.backends.cudnn.conv.fp32_precision = "ieee"  # type: ignore[attr-defined]
        device = torch.device("cuda" if gpus else "cpu")
        self._data = Rows(workload.dataset.x, device, room := room_for_data(device, gpus))
        self._networks: Method = Trainer(workload, self._data)
        self._others: dict[str, Method] = dict.fromkeys(CLASSIC_MODELS, ClassicModels(workload.dataset))
        self._others["student"] = Student(workload, device, room)

    def train(self, pack: list[Order]) -> list[Trained | Failed]:
        results = self._others.get(pack[0].pool.method, self._networks).train(pack)
        return [
            dataclasses.replace(one, outputs=compacted(one.outputs)) if isinstance(one, Trained) else one
            for one in results
        ]

    def features(self, featurizer: Featurizer, blocks: list[np.ndarray]) -> Iterator[np.ndarray]:
        module = featurizer.module()
        return (evaluate(module, self._data.batches(rows, module), self._data.device).numpy() for rows in blocks)


def _keep_freed_memory() -> None:
    """glibc would return each step's tensors to the system, and the next step would fault their pages in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 256 << 20)
