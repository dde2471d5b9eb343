"""The neighbours network: an embedding in which a row lies near others of its meta-class, and votes by distance.

It follows ModernNCA (Ye et al., 2025). In place of the training rows, it keeps the centres of small groups of them.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ecoc_tune.learners.mlp_layers import Cosines

FEWEST_ROWS_IN_A_GROUP = 3
_LEAST_SQUARED_DISTANCE = 1e-4
_FAR = 1e4
_LEAST_PROBABILITY = 1e-9


class Embedding(nn.Module):
    """A linear layer and one residual block. The first `numbers` features also enter as cosines."""

    def __init__(self, inputs: int, numbers: int, width: int, frequencies: int, dropout: float) -> None:
        super().__init__()
        self.waves = Cosines(numbers, frequencies) if numbers * frequencies else nn.Identity()
        self.first = nn.Linear(inputs + numbers * frequencies, width)
        self.block = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, 2 * width),
            nn.SiLU(),
            nn.Dropout(dropout),
            nn.Linear(2 * width, width),
        )

    def forward(self, x: Tensor) -> Tensor:
        linear = self.first(self.waves(x))
        return linear + self.block(linear)


class Votes(nn.Module):
    """From embeddings to log-probabilities [m, n]. A centre's vote is its group's size times exp(−distance)."""

    def __init__(self, centres: np.ndarray, meta_classes: np.ndarray, sizes: np.ndarray, n: int) -> None:
        super().__init__()
        self.centres = nn.Buffer(torch.tensor(centres).float())
        self.squared_lengths = nn.Buffer(self.centres.square().sum(dim=1))
        self.votes = nn.Buffer(torch.tensor(meta_classes[:, None] == np.arange(n)).float())
        self.log_sizes = nn.Buffer(torch.tensor(sizes).clamp(min=_LEAST_PROBABILITY).log())

    def forward(self, points: Tensor) -> Tensor:
        squares = points.square().sum(dim=1, keepdim=True) + self.squared_lengths - 2 * points @ self.centres.T
        shares = (self.log_sizes - squares.clamp(min=_LEAST_SQUARED_DISTANCE).sqrt()).softmax(dim=1)
        return (shares @ self.votes).clamp(min=_LEAST_PROBABILITY).log()


class NeighbourLosses(torch.autograd.Function):
    """Each row's loss is −log of the chance that a neighbour, drawn by exp(−distance), has the row's meta-class.

    The neighbours are the other rows of the batch. A row with no neighbour of its meta-class has no loss.
    The gradient is written out, because autograd would make many passes over the [B, B] distances.
    """

    @staticmethod
    def forward(context: Any, points: Tensor, meta_classes: Tensor) -> Tensor:
        squared_lengths = points.square().sum(dim=1)
        squares = torch.addmm(squared_lengths, points, points.T, alpha=-2).add_(squared_lengths[:, None])
        distances = squares.clamp_(min=_LEAST_SQUARED_DISTANCE).sqrt_()
        distances.diagonal().fill_(_FAR)
        chances = distances.neg().softmax(dim=1)
        is_alike = meta_classes[:, None] == meta_classes
        chances_of_the_alike = chances * is_alike
        chance_to_be_right = chances_of_the_alike.sum(dim=1).clamp_(min=_LEAST_PROBABILITY)
        has_a_partner = torch.count_nonzero(is_alike, dim=1) > 1

        # The slope of each loss along each distance, over that distance.
        slopes = chances_of_the_alike.div_(chance_to_be_right[:, None]).sub_(chances).div_(distances)
        context.save_for_backward(points, slopes, has_a_partner)
        return -chance_to_be_right.log() * has_a_partner

    @staticmethod
    def backward(context: Any, of_losses: Tensor) -> tuple[Tensor, None]:
        points, slopes, has_a_partner = context.saved_tensors
        pulls = slopes * (of_losses * has_a_partner)[:, None]
        pulls = pulls + pulls.T  # a distance moves both of its ends
        return pulls.sum(dim=1, keepdim=True) * points - pulls @ points, None


def centres_of_groups(
    points: np.ndarray, meta_classes: np.ndarray, row_weights: np.ndarray, most_centres: int
) -> dict[str, np.ndarray]:
    """Returns the arguments of `Votes`. Each centre is the mean of a few near rows of one meta-class."""
    size = max(FEWEST_ROWS_IN_A_GROUP, -(-len(points) // most_centres))
    centres, owners, sizes = [], [], []
    for meta_class in np.unique(meta_classes):
        own = points[meta_classes == meta_class]
        own_weights = row_weights[meta_classes == meta_class]
        for group in _groups_of_near_rows(own, size):
            rows = own[group]
            if len(rows) < FEWEST_ROWS_IN_A_GROUP:  # a rare class takes in its nearest rows, so that none stands alone
                rows = points[_nearest(points, rows.mean(axis=0), FEWEST_ROWS_IN_A_GROUP)]
            centres.append(rows.mean(axis=0))
            owners.append(meta_class)
            sizes.append(own_weights[group].sum())
    return {
        "centres": np.array(centres, np.float16),
        "meta_classes": np.array(owners, np.int32),
        "sizes": np.array(sizes, np.float32),
    }


def _groups_of_near_rows(points: np.ndarray, size: int) -> list[np.ndarray]:
    """The outermost rows choose first, since they have the fewest near ones. The last group takes the remainder."""
    left = np.argsort(-np.square(points - points.mean(axis=0)).sum(axis=1), kind="stable")
    groups = []
    while len(left) >= 2 * size:
        places = _nearest(points[left], points[left[0]], size)
        groups.append(left[places])
        left = np.delete(left, places)
    return [*groups, left]


def _nearest(points: np.ndarray, target: np.ndarray, count: int) -> np.ndarray:
    differences = points - target
    return np.argsort(np.einsum("ij,ij->i", differences, differences), kind="stable")[:count]
