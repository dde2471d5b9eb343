"""Augmentation of a whole batch on its device, as one resampling."""

import math
from collections.abc import Collection

import torch
from torch import Tensor, nn

from ecoc_tune.space.training import Augmentation

MOST_SHIFT = 0.1  # of the side
MOST_ROTATION = math.radians(12)
MOST_SCALING = 0.12
SMALLEST_CROP = 0.7  # of the side
MOST_COLOUR_CHANGE = 0.3  # of the contrast, and in deviations of the brightness


def augment(images: Tensor, kinds: Collection[Augmentation]) -> Tensor:
    """Returns [B, C, H, W] with each image transformed at random. Edges repeat, so any background colour continues."""
    batch, _, height, width = images.shape
    draws = torch.rand(5, batch, device=images.device) * 2 - 1
    angle = draws[0] * (MOST_ROTATION if "rotate" in kinds else 0)
    zoom = 1 + draws[1] * (MOST_SCALING if "scale" in kinds else 0)
    mirror = torch.where(draws[2] < 0, -1.0, 1.0) if "flip" in kinds else 1.0

    def shift(draw: Tensor, side: int) -> Tensor:
        reach = max(1, int(MOST_SHIFT * side)) + 0.499 if "shift" in kinds else 0
        return (draw * reach).round() * 2 / side  # whole pixels, which blur nothing

    cos = zoom * angle.cos()
    sin = zoom * angle.sin()
    across = [cos * mirror, -sin * height / width, shift(draws[3], width)]
    down = [sin * mirror * width / height, cos, shift(draws[4], height)]
    transforms = torch.stack(across + down, dim=1).view(batch, 2, 3)
    if "crop" in kinds:
        sides = 1 - (1 - SMALLEST_CROP) * torch.rand(batch, 2, 1, device=images.device)
        offsets = (1 - sides) * (torch.rand_like(sides) * 2 - 1)
        transforms = torch.cat([transforms[..., :2] * sides, transforms[..., 2:] + offsets], dim=2)
    if "colour" in kinds:  # hues stay, since they often tell the class
        contrast, brightness = (torch.rand(2, batch, 1, 1, 1, device=images.device) * 2 - 1) * MOST_COLOUR_CHANGE
        mean = images.mean(dim=(1, 2, 3), keepdim=True)
        images = (images - mean) * (1 + contrast) + mean + brightness
    grid = nn.functional.affine_grid(transforms, list(images.shape), align_corners=False)
    moved = nn.functional.grid_sample(images, grid, padding_mode="border", align_corners=False)
    return moved.contiguous(memory_format=torch.channels_last)
