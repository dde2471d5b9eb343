"""A process that trains. It hands each pack to the family of its recipe, and scores what comes back."""

import ctypes
import dataclasses
import platform
from collections.abc import Callable, Sequence

import numpy as np
import torch

from ecoc_tune.encoders.encoder import LoadedEncoder
from ecoc_tune.ensemble.compact import compacted
from ecoc_tune.ensemble.pools import Failed
from ecoc_tune.errors import UnusableGpuError
from ecoc_tune.inputs.input_format import InputFormat
from ecoc_tune.learners.assignment import Headway, TrainedLearner, TrainingData
from ecoc_tune.learners.classic import CLASSIC_MODELS, train_classic
from ecoc_tune.learners.devices import Rows, evaluate, has_bfloat16, room_for_data, rows_for_an_encoder, rows_of
from ecoc_tune.learners.gpus import gpu_trouble
from ecoc_tune.learners.outputs import with_outputs
from ecoc_tune.learners.recipe import Recipe
from ecoc_tune.learners.student import lessons_for
from ecoc_tune.learners.tasks import TrainingTask, Workload

# glibc's numbers for these two options of mallopt.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3


class Worker:
    def __init__(self, workload: Workload, cpus: float, gpus: float) -> None:
        """Changes global settings, so it is for a process that does nothing else."""
        self._device = _take_device(cpus, gpus)
        self._room = room_for_data(self._device, gpus)
        self._workload = workload
        self.report: Callable[[Headway], None] | None = None
        self._inputs: dict[tuple[str, ...], Rows] = {}  # by the names of the blocks in them

    def train(self, pack: list[TrainingTask]) -> list[TrainedLearner | Failed]:
        method = pack[0].pool.method
        with torch.random.fork_rng(devices=[self._device] if self._device.type == "cuda" else []):
            results: Sequence[TrainedLearner | Failed]
            if method in CLASSIC_MODELS:
                results = [train_classic(task, self._workload.dataset) for task in pack]
            elif method == "student":
                results = [self._student(task) for task in pack]
            else:
                results = self._learners(pack)
        return [
            dataclasses.replace(result, outputs=compacted(result.outputs))
            if isinstance(result, TrainedLearner)
            else result
            for result in results
        ]

    def _learners(self, pack: list[TrainingTask]) -> list[TrainedLearner | Failed]:
        recipe = pack[0].recipe
        splits = self._workload.dataset.splits
        data = self._data_for(recipe)
        trained = recipe.fit([task.assignment(splits) for task in pack], data)
        return [with_outputs(task, learner, data, splits) for task, learner in zip(pack, trained, strict=True)]

    def _student(self, task: TrainingTask) -> TrainedLearner | Failed:
        data = self._data_for(task.recipe)
        lessons, assignment = lessons_for(task, self._workload, data, self._room)
        (student,) = task.recipe.fit([assignment], lessons)
        return with_outputs(task, student, data, self._workload.dataset.splits)

    def _data_for(self, recipe: Recipe) -> TrainingData:
        workload = self._workload
        dataset = workload.dataset
        names = tuple(recipe.blocks(dataset.layouts))
        if names not in self._inputs:
            room = self._room / len(dataset.blocks)
            self._inputs[names] = rows_of(dataset.blocks.only(names).side_by_side(), self._device, room * len(names))

        splits = dataset.splits
        row_weights = None if splits.weights is None else splits.weights / splits.weights[splits.training(None)].mean()
        layout = recipe.layout(dataset.layouts)
        return TrainingData(
            self._inputs[names],
            layout,
            splits.labels,
            row_weights,
            workload.pretrained,
            workload.functions,
            layouts={name: dataset.layouts[name] for name in names},
            report=self.report,
        )


class FeatureWorker:
    """A process that runs an encoder."""

    def __init__(self, loaded: LoadedEncoder, input_format: InputFormat, cpus: float, gpus: float) -> None:
        self._device = _take_device(cpus, gpus)
        self._module = loaded.encoder.module(input_format, loaded.weights)
        self._batch_size = rows_for_an_encoder(self._module[0], room_for_data(self._device, gpus))
        self._uses_bfloat16 = loaded.encoder.tolerates_bfloat16 and has_bfloat16(self._device)
        if self._uses_bfloat16:  # autocast alone would convert the weights for each batch, and keep sums in float32
            for part in self._module:
                if list(part.parameters()):
                    part.bfloat16()

    def features(self, block: np.ndarray) -> np.ndarray:
        batches = Rows(block, self._device, room=0).stream(torch.arange(len(block)).split(self._batch_size))
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self._uses_bfloat16):
            return evaluate(self._module, batches, self._device).float().cpu().numpy()


def _take_device(cpus: float, gpus: float) -> torch.device:
    if gpus and (trouble := gpu_trouble()):
        raise UnusableGpuError(trouble)
    torch.set_num_threads(max(1, int(cpus)))
    _keep_freed_memory()
    if gpus:
        torch.backends.cudnn.deterministic = True
    return torch.device("cuda" if gpus else "cpu")


def _keep_freed_memory() -> None:
    """glibc would return each step's tensors to the system, and the next step would fault their pages in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 256 << 20)
