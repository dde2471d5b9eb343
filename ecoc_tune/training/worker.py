"""A process that trains: it hands each pack to its method."""

from collections.abc import Iterator

import numpy as np
import torch

from ecoc_tune.ensemble.pools import Failed
from ecoc_tune.training.classic import CLASSIC_MODELS, ClassicModels
from ecoc_tune.training.devices import Rows, evaluate, room_for_data
from ecoc_tune.training.featurizer import Featurizer
from ecoc_tune.training.orders import Method, Order, Trained, Workload
from ecoc_tune.training.student import Student
from ecoc_tune.training.trainer import Trainer


class Worker:
    def __init__(self, workload: Workload, cpus: float, gpus: float) -> None:
        """For a process that has these resources to itself, so its global settings are ours."""
        self.uses_gpu = bool(gpus) and torch.cuda.is_available()
        torch.set_num_threads(max(1, int(cpus)))
        if self.uses_gpu:
            torch.backends.cudnn.deterministic = True
            torch.backends.cudnn.conv.fp32_precision = "ieee"  # type: ignore[attr-defined]
        device = torch.device("cuda" if self.uses_gpu else "cpu")
        self._data = Rows(workload.dataset.x, device, room := room_for_data(device, gpus))
        self._networks: Method = Trainer(workload, self._data)
        self._others: dict[str, Method] = dict.fromkeys(CLASSIC_MODELS, ClassicModels(workload.dataset))
        self._others["student"] = Student(workload, device, room)

    def train(self, pack: list[Order]) -> list[Trained | Failed]:
        return self._others.get(pack[0].pool.method, self._networks).train(pack)

    def features(self, featurizer: Featurizer, blocks: list[np.ndarray]) -> Iterator[np.ndarray]:
        module = featurizer.module()
        return (evaluate(module, self._data.batches(rows, module), self._data.device).numpy() for rows in blocks)
