"""A recipe holds every choice for one learner. Each family of learners is a subclass, in a file of its own.

A new family needs `claims`, `complete`, `blocks`, `fit` and `module`, and a line in `families.FAMILIES`.
This module does not import torch, and a family imports it only where it trains or builds.
"""

import functools
import hashlib
import math
import os
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from pydantic import BaseModel, ConfigDict, JsonValue
from pydantic_core import to_json

from ecoc_tune.encoders.encoder import Encoder
from ecoc_tune.encoders.hub import Weights, digest_of
from ecoc_tune.encoders.image_networks import ImageNetwork, published, read_weights
from ecoc_tune.errors import InputError
from ecoc_tune.inputs.blocks import Layout, Layouts, slots_in
from ecoc_tune.inputs.columns.image import ImageNeeds
from ecoc_tune.learners.assignment import Assignment, TrainedLearner, TrainingData
from ecoc_tune.learners.entry import Entry
from ecoc_tune.learners.user_code import Functions
from ecoc_tune.space.ranges import Choose
from ecoc_tune.space.training import RecipeKeys

if TYPE_CHECKING:
    from torch import nn

_SECONDS_IN_A_PACK = 20
_MOST_TERM_BYTES_IN_A_PACK = 30e6  # in larger packs, each learner is slower than it is alone
_USUAL_FEATURES = 1000
# Search spaces may spell these out for any network, since they ask for nothing.
_NEUTRAL_VALUES = {"freeze": False, "output": "linear", "reads": "all"}


@dataclass(frozen=True)
class Problem:
    """What a family needs to know of the data, to choose its defaults."""

    layouts: Layouts
    rows: int  # that one learner trains on
    n_classes: int
    image_size: int | None = None  # as the user set it
    pretrained_network: str | None = None  # to fine-tune, where the user named no network
    default_network: str = "tabular"  # for keys that name none

    def dense_inputs(self, blocks: Iterable[str]) -> int:
        """Returns how many numbers and one-hot levels a row of these blocks has."""
        # An image encoder's features are counted only once it is loaded.
        widths = (_USUAL_FEATURES if not self.layouts[name] else _dense_width(self.layouts[name]) for name in blocks)
        return sum(widths)


def _dense_width(layout: Layout) -> int:
    return sum(slot.levels or 1 for slot in slots_in(layout) if not slot.is_sparse)


@dataclass(frozen=True)
class Cost:
    """A rough cost of one learner. It is the same on every machine, because a search's defaults follow from it."""

    seconds: float | None = None  # on one core; None where it cannot be known beforehand
    term_weights: int = 0  # the numbers in its table of terms
    trains_in_packs: bool = False
    # The L that a study gives these learners, where that does not depend on their time.
    default_learners: int | None = None
    learners_of_a_brief_search: int | None = None

    def pack_size(self) -> int:
        """Returns how many such learners one trial should train."""
        quick_enough = [size for size in (8, 4, 2) if size * (self.seconds or math.inf) <= _SECONDS_IN_A_PACK]
        return next((size for size in quick_enough if 4 * size * self.term_weights <= _MOST_TERM_BYTES_IN_A_PACK), 1)


class Assets:
    """The pretrained weights and the users' functions that a search's recipes need. Each is read once."""

    def __init__(self, given_functions: Functions, stored: Sequence["Recipe"] = ()) -> None:
        """The `stored` recipes are those of a run that is resumed. Their networks keep the inputs that they had."""
        self.given_functions = given_functions
        self.functions = dict(given_functions)
        self.pretrained: dict[str | None, Weights] = {}  # by digest, for the recipes that start from them
        self._stored_inputs = {os.path.basename(recipe.network): getattr(recipe, "inputs", None) for recipe in stored}
        self.published = functools.cache(self._published)
        self.weights_digest = functools.cache(lambda network, file: digest_of(read_weights(network, file)))

    def _published(self, network: str, weights: str | None) -> ImageNetwork:
        described = published(network, weights)
        inputs = self._stored_inputs.get(os.path.basename(network)) or described.inputs
        return described.model_copy(update={"inputs": inputs})


class Recipe(BaseModel):
    """The fields' defaults are part of the stored format: they are what a recipe without that key means."""

    model_config = ConfigDict(frozen=True)

    network: str
    options: dict[str, JsonValue] = {}
    weights: str | None = None  # a file of pretrained ones
    weights_digest: str | None = None

    @classmethod
    @abstractmethod
    def claims(cls, network: str, freeze: float) -> bool:
        """Returns whether this family builds the network, with that share of it frozen."""

    @classmethod
    def image_needs(cls, keys: RecipeKeys, image_size: int | None, assets: Assets) -> ImageNeeds:
        """Is asked before the data are read."""
        return ImageNeeds(image_size)

    @classmethod
    def presets(cls, keys: RecipeKeys, problem: Problem) -> dict[str, Entry]:
        """Returns the recipes to try by name, where the user's keys leave the choice open. Otherwise it is empty."""
        return {}

    @classmethod
    def varied(cls, preset: RecipeKeys, keys: RecipeKeys, problem: Problem, choose: Choose) -> RecipeKeys:
        """Returns keys from ranges round a preset. Those that the user set are not varied."""
        return preset

    @classmethod
    @abstractmethod
    def complete(cls, keys: RecipeKeys, problem: Problem, assets: Assets) -> Self:
        """Returns the user's keys with the family's defaults. It refuses those that do not suit the data."""

    def checked(self, layouts: Layouts, assets: Assets) -> Self:
        """Tries the recipe before any training, so that a mistake shows at once. It may add what it finds."""
        return self

    def encoder(self) -> Encoder | None:
        """Returns the encoder that this recipe adds to the search."""
        return None

    @abstractmethod
    def blocks(self, layouts: Layouts) -> list[str]:
        """Returns the names of the blocks that it reads. A learner gets them side by side."""

    def cost(self, problem: Problem) -> Cost:
        return Cost()

    @property
    def is_small(self) -> bool:
        """Whether one learner leaves most of a GPU idle."""
        return False

    @abstractmethod
    def fit(self, assignments: list[Assignment], data: TrainingData) -> list[TrainedLearner]:
        """Trains a learner for each assignment. One's weights depend on its own assignment alone."""

    @abstractmethod
    def module(self, layout: Layout, n: int, weights: Weights, functions: Functions) -> "nn.Sequential":
        """Returns a trained learner as two modules: a `Scaler`, and a network from its output to logits [m, n]."""

    def untrained_weights(self, layout: Layout, n: int, functions: Functions) -> Weights:
        """Returns weights that are as large and as slow as trained ones."""
        raise InputError(f"limit cannot be used with {self.network}, whose size is not known before it is trained.")

    def batch_and_steps(self, rows: int) -> tuple[int, int]:
        return rows, 1

    def shortened(self, steps: int) -> Self:
        """Returns a recipe for timing a few steps."""
        return self

    @property
    def can_be_a_student(self) -> bool:
        return False

    def student_and_baseline(self, rows: int) -> tuple[Self, Self]:
        """Returns the recipes for learning a teacher's probabilities, and for training as long on the labels."""
        raise InputError(f"{self.network} cannot learn from a teacher. For a smaller model, export fewer --learners.")

    def why_it_diverged(self, loss: float) -> str:
        return f"its outputs are not finite, or far worse than guessing (loss {loss:.3g})"

    def layout(self, layouts: Layouts) -> Layout:
        """Returns that of its blocks, side by side."""
        own = [layouts[name] for name in self.blocks(layouts)]
        return own[0] if len(own) == 1 else [slot for layout in own for slot in slots_in(layout)]

    @property
    def name(self) -> str:
        """A hash of the recipe. Files may move, so their digests count in place of their paths."""
        paths = {"weights", "network"} if os.path.isabs(self.network) else {"weights"}
        fields = self.model_dump(mode="json", exclude_defaults=True, exclude=paths)
        return hashlib.sha256(to_json(_in_order(fields))).hexdigest()[:8]

    def training_keys(self) -> dict[str, Any]:
        """Returns the `training` keys that give it, with every default written out."""
        return _in_order(self.model_dump(include=set(RecipeKeys.model_fields), exclude_none=True))

    @classmethod
    def _from_keys(cls, keys: RecipeKeys, defaults: dict[str, Any], **decided: Any) -> Self:
        given = keys.model_dump(exclude_none=True)
        for key in given.keys() - cls.model_fields.keys():
            if key == "image_size" and "image_side" in cls.model_fields:
                continue
            if given[key] != _NEUTRAL_VALUES.get(key):
                raise InputError(f"training.{key}: {given[key]} does not apply to the network {keys.network!r}.")
        return cls.model_validate(defaults | given | decided)


def training_keys(rotation: Sequence[Recipe]) -> dict[str, Any]:
    """Returns the `training` section that gives these recipes."""
    keys = [recipe.training_keys() for recipe in rotation]
    return keys[0] if len(keys) == 1 else {"network": keys}


def blocks_read(recipes: Iterable[Recipe], layouts: Layouts) -> list[str]:
    return list(dict.fromkeys(name for recipe in recipes for name in recipe.blocks(layouts)))


def _in_order(fields: dict[str, Any]) -> dict[str, Any]:
    """The user's keys come first and digests last, however a family arranges its fields."""
    user_keys = [key for key in RecipeKeys.model_fields if key in fields]
    others = sorted((key for key in fields if key not in user_keys), key=lambda key: key.endswith("_digest"))
    return {key: fields[key] for key in (*user_keys, *others)}
