"""From raw inputs to the rows that learners take."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ecoc_tune.data.fitting import fit_array
from ecoc_tune.data.formats import InputFormat, VectorFormat
from ecoc_tune.spec.recipe import Recipe
from ecoc_tune.training.orders import Weights

if TYPE_CHECKING:
    from torch import nn


def trunk_of(recipes: Sequence[Recipe]) -> Recipe | None:
    """A frozen trunk is shared by all the recipes of a run."""
    return recipes[0] if recipes[0].freeze else None


@dataclasses.dataclass(frozen=True)
class Featurizer:
    """Inputs are encoded in `input_format`, and then pass through the frozen trunk if there is one."""

    input_format: InputFormat
    trunk: Recipe | None
    weights: Weights  # the trunk's
    feature_format: VectorFormat | None = None  # known once the trunk's features are computed

    @property
    def output_format(self) -> InputFormat:
        return self.feature_format or self.input_format

    def fitted_to(self, features: np.ndarray, train: np.ndarray) -> "Featurizer":
        fitted = fit_array(features, train)
        assert isinstance(fitted, VectorFormat)
        return dataclasses.replace(self, feature_format=fitted.model_copy(update={"robust": None}))

    def module(self) -> "nn.Sequential":
        from torch import nn

        from ecoc_tune.training.building import build_trunk

        return build_trunk(self.trunk, self.input_format, self.weights) if self.trunk else nn.Sequential()

    def tensors(self) -> Weights:
        """What a run stores of a fitted trunk."""
        assert self.feature_format
        return self.weights | {f"/{key}": np.array(getattr(self.feature_format, key)) for key in ("mean", "scale")}

    def with_tensors(self, stored: Weights) -> "Featurizer":
        fitted = VectorFormat(mean=stored.pop("/mean").tolist(), scale=stored.pop("/scale").tolist())
        return dataclasses.replace(self, weights=stored, feature_format=fitted)
