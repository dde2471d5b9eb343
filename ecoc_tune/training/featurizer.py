"""From raw inputs to the rows that learners take."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ecoc_tune.data.columns import Vector
from ecoc_tune.data.columns.column import Slot
from ecoc_tune.data.fitting import fit_array
from ecoc_tune.data.formats import InputFormat, TableFormat, VectorFormat
from ecoc_tune.data.tokens import Encoder
from ecoc_tune.spec.recipe import Recipe
from ecoc_tune.training.tasks import Weights

if TYPE_CHECKING:
    from torch import nn

# Beside bags of length one. Standardised, an embedding would be so long that it drowned them.
_EMBEDDING_LENGTH = 2.0


def trunk_of(recipes: Sequence[Recipe]) -> Recipe | None:
    """A frozen trunk is shared by all the recipes of a run."""
    return recipes[0] if recipes[0].freeze else None


@dataclasses.dataclass(frozen=True)
class Featurizer:
    """Inputs are encoded in `input_format`, and then pass through any frozen trunk or sentence encoder."""

    input_format: InputFormat
    trunk: Recipe | None
    weights: Weights  # of either
    feature_format: VectorFormat | None = None  # known once their features are computed

    @property
    def encoder(self) -> Encoder | None:
        return self.input_format.encoder if isinstance(self.input_format, TableFormat) else None

    @property
    def has_network(self) -> bool:
        return bool(self.trunk or self.encoder)

    @property
    def output_format(self) -> InputFormat:
        if not (isinstance(table := self.input_format, TableFormat) and table.encoder):
            return self.feature_format or table
        means = self.feature_format.mean if self.feature_format else [0.0] * table.encoder.outputs
        places = [Slot(mean, 1 / _EMBEDDING_LENGTH) for mean in means]
        return TableFormat(columns=[*table.columns, Vector(name="", places=places)])

    def fitted_to(self, features: np.ndarray, train: np.ndarray) -> "Featurizer":
        fitted = fit_array(features[:, -self.encoder.outputs :] if self.encoder else features, train)
        assert isinstance(fitted, VectorFormat)
        return dataclasses.replace(self, feature_format=fitted.model_copy(update={"robust": None}))

    def with_stand_in_features(self, x: np.ndarray) -> "Featurizer":
        """With an output format of the right size, from one encoded row."""
        if not self.has_network:
            return self
        import torch

        with torch.no_grad():
            features = self.module().eval()(torch.tensor(x[:1])).numpy()
        return self.fitted_to(features, np.arange(1))

    @property
    def stored_bytes(self) -> int:
        """In an export, where each feature's mean and scale are text."""
        return sum(tensor.nbytes + len(name) + 90 for name, tensor in self.weights.items()) + 44 * len(
            self.feature_format.mean if self.feature_format else []
        )

    def with_encoder_weights(self, name: str | None) -> "Featurizer":
        if name is None:
            return self
        from ecoc_tune.training.sentences import read_encoder_weights

        return dataclasses.replace(self, weights=read_encoder_weights(name))

    def module(self) -> "nn.Sequential":
        from torch import nn

        from ecoc_tune.training.building import build_trunk
        from ecoc_tune.training.sentences import SentenceTrunk

        if isinstance(self.input_format, TableFormat) and self.encoder:
            return nn.Sequential(SentenceTrunk(self.input_format, self.weights))
        return build_trunk(self.trunk, self.input_format, self.weights) if self.trunk else nn.Sequential()

    def tensors(self) -> Weights:
        """What a run stores of a fitted trunk."""
        assert self.feature_format
        return self.weights | {f"/{key}": np.array(getattr(self.feature_format, key)) for key in ("mean", "scale")}

    def with_tensors(self, stored: Weights) -> "Featurizer":
        fitted = VectorFormat(mean=stored.pop("/mean").tolist(), scale=stored.pop("/scale").tolist())
        return dataclasses.replace(self, weights=stored, feature_format=fitted)
