"""The first layer of a network: from a block to what the network sees. Here, for images."""

from typing import Any

import torch
from torch import Tensor, nn


class Scaler(nn.Module):
    output_shape: tuple[int, ...]
    numbers = 0  # how many of the first features are numbers
    terms = 0  # the size of the vocabulary, for a network that looks terms up
    bag_width = 0  # how many term indices then follow the features
    mean: Tensor
    scale: Tensor

    def _add_constants(self, **constants: object) -> None:
        """Constants follow the module to its device, and stay out of its weights."""
        for name, values in constants.items():
            self.register_buffer(name, torch.tensor(values), persistent=False)


class Reshaping(Scaler):
    """From flat features to the shape that a network's next layer takes."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.output_shape = shape

    def forward(self, x: Tensor) -> Tensor:
        return x.unflatten(1, self.output_shape)


class ImageScaler(Scaler):
    """[B, H, W, C] to standardised [B, C, H, W], which the permutation leaves channels-last in memory."""

    def __init__(
        self, mean: list[float], scale: list[float], shape: tuple[int, int, int], side: int | None, inputs: Any = None
    ) -> None:
        """Images are resized to a square of any `side`, in the way of a pretrained network's `inputs`."""
        super().__init__()
        self._add_constants(mean=mean, scale=scale)
        height, width, _ = shape
        self.output_shape = (len(mean), side or height, side or width)
        self._interpolation = inputs.interpolation if inputs else "bilinear"

        self._flips_channels = bool(inputs and inputs.flips_channels)
        self._size_before_crop = self.output_shape[1:]
        if side and inputs:
            shorter = max(side, int(side / inputs.crop + 1e-6))
            aspect_ratio = 1 if inputs.stretches else max(height, width) / min(height, width)
            longer = int(shorter * aspect_ratio)
            self._size_before_crop = (shorter, longer) if width > height else (longer, shorter)

    def forward(self, x: Tensor) -> Tensor:
        scaled = (x.float() - self.mean) / self.scale
        images = (scaled.flip(3) if self._flips_channels else scaled).permute(0, 3, 1, 2)
        size = self._size_before_crop
        if images.shape[2:] != size:
            is_shrinking = images.shape[2] > size[0] or images.shape[3] > size[1]
            # Only with antialiasing is torch's cubic kernel the one that Pillow has.
            antialias = is_shrinking or self._interpolation == "bicubic"
            images = nn.functional.interpolate(images, size, mode=self._interpolation, antialias=antialias)
        _, height, width = self.output_shape
        if size == (height, width):
            return images
        top = round((size[0] - height) / 2)
        left = round((size[1] - width) / 2)
        return images[:, :, top : top + height, left : left + width]
