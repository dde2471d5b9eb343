"""Gradient-boosted trees. LightGBM trains them, and they are stored as plain arrays, so a model does not need it."""

import time
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from pydantic import Field

from ecoc_tune.encoders.hub import Weights
from ecoc_tune.inputs.blocks import Layout, Layouts, slots_in
from ecoc_tune.learners.assignment import Assignment, TrainedLearner, TrainingData
from ecoc_tune.learners.families.options import Options
from ecoc_tune.learners.network_recipe import blocks_of_rows, require_rows
from ecoc_tune.learners.recipe import Assets, Cost, Problem, Recipe
from ecoc_tune.learners.user_code import Functions
from ecoc_tune.space.training import Reads, RecipeKeys

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix
    from torch import nn

    from ecoc_tune.learners.row_scaler import RowScaler

BOOSTED_TREES = "boosted_trees"
_DEFAULTS = {"steps": 150, "lr": 0.1}
_PENALTY = 1.0  # without one, the leaves of rare classes take huge values, and training diverges
# Rough costs of one tree on one core.
_SECONDS_FOR_A_FEATURE = 2e-5
_SECONDS_FOR_A_CELL = 2e-9
_SECONDS_FOR_A_ROW = 1e-7


class _Options(Options):
    leaves: int = Field(31, ge=2, le=4096)
    depth: int = Field(10, ge=1, le=32)  # a prediction takes a step for each level
    rows_in_a_leaf: int = Field(10, ge=1)
    feature_share: float = Field(0.7, gt=0, le=1)  # of each tree, which also makes a plain ensemble's learners differ
    terms: bool = True  # whether it reads words, list items and large categories


class TreesRecipe(Recipe):
    steps: int  # rounds of boosting, each of which grows a tree for every meta-class
    lr: float
    reads: Reads = "all"

    @classmethod
    def claims(cls, network: str, freeze: float) -> bool:
        return network == BOOSTED_TREES

    @classmethod
    def complete(cls, keys: RecipeKeys, problem: Problem, assets: Assets) -> Self:
        require_rows(keys, problem)
        return cls._from_keys(keys, _DEFAULTS, options=_Options.completed(keys))

    def blocks(self, layouts: Layouts) -> list[str]:
        return blocks_of_rows(layouts, self.reads)

    def cost(self, problem: Problem) -> Cost:
        features = problem.dense_inputs(self.blocks(problem.layouts))
        for_a_tree = features * (_SECONDS_FOR_A_FEATURE + problem.rows * _SECONDS_FOR_A_CELL)
        return Cost(seconds=self._trees(problem.n_classes) * (for_a_tree + problem.rows * _SECONDS_FOR_A_ROW))

    @property
    def is_small(self) -> bool:
        return True

    def fit(self, assignments: list[Assignment], data: TrainingData) -> list[TrainedLearner]:
        return [self._fit_one(assignment, data) for assignment in assignments]

    def module(self, layout: Layout, n: int, weights: Weights, functions: Functions) -> "nn.Sequential":
        from torch import nn

        from ecoc_tune.learners.forest import Forest

        scaler = self._scaler(layout)
        scaler.working_values = len(weights["roots"])
        return nn.Sequential(scaler, Forest(weights, n))

    def untrained_weights(self, layout: Layout, n: int, functions: Functions) -> Weights:
        """No tree can be larger or deeper than these."""
        from ecoc_tune.learners.forest import largest_forest

        options = _Options.model_validate(self.options)
        return largest_forest(self._trees(n), options.leaves, options.depth)

    def batch_and_steps(self, rows: int) -> tuple[int, int]:
        return rows, self.steps

    def shortened(self, steps: int) -> Self:
        return self.model_copy(update={"steps": steps})

    def _trees(self, n: int) -> int:
        return self.steps * (1 if n == 2 else n)

    def _scaler(self, layout: Layout) -> "RowScaler":
        from ecoc_tune.learners.row_scaler import RowScaler

        return RowScaler(slots_in(layout), robust=True, reads_terms=bool(self.options["terms"]))

    def _fit_one(self, assignment: Assignment, data: TrainingData) -> TrainedLearner:
        import lightgbm

        from ecoc_tune.learners.forest import forest_weights

        began = time.perf_counter()
        rows = np.sort(next(assignment.epochs()))
        examples = lightgbm.Dataset(
            _features_of(rows, data, self._scaler(data.layout)),
            label=assignment.column[data.labels[rows]],
            weight=None if data.row_weights is None else data.row_weights[rows],
        )
        booster = lightgbm.train(self._parameters(assignment), examples, self.steps)
        trees = [tree["tree_structure"] for tree in booster.dump_model()["tree_info"]]
        return TrainedLearner({}, forest_weights(trees), time.perf_counter() - began)

    def _parameters(self, assignment: Assignment) -> dict[str, Any]:
        import torch

        options = _Options.model_validate(self.options)
        is_binary = assignment.n == 2
        return {
            "objective": "binary" if is_binary else "multiclass",
            "num_class": 1 if is_binary else assignment.n,
            "learning_rate": self.lr,
            "num_leaves": options.leaves,
            "max_depth": options.depth,
            "min_data_in_leaf": options.rows_in_a_leaf,
            "feature_fraction": options.feature_share,
            "lambda_l2": _PENALTY,
            "use_missing": False,  # the scaler has filled the gaps, and flagged them
            "feature_pre_filter": False,
            "seed": assignment.seed % 2**31,
            "deterministic": True,
            "force_col_wise": True,
            "num_threads": torch.get_num_threads(),
            "verbosity": -1,
        }


def _features_of(rows: np.ndarray, data: TrainingData, scaler: "RowScaler") -> "csr_matrix":
    """Returns what a network would see of the rows. It is sparse, since each text has few of all the terms."""
    from scipy.sparse import csr_matrix, vstack

    scaler = scaler.to(data.inputs.device)
    return vstack([csr_matrix(scaler(batch).cpu().numpy()) for batch in data.inputs.batches(rows, scaler)], "csr")
