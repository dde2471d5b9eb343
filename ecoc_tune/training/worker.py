"""A process that trains. It hands each pack to the trainer for its kind of model."""

import ctypes
import dataclasses
import platform
from collections.abc import Iterator

import numpy as np
import torch

from ecoc_tune.ensemble.compact import compacted
from ecoc_tune.ensemble.pools import Failed
from ecoc_tune.errors import UnusableGpuError
from ecoc_tune.training.classic import CLASSIC_MODELS, ClassicTrainer
from ecoc_tune.training.devices import Rows, RowsOnDisk, evaluate, gpu_trouble, room_for_data
from ecoc_tune.training.featurizer import Featurizer
from ecoc_tune.training.student import StudentTrainer
from ecoc_tune.training.tasks import PackTrainer, TrainedLearner, TrainingTask, Workload
from ecoc_tune.training.trainer import Trainer

# glibc's numbers for these two options of mallopt.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3


class Worker:
    def __init__(self, workload: Workload, cpus: float, gpus: float) -> None:
        """Changes global settings, so it is for a process that does nothing else."""
        if gpus and (trouble := gpu_trouble()):
            raise UnusableGpuError(trouble)
        torch.set_num_threads(max(1, int(cpus)))
        _keep_freed_memory()
        if gpus:
            torch.backends.cudnn.deterministic = True
        device = torch.device("cuda" if gpus else "cpu")
        room = room_for_data(device, gpus)
        x = workload.dataset.x
        self._inputs = RowsOnDisk(x, device) if workload.dataset.is_sharded else Rows(x, device, room)
        self._network_trainer = Trainer(workload, self._inputs)
        self._classic_trainer = ClassicTrainer(workload.dataset)
        self._student_trainer = StudentTrainer(workload, device, room)

    def train(self, pack: list[TrainingTask]) -> list[TrainedLearner | Failed]:
        results = []
        for result in self._trainer_for(pack[0].pool.method).train(pack):
            if isinstance(result, TrainedLearner):
                result = dataclasses.replace(result, outputs=compacted(result.outputs))
            results.append(result)
        return results

    def features(self, featurizer: Featurizer, blocks: list[np.ndarray]) -> Iterator[np.ndarray]:
        """Yields the features [rows, features] of each block of row numbers."""
        module = featurizer.module()
        for rows in blocks:
            yield evaluate(module, self._inputs.batches(rows, module), self._inputs.device).numpy()

    def _trainer_for(self, method: str) -> PackTrainer:
        if method in CLASSIC_MODELS:
            return self._classic_trainer
        return self._student_trainer if method == "student" else self._network_trainer


def _keep_freed_memory() -> None:
    """glibc would return each step's tensors to the system, and the next step would fault their pages in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 256 << 20)
