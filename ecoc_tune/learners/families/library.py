"""The image networks of timm, transformers and torchvision, fine-tuned or trained from scratch."""

from typing import TYPE_CHECKING, Any, Self

from ecoc_tune.encoders.hub import Weights
from ecoc_tune.encoders.image_networks import ImageNetwork, is_on_the_hub, require_known_to_torchvision
from ecoc_tune.inputs.blocks import Layouts
from ecoc_tune.inputs.columns.image import ImageNeeds
from ecoc_tune.inputs.images import Fitting
from ecoc_tune.learners.families.convolutional import CONVOLUTIONAL_NETWORKS
from ecoc_tune.learners.families.linear import LINEAR
from ecoc_tune.learners.families.mlp import MLPS
from ecoc_tune.learners.families.neighbours import NEIGHBOURS
from ecoc_tune.learners.families.trees import BOOSTED_TREES
from ecoc_tune.learners.network_recipe import NetworkRecipe, image_side, pixels_for
from ecoc_tune.learners.recipe import Assets, Problem
from ecoc_tune.learners.user_code import Functions
from ecoc_tune.notes import note
from ecoc_tune.space.training import RecipeKeys

if TYPE_CHECKING:
    from torch import nn

    from ecoc_tune.encoders.pixels import Scaler


FROM_SCRATCH: dict[str, Any] = {"lr": 3e-3, "label_smoothing": 0.1}
FINE_TUNED: dict[str, Any] = {"lr": 3e-4, "epochs": 10, "batch_size": 32, "augment": ["shift"], "label_smoothing": 0.1}
_SMALLEST_SIDE = 32

# The paper's recipe for fine-tuning.
_ALEXNET: dict[str, Any] = {
    "optimizer": "sgd",
    "lr": 1e-3,
    "batch_size": 50,
    "weight_decay": 5e-4,
    "epochs": 30,
    "schedule": "one_drop",
    "augment": ["shift", "flip"],
}
_ALEXNET_SIDE = 224
_SMALLEST_ALEXNET_SIDE = 63


class LibraryRecipe(ImageNetwork, NetworkRecipe):
    @classmethod
    def claims(cls, network: str, freeze: float) -> bool:
        return True

    @classmethod
    def image_needs(cls, keys: RecipeKeys, image_size: int | None, assets: Assets) -> ImageNeeds:
        inputs = assets.published(keys.network, keys.weights).inputs
        if inputs is None:
            return ImageNeeds(image_size or (_ALEXNET_SIDE if keys.network == "alexnet" else None))
        side = int((image_size or inputs.side) / min(inputs.crop, 1) + 1e-6)
        fitting = Fitting(crops=not inputs.stretches, interpolation=inputs.interpolation)
        return ImageNeeds(side, fitting, (inputs.mean, inputs.std))

    @classmethod
    def complete(cls, keys: RecipeKeys, problem: Problem, assets: Assets) -> Self:
        if not is_on_the_hub(keys.network):
            require_known_to_torchvision(
                str(keys.network), [*MLPS, BOOSTED_TREES, LINEAR, NEIGHBOURS, *CONVOLUTIONAL_NETWORKS]
            )
        defaults = FINE_TUNED if keys.weights or is_on_the_hub(keys.network) else FROM_SCRATCH
        if keys.network == "alexnet":
            defaults = _ALEXNET
        return cls._completed(keys, defaults, problem, assets, **image_fields(keys, problem, assets))

    def checked(self, layouts: Layouts, assets: Assets) -> Self:
        if self.network == "alexnet" and not self.weights:
            note("alexnet trains from scratch. Its recipe is for fine-tuning: give training.weights.")
        self._tried(self.layout(layouts), assets)
        return self

    def untrained(self, scaler: "Scaler", n_outputs: int, functions: Functions) -> "nn.Module":
        return self.build(n_outputs, self.options)

    def _pretrained_weights(self) -> Weights:
        return self.resampled(super()._pretrained_weights())


def image_fields(keys: RecipeKeys, problem: Problem, assets: Assets) -> dict[str, Any]:
    """Returns the fields that say how a library's network sees the images."""
    pixels_for(keys.network, problem)
    network = assets.published(keys.network, keys.weights)
    smallest, usual = (_SMALLEST_ALEXNET_SIDE, _ALEXNET_SIDE) if keys.network == "alexnet" else (_SMALLEST_SIDE, None)
    side = image_side(keys, problem, smallest, network.inputs.side if network.inputs else usual)
    return {
        "image_side": side,
        "inputs": network.inputs,
        "timm_config": network.timm_config,
        "transformers_config": network.transformers_config,
    }
