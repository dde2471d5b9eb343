"""A pretrained image network as an encoder. Its features are those that it gives its classifier."""

from typing import TYPE_CHECKING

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
from ecoc_tune.inputs.blocks import PIXELS, Slot
from ecoc_tune.inputs.input_format import InputFormat

if TYPE_CHECKING:
    from torch import nn


def image_features(weights_digest: str | None) -> str:
    """Returns the name of the block that the encoder with these weights adds."""
    return f"image features {weights_digest}"


class ImageEncoder(Encoder, ImageNetwork):
    reads = PIXELS

    kind: str = "image"

    @property
    def name(self) -> str:
        return image_features(self.weights_digest)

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
                features = trunk.eval()(self.scaler(input_format.images)(torch.zeros(2, *input_format.images.shape)))
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"training.network: {self.network!r} fails on these data ({first_line(error)})."
            ) from error
        return self._loaded({name: weights[name] for name in sorted(loaded)}, features.shape[1])

    def module(self, input_format: InputFormat, weights: Weights) -> "nn.Sequential":
        import torch

        assert input_format.images
        trunk = self._without_classifier()
        load_matching(trunk, weights)
        return torch.nn.Sequential(self.scaler(input_format.images), trunk).to(memory_format=torch.channels_last)

    def settings(self, input_format: InputFormat) -> object:
        images = input_format.images
        assert images
        described = self.model_dump(mode="json", include={"image_side", "inputs", "timm_config"})
        architecture = None if self.timm_config else self.network
        return [described, architecture, self.pixel_statistics(images), images.shape, images.fitting.model_dump()]

    def _without_classifier(self) -> "nn.Module":
        import torch

        with torch.random.fork_rng(devices=[]):
            if self.timm_config:
                return self.build(0, {})
            network = self.build(1, {})
        layers = [name for name, layer in network.named_modules() if isinstance(layer, torch.nn.Linear)]
        if not layers:
            raise InputError(f"training.freeze: {self.network} does not end in a linear layer.")
        network.set_submodule(layers[-1], torch.nn.Identity())
        return network
