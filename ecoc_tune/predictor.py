"""A trained ensemble: predicting with it, and its files. Needs neither Ray nor Optuna."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import AliasChoices, BaseModel, Field, ValidationError
from scipy.special import softmax

from ecoc_tune.data.cells import Decimal
from ecoc_tune.data.formats import InputFormat, Label, VectorFormat
from ecoc_tune.data.inputs import encoded_pieces
from ecoc_tune.ensemble.combiners import ABSTAIN, Decoder, Output
from ecoc_tune.errors import InputError, first_line
from ecoc_tune.spec.loading import is_user_function
from ecoc_tune.spec.recipe import Recipe
from ecoc_tune.spec.schema import Combiner
from ecoc_tune.storage.files import read_json, read_tensors, tensor_bytes, write_json, write_whole
from ecoc_tune.training.building import assemble
from ecoc_tune.training.devices import default_device, evaluate, rows_in_a_batch
from ecoc_tune.training.featurizer import Featurizer, trunk_of
from ecoc_tune.training.orders import Functions, Weights

Networks = Callable[..., Any] | Sequence[Callable[..., Any]]
FORMAT_VERSION = 2
_DESCRIPTION, _WEIGHTS = "model.json", "weights.safetensors"


class Description(BaseModel):
    format_version: int = FORMAT_VERSION
    n: int
    classes: list[Label]
    code: list[list[int]]  # [L][K]: each learner's meta-class of each class
    combiner: Combiner
    learner_weights: list[float]
    class_bias: list[float]
    temperature: float
    input_format: InputFormat
    feature_format: VectorFormat | None  # of a frozen trunk's features
    recipes: list[Recipe] = Field(
        validation_alias=AliasChoices("recipes", "blueprints")
    )  # learner j has recipe j, in rotation


class Model:
    """An ensemble that takes the kind of input that it was trained on, or a path to some."""

    def __init__(self, description: Description, weights: Weights, functions: Functions) -> None:
        """`weights` are named `trunk/...`, and `0/...` and so on for the learners."""
        self._description, self._weights = description, weights
        self.classes_ = np.array(description.classes)
        self._decoder = Decoder(
            description.combiner, np.array(description.learner_weights), np.array(description.class_bias)
        )
        parts: dict[str, Weights] = {}
        for name, value in weights.items():
            owner, _, key = name.partition("/")
            parts.setdefault(owner, {})[key] = value
        recipes = description.recipes
        featurizer = Featurizer(
            description.input_format, trunk_of(recipes), parts.get("trunk", {}), description.feature_format
        )
        self._trunk = featurizer.module()
        self._learners = [
            assemble(
                recipes[index % len(recipes)], featurizer.output_format, description.n, parts[str(index)], functions
            )
            for index in range(len(description.code))
        ]

    def __repr__(self) -> str:
        return f"Model(n={self._description.n}, learners={len(self._learners)}, classes={len(self.classes_)})"

    def predict(self, inputs: Any) -> np.ndarray:
        """[m] labels from `classes_`. With the combiner `majority`, None where it abstains."""
        chosen = np.concatenate([np.zeros(0, int), *(chosen for chosen, _, _ in self._stream(inputs))])
        labels = self.classes_[chosen]
        if self._decoder.combiner == "majority":
            labels = labels.astype(object)
            labels[chosen == ABSTAIN] = None
        return labels

    def predict_proba(self, inputs: Any) -> np.ndarray:
        """[m, K] calibrated probabilities, in the order of `classes_`."""
        pieces = (probabilities for _, probabilities, _ in self._stream(inputs))
        return np.concatenate([np.zeros((0, len(self.classes_))), *pieces])

    def _stream(
        self, inputs: Any, decimal: Decimal | None = None, encoding: str | None = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray, list[str] | None]]:
        """Class numbers, probabilities and file names, a piece of the input at a time."""
        device = default_device()

        def through(module: torch.nn.Sequential, x: torch.Tensor) -> torch.Tensor:
            return evaluate(module, x.split(rows_in_a_batch(module)), device)

        for x, files in encoded_pieces(inputs, self._description.input_format, decimal, encoding):
            features = through(self._trunk, torch.tensor(x))
            scores = self._decoder.scores(
                Output(np.array(column), through(learner, features).log_softmax(dim=1).numpy())
                for column, learner in zip(self._description.code, self._learners, strict=True)
            )
            probabilities = softmax(scores.astype(np.float64) / self._description.temperature, axis=1)
            yield self._decoder.decide(scores), probabilities, files


def save_model(model: Model, folder: Path) -> None:
    write_whole(folder / _WEIGHTS, tensor_bytes(model._weights))
    write_json(folder / _DESCRIPTION, model._description.model_dump(mode="json"))


def read_model(path: str | os.PathLike[str], network: Networks | None) -> Model:
    given = Path(path).expanduser()
    folder = given / "model" if (given / "model" / _DESCRIPTION).is_file() else given
    if not (folder / _DESCRIPTION).is_file():
        raise InputError(f"{given} is not an exported model: it has no {_DESCRIPTION}. `ecoc-tune export` makes one.")
    try:
        description = Description.model_validate(read_json(folder / _DESCRIPTION, FORMAT_VERSION))
        return Model(description, read_tensors(folder / _WEIGHTS), _functions(description, network))
    except (ValidationError, KeyError, RuntimeError) as error:
        raise InputError(f"{folder} is damaged, or its network has changed ({first_line(error)}).") from None


def _functions(description: Description, network: Networks | None) -> Functions:
    own = list(dict.fromkeys(recipe.network for recipe in description.recipes if is_user_function(recipe.network)))
    if not network or not own:
        return {}
    given = [network] if callable(network) else network
    if len(given) != len(own):
        raise InputError(f"This model has {len(own)} networks of your own, so `network` takes a list of them in order.")
    return dict(zip(own, given, strict=True))
