"""Our own convolutional networks. Each takes a shape, (channels, height, width), and an output count."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

Shape = tuple[int, ...]


def small_cnn(input_shape: Shape, n_outputs: int, width: int) -> nn.Sequential:
    """Three stages and a fourth convolution. Pooling comes first, so BatchNorm has a quarter of the work."""
    channels = input_shape[0]
    side = max(input_shape[1:])
    stride = math.ceil(side / 40)  # large images are brought down by the first convolution
    layers: list[nn.Module] = []
    side = math.ceil(side / stride)
    for stage, size in enumerate([width, 2 * width, 4 * width, 4 * width]):
        step = stride if stage == 0 else 1
        layers.append(nn.Conv2d(channels, size, 2 * step + 1, step, padding=step, bias=False))
        if stage < 3 and side > 4:
            layers.append(nn.MaxPool2d(2, ceil_mode=True))
            side = math.ceil(side / 2)
        layers += [nn.BatchNorm2d(size), nn.ReLU(inplace=True)]
        channels = size
    features = nn.Sequential(*layers, _average_pooling(2), nn.Flatten())
    return nn.Sequential(*features, nn.Linear(_width_of(features, input_shape), n_outputs))


def lenet(input_shape: Shape, n_outputs: int) -> nn.Sequential:
    features = nn.Sequential(
        nn.Conv2d(input_shape[0], 20, 5),
        nn.MaxPool2d(2, ceil_mode=True),
        nn.Conv2d(20, 50, 5),
        nn.MaxPool2d(2, ceil_mode=True),
        nn.Flatten(),
    )
    head = [nn.Linear(_width_of(features, input_shape), 500), nn.ReLU(), nn.Linear(500, n_outputs)]
    return nn.Sequential(*features, *head)


def cifar10_quick(input_shape: Shape, n_outputs: int) -> nn.Sequential:
    features = _cifar10_features(input_shape[0], nn.Identity)
    hidden = nn.Linear(_width_of(features, input_shape), 64)
    return nn.Sequential(*features, _gaussian(hidden, 0.1), _gaussian(nn.Linear(64, n_outputs), 0.1))


def cifar10_full(input_shape: Shape, n_outputs: int) -> nn.Sequential:
    features = _cifar10_features(input_shape[0], WithinChannelNorm)
    return nn.Sequential(*features, _gaussian(nn.Linear(_width_of(features, input_shape), n_outputs), 0.01))


def nin(input_shape: Shape, n_outputs: int) -> nn.Sequential:
    def block(channels: int, kernel: int, *sizes: int) -> list[nn.Module]:
        layers: list[nn.Module] = []
        for size in sizes:
            convolution = nn.Conv2d(channels, size, kernel, padding=kernel // 2)
            layers += [_gaussian(convolution, math.sqrt(2 / (channels * kernel**2))), nn.ReLU()]
            channels = size
            kernel = 1  # after the first layer of a block
        return layers

    return nn.Sequential(
        *block(input_shape[0], 5, 192, 160, 96),
        nn.MaxPool2d(3, 2, ceil_mode=True),
        nn.Dropout(0.5),
        *block(96, 5, 192, 192, 192),
        _average_pooling(3),
        nn.Dropout(0.5),
        *block(192, 3, 192, 192),
        # The bias starts positive, because an output that the last ReLU silences everywhere never comes back.
        _gaussian(nn.Conv2d(192, n_outputs, 1), 0.01, bias=1.0),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
    )


class WithinChannelNorm(nn.Module):
    """Caffe's local response normalisation over a 3×3 window. torch's own works across channels."""

    def forward(self, x: Tensor) -> Tensor:
        # Padded beforehand, since CUDA's padded average pooling has had wrong gradients in the channels-last layout.
        squares = nn.functional.pad(x * x, (1, 1, 1, 1))
        return x * (1 + 5e-5 * nn.functional.avg_pool2d(squares, 3, stride=1)) ** -0.75


class ByteRange(nn.Module):
    """Caffe's first weights and learning rates assume pixels in 0..255, whose spread is about 64."""

    def forward(self, x: Tensor) -> Tensor:
        return x * 64


def _cifar10_features(channels: int, norm: Callable[[], nn.Module]) -> nn.Sequential:
    def convolution(inputs: int, outputs: int, spread: float) -> nn.Module:
        return _gaussian(nn.Conv2d(inputs, outputs, 5, padding=2), spread)

    return nn.Sequential(
        ByteRange(),
        convolution(channels, 32, 1e-4),
        nn.MaxPool2d(3, 2, ceil_mode=True),
        nn.ReLU(),
        norm(),
        convolution(32, 32, 0.01),
        nn.ReLU(inplace=True),
        _average_pooling(3),
        norm(),
        convolution(32, 64, 0.01),
        nn.ReLU(inplace=True),
        _average_pooling(3),
        nn.Flatten(),
    )


def _average_pooling(size: int) -> nn.AvgPool2d:
    # There is no padding to count. But with count_include_pad, torch.compile gives wrong gradients at the edges.
    return nn.AvgPool2d(size, stride=2, ceil_mode=True, count_include_pad=False)


def _gaussian(layer: nn.Conv2d | nn.Linear, spread: float, bias: float = 0.0) -> nn.Module:
    assert layer.bias is not None
    nn.init.normal_(layer.weight, std=spread)
    nn.init.constant_(layer.bias, bias)
    return layer


def _width_of(features: nn.Sequential, input_shape: Shape) -> int:
    """Returns how many features the layers give for one input."""
    with torch.no_grad():
        width = features.eval()(torch.zeros(1, *input_shape)).shape[1]
    features.train()
    return int(width)


NETWORKS: dict[str, Callable[..., nn.Module]] = {
    network.__name__: network for network in (small_cnn, lenet, cifar10_quick, cifar10_full, nin)
}
