"""`plan`: what a search would work on, and what it would cost on this machine."""

import dataclasses
import functools
import math
import statistics
import time
from typing import Any

import joblib
import numpy as np
import torch
from joblib.externals.loky import ProcessPoolExecutor

from ecoc_tune.ensemble.codes import Codebook
from ecoc_tune.ensemble.scoring import scoring_for
from ecoc_tune.errors import InputError, duration, size, some_of
from ecoc_tune.inputs import shard_cache
from ecoc_tune.inputs.blocks import Blocks
from ecoc_tune.inputs.shards import sharded_in
from ecoc_tune.inputs.splits import Splits
from ecoc_tune.learners.assignment import TrainedLearner
from ecoc_tune.learners.classic import CLASSIC_MODELS
from ecoc_tune.learners.gpus import WITHOUT_GPUS, usable_gpus
from ecoc_tune.learners.recipe import Recipe, blocks_read
from ecoc_tune.learners.tasks import TrainingTask, Workload
from ecoc_tune.learners.user_code import Functions
from ecoc_tune.learners.worker import FeatureWorker, Worker
from ecoc_tune.report.formatting import aligned
from ecoc_tune.report.tables import column_table
from ecoc_tune.report.terminal import overview
from ecoc_tune.searching.budget import SearchCosts
from ecoc_tune.searching.grid import Grid
from ecoc_tune.searching.pace import Pace
from ecoc_tune.searching.stages.pools import POOLS_WITH_WEIGHTS
from ecoc_tune.space.keys import Budget, SearchSpace
from ecoc_tune.tasks.preparing import PreparedSearch, prepare_afresh

_START_UP_SECONDS = 15.0  # Ray, and torch in each worker
_TIMED_SECONDS = 1.0
_SAMPLE_ROWS = 32
_MOST_TIMED_RECIPES = 12
_USUAL_LEARNERS_OF_A_RECIPE = 2  # in a race
_SCORING_COST = 1 / 3  # of a training step, since it has no backward pass


@dataclasses.dataclass(frozen=True)
class _LearnerCost:
    seconds: float
    weight_bytes: float
    output_bytes: float


def describe_plan(space: SearchSpace, functions: Functions, data: Any) -> str:
    prepared = prepare_afresh(space, functions, data)
    manifest = prepared.manifest
    grid = prepared.grid
    dataset = prepared.workload.dataset
    costs = SearchCosts.of(manifest.resolved, grid, manifest.folds, prepared.recipe_space)
    costs.require_one_candidate(manifest.resolved.budget.trainings or 0, costs.of_one_candidate())

    class_rows = np.bincount(dataset.splits.labels[dataset.splits.fitting])
    lines = [
        overview(manifest, dataset.splits),
        f"Classes: {some_of(dataset.classes, 12)}; {class_rows.min():,} to {class_rows.max():,} training rows each",
    ]
    if dataset.input_format.findings:
        header, rows = column_table(dataset.input_format)
        lines.append(f"\n{aligned((header, rows + _other_columns(prepared)), words=True)}")
        lines.append(
            "To read a column as another kind, set data.columns, as in --set 'data.columns={NAME: category}'.\n"
        )
    points = sum(map(len, grid.sizes.values()))
    if not manifest.makes_a_mix:
        lines.append(f"Points: {points:,}; scoring them all takes {grid.whole_cost * manifest.folds:,} trainings")
    return "\n".join([*lines, *_time_and_disk(prepared, costs)])


def _other_columns(prepared: PreparedSearch) -> list[list[str]]:
    """Returns a row for each of the table's columns that is no input."""
    keys = prepared.manifest.given.data
    uses = {keys.label: "the label", keys.group_column: "the groups", keys.weight: "the weights"}
    rows = [[name, "", use] for name, use in uses.items() if name]
    rows += [[name, "", "in data.drop; left out"] for name in keys.drop]
    return rows + [
        [name, "", "no name, and empty or a count; left out"] for name in prepared.parts["train"].saved_indices
    ]


def _time_and_disk(prepared: PreparedSearch, costs: SearchCosts) -> list[str]:
    space = prepared.manifest.resolved
    gpus = usable_gpus() if space.resources.gpus != 0 else 0
    slots = gpus or max(1, int(joblib.cpu_count() / space.resources.cpus))
    slots = min(slots, space.resources.max_trials or slots)

    workload, shared_seconds, shared_bytes = _with_stand_ins(prepared, bool(gpus))
    read = blocks_read(prepared.manifest.recipes, workload.dataset.layouts)
    shard_lines = _disk_for_shards(prepared.workload.dataset.blocks, read)

    recipes = prepared.manifest.recipes[:_MOST_TIMED_RECIPES]
    cost_of = functools.partial(
        _learner_cost, space, prepared.grid, workload, bool(gpus), _TIMED_SECONDS / len(recipes)
    )
    if torch.cuda.device_count() and not gpus:  # Adam would start CUDA here, on a GPU that may be full
        with ProcessPoolExecutor(1, env=WITHOUT_GPUS) as another_process:
            timed = list(another_process.map(cost_of, recipes))
    else:
        timed = list(map(cost_of, recipes))
    pace = Pace()
    pace.slots = slots
    for recipe, cost in zip(recipes, timed, strict=True):
        pace.record(recipe.name, cost.seconds)
    seconds_each = pace.seconds_each(None) or 0

    trainings = costs.most_trainings(space.budget.trainings or 0)
    if prepared.manifest.makes_a_mix and prepared.manifest.given.budget == Budget():
        trainings = min(trainings, _USUAL_LEARNERS_OF_A_RECIPE * len(prepared.manifest.recipes) * costs.folds + 1)
    if space.budget.time:
        trainings = min(trainings, math.ceil(space.budget.time / (pace.seconds_for(1, None) or 1)))
    most_learners = prepared.grid.most_learners
    compared_ensembles = sum(name not in CLASSIC_MODELS for name in space.compare)
    trainings += compared_ensembles * most_learners * (costs.folds + costs.refit)

    refit = min(costs.of_refit(most_learners), trainings)
    with_weights = refit + (trainings - refit) // costs.folds  # only one fold keeps its weights
    if space.keep_weights == "best":
        with_weights = min(with_weights, (POOLS_WITH_WEIGHTS + 1) * most_learners)
    weight_bytes = with_weights * statistics.fmean(cost.weight_bytes for cost in timed)
    output_bytes = trainings * statistics.fmean(cost.output_bytes for cost in timed)
    seconds = _START_UP_SECONDS + shared_seconds / slots + (pace.seconds_for(trainings, None) or 0)
    estimate = f"about {duration(seconds)} for up to {trainings:,} trainings of {duration(seconds_each)}"
    if prepared.manifest.makes_a_mix and prepared.manifest.given.budget == Budget():
        to_a_model = _START_UP_SECONDS + shared_seconds / slots + costs.folds * min(cost.seconds for cost in timed)
        to_the_end = to_a_model + (pace.seconds_for(trainings, None) or 0)
        estimate = (
            f"about {duration(to_a_model)} to a first model, and {duration(to_the_end)} if the race is of usual length"
        )
    return [
        f"Time: {estimate}, on {slots} {'GPUs' if gpus else 'CPU workers'} of this machine",
        f"Disk: about {size(shared_bytes + weight_bytes + output_bytes)}",
        *shard_lines,
    ]


def _learner_cost(
    space: SearchSpace, grid: Grid, workload: Workload, on_gpu: bool, seconds_to_time: float, recipe: Recipe
) -> _LearnerCost:
    """Measures a short training in a pool of middling N."""
    splits = workload.dataset.splits
    pool = grid.pool(list(grid.sizes)[len(grid.sizes) // 2], (recipe.name,))
    column = Codebook(pool, grid.n_classes, space.seed).column(0)
    pack_size = min(space.resources.pack or 1, grid.most_learners)
    few_scored_rows = Splits(splits.training(0), splits.validation[:2], splits.test[:2], splits.labels)
    dataset = dataclasses.replace(workload.dataset, splits=few_scored_rows)
    worker = Worker(dataclasses.replace(workload, dataset=dataset), space.resources.cpus, on_gpu)

    def train_for(steps: int) -> TrainedLearner:
        brief = recipe.shortened(steps)
        result = worker.train([TrainingTask(pool, pool.learner(i), brief, column, i) for i in range(pack_size)])[0]
        if not isinstance(result, TrainedLearner):
            raise InputError(f"training.network: {recipe.network} gives outputs that are not finite on these data.")
        return result

    batch_size, all_steps = recipe.batch_and_steps(splits.rows_in_training(0))
    train_for(1)  # to warm up
    steps = 3
    result = train_for(steps)
    while result.seconds * pack_size < seconds_to_time and steps < all_steps:
        steps *= 3
        result = train_for(steps)

    scored_rows = (len(splits.validation) + len(splits.test)) / len(splits.folds)
    row_bytes = statistics.fmean(map(scoring_for(grid.n_classes).bytes_of_a_row, [*grid.sizes, grid.n_classes]))
    return _LearnerCost(
        seconds=result.seconds / steps * (all_steps + _SCORING_COST * scored_rows / batch_size),
        weight_bytes=sum(tensor.nbytes for tensor in result.weights.values()),
        output_bytes=scored_rows * row_bytes,
    )


def _with_stand_ins(prepared: PreparedSearch, on_gpu: bool) -> tuple[Workload, float, int]:
    """Returns a workload in which a sample stands in for all that is slow to make.

    It also returns the seconds that making all of it takes on one worker, and the bytes that the run keeps of it.
    """
    dataset = prepared.workload.dataset
    rows = dataset.blocks.rows
    began = time.perf_counter()
    sample = dataset.blocks.take(slice(_SAMPLE_ROWS))
    seconds_for_the_sample = time.perf_counter() - began
    for name in sharded_in(dataset.blocks):
        dataset = dataset.with_block(name, _Repeated(sample[name]), dataset.layouts[name])

    stored_bytes = 0
    for loaded in prepared.loaded_encoders():
        worker = FeatureWorker(loaded, dataset.input_format, prepared.manifest.resolved.resources.cpus, on_gpu)
        worker.features(sample[loaded.encoder.reads][:2])  # to warm up
        began = time.perf_counter()
        features = worker.features(sample[loaded.encoder.reads])
        seconds_for_the_sample += time.perf_counter() - began

        features = np.resize(features, (rows, features.shape[1]))
        encoder = loaded.fitted_to(features, dataset.splits.fitting).encoder
        dataset = dataset.with_block(encoder.name, features, encoder.slots())
        stored_bytes += features.nbytes + loaded.stored_bytes
    workload = dataclasses.replace(prepared.workload, dataset=dataset)
    return workload, seconds_for_the_sample * rows / sample.rows, stored_bytes


@dataclasses.dataclass(frozen=True)
class _Repeated:
    """A block in which a few rows come round again and again."""

    sample: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return self.sample[rows % len(self.sample)]


def _disk_for_shards(blocks: Blocks, read: list[str]) -> list[str]:
    lines = []
    for name, images in sharded_in(blocks).items():
        if name in read:
            shard_cache.require_disk(images.sizes, "this machine")
            lines.append(f"Disk for decoded images: {size(images.nbytes)} on each node, in {shard_cache.folder()}")
    return lines
