"""`plan`: what a search would work on, and what it would cost on this machine."""

import dataclasses
import math
import statistics
import time

import joblib
import numpy as np
import torch

from ecoc_tune.api.preparing import PreparedSearch, prepare_afresh
from ecoc_tune.data.formats import TableFormat
from ecoc_tune.data.shards import is_stored, require_disk, shard_folder
from ecoc_tune.data.splits import Splits
from ecoc_tune.ensemble.codes import Codebook
from ecoc_tune.ensemble.compact import compacted
from ecoc_tune.ensemble.shortlists import BANKED_CLASSES
from ecoc_tune.errors import InputError, some_of
from ecoc_tune.planning.budget import SearchCosts
from ecoc_tune.planning.stages.pools import POOLS_WITH_WEIGHTS
from ecoc_tune.report.formatting import aligned, duration, size
from ecoc_tune.report.tables import column_table
from ecoc_tune.report.terminal import overview
from ecoc_tune.spec.recipe import Recipe
from ecoc_tune.spec.schema import SearchSpace, has_many_classes
from ecoc_tune.training.classic import CLASSIC_MODELS
from ecoc_tune.training.featurizer import Featurizer
from ecoc_tune.training.tasks import TrainedLearner, TrainingTask, Workload
from ecoc_tune.training.worker import Worker

_START_UP_SECONDS = 15.0  # Ray, and torch in each worker
_TIMED_SECONDS = 1.0
_SAMPLE_ROWS = 32
_MOST_TIMED_RECIPES = 6
_SCORING_COST = 1 / 3  # of a training step, since it has no backward pass


@dataclasses.dataclass(frozen=True)
class _LearnerCost:
    seconds: float
    weight_bytes: float
    output_bytes: float


def describe_plan(space: SearchSpace) -> str:
    prepared = prepare_afresh(space)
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
    if isinstance(dataset.input_format, TableFormat):
        lines.append(f"\n{aligned(column_table(dataset.input_format), words=True)}")
        lines.append(
            "To read a column as another kind, set data.columns, as in --set 'data.columns={NAME: category}'.\n"
        )
    points = sum(map(len, grid.sizes.values()))
    lines.append(f"Points: {points:,}; scoring them all takes {grid.whole_cost * manifest.folds:,} trainings")
    return "\n".join([*lines, *_time_and_disk(prepared, costs)])


def _time_and_disk(prepared: PreparedSearch, costs: SearchCosts) -> list[str]:
    space = prepared.manifest.resolved
    workload = prepared.workload
    gpus = torch.cuda.device_count() if space.resources.gpus != 0 else 0
    slots = gpus or max(1, int(joblib.cpu_count() / space.resources.cpus))
    slots = min(slots, space.resources.max_trials or slots)

    fixed_seconds = _START_UP_SECONDS
    shared_bytes = 0
    shard_lines = []
    if workload.dataset.is_sharded:
        images = workload.dataset.x
        began = time.perf_counter()
        stand_in = dataclasses.replace(images, stand_in=images[:_SAMPLE_ROWS])
        fixed_seconds += (time.perf_counter() - began) * len(images) / _SAMPLE_ROWS / slots
        workload = dataclasses.replace(workload, dataset=dataclasses.replace(workload.dataset, x=stand_in))
        if not prepared.featurizer.has_network:
            shard_lines.append(f"Disk for decoded images: {size(images.nbytes)} on each node, in {shard_folder()}")
            missing = [nbytes for name, nbytes in images.shard_bytes.items() if not is_stored(name, nbytes)]
            require_disk(sum(missing), "this machine")
    if prepared.featurizer.has_network:
        featurizer = prepared.featurizer.with_encoder_weights(space.data.encoder)
        workload, feature_seconds = _with_sample_features(workload, featurizer, space.resources.cpus, bool(gpus))
        fixed_seconds += feature_seconds / slots
        shared_bytes = workload.dataset.x.nbytes + sum(tensor.nbytes for tensor in featurizer.weights.values())
    recipes = prepared.manifest.recipes[:_MOST_TIMED_RECIPES]
    timed = [_learner_cost(prepared, workload, recipe, bool(gpus)) for recipe in recipes]
    seconds_each = statistics.fmean(cost.seconds for cost in timed)

    trainings = costs.most_trainings(space.budget.trainings or 0)
    if space.budget.time:
        trainings = min(trainings, math.ceil(space.budget.time * slots / seconds_each))
    most_learners = prepared.grid.most_learners
    compared_ensembles = sum(name not in CLASSIC_MODELS for name in space.compare)
    trainings += compared_ensembles * most_learners * (costs.folds + costs.refit)

    refit = min(costs.of_refit(most_learners), trainings)
    with_weights = refit + (trainings - refit) // costs.folds  # only one fold keeps its weights
    if space.keep_weights == "best":
        with_weights = min(with_weights, (POOLS_WITH_WEIGHTS + 1) * most_learners)
    weight_bytes = with_weights * statistics.fmean(cost.weight_bytes for cost in timed)
    output_bytes = trainings * statistics.fmean(cost.output_bytes for cost in timed)
    return [
        f"Time: about {duration(fixed_seconds + trainings * seconds_each / slots)} for up to {trainings:,} trainings "
        f"of {seconds_each:.2g} s, on {slots} {'GPUs' if gpus else 'CPU workers'} of this machine",
        f"Disk: about {size(shared_bytes + weight_bytes + output_bytes)}",
        *shard_lines,
    ]


def _learner_cost(prepared: PreparedSearch, workload: Workload, recipe: Recipe, on_gpu: bool) -> _LearnerCost:
    """Measures a short training in a pool of middling N."""
    space = prepared.manifest.resolved
    splits = workload.dataset.splits
    grid = prepared.grid
    pool = grid.pool(list(grid.sizes)[len(grid.sizes) // 2], (recipe.name,))
    column = Codebook(pool, grid.n_classes, space.seed).column(0)
    pack_size = min(space.resources.pack or 1, grid.most_learners)
    few_scored_rows = Splits(splits.training(0), splits.validation[:2], splits.test[:2], splits.labels)
    dataset = dataclasses.replace(workload.dataset, splits=few_scored_rows)
    worker = Worker(dataclasses.replace(workload, dataset=dataset), space.resources.cpus, on_gpu)

    def train_for(steps: int) -> TrainedLearner:
        # The learning rate is near zero, because a few steps at the real one can look like divergence.
        brief = recipe.model_copy(update={"steps": steps, "lr": 1e-9, "compile": False})
        result = worker.train([TrainingTask(pool, pool.learner(i), brief, column, i) for i in range(pack_size)])[0]
        if not isinstance(result, TrainedLearner):
            raise InputError(f"training.network: {recipe.network} gives outputs that are not finite on these data.")
        return result

    batch_size, all_steps = recipe.batch_and_steps(splits.rows_in_training(0))
    seconds_to_time = _TIMED_SECONDS / min(len(prepared.manifest.recipes), _MOST_TIMED_RECIPES)
    train_for(1)  # to warm up
    steps = 3
    result = train_for(steps)
    while result.seconds * pack_size < seconds_to_time and steps < all_steps:
        steps *= 3
        result = train_for(steps)

    scored_rows = (len(splits.validation) + len(splits.test)) / len(splits.folds)
    row_bytes = statistics.fmean(_bytes_of_an_output_row(n, grid.n_classes) for n in [*grid.sizes, grid.n_classes])
    return _LearnerCost(
        seconds=result.seconds / steps * (all_steps + _SCORING_COST * scored_rows / batch_size),
        weight_bytes=sum(tensor.nbytes for tensor in result.weights.values()),
        output_bytes=scored_rows * row_bytes,
    )


def _bytes_of_an_output_row(n: int, n_classes: int) -> int:
    if has_many_classes(n_classes):
        return 8 * (min(n, BANKED_CLASSES) + 1)
    return sum(array.nbytes for array in compacted({"row": np.zeros((1, n), np.float32)}).values())


def _with_sample_features(
    workload: Workload, featurizer: Featurizer, cpus: float, on_gpu: bool
) -> tuple[Workload, float]:
    """Returns the workload with a sample's features repeated for every row, and the time that the real ones take."""
    dataset = workload.dataset
    worker = Worker(workload, cpus, on_gpu)
    sample = np.arange(min(_SAMPLE_ROWS, len(dataset.x)))

    def seconds_for(samples: int) -> float:
        began = time.perf_counter()
        list(worker.features(featurizer, [sample] * samples))
        return time.perf_counter() - began

    features = next(worker.features(featurizer, [sample]))  # this also warms up
    seconds_for_a_sample = max(seconds_for(3) - seconds_for(1), 0) / 2  # the difference leaves out building the trunk
    x = np.resize(features, (len(dataset.x), features.shape[1]))
    input_format = featurizer.fitted_to(x, dataset.splits.fitting).output_format
    stand_in = dataclasses.replace(dataset, x=x, input_format=input_format)
    return dataclasses.replace(workload, dataset=stand_in), seconds_for_a_sample * len(x) / len(sample)
