"""`plan`: what a search would work on, and what it would cost on this machine."""

import dataclasses
import math
import time

import joblib
import numpy as np
import torch

from ecoc_tune.api.preparing import Prepared, prepare_afresh
from ecoc_tune.data.formats import TableFormat
from ecoc_tune.data.splits import Splits
from ecoc_tune.ensemble.codes import Codebook
from ecoc_tune.ensemble.compact import compacted
from ecoc_tune.errors import InputError, some_of
from ecoc_tune.planning.budget import refit_cost
from ecoc_tune.planning.plan import POOLS_WITH_WEIGHTS
from ecoc_tune.report.text import aligned, columns, duration, overview, size
from ecoc_tune.spec.recipe import Recipe
from ecoc_tune.spec.schema import SearchSpace
from ecoc_tune.training.classic import CLASSIC_MODELS
from ecoc_tune.training.featurizer import Featurizer
from ecoc_tune.training.orders import Order, Trained, Workload
from ecoc_tune.training.worker import Worker

_START_UP_SECONDS = 15.0  # Ray, and torch in each worker
_TIMED_SECONDS = 1.0
_SAMPLE_ROWS = 32
_MOST_TIMED = 6  # recipes


def describe_plan(space: SearchSpace) -> str:
    prepared = prepare_afresh(space)
    manifest, grid, dataset = prepared.manifest, prepared.grid, prepared.workload.dataset
    if (budget := manifest.resolved.budget.trainings or 0) < (least := grid.least_cost * manifest.folds):
        raise InputError(f"budget.trainings should be at least {least}, for one point and its baseline; got {budget}.")
    counts = np.bincount(dataset.splits.labels[dataset.splits.fitting])
    lines = [
        overview(manifest, dataset.splits),
        f"Classes: {some_of(dataset.classes, 12)}; {counts.min():,} to {counts.max():,} training rows each",
    ]
    if isinstance(dataset.input_format, TableFormat):
        lines.append(f"\n{aligned(columns(dataset.input_format), words=True)}\n")
    lines.append(
        f"Points: {sum(map(len, grid.sizes.values())):,}; "
        f"scoring them all takes {grid.whole_cost * manifest.folds:,} trainings"
    )
    return "\n".join([*lines, *_costs(prepared)])


def _costs(prepared: Prepared) -> list[str]:
    space, grid, workload = prepared.manifest.resolved, prepared.grid, prepared.workload
    gpus = torch.cuda.device_count() if space.resources.gpus != 0 else 0
    slots = gpus or max(1, int(joblib.cpu_count() / space.resources.cpus))
    slots = min(slots, space.resources.max_trials or slots)
    seconds, shared_bytes = _START_UP_SECONDS, 0
    if prepared.featurizer.has_network:
        featurizer = prepared.featurizer.with_encoder_weights(space.data.encoder)
        workload, seconds_for_features = _with_sample_features(workload, featurizer, space.resources.cpus, bool(gpus))
        seconds += seconds_for_features / slots
        shared_bytes = sum(tensor.nbytes for tensor in [*featurizer.weights.values(), workload.dataset.x])
    timed = [_one_learner(prepared, workload, recipe, bool(gpus)) for recipe in prepared.manifest.recipes[:_MOST_TIMED]]
    each, weight_bytes, output_bytes = np.mean(timed, axis=0)
    folds, refit = prepared.manifest.folds, refit_cost(grid, grid.most_learners) * bool(space.refit)
    screened = prepared.recipe_space.trainings if prepared.recipe_space else 0
    searched = min(space.budget.trainings or 0, (grid.whole_cost + screened) * folds + refit)
    if space.budget.time:
        searched = min(searched, math.ceil(space.budget.time * slots / each))
    trainings = searched + (folds + bool(refit)) * grid.most_learners * sum(
        name not in CLASSIC_MODELS for name in space.compare
    )
    kept = refit + max(trainings - refit, 0) // folds  # only one fold keeps its weights
    kept = kept if space.keep_weights == "all" else min(kept, (POOLS_WITH_WEIGHTS + 1) * grid.most_learners)
    return [
        f"Time: about {duration(seconds + trainings * each / slots)} for up to {trainings:,} trainings of "
        f"{each:.2g} s, on {slots} {'GPUs' if gpus else 'CPU workers'} of this machine",
        f"Disk: about {size(shared_bytes + kept * weight_bytes + trainings * output_bytes)}",
    ]


def _one_learner(prepared: Prepared, workload: Workload, recipe: Recipe, on_gpu: bool) -> tuple[float, float, float]:
    """Seconds, bytes of weights and bytes of outputs, from a short training in a pool of middling N."""
    space, splits, grid = prepared.manifest.resolved, workload.dataset.splits, prepared.grid
    pool = grid.pool(list(grid.sizes)[len(grid.sizes) // 2], (recipe.name,))
    column, indices = (
        Codebook(pool, grid.n_classes, space.seed).column(0),
        range(min(space.resources.pack or 1, grid.most_learners)),
    )
    few_rows = Splits(splits.training(0), splits.validation[:2], splits.test[:2], splits.labels)
    short = dataclasses.replace(workload, dataset=dataclasses.replace(workload.dataset, splits=few_rows))
    worker = Worker(short, space.resources.cpus, on_gpu)

    def trained_for(steps: int) -> Trained:
        # A rate near zero: a few steps at the real one can look like divergence.
        brief = recipe.model_copy(update={"steps": steps, "lr": 1e-9, "compile": False})
        result = worker.train([Order(pool, pool.learner(index), brief, column, index) for index in indices])[0]
        if not isinstance(result, Trained):
            raise InputError(f"training.network: {recipe.network} gives outputs that are not finite on these data.")
        return result

    batch, all_steps = recipe.batch_and_steps(splits.rows_in_training(0))
    steps, result = 1, trained_for(1)  # the first also warms up
    timed_seconds = _TIMED_SECONDS / min(len(prepared.manifest.recipes), _MOST_TIMED)
    while steps == 1 or (result.seconds * len(indices) < timed_seconds and steps < all_steps):
        steps *= 3
        result = trained_for(steps)
    scored_rows = (len(splits.validation) + len(splits.test)) / len(splits.folds)
    seconds = result.seconds / steps * (all_steps + scored_rows / batch / 3)  # scoring has no backward pass
    rows = (compacted({"one": np.zeros((1, n), np.float32)}) for n in [*grid.sizes, grid.n_classes])
    row_bytes = np.mean([sum(array.nbytes for array in row.values()) for row in rows])
    return seconds, sum(tensor.nbytes for tensor in result.weights.values()), float(scored_rows * row_bytes)


def _with_sample_features(
    workload: Workload, featurizer: Featurizer, cpus: float, on_gpu: bool
) -> tuple[Workload, float]:
    """Features of the right shape, a sample repeated, and the seconds that the real ones would take."""
    dataset, worker = workload.dataset, Worker(workload, cpus, on_gpu)
    sample = np.arange(min(_SAMPLE_ROWS, len(dataset.x)))
    seconds = []
    for blocks in ([sample], [sample], [sample] * 3):  # the difference leaves out building the trunk
        began = time.perf_counter()
        features = np.concatenate([*worker.features(featurizer, blocks)])
        seconds.append(time.perf_counter() - began)
    x = np.resize(features, (len(dataset.x), features.shape[1]))
    stand_in = dataclasses.replace(
        dataset, x=x, input_format=featurizer.fitted_to(x, dataset.splits.fitting).output_format
    )
    return dataclasses.replace(workload, dataset=stand_in), max(seconds[2] - seconds[1], 0) / 2 * len(x) / len(sample)
