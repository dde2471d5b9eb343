"""Our own convolutional networks: `small_cnn`, and those of the paper."""

from typing import TYPE_CHECKING, Any, Self

from ecoc_tune.learners.entry import Entry
from ecoc_tune.learners.families.image_presets import ways_to_learn_images
from ecoc_tune.learners.network_recipe import NetworkRecipe, blocks_of_rows, checked_options, image_side, pixels_for
from ecoc_tune.learners.recipe import Assets, Problem
from ecoc_tune.learners.user_code import Functions
from ecoc_tune.space.training import RecipeKeys

if TYPE_CHECKING:
    from torch import nn

    from ecoc_tune.encoders.pixels import Scaler

_CAFFE = {"optimizer": "sgd", "batch_size": 100, "lr": 1e-3, "weight_decay": 0.004}
CONVOLUTIONAL_NETWORKS: dict[str, dict[str, Any]] = {
    "small_cnn": {
        "options": {"width": 32},
        "lr": 1e-2,
        "weight_decay": 0.05,
        "augment": ["shift"],
        "class_head": 1.0,
        "label_smoothing": 0.1,
    },
    "lenet": {**_CAFFE, "batch_size": 64, "lr": 1e-2, "weight_decay": 5e-4, "steps": 10_000, "schedule": "inverse"},
    "cifar10_quick": {**_CAFFE, "steps": 5_000, "schedule": "one_drop"},
    "cifar10_full": {**_CAFFE, "steps": 70_000, "schedule": "two_drops"},
    "nin": {
        **_CAFFE,
        "batch_size": 128,
        "lr": 0.03,
        "weight_decay": 1e-4,
        "epochs": 120,
        "schedule": "one_cycle",
        "augment": ["shift", "flip"],
    },
}
_SMALLEST_SIDE_OF_THE_PAPERS = 16


class ConvolutionalRecipe(NetworkRecipe):
    @classmethod
    def claims(cls, network: str, freeze: float) -> bool:
        return network in CONVOLUTIONAL_NETWORKS

    @classmethod
    def presets(cls, keys: RecipeKeys, problem: Problem) -> dict[str, Entry]:
        """Keys with no network are this family's. With an encoder at hand, other ways compete with it."""
        is_open = keys.network is None and bool(blocks_of_rows(problem.layouts))
        return ways_to_learn_images(keys, problem) if is_open else {}

    @classmethod
    def complete(cls, keys: RecipeKeys, problem: Problem, assets: Assets) -> Self:
        pixels_for(keys.network, problem)
        defaults = CONVOLUTIONAL_NETWORKS[str(keys.network)]
        options = checked_options(keys.network, defaults.get("options", {}), keys.options or {})
        side = image_side(keys, problem, 1 if keys.network == "small_cnn" else _SMALLEST_SIDE_OF_THE_PAPERS)
        return cls._completed(keys, defaults, problem, assets, options=options, image_side=side)

    @property
    def is_small(self) -> bool:
        return self.network != "nin"

    def untrained(self, scaler: "Scaler", n_outputs: int, functions: Functions) -> "nn.Module":
        from ecoc_tune.learners.convolutional_layers import NETWORKS

        return NETWORKS[self.network](scaler.output_shape, n_outputs, **self.options)
