"""One network that learns a teacher's probabilities, on the training rows and on many more that are made from them."""

import dataclasses

import numpy as np
import torch

from ecoc_tune.data.columns.column import Slot
from ecoc_tune.data.dataset import Dataset
from ecoc_tune.data.formats import ImageFormat
from ecoc_tune.data.splits import Splits
from ecoc_tune.ensemble.pools import Failed
from ecoc_tune.spec.recipe import Augmentation
from ecoc_tune.training.augment import augment
from ecoc_tune.training.devices import Rows
from ecoc_tune.training.ensembles import EnsembleNetwork
from ecoc_tune.training.orders import Order, Trained, Workload
from ecoc_tune.training.scaling import RowScaler
from ecoc_tune.training.trainer import Trainer

_COPIES, _MOST_BYTES = 16, 1e9
_NEIGHBOURS, _ROWS_SEARCHED_TOGETHER, _ROWS_AT_ONCE = 10, 20_000, 1024


class Student:
    def __init__(self, workload: Workload, device: torch.device, room: float) -> None:
        self._workload, self._device, self._room = workload, device, room

    def train(self, pack: list[Order]) -> list[Trained | Failed]:
        assert self._workload.teacher
        (order,), dataset, description = pack, self._workload.dataset, self._workload.teacher[0]
        teacher = EnsembleNetwork(*self._workload.teacher, self._workload.functions, with_trunk=False).to(self._device)
        x, rng = dataset.x[dataset.splits.training(order.learner.fold)], np.random.default_rng(order.seed)
        copies = int(min(_COPIES, _MOST_BYTES / (x.nbytes + 2 * len(x) * len(dataset.classes))))
        _, probabilities = teacher.answer(x)
        if isinstance(dataset.input_format, ImageFormat):
            made = [_moved(x, description.recipes[0].augment or ["shift"], rng) for _ in range(copies)]
        else:
            neighbours = _neighbours(x, dataset.input_format.slots(), probabilities, rng)
            partners = (neighbours[np.arange(len(x)), rng.integers(_NEIGHBOURS, size=len(x))] for _ in range(copies))
            made = [_crossed(x, x[own], rng) for own in partners]
        parts = [x, *made, dataset.x[dataset.splits.test]]
        answers = (teacher.answer(part)[1].astype(np.float16) for part in parts[1:] if len(part))
        targets = np.concatenate([probabilities, *answers], dtype=np.float16)

        # As a refit: it trains on all but the test rows, and some of its own show whether it diverged.
        rows, taught = np.arange(len(targets)), len(x) * (1 + copies)
        splits = Splits(rows[len(x) : taught], rows[: len(x)], rows[taught:], targets.argmax(axis=1))
        lessons = Dataset(np.concatenate(parts), splits, dataset.classes, dataset.input_format)
        data, soft = (Rows(own, self._device, self._room / 2) for own in (lessons.x, targets))
        trainer = Trainer(dataclasses.replace(self._workload, dataset=lessons), data, soft)
        return trainer.train([dataclasses.replace(order, learner=dataclasses.replace(order.learner, fold=None))])


def _moved(images: np.ndarray, kinds: list[Augmentation], rng: np.random.Generator) -> np.ndarray:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(int(rng.integers(2**31)))
        batches = torch.tensor(images).split(_ROWS_AT_ONCE)
        moved = (augment(batch.permute(0, 3, 1, 2).float(), kinds).permute(0, 2, 3, 1) for batch in batches)
        return np.concatenate(
            [(own.round() if images.dtype == np.uint8 else own).numpy().astype(images.dtype) for own in moved]
        )


def _neighbours(x: np.ndarray, slots: list[Slot], probabilities: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """[m, neighbours] near in their features. Texts have none to measure, so the teacher's opinion counts too."""
    points = torch.cat(
        [RowScaler(slots, robust=True).dense(torch.tensor(x)), torch.tensor(probabilities).sqrt().float() / 2], 1
    )
    nearest = np.empty((len(x), _NEIGHBOURS), int)
    for among in np.array_split(rng.permutation(len(x)), 1 + len(x) // _ROWS_SEARCHED_TOGETHER):
        others, ranks = points[among], np.arange(1, _NEIGHBOURS + 1) % len(among)
        for rows in np.array_split(among, 1 + len(among) // _ROWS_AT_ONCE):
            found = torch.cdist(points[rows], others).topk(ranks.max() + 1, largest=False).indices
            nearest[rows] = among[found.numpy()[:, ranks]]
    return nearest


def _crossed(x: np.ndarray, partners: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each value is one of the two rows' own. Values between them would waste the student on rows that never occur."""
    return np.where(rng.random(x.shape, np.float32) < 0.5, partners, x)
