"""A learner that answers by distance, in an embedding of its own: `neighbours`."""

import time
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from pydantic import Field

from ecoc_tune.encoders.hub import Weights
from ecoc_tune.inputs.blocks import Layout, Layouts, slots_in
from ecoc_tune.learners.assignment import Assignment, TrainedLearner, TrainingData
from ecoc_tune.learners.families.options import Options
from ecoc_tune.learners.network_recipe import NetworkRecipe, blocks_of_rows, require_rows
from ecoc_tune.learners.recipe import Assets, Cost, Problem, Recipe
from ecoc_tune.learners.user_code import Functions
from ecoc_tune.space.training import Reads, RecipeKeys

if TYPE_CHECKING:
    from torch import Tensor, nn

    from ecoc_tune.encoders.pixels import Scaler
    from ecoc_tune.learners.trainer import LossFunction

NEIGHBOURS = "neighbours"
_DEFAULTS = {"lr": 1e-2, "schedule": "linear"}
_LR_ON_FEATURES = 3e-3
_LARGEST_BATCH = 512
_EPOCHS = 25
_FEWEST_STEPS = 150
_MOST_STEPS = 3000
_MOST_ROWS_FOR_A_CENTRE = 5
_FLOPS_IN_A_SECOND = 4e10
_SECONDS_FOR_A_STEP = 1e-3


class _Options(Options):
    width: int = Field(128, ge=1, le=4096)
    frequencies: int = Field(0, ge=0, le=64)
    dropout: float = Field(0.1, ge=0, lt=1)
    centres: int = Field(4096, ge=2, le=100_000)  # about the most that it keeps


class NeighboursRecipe(NetworkRecipe):
    reads: Reads = "all"

    @classmethod
    def claims(cls, network: str, freeze: float) -> bool:
        return network == NEIGHBOURS

    @classmethod
    def complete(cls, keys: RecipeKeys, problem: Problem, assets: Assets) -> Self:
        require_rows(keys, problem)
        batch_size = max(min(_LARGEST_BATCH, problem.rows // 2), 2)
        steps = min(max(_EPOCHS * problem.rows // batch_size, _FEWEST_STEPS), _MOST_STEPS)
        defaults = _DEFAULTS | {"batch_size": batch_size, "steps": steps}
        if keys.reads != "columns" and blocks_of_rows(problem.layouts, "features"):
            defaults["lr"] = _LR_ON_FEATURES
        return cls._completed(keys, defaults, problem, assets, options=_Options.completed(keys))

    def blocks(self, layouts: Layouts) -> list[str]:
        return blocks_of_rows(layouts, self.reads)

    def cost(self, problem: Problem) -> Cost:
        width = self._options.width
        batch_size, steps = self.batch_and_steps(problem.rows)
        flops_for_a_row = 6 * width * (problem.dense_inputs(self.blocks(problem.layouts)) + 4 * width + batch_size)
        return Cost(seconds=steps * (_SECONDS_FOR_A_STEP + batch_size * flops_for_a_row / _FLOPS_IN_A_SECOND))

    @property
    def is_small(self) -> bool:
        return True

    @property
    def can_be_a_student(self) -> bool:
        return False

    def student_and_baseline(self, rows: int) -> tuple[Self, Self]:
        return Recipe.student_and_baseline(self, rows)

    def scaler(self, layout: Any) -> "Scaler":
        from ecoc_tune.learners.row_scaler import RowScaler

        scaler = RowScaler(slots_in(layout), robust=True, reads_terms=False)
        scaler.working_values = self._options.centres // 8  # a few hundred rows at a time are fastest
        return scaler

    def untrained(self, scaler: "Scaler", n_outputs: int, functions: Functions) -> "nn.Module":
        """Returns the embedding, whose width does not depend on the outputs."""
        from ecoc_tune.learners.soft_neighbours import Embedding

        options = self._options
        return Embedding(scaler.output_shape[0], scaler.numbers, options.width, options.frequencies, options.dropout)

    def fit(self, assignments: list[Assignment], data: TrainingData) -> list[TrainedLearner]:
        embeddings = super().fit(assignments, data)
        return [self._with_centres(*pair, data) for pair in zip(embeddings, assignments, strict=True)]

    def module(self, layout: Layout, n: int, weights: Weights, functions: Functions) -> "nn.Sequential":
        from torch import nn

        from ecoc_tune.learners.soft_neighbours import Votes

        of_votes = {name: weights[name] for name in ("centres", "meta_classes", "sizes")}
        of_embedding = {name: value for name, value in weights.items() if name not in of_votes}
        scaler, embedding = super().module(layout, n, of_embedding, functions)
        return nn.Sequential(scaler, nn.Sequential(embedding, Votes(**of_votes, n=n))).eval()

    def untrained_weights(self, layout: Layout, n: int, functions: Functions) -> Weights:
        centres = self._options.centres + n
        return super().untrained_weights(layout, n, functions) | {
            "centres": np.zeros((centres, self._options.width), np.float16),
            "meta_classes": np.zeros(centres, np.int32),
            "sizes": np.ones(centres, np.float32),
        }

    @property
    def _options(self) -> _Options:
        return _Options.model_validate(self.options)

    def _pack(
        self, networks: list[Any], scaler: "Scaler", assignments: list[Assignment], data: TrainingData
    ) -> tuple[Any, "LossFunction"]:
        import torch

        from ecoc_tune.learners.soft_neighbours import NeighbourLosses

        pack, _ = super()._pack(networks, scaler, assignments, data)
        column = torch.tensor(assignments[0].column, device=data.inputs.device)

        def losses(x: "Tensor", classes: "Tensor") -> "Tensor":
            points = pack.logits(x)[0].T.float()
            return NeighbourLosses.apply(points, column[classes[0]])[None]

        return pack, losses

    def _with_centres(self, trained: TrainedLearner, assignment: Assignment, data: TrainingData) -> TrainedLearner:
        from ecoc_tune.learners.devices import evaluate
        from ecoc_tune.learners.soft_neighbours import centres_of_groups

        began = time.perf_counter()
        most_centres = self._options.centres
        rows = np.sort(next(assignment.epochs())[: _MOST_ROWS_FOR_A_CENTRE * most_centres])
        embedding = super().module(data.layout, assignment.n, trained.weights, data.functions)
        points = evaluate(embedding, data.inputs.batches(rows, embedding[0]), data.inputs.device).cpu().numpy()
        row_weights = np.ones(len(rows)) if data.row_weights is None else data.row_weights[rows]
        centres = centres_of_groups(points, assignment.column[data.labels[rows]], row_weights, most_centres)
        return TrainedLearner(trained.outputs, trained.weights | centres, trained.seconds + time.perf_counter() - began)
