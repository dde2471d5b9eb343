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
    terms = 0  # the size of the vocabulary, for a network that looks terms up
    bag_width = 0  # how many term indices then follow the features
    mean: Tensor
    scale: Tensor

    def _add_constants(self, **constants: object) -> None:
        """Constants follow the module to its device, and stay out of its weights."""
        for name, values in constants.items():
            self.register_buffer(name, torch.tensor(values), persistent=False)


class RowScaler(Scaler):
    """Standardised numbers with the centre in their gaps, then flags for those gaps, then one-hot categories.

    Bags and large categories are terms of one vocabulary. They follow as indices and then as weights, for a network
    that looks them up; for any other, as one weight for each term.
    """

    # Positions in an encoded row.
    number_positions: Tensor
    gap_positions: Tensor
    one_hot_positions: Tensor
    term_positions: Tensor

    one_hot_levels: Tensor  # the level that each one-hot feature stands for
    vocabulary_offsets: Tensor  # for each term position, where its bag's terms start in the joint vocabulary
    rarity: Tensor  # the inverse document frequency of each term

    def __init__(self, slots: list[Slot], *, robust: bool, looks_up: bool = False) -> None:
        super().__init__()
        self._robust = robust
        self._looks_up = looks_up
        starts = itertools.accumulate((slot.width for slot in slots), initial=0)
        slot_at = dict(zip(starts, slots, strict=False))
        numbers = {position: slot for position, slot in slot_at.items() if not slot.levels}
        categories = {position: slot for position, slot in slot_at.items() if slot.levels and not slot.is_sparse}
        bags = {position: slot for position, slot in slot_at.items() if slot.is_sparse}

        scaling = [slot.robust if robust and slot.robust else (slot.mean, slot.scale) for slot in numbers.values()]
        self._add_constants(
            number_positions=list(numbers),
            mean=[centre for centre, _ in scaling],
            scale=[spread for _, spread in scaling],
            gap_positions=[position for position, slot in slot_at.items() if slot.has_gaps],
            one_hot_positions=[position for position, slot in categories.items() for _ in range(slot.levels)],
            one_hot_levels=[float(level) for slot in categories.values() for level in range(slot.levels)],
        )

        self._bag_widths = [slot.width for slot in bags.values()]
        *offsets, vocabulary_size = itertools.accumulate((slot.levels for slot in bags.values()), initial=0)
        rarities = [slot.rarity or np.ones(slot.levels) for slot in bags.values()]
        self._add_constants(
            term_positions=[start + step for start, slot in bags.items() for step in range(slot.width)],
            vocabulary_offsets=np.repeat(np.array(offsets, np.int32), self._bag_widths),
            rarity=np.concatenate([[], *rarities], dtype=np.float32),
        )

        self.numbers = len(numbers)
        self._is_all_numbers = len(numbers) == len(slots)
        dense_features = max(len(numbers) + len(self.gap_positions) + len(self.one_hot_positions), 1)
        if looks_up:
            self.terms = vocabulary_size
            self.bag_width = sum(self._bag_widths)
            self.output_shape = (dense_features,)
        else:
            self.output_shape = (dense_features + vocabulary_size,)

    def forward(self, x: Tensor) -> Tensor:
        if not self._bag_widths:
            return self.dense(x)
        indices, weights = self.bags(x)
        if self._looks_up:
            return torch.cat([self.dense(x), indices.float(), weights], dim=1)
        weight_of_each_term = x.new_zeros(x.shape[0], len(self.rarity)).scatter_add(1, indices.long(), weights)
        return torch.cat([self.dense(x), weight_of_each_term], dim=1)

    def dense(self, x: Tensor) -> Tensor:
        """Returns all the features but the terms. Where there are none, it returns one column of zeros."""
        blocks = []
        if self.numbers:
            numbers = x if self._is_all_numbers else x[:, self.number_positions]
            numbers = ((numbers - self.mean) / self.scale).clamp(-_MOST_DEVIATIONS, _MOST_DEVIATIONS).nan_to_num(0.0)
            if self._robust:
                numbers = numbers * (1 + (numbers / _SOFT_LIMIT).square()).rsqrt()
            blocks.append(numbers)
        if len(self.gap_positions):
            blocks.append(x[:, self.gap_positions].isnan().float())
        if len(self.one_hot_positions):
            blocks.append((x[:, self.one_hot_positions] == self.one_hot_levels).float())
        if not blocks:
            return torch.zeros_like(x[:, :1])
        return torch.cat(blocks, dim=1) if len(blocks) > 1 else blocks[0]

    def bags(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Returns term indices and weights, each [B, W]. Padding weighs nothing, and each bag has a norm of one."""
        terms = x.index_select(1, self.term_positions).int()  # 32-bit indices are faster than 64-bit ones
        indices = terms.clamp(min=0) + self.vocabulary_offsets
        weights = self.rarity.index_select(0, indices.flatten()).view_as(terms) * (terms >= 0)
        normalised = [nn.functional.normalize(bag, dim=1) for bag in weights.split(self._bag_widths, dim=1)]
        return indices, torch.cat(normalised, dim=1)


class ImageScaler(Scaler):
    """[B, H, W, C] to standardised [B, C, H, W], which the permutation leaves channels-last in memory."""

    def __init__(self, images: ImageFormat, recipe: Recipe) -> None:
        super().__init__()
        mean, scale = _pixel_statistics(images, recipe)
        self._add_constants(mean=mean, scale=scale)
        height, width, _ = images.shape
        side = recipe.image_side
        self.output_shape = (len(mean), side or height, side or width)
        self._interpolation = recipe.inputs.interpolation if recipe.inputs else "bilinear"
        self._size_before_crop = self.output_shape[1:]
        if side and recipe.inputs:
            shorter = max(side, int(side / recipe.inputs.crop + 1e-6))
            aspect_ratio = 1 if recipe.inputs.stretches else max(height, width) / min(height, width)
            longer = int(shorter * aspect_ratio)
            self._size_before_crop = (shorter, longer) if width > height else (longer, shorter)

    def forward(self, x: Tensor) -> Tensor:
        images = ((x.float() - self.mean) / self.scale).permute(0, 3, 1, 2)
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


def _pixel_statistics(images: ImageFormat, recipe: Recipe) -> tuple[list[float], list[float]]:
    """Returns the mean and scale of each channel. A pretrained network gets those that it was trained with."""
    mean = images.mean
    scale = images.scale
    needs_colour = recipe.network == "alexnet" or not (recipe.network in BUILT_IN or is_user_function(recipe.network))
    if needs_colour and recipe.is_pretrained and min(mean) >= 0:
        if recipe.inputs:
            published = recipe.inputs.model_dump()
        else:
            published = recipe.timm_config["pretrained_cfg"] if recipe.timm_config else _IMAGENET
        mean = [value * images.peak for value in published["mean"]]
        scale = [value * images.peak for value in published["std"]]
    if needs_colour and len(mean) == 1:
        return mean * 3, scale * 3
    return mean, scale


def make_scaler(input_format: InputFormat, recipe: Recipe) -> Scaler:
    if isinstance(input_format, ImageFormat):
        return ImageScaler(input_format, recipe)
    return RowScaler(input_format.slots(), robust=recipe.learner_network == "tabular", looks_up=recipe.is_mlp)
