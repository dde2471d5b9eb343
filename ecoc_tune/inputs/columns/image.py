"""A column of images: pixels in an array, or pictures to decode."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from PIL import Image

from ecoc_tune.errors import InputError
from ecoc_tune.inputs.blocks import PIXELS, PixelLayout, Slot, in_pieces, mean_and_scale
from ecoc_tune.inputs.columns.column import Column
from ecoc_tune.inputs.images import (
    Fitting,
    Picture,
    choose_shape,
    content_digests,
    decode_images,
    fitted_to_content,
)
from ecoc_tune.inputs.limits import has_room
from ecoc_tune.inputs.shards import ShardedImages
from ecoc_tune.inputs.table import Cells

ChannelStatistics = tuple[Sequence[float], Sequence[float]]  # the means and deviations, for pixels from 0 to 1
IMAGENET_STATISTICS: ChannelStatistics = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))

_SAMPLE_IMAGES = 256
_ROUNDING = 0.02  # of normalised pixels


@dataclass(frozen=True)
class ImageNeeds:
    """What the networks of a search ask of its images."""

    side: int | None = None  # to keep pictures at
    fitting: Fitting = field(default_factory=Fitting)
    statistics: ChannelStatistics | None = None  # that a pretrained network normalises by


@dataclass(frozen=True)
class DecodedImages:
    """A column of images before it is fitted. The split needs the pixels, since near copies must stay together."""

    name: str
    block: Any  # of all the parts
    fitting: Fitting
    statistics: ChannelStatistics | None  # by which an array may have been normalised already

    @staticmethod
    def of(parts: list[Cells], needs: ImageNeeds) -> "DecodedImages":
        first = parts[0]
        if not first.holds_pictures:
            of_first_part = Images._of_pixels(first.name, first.values, np.arange(len(first.values)), None, Fitting())
            block = of_first_part.encode_parts(parts)
            return DecodedImages(first.name, block, Fitting(), needs.statistics)
        fitting = fitted_to_content(list(first.values), needs.fitting)
        shape = choose_shape(list(first.values), needs.side, fitting)
        return DecodedImages(first.name, _block_of(_pictures_of(parts), shape, fitting), fitting, None)


class Images(Column, PixelLayout):
    shown_as = "image"
    block = PIXELS
    default_network = "small_cnn"
    plain_encoder = "thumbnails"

    kind: str = "image"
    peak: float  # the largest size of a pixel's value
    fitting: Fitting = Fitting()

    @classmethod
    def recognises(cls, cells: Cells) -> str | None:
        return "images" if cells.holds_pictures or (cells.is_array and cells.values.ndim == 4) else None

    @classmethod
    def fit(cls, cells: Cells, train: np.ndarray) -> Self:
        return cls.of_decoded(DecodedImages.of([cells], ImageNeeds()), train)

    @classmethod
    def of_decoded(cls, decoded: DecodedImages, train: np.ndarray) -> Self:
        pixels = decoded.block
        if isinstance(pixels, ShardedImages):
            pixels = pixels[np.sort(train[:: 1 + len(train) // _SAMPLE_IMAGES])]
            train = np.arange(len(pixels))
        return cls._of_pixels(decoded.name, pixels, train, decoded.statistics, decoded.fitting)

    @classmethod
    def _of_pixels(
        cls, name: str, x: np.ndarray, train: np.ndarray, statistics: ChannelStatistics | None, fitting: Fitting
    ) -> Self:
        mean, scale = mean_and_scale(x, train)
        is_bytes = x.dtype.kind in "iu" and x.min() >= 0 and x.max() <= 255
        if is_bytes:
            lowest = np.zeros(x.shape[3])
            highest = np.full(x.shape[3], 255.0)
        else:
            lowest = np.min([x[rows].min(axis=(0, 1, 2)) for rows in in_pieces(x, train)], axis=0).astype(float)
            highest = np.max([x[rows].max(axis=(0, 1, 2)) for rows in in_pieces(x, train)], axis=0).astype(float)
        return cls(
            name=name,
            shape=x.shape[1:],
            dtype="uint8" if is_bytes else "float32",
            mean=mean,
            scale=scale,
            black_and_white=_black_and_white(lowest, highest, statistics),
            peak=max(highest.max(), -lowest.min()) or 1.0,
            fitting=fitting,
        )

    def encode(self, cells: Cells) -> np.ndarray:
        x = cells.values
        origin = cells.source.origin
        if cells.holds_pictures:
            self._require_pictures_can_be_read(origin)
            return decode_images(list(x), self.shape, self.fitting)
        if x.ndim == 4 and x.shape[3] == 1 and x.shape[2] in (1, 3, 4) and self.shape[1] > 4:
            raise InputError(
                f"{origin} looks like one image of shape {x.shape[:3]}. Give a list of images, as in [image]."
            )
        if x.size:
            self._require_same_range(x, origin)
        if x.shape[1:] in (self.shape, (math.prod(self.shape),)):
            return np.ascontiguousarray(x, self.dtype).reshape(len(x), *self.shape)
        if self.dtype == "uint8" and x.ndim == 4 and x.shape[3] <= 4:
            pixels = x[..., 0] if x.shape[3] == 1 else x
            return decode_images(
                [Image.fromarray(image.astype(np.uint8)) for image in pixels], self.shape, self.fitting
            )
        raise InputError(f"{origin} has examples of shape {x.shape[1:]}; the training rows have {self.shape}.")

    def encode_parts(self, parts: list[Cells]) -> Any:
        """Returns the block of all the parts. Files that would not fit in memory become shards."""
        if not parts[0].holds_pictures:
            blocks = [self.encode(cells) for cells in parts]
            return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)
        self._require_pictures_can_be_read(parts[0].source.origin)
        return _block_of(_pictures_of(parts), self.shape, self.fitting)

    def slots(self) -> list[Slot]:
        return []

    def raw_content(self, cells: Cells) -> Any:
        if cells.holds_pictures:
            return content_digests(list(cells.values))[0].data
        return np.ascontiguousarray(cells.values, self.dtype).data

    def _require_pictures_can_be_read(self, origin: str) -> None:
        if self.dtype != "uint8" or self.shape[2] not in (1, 3):
            raise InputError(f"{origin} holds image files, but the training rows are arrays of another kind.")

    def _require_same_range(self, x: np.ndarray, origin: str) -> None:
        """Pixels in 0..1 given to a model of 0..255, or the reverse, would be misread without a sign."""
        if self.dtype == "uint8":
            fits = x.dtype == np.uint8 or (x.min() >= 0 and x.max() <= 255 and not (x % 1).any())
        else:
            is_fractions = self.peak > 20 and x.max() <= 1 and x.min() >= 0 and (x % 1).any()
            fits = x.max() <= 20 * self.peak and not is_fractions
        if not fits:
            raise InputError(
                f"{origin} has pixels from {x.min():g} to {x.max():g}; the training rows are "
                f"{self.dtype} up to {self.peak:g}. Scale them alike."
            )


def _black_and_white(
    lowest: np.ndarray, highest: np.ndarray, statistics: ChannelStatistics | None
) -> tuple[list[float], list[float]] | None:
    """Pixels below zero have been normalised already. Their range shows whether that was in one of the usual ways."""
    channels = len(lowest)
    if lowest.min() >= 0:
        return [0.0] * channels, [float(highest.max()) or 1.0] * channels
    if abs(max(highest.max(), -lowest.min()) - 1) <= _ROUNDING:
        return [-1.0] * channels, [1.0] * channels
    for mean, deviation in filter(None, (statistics, IMAGENET_STATISTICS)):
        black = -np.array(mean) / deviation
        white = (1 - np.array(mean)) / deviation
        if len(mean) == channels and (lowest >= black - _ROUNDING).all() and (highest <= white + _ROUNDING).all():
            return black.tolist(), white.tolist()
    return None


def _pictures_of(parts: list[Cells]) -> list[Picture]:
    if not all(cells.holds_pictures for cells in parts):
        raise InputError("The training part is an image folder, so the other parts should be too.")
    return [picture for cells in parts for picture in cells.values]


def _block_of(pictures: list[Picture], shape: tuple[int, int, int], fitting: Fitting) -> np.ndarray | ShardedImages:
    files = [picture for picture in pictures if isinstance(picture, str)]
    if has_room(len(pictures) * math.prod(shape)) or len(files) < len(pictures):
        return decode_images(pictures, shape, fitting)
    return ShardedImages.of(files, shape, fitting)
