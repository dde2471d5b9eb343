"""The first layer of every learner: from encoded rows to what its network sees."""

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
    mean: Tensor
    scale: Tensor

    def _keep(self, **constants: object) -> None:
        """Constants follow the module to its device, and stay out of its weights."""
        for name, values in constants.items():
            self.register_buffer(name, torch.tensor(values), persistent=False)


class RowScaler(Scaler):
    """Standardised numbers with the centre in their gaps, then flags for those gaps, then one-hot categories."""

    numeric: Tensor
    gappy: Tensor
    categorical: Tensor
    levels: Tensor

    def __init__(self, slots: list[Slot], *, robust: bool) -> None:
        super().__init__()
        scaling = [slot.robust if robust and slot.robust else (slot.mean, slot.scale) for slot in slots]
        self._keep(mean=[centre for centre, _ in scaling], scale=[spread for _, spread in scaling])
        self._robust = robust
        one_hot = [(place, level) for place, slot in enumerate(slots) for level in range(slot.levels)]
        numeric = [place for place, slot in enumerate(slots) if not slot.levels]
        gappy = [place for place, slot in enumerate(slots) if slot.has_gaps]
        self._keep(numeric=numeric, gappy=gappy, categorical=[place for place, _ in one_hot])
        self._keep(levels=[float(level) for _, level in one_hot])
        self.numbers = len(numeric)
        self.output_shape = (len(numeric) + len(gappy) + len(one_hot),)

    def forward(self, x: Tensor) -> Tensor:
        numbers = ((x - self.mean) / self.scale).clamp(-_MOST_DEVIATIONS, _MOST_DEVIATIONS).nan_to_num(0.0)
        if self._robust:
            numbers = numbers * (1 + (numbers / _SOFT_LIMIT).square()).rsqrt()
        if not len(self.gappy) and not len(self.categorical):
            return numbers
        blocks = [numbers[:, self.numeric]] if len(self.numeric) else []
        blocks += [x[:, self.gappy].isnan().float()] if len(self.gappy) else []
        blocks += [(x[:, self.categorical] == self.levels).float()] if len(self.categorical) else []
        return torch.cat(blocks, dim=1)


class ImageScaler(Scaler):
    """[B, H, W, C] to standardised [B, C, H, W], which the permutation leaves channels-last in memory."""

    def __init__(self, images: ImageFormat, recipe: Recipe) -> None:
        super().__init__()
        name, mean, scale = recipe.network, images.mean, images.scale
        takes_colour = name == "alexnet" or not (name in BUILT_IN or is_user_function(name))
        if takes_colour and recipe.is_pretrained and min(mean) >= 0:
            known = recipe.timm_config["pretrained_cfg"] if recipe.timm_config else _IMAGENET
            mean, scale = ([value * images.peak for value in known[key]] for key in ("mean", "std"))
        if takes_colour and len(mean) == 1:
            mean, scale = mean * 3, scale * 3
        self._keep(mean=mean, scale=scale)
        side = recipe.image_side
        self.output_shape = (len(mean), *((side, side) if side else images.shape[:2]))

    def forward(self, x: Tensor) -> Tensor:
        images = ((x.float() - self.mean) / self.scale).permute(0, 3, 1, 2)
        size = self.output_shape[1:]
        if images.shape[2:] == size:
            return images
        shrinks = images.shape[2] > size[0] or images.shape[3] > size[1]
        return nn.functional.interpolate(images, size, mode="bilinear", antialias=shrinks)


def make_scaler(input_format: InputFormat, recipe: Recipe) -> Scaler:
    if isinstance(input_format, ImageFormat):
        return ImageScaler(input_format, recipe)
    return RowScaler(input_format.slots(), robust=recipe.learner_network == "tabular")
