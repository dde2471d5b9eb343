"""The first layer of every learner: from encoded rows to what its network sees."""

import itertools

import numpy as np
import torch
from torch import Tensor, nn

from ecoc_tune.data.columns.column import Slot
from ecoc_tune.data.formats import ImageFormat, InputFormat
from ecoc_tune.spec.loading import is_user_function
from ecoc_tune.spec.recipe import Recipe
from ecoc_tune.training.defaults import BUILT_IN

# A wild value, or a column that barely varied in training, must not swamp the other features.
_MOST_DEVIATIONS = 20.0
_SOFT_LIMIT = 5.0
_IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}


class Scaler(nn.Module):
    output_shape: tuple[int, ...]
    numbers = 0  # how many of the first features are numbers
    terms = bag_width = 0  # of the vocabulary and the bags that follow the features, to be looked up
    mean: Tensor
    scale: Tensor

    def _keep(self, **constants: object) -> None:
        """Constants follow the module to its device, and stay out of its weights."""
        for name, values in constants.items():
            self.register_buffer(name, torch.tensor(values), persistent=False)


class RowScaler(Scaler):
    """Standardised numbers with the centre in their gaps, then flags for those gaps, then one-hot categories.

    Bags and large categories are terms of one vocabulary. They follow as indices and then as weights, for a network
    that looks them up; for any other, as one weight for each term.
    """

    numeric: Tensor
    gappy: Tensor
    categorical: Tensor
    levels: Tensor
    sparse: Tensor
    starts: Tensor
    rarity: Tensor

    def __init__(self, slots: list[Slot], *, robust: bool, looks_up: bool = False) -> None:
        super().__init__()
        self._robust, self._looks_up = robust, looks_up
        placed = list(zip(itertools.accumulate((slot.width for slot in slots), initial=0), slots, strict=False))
        numbers = {place: slot for place, slot in placed if not slot.levels}
        scaling = [slot.robust if robust and slot.robust else (slot.mean, slot.scale) for slot in numbers.values()]
        one_hot = [(place, level) for place, slot in placed if not slot.is_sparse for level in range(slot.levels)]
        gappy = [place for place, slot in placed if slot.has_gaps]
        self._keep(mean=[centre for centre, _ in scaling], scale=[spread for _, spread in scaling])
        self._keep(numeric=list(numbers), gappy=gappy, categorical=[place for place, _ in one_hot])
        self._keep(levels=[float(level) for _, level in one_hot])

        bags = {place: slot for place, slot in placed if slot.is_sparse}
        self._widths = [slot.width for slot in bags.values()]
        *starts, terms = itertools.accumulate((slot.levels for slot in bags.values()), initial=0)
        self._keep(sparse=[place + at for place, slot in bags.items() for at in range(slot.width)])
        self._keep(starts=np.repeat(starts, self._widths))
        self._keep(
            rarity=np.concatenate(
                [[], *(slot.rarity or np.ones(slot.levels) for slot in bags.values())], dtype=np.float32
            )
        )

        self.numbers, self._is_all_numbers = len(numbers), len(numbers) == len(slots)
        self.terms, self.bag_width = (terms, sum(self._widths)) if looks_up else (0, 0)
        self.output_shape = (max(len(numbers) + len(gappy) + len(one_hot), 1) + terms - self.terms,)

    def forward(self, x: Tensor) -> Tensor:
        if not self._widths:
            return self.dense(x)
        indices, weights = self.bags(x)
        if self._looks_up:
            return torch.cat([self.dense(x), indices.float(), weights], dim=1)
        return torch.cat(
            [self.dense(x), x.new_zeros(x.shape[0], len(self.rarity)).scatter_add(1, indices, weights)], dim=1
        )

    def dense(self, x: Tensor) -> Tensor:
        blocks = []
        if self.numbers:
            numbers = x if self._is_all_numbers else x[:, self.numeric]
            numbers = ((numbers - self.mean) / self.scale).clamp(-_MOST_DEVIATIONS, _MOST_DEVIATIONS).nan_to_num(0.0)
            blocks.append(numbers * (1 + (numbers / _SOFT_LIMIT).square()).rsqrt() if self._robust else numbers)
        blocks += [x[:, self.gappy].isnan().float()] if len(self.gappy) else []
        blocks += [(x[:, self.categorical] == self.levels).float()] if len(self.categorical) else []
        return torch.cat(blocks, dim=1) if len(blocks) > 1 else blocks[0] if blocks else torch.zeros_like(x[:, :1])

    def bags(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """[B, W] indices and weights. Padding weighs nothing, and each bag's weights have a length of one."""
        own = x.index_select(1, self.sparse).long()
        indices = own.clamp(min=0) + self.starts
        weights = (self.rarity.index_select(0, indices.flatten()).view_as(own) * (own >= 0)).split(self._widths, dim=1)
        return indices, torch.cat([nn.functional.normalize(bag, dim=1) for bag in weights], dim=1)


class ImageScaler(Scaler):
    """[B, H, W, C] to standardised [B, C, H, W], which the permutation leaves channels-last in memory."""

    def __init__(self, images: ImageFormat, recipe: Recipe) -> None:
        super().__init__()
        name, mean, scale = recipe.network, images.mean, images.scale
        takes_colour = name == "alexnet" or not (name in BUILT_IN or is_user_function(name))
        if takes_colour and recipe.is_pretrained and min(mean) >= 0:
            known = recipe.timm_config["pretrained_cfg"] if recipe.timm_config else _IMAGENET
            known = recipe.inputs.model_dump() if recipe.inputs else known
            mean, scale = ([value * images.peak for value in known[key]] for key in ("mean", "std"))
        if takes_colour and len(mean) == 1:
            mean, scale = mean * 3, scale * 3
        self._keep(mean=mean, scale=scale)
        side, inputs = recipe.image_side, recipe.inputs
        self.output_shape = (len(mean), *((side, side) if side else images.shape[:2]))
        self._size, self._mode = self.output_shape[1:], inputs.interpolation if inputs else "bilinear"
        if side and inputs:
            shorter, (height, width, _) = max(side, int(side / inputs.crop + 1e-6)), images.shape
            ratio = 1 if inputs.stretches else max(height, width) / min(height, width)
            self._size = (shorter, int(shorter * ratio)) if width > height else (int(shorter * ratio), shorter)

    def forward(self, x: Tensor) -> Tensor:
        images, size = ((x.float() - self.mean) / self.scale).permute(0, 3, 1, 2), self._size
        if images.shape[2:] != size:
            # Only with antialiasing is torch's cubic kernel the one that Pillow has.
            smooths = images.shape[2] > size[0] or images.shape[3] > size[1] or self._mode == "bicubic"
            images = nn.functional.interpolate(images, size, mode=self._mode, antialias=smooths)
        _, height, width = self.output_shape
        top, left = round((size[0] - height) / 2), round((size[1] - width) / 2)
        return images if size == (height, width) else images[:, :, top : top + height, left : left + width]


def make_scaler(input_format: InputFormat, recipe: Recipe) -> Scaler:
    if isinstance(input_format, ImageFormat):
        return ImageScaler(input_format, recipe)
    return RowScaler(input_format.slots(), robust=recipe.learner_network == "tabular", looks_up=recipe.stacks)
