"""A pretrained image network as an encoder. Its features are those that it gives its classifier."""

import math
from typing import TYPE_CHECKING

import numpy as np

from ecoc_tune.encoders.encoder import Encoder, LoadedEncoder
from ecoc_tune.encoders.hub import Weights
from ecoc_tune.encoders.image_networks import (
    ImageNetwork,
    load_matching,
    matching_names,
    read_weights,
    require_fitting_weights,
)
from ecoc_tune.errors import InputError, first_line
from ecoc_tune.inputs.blocks import PIXELS, Layouts, PixelLayout, Slot
from ecoc_tune.inputs.input_format import InputFormat

if TYPE_CHECKING:
    from torch import nn


PHOTO_FEATURES = "photo features"
_TRUNK_FEATURES = "image features"
_STEM_FEATURES = "stem"
LENGTH_BESIDE_NUMBERS = 8.0
_THUMBNAIL_SIDE = 16


def image_features(weights_digest: str | None) -> str:
    """Returns the name of the block that the encoder with these weights adds."""
    return f"{_TRUNK_FEATURES} {weights_digest}"


def is_of_one_recipe(block: str) -> bool:
    """Returns whether `training.freeze` adds the block, and not `data.encoder`."""
    return block.startswith((_TRUNK_FEATURES, _STEM_FEATURES))


def has_photo_features(layouts: Layouts) -> bool:
    """Returns whether a pretrained encoder of `data.encoder` adds a block."""
    return any(name.startswith(f"{PHOTO_FEATURES} ") for name in layouts)


class ImageEncoder(Encoder, ImageNetwork):
    reads = PIXELS
    seconds_for_a_row = 0.03

    kind: str = "image"

    @property
    def name(self) -> str:
        return image_features(self.weights_digest)

    @property
    def is_for_every_learner(self) -> bool:
        return False

    def slots(self) -> list[Slot]:
        return [Slot(mean, scale) for mean, scale in zip(self.mean, self.scale, strict=True)]

    def load(self, input_format: InputFormat) -> LoadedEncoder:
        import torch

        assert input_format.images
        try:
            weights = self.resampled(read_weights(self.network, self.weights))
            trunk = self._without_classifier()
            loaded = matching_names(trunk, weights)
            require_fitting_weights(trunk, self.network, loaded, most_misfits=0)
            with torch.no_grad():
                features = self._around(trunk, input_format.images).eval()(torch.zeros(2, *input_format.images.shape))
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"The network {self.network!r} fails on these data ({first_line(error)}).") from error
        return self._loaded({name: weights[name] for name in sorted(loaded)}, features.shape[1])

    def module(self, input_format: InputFormat, weights: Weights) -> "nn.Sequential":
        assert input_format.images
        trunk = self._without_classifier()
        load_matching(trunk, weights)
        return self._around(trunk, input_format.images)

    def settings(self, input_format: InputFormat) -> object:
        images = input_format.images
        assert images
        described = self.model_dump(
            mode="json", include={"kind", "image_side", "inputs", "timm_config", "transformers_config"}
        )
        architecture = None if self.timm_config or self.transformers_config else self.network
        return [described, architecture, self.pixel_statistics(images), images.shape, images.fitting.model_dump()]

    def _around(self, trunk: "nn.Module", pixels: PixelLayout) -> "nn.Sequential":
        import torch

        return torch.nn.Sequential(self.scaler(pixels), trunk, torch.nn.Flatten()).to(memory_format=torch.channels_last)

    def _without_classifier(self) -> "nn.Module":
        import torch

        with torch.random.fork_rng(devices=[]):
            if self.timm_config or self.transformers_config:
                return self.build(0, {})
            network = self.build(1, {})
        layers = [name for name, layer in network.named_modules() if isinstance(layer, torch.nn.Linear)]
        if not layers:
            raise InputError(f"training.freeze: {self.network} does not end in a linear layer.")
        network.set_submodule(layers[-1], torch.nn.Identity())
        return network


class PhotoEncoder(ImageEncoder):
    """One of `data.encoder`. It also gives the features of middle stages, and every learner may read them."""

    kind: str = "photo"
    length: float | None = None  # of a row's features, so that they do not drown a table's other columns

    @property
    def name(self) -> str:
        return f"{PHOTO_FEATURES} {self.weights_digest}"

    @property
    def is_for_every_learner(self) -> bool:
        return True

    @property
    def tolerates_bfloat16(self) -> bool:
        return True

    def slots(self) -> list[Slot]:
        return _of_length(super().slots(), self.length)

    def _around(self, trunk: "nn.Module", pixels: PixelLayout) -> "nn.Sequential":
        from ecoc_tune.encoders.pooled import PooledStages

        return super()._around(PooledStages(trunk), pixels)


class SharedStem(ImageEncoder):
    """The first part of a network. Its features are what the rest of that network takes."""

    kind: str = "stem"
    share: float

    @property
    def name(self) -> str:
        return f"{_STEM_FEATURES} {self.share} {self.image_side} {self.weights_digest}"

    def settings(self, input_format: InputFormat) -> object:
        return [super().settings(input_format), self.share]

    def _without_classifier(self) -> "nn.Module":
        import torch

        from ecoc_tune.encoders.cutting import cut_in_two

        with torch.random.fork_rng(devices=[]):
            return cut_in_two(self, 2, self.share).stem


class Thumbnails(Encoder):
    """Where a table's photos have no pretrained encoder, a few of their pixels stand beside the other columns."""

    reads = PIXELS

    kind: str = "thumbnails"
    network: str = ""
    length: float | None = LENGTH_BESIDE_NUMBERS

    @property
    def name(self) -> str:
        return PHOTO_FEATURES

    def slots(self) -> list[Slot]:
        return _of_length([Slot(mean, scale) for mean, scale in zip(self.mean, self.scale, strict=True)], self.length)

    def load(self, input_format: InputFormat) -> LoadedEncoder:
        assert input_format.images
        return self._loaded({"side": np.array([_THUMBNAIL_SIDE])}, _THUMBNAIL_SIDE**2 * input_format.images.shape[2])

    def module(self, input_format: InputFormat, weights: Weights) -> "nn.Sequential":
        from torch import nn

        from ecoc_tune.encoders.pixels import ImageScaler

        images = input_format.images
        assert images
        return nn.Sequential(
            ImageScaler(images.mean, images.scale, images.shape, int(weights["side"][0])), nn.Flatten()
        )

    def settings(self, input_format: InputFormat) -> object:
        return input_format.images and input_format.images.model_dump(mode="json")


def _of_length(slots: list[Slot], length: float | None) -> list[Slot]:
    factor = math.sqrt(len(slots)) / length if length else 1
    return [Slot(slot.mean, slot.scale * factor) for slot in slots]
