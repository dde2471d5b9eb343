"""What a family's `fit` is given, and what it returns. This module does not import torch."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from ecoc_tune.encoders.hub import Weights
from ecoc_tune.inputs.blocks import Layout, Layouts
from ecoc_tune.learners.user_code import Functions

if TYPE_CHECKING:
    from ecoc_tune.learners.devices import Rows


@dataclass(frozen=True)
class Assignment:
    """What one learner is to learn."""

    rows: np.ndarray  # the numbers of its training rows
    rows_in_an_epoch: int  # at most that many; the same for all folds, so that their learners can train in one pack
    column: np.ndarray  # [K] the meta-class of each class
    n: int  # how many meta-classes there are
    seed: int
    is_bagged: bool = False
    row_chances: np.ndarray | None = None  # boosting's chance of drawing each row

    def epochs(self) -> Iterator[np.ndarray]:
        """Yields the row numbers of each epoch, without end."""
        rng = np.random.default_rng(self.seed)
        rows = rng.choice(self.rows, len(self.rows)) if self.is_bagged else self.rows
        while True:
            if self.row_chances is None:
                yield rng.permutation(rows)
            else:
                yield rng.choice(rows, len(rows), p=self.row_chances)


@dataclass(frozen=True)
class Headway:
    """How far a training has come."""

    epoch: int
    epochs: int
    loss: float
    seconds_left: float


@dataclass(frozen=True)
class TrainingData:
    """All the rows of a search, as one recipe reads them."""

    inputs: "Rows"  # the recipe's blocks, side by side
    layout: Layout
    labels: np.ndarray  # [m] classes
    row_weights: np.ndarray | None  # [m] with a mean of one
    pretrained: Mapping[str | None, Weights]  # by a recipe's `weights_digest`
    functions: Functions
    teacher_probabilities: "Rows | None" = None  # [m, K] which a student learns in place of the labels
    layouts: Layouts = field(default_factory=dict)  # of each of the recipe's blocks
    report: Callable[[Headway], None] | None = None  # to be called every few seconds


@dataclass(frozen=True)
class TrainedLearner:
    # Log-probabilities under the name of each held-out part. Networks add their mean training loss in each epoch under
    # "loss_by_epoch", and boosted ones their predictions for the training rows under "train".
    outputs: dict[str, np.ndarray]
    weights: Weights
    seconds: float
