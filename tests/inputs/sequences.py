"""A whole kind of input, as an example of how little one needs: a column, a family for it and an encoder."""

import numpy as np
import torch
from torch import nn

from ecoc_tune.encoders.encoder import Encoder
from ecoc_tune.encoders.pixels import Reshaping
from ecoc_tune.inputs.blocks import Slot
from ecoc_tune.inputs.columns.column import Column
from ecoc_tune.learners.entry import Entry
from ecoc_tune.learners.network_recipe import NetworkRecipe
from ecoc_tune.space.training import RecipeKeys

STEPS = "steps"  # the block


class Sequences(Column):
    """Cells such as `0.1>0.4>0.2`."""

    shown_as = "sequence"
    block = STEPS
    default_network = "sequence_cnn"
    plain_encoder = "roughness"

    kind: str = "sequence"
    length: int

    @classmethod
    def recognises(cls, cells):
        return "numbers in a row" if cells.is_text and all(">" in text for text in cells.sample) else None

    @classmethod
    def fit(cls, cells, train):
        return cls(name=cells.name, length=max(text.count(">") + 1 for text in cells.texts[train]))

    def encode(self, cells):
        return np.array([np.resize(np.array(text.split(">"), np.float32), self.length) for text in cells.texts])

    def slots(self):
        return [Slot()] * self.length


class SequenceCnn(NetworkRecipe):
    @classmethod
    def claims(cls, network, freeze):
        return network == "sequence_cnn"

    @classmethod
    def presets(cls, keys, problem):
        return {name: Entry(keys=RecipeKeys(options={"width": width})) for name, width in (("narrow", 4), ("wide", 12))}

    @classmethod
    def complete(cls, keys, problem, assets):
        return cls._completed(keys, {"lr": 0.05, "epochs": 15}, problem, assets)

    def blocks(self, layouts):
        return [STEPS]

    def untrained(self, scaler, n_outputs, functions):
        width = self.options["width"]
        features = [nn.Unflatten(1, (1, -1)), nn.Conv1d(1, width, 3), nn.ReLU(), nn.AdaptiveAvgPool1d(1)]
        return nn.Sequential(*features, nn.Flatten(), nn.Linear(width, n_outputs))


class Roughness(Encoder):
    """Beside a table's other columns, a sequence also counts by how far it moves in a step."""

    reads = STEPS

    kind: str = "roughness"
    network: str = ""

    @property
    def name(self):
        return "roughness"

    def slots(self):
        return [Slot(mean, scale) for mean, scale in zip(self.mean, self.scale, strict=True)]

    def load(self, input_format):
        return self._loaded({"lag": np.array([1])}, 1)

    def module(self, input_format, weights):
        return nn.Sequential(Reshaping(input_format.shapes()[STEPS]), MeanStep())

    def settings(self, input_format):
        return input_format.shapes()[STEPS]


class MeanStep(nn.Module):
    def forward(self, x):
        return torch.abs(x[:, 1:] - x[:, :-1]).mean(dim=1, keepdim=True)
