"""The layers of the two MLPs."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ecoc_tune.learners.term_sums import sum_term_vectors


def mlp(input_shape: tuple[int, ...], n_outputs: int, hidden: Sequence[int]) -> nn.Sequential:
    layers: list[nn.Module] = [nn.Flatten()]
    width = math.prod(input_shape)
    for size in hidden:
        layers += [nn.Linear(width, size), nn.ReLU()]
        width = size
    return nn.Sequential(*layers, nn.Linear(width, n_outputs))


def tabular(
    input_shape: tuple[int, ...], n_outputs: int, hidden: Sequence[int], frequencies: int, dropout: float, numbers: int
) -> nn.Sequential:
    """The first `numbers` features also enter as cosines. The first layer's columns embed the one-hot categories."""
    layers: list[nn.Module] = [nn.Flatten()]
    if numbers * frequencies:
        layers.append(Cosines(numbers, frequencies))
    width = math.prod(input_shape) + numbers * frequencies
    for size in hidden:
        layers += [nn.Linear(width, size), nn.SiLU(), nn.Dropout(dropout)]
        width = size
    return nn.Sequential(*layers, nn.Linear(width, n_outputs))


class Cosines(nn.Module):
    """Learned waves of each number, through which a network can tell close values apart."""

    _SPREAD = 3.0  # of the first frequencies, in radians for each deviation

    def __init__(self, numbers: int, frequencies: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(frequencies, numbers) * self._SPREAD)
        self.bias = nn.Parameter(torch.rand(frequencies, numbers) * math.tau)

    def forward(self, x: Tensor) -> Tensor:
        waves = torch.addcmul(self.bias, self.weight, x[:, None, : self.weight.shape[1]]).cos()
        return torch.cat([x, waves.flatten(1)], dim=1)


class CosineOutput(nn.Module):
    """An output layer whose logits are cosines, so that a class of few rows weighs as much as one of many."""

    SCALE = 12.0  # part of the stored format

    def __init__(self, width: int, n_outputs: int) -> None:
        super().__init__()
        self.vectors = nn.Parameter(nn.functional.normalize(torch.randn(n_outputs, width), dim=1))

    def forward(self, x: Tensor) -> Tensor:
        """For inference: training leaves the vectors at a length of one."""
        return nn.functional.linear(self.SCALE * nn.functional.normalize(x, dim=1), self.vectors)


def with_cosine_output(network: nn.Sequential) -> nn.Sequential:
    """Replaces an MLP's output layer. Its last hidden layer loses its activation, and so becomes an embedding."""
    *layers, output = network
    while isinstance(layers[-1], nn.ReLU | nn.SiLU | nn.Dropout):
        layers.pop()
    n_outputs, width = output.get_parameter("weight").shape
    return nn.Sequential(*layers, CosineOutput(width, n_outputs))


class WithBags(nn.Sequential):
    """An MLP whose first linear layer also takes sparse terms, which it looks up in a table of vectors.

    Each input row ends with `bag_width` term indices, and then as many term weights.
    """

    def __init__(self, layers: nn.Sequential, terms: int, bag_width: int) -> None:
        super().__init__(*layers)
        self.bag_width = bag_width
        self.first_linear = next(index for index, layer in enumerate(layers) if isinstance(layer, nn.Linear))
        units = len(layers[self.first_linear].get_parameter("bias"))
        # They start at zero, so that a term which no training row had adds nothing.
        self.terms = nn.Parameter(torch.zeros(terms, units))

    def forward(self, x: Tensor) -> Tensor:
        return self.through(list(self), x)

    def through(
        self, layers: list[nn.Module], x: Tensor, term_mask: Tensor | None = None, *, sparse_gradient: bool = False
    ) -> Tensor:
        """Returns the output of its first `layers`."""
        x, indices, weights = self.split_inputs(x)
        if term_mask is not None:
            weights = weights * term_mask
        for index, layer in enumerate(layers):
            x = layer(x)
            if index == self.first_linear:
                x = x + sum_term_vectors(self.terms, indices, weights, sparse_gradient=sparse_gradient)
        return x

    def split_inputs(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the dense features, the term indices and the term weights."""
        width = self.bag_width
        return x[:, : -2 * width], x[:, -2 * width : -width].int(), x[:, -width:]
