"""Logistic regression with an L2 penalty, on numbers, small categories and an encoder's features: the probe."""

import time
from typing import TYPE_CHECKING, Self

import numpy as np
from pydantic import Field

from ecoc_tune.encoders.hub import Weights
from ecoc_tune.inputs.blocks import VALUES, Layout, Layouts, slots_in
from ecoc_tune.learners.assignment import Assignment, TrainedLearner, TrainingData
from ecoc_tune.learners.families.options import Options
from ecoc_tune.learners.network_recipe import blocks_of_rows, require_rows
from ecoc_tune.learners.recipe import Assets, Cost, Problem, Recipe
from ecoc_tune.learners.user_code import Functions
from ecoc_tune.space.training import Reads, RecipeKeys

if TYPE_CHECKING:
    from torch import nn

    from ecoc_tune.learners.row_scaler import RowScaler

LINEAR = "linear"
_MOST_CELLS = 250_000_000  # of the rows that are fitted, times their features and classes
_FLOPS_IN_A_SECOND = 5e10
_SECONDS_FOR_A_STEP = 1e-3


class _Options(Options):
    penalty: float = Field(0.03, gt=0)  # scikit-learn's 1 / C, for blocks whose rows have a length of one


class LinearRecipe(Recipe):
    steps: int  # the most of L-BFGS
    reads: Reads = "all"

    @classmethod
    def claims(cls, network: str, freeze: float) -> bool:
        return network == LINEAR

    @classmethod
    def complete(cls, keys: RecipeKeys, problem: Problem, assets: Assets) -> Self:
        require_rows(keys, problem)
        return cls._from_keys(keys, {"steps": 60}, options=_Options.completed(keys))

    def blocks(self, layouts: Layouts) -> list[str]:
        return blocks_of_rows(layouts, self.reads)

    def cost(self, problem: Problem) -> Cost:
        weights = problem.dense_inputs(self.blocks(problem.layouts)) * problem.n_classes
        return Cost(seconds=self.steps * (_SECONDS_FOR_A_STEP + 4 * weights * problem.rows / _FLOPS_IN_A_SECOND))

    @property
    def is_small(self) -> bool:
        return True

    def fit(self, assignments: list[Assignment], data: TrainingData) -> list[TrainedLearner]:
        return [self._fit_one(assignment, data) for assignment in assignments]

    def module(self, layout: Layout, n: int, weights: Weights, functions: Functions) -> "nn.Sequential":
        import torch

        scaler = _scaler(layout)
        layer = torch.nn.utils.skip_init(torch.nn.Linear, scaler.output_shape[0], n)
        layer.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})
        return torch.nn.Sequential(scaler, layer)

    def untrained_weights(self, layout: Layout, n: int, functions: Functions) -> Weights:
        return {"weight": np.zeros((n, *_scaler(layout).output_shape), np.float32), "bias": np.zeros(n, np.float32)}

    def batch_and_steps(self, rows: int) -> tuple[int, int]:
        return rows, self.steps

    def shortened(self, steps: int) -> Self:
        return self.model_copy(update={"steps": steps})

    def _fit_one(self, assignment: Assignment, data: TrainingData) -> TrainedLearner:
        import torch

        from ecoc_tune.learners.logistic import fit_logistic

        began = time.perf_counter()
        device = data.inputs.device
        scaler = _scaler(data.layout).to(device)
        (features,) = scaler.output_shape
        rows = np.sort(next(assignment.epochs())[: _MOST_CELLS // (features + assignment.n)])
        row_weights = np.ones(len(rows)) if data.row_weights is None else data.row_weights[rows]
        weight, bias = fit_logistic(
            x=torch.cat([scaler(batch) for batch in data.inputs.batches(rows, scaler)]),
            targets=torch.tensor(assignment.column[data.labels[rows]], dtype=torch.long, device=device),
            row_weights=torch.tensor(row_weights, dtype=torch.float32, device=device),
            blocks=torch.tensor(_block_of_each_feature(data.layouts, features), device=device),
            n=assignment.n,
            penalty=_Options.model_validate(self.options).penalty,
            steps=self.steps,
        )
        weights = {"weight": weight.cpu().numpy(), "bias": bias.cpu().numpy()}
        return TrainedLearner({}, weights, time.perf_counter() - began)


def _scaler(layout: Layout) -> "RowScaler":
    from ecoc_tune.learners.row_scaler import RowScaler

    return RowScaler(slots_in(layout), robust=True, reads_terms=False)


def _block_of_each_feature(layouts: Layouts, features: int) -> list[int]:
    """The columns are block 0, and all the encoders' features are block 1.

    The scaler puts all numbers first, and then the columns' flags and levels.
    """
    blocks = []
    for name, layout in layouts.items():
        blocks += [0 if name == VALUES else 1 for slot in slots_in(layout) if not slot.levels]
    return blocks + [0] * (features - len(blocks))
