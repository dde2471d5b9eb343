"""Distillation: one network learns an ensemble's probabilities, on the training rows and on synthetic examples."""

import dataclasses

import numpy as np
import torch

from ecoc_tune.inputs.blocks import PIXELS, Blocks, Slot, slots_in
from ecoc_tune.learners.assignment import Assignment, TrainingData
from ecoc_tune.learners.augment import augment
from ecoc_tune.learners.devices import Rows
from ecoc_tune.learners.ensemble_network import EnsembleNetwork
from ecoc_tune.learners.recipe import blocks_read
from ecoc_tune.learners.row_scaler import RowScaler
from ecoc_tune.learners.tasks import TrainingTask, Workload
from ecoc_tune.space.training import Augmentation

_MOST_SYNTHETIC_COPIES = 16
_MOST_SYNTHETIC_BYTES = 1e9
_NEIGHBOURS = 10
_ROWS_SEARCHED_TOGETHER = 20_000
_ROWS_AT_ONCE = 1024


def lessons_for(
    task: TrainingTask, workload: Workload, data: TrainingData, room: float
) -> tuple[TrainingData, Assignment]:
    """Returns the training rows and their synthetic copies, each with the teacher's probabilities."""
    assert workload.teacher
    dataset = workload.dataset
    description, weights = workload.teacher
    device = data.inputs.device
    teacher = EnsembleNetwork(description, weights, workload.functions).to(device)

    rows = dataset.splits.training(task.learner.fold)
    real = dataset.blocks.only(blocks_read(description.recipes, dataset.layouts)).take(rows)
    _, real_probabilities = teacher.predict(real)

    rng = np.random.default_rng(task.seed)
    bytes_of_a_copy = sum(block.nbytes for block in real.values()) + 2 * real_probabilities.size
    copies = int(min(_MOST_SYNTHETIC_COPIES, _MOST_SYNTHETIC_BYTES / bytes_of_a_copy))
    if PIXELS in real:
        kinds = description.recipes[0].training_keys().get("augment") or ["shift"]
        of_pixels = {encoder.name for encoder in description.encoders if encoder.reads == PIXELS}
        unchanged = real.only([name for name in real if name not in of_pixels])
        moves = [kind for kind in kinds if kind != "colour"] or ["shift"]
        synthetic = [
            teacher.with_features(Blocks(unchanged | {PIXELS: _augmented(real[PIXELS], moves, rng)}))
            for _ in range(copies)
        ]
    else:
        slots = [slot for name in real for slot in slots_in(dataset.layouts[name])]
        neighbours = _nearest_neighbours(real.side_by_side(), slots, real_probabilities, rng)
        synthetic = [_crossed(real, neighbours, rng) for _ in range(copies)]

    of_synthetic = [teacher.predict(blocks)[1].astype(np.float16) for blocks in synthetic]
    probabilities = np.concatenate([*of_synthetic, real_probabilities], dtype=np.float16)
    names = task.recipe.blocks(dataset.layouts)
    inputs = np.concatenate([blocks.only(names).side_by_side() for blocks in (*synthetic, real)])
    # The same row numbers index both, so both stay on the device or neither does.
    room_of_each = room if inputs.nbytes + probabilities.nbytes <= room else 0
    lessons = dataclasses.replace(
        data,
        inputs=Rows(inputs, device, room_of_each),
        labels=probabilities.argmax(axis=1),
        row_weights=None if data.row_weights is None else np.resize(data.row_weights[rows], len(inputs)),
        teacher_probabilities=Rows(probabilities, device, room_of_each),
    )
    return lessons, Assignment(np.arange(len(inputs)), len(inputs), task.column, task.pool.n, task.seed)


def _crossed(real: Blocks, neighbours: np.ndarray, rng: np.random.Generator) -> Blocks:
    """Each value is taken from a row or from a neighbour. Values between the two might never occur in real data."""
    partners = neighbours[np.arange(real.rows), rng.integers(_NEIGHBOURS, size=real.rows)]
    return Blocks({name: np.where(rng.random(x.shape, np.float32) < 0.5, x[partners], x) for name, x in real.items()})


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
