"""Distillation: one network learns an ensemble's probabilities, on the training rows and on synthetic examples."""

import dataclasses

import numpy as np
import torch

from ecoc_tune.data.columns.column import Slot
from ecoc_tune.data.dataset import Dataset
from ecoc_tune.data.formats import ImageFormat
from ecoc_tune.data.splits import Splits
from ecoc_tune.ensemble.pools import Failed
from ecoc_tune.spec.recipe import Augmentation, Recipe
from ecoc_tune.training.augment import augment
from ecoc_tune.training.devices import Rows
from ecoc_tune.training.ensembles import EnsembleNetwork
from ecoc_tune.training.scaling import RowScaler
from ecoc_tune.training.tasks import TrainedLearner, TrainingTask, Workload
from ecoc_tune.training.trainer import Trainer

_MOST_SYNTHETIC_COPIES = 16
_MOST_SYNTHETIC_BYTES = 1e9
_NEIGHBOURS = 10
_ROWS_SEARCHED_TOGETHER = 20_000
_ROWS_AT_ONCE = 1024


class StudentTrainer:
    def __init__(self, workload: Workload, device: torch.device, room: float) -> None:
        self._workload = workload
        self._device = device
        self._room = room

    def train(self, pack: list[TrainingTask]) -> list[TrainedLearner | Failed]:
        assert self._workload.teacher
        (task,) = pack
        dataset = self._workload.dataset
        description, weights = self._workload.teacher
        teacher = EnsembleNetwork(description, weights, self._workload.functions, with_trunk=False).to(self._device)

        real = dataset.x[dataset.splits.training(task.learner.fold)]
        _, real_probabilities = teacher.predict(real)
        synthetic = self._synthetic_copies(real, real_probabilities, description.recipes[0], task.seed)
        others = [*synthetic, dataset.x[dataset.splits.test]]
        other_probabilities = [teacher.predict(x)[1].astype(np.float16) for x in others if len(x)]
        probabilities = np.concatenate([real_probabilities, *other_probabilities], dtype=np.float16)

        # It trains as a refit does, on the training and validation parts together. The real rows are the
        # validation part, since those show whether a refit diverged.
        rows = np.arange(len(probabilities))
        weights_of_real = dataset.splits.weights_of(dataset.splits.training(task.learner.fold))
        first_test_row = len(real) * (1 + len(synthetic))
        splits = Splits(
            train=rows[len(real) : first_test_row],
            validation=rows[: len(real)],
            test=rows[first_test_row:],
            labels=probabilities.argmax(axis=1),
            weights=None if weights_of_real is None else np.resize(weights_of_real, len(rows)),
        )
        examples = Dataset(np.concatenate([real, *others]), splits, dataset.classes, dataset.input_format)
        trainer = Trainer(
            dataclasses.replace(self._workload, dataset=examples),
            inputs=Rows(examples.x, self._device, self._room / 2),
            teacher_probabilities=Rows(probabilities, self._device, self._room / 2),
        )
        as_refit = dataclasses.replace(task.learner, fold=None)
        return trainer.train([dataclasses.replace(task, learner=as_refit)])

    def _synthetic_copies(
        self, x: np.ndarray, probabilities: np.ndarray, recipe: Recipe, seed: int
    ) -> list[np.ndarray]:
        """Returns arrays in the shape of `x`: shifted copies of images, or rows crossed with their neighbours."""
        rng = np.random.default_rng(seed)
        bytes_of_a_copy = x.nbytes + 2 * probabilities.size
        copies = int(min(_MOST_SYNTHETIC_COPIES, _MOST_SYNTHETIC_BYTES / bytes_of_a_copy))
        input_format = self._workload.dataset.input_format
        if isinstance(input_format, ImageFormat):
            return [_augmented(x, recipe.augment or ["shift"], rng) for _ in range(copies)]

        neighbours = _nearest_neighbours(x, input_format.slots(), probabilities, rng)
        synthetic = []
        for _ in range(copies):
            partners = neighbours[np.arange(len(x)), rng.integers(_NEIGHBOURS, size=len(x))]
            # Each value is taken from one of the two rows. Values between them might never occur in real data.
            synthetic.append(np.where(rng.random(x.shape, np.float32) < 0.5, x[partners], x))
        return synthetic


def _augmented(images: np.ndarray, kinds: list[Augmentation], rng: np.random.Generator) -> np.ndarray:
    pieces = []
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(int(rng.integers(2**31)))
        for batch in torch.tensor(images).split(_ROWS_AT_ONCE):
            pixels = augment(batch.permute(0, 3, 1, 2).float(), kinds).permute(0, 2, 3, 1)
            if images.dtype == np.uint8:
                pixels = pixels.round()
            pieces.append(pixels.numpy().astype(images.dtype))
    return np.concatenate(pieces)


def _nearest_neighbours(
    x: np.ndarray, slots: list[Slot], probabilities: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Returns row numbers [m, neighbours]. Texts have no dense features, so the teacher's probabilities count too."""
    features = RowScaler(slots, robust=True).dense(torch.tensor(x))
    points = torch.cat([features, torch.tensor(probabilities).sqrt().float() / 2], dim=1)
    nearest = np.empty((len(x), _NEIGHBOURS), int)
    for searched in np.array_split(rng.permutation(len(x)), 1 + len(x) // _ROWS_SEARCHED_TOGETHER):
        searched_points = points[searched]
        ranks = np.arange(1, _NEIGHBOURS + 1) % len(searched)  # rank 0 is the row itself
        for rows in np.array_split(searched, 1 + len(searched) // _ROWS_AT_ONCE):
            closest = torch.cdist(points[rows], searched_points).topk(ranks.max() + 1, largest=False).indices
            nearest[rows] = searched[closest.numpy()[:, ranks]]
    return nearest
