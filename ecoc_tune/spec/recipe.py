"""A recipe: a network, its options and its training settings. As the user's keys, and resolved."""

import hashlib
import os
from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, JsonValue, model_validator

from ecoc_tune.spec.fields import Count, First, Location, Real, Second, Section, Whole, as_list, either

Optimizer = Literal["adamw", "adam", "sgd", "adagrad"]
OutputLayer = Literal["linear", "cosine"]
Schedule = Literal["one_cycle", "linear", "cosine", "constant", "inverse", "one_drop", "two_drops"]
Augmentation = Literal["shift", "flip", "rotate", "scale"]


class RecipeKeys(Section):
    """`None` leaves a key to the network's defaults."""

    network: Location | None = None
    options: dict[str, JsonValue] | None = None
    weights: Location | None = None
    freeze: bool | None = None
    epochs: Annotated[Count, Field(le=100_000)] | None = None
    steps: Annotated[Count, Field(le=100_000_000)] | None = None
    batch_size: Annotated[Whole, Field(ge=2)] | None = None
    optimizer: Optimizer | None = None
    lr: Annotated[Real, Field(gt=0)] | None = None
    schedule: Schedule | None = None
    weight_decay: Annotated[Real, Field(ge=0)] | None = None
    momentum: Annotated[Real, Field(ge=0, lt=1)] | None = None
    augment: Annotated[list[Augmentation], BeforeValidator(as_list)] | None = None
    class_head: Annotated[Real, Field(ge=0)] | None = None
    label_smoothing: Annotated[Real, Field(ge=0, lt=1)] | None = None
    compile: bool | None = None
    output: OutputLayer | None = None
    sampled_classes: Annotated[Count, Field(le=100_000)] | None = None

    @model_validator(mode="after")
    def _one_length(self) -> Self:
        if self.epochs and self.steps:
            raise ValueError("should set epochs or steps, not both")
        return self


_NetworkEntry = Annotated[
    RecipeKeys, BeforeValidator(lambda value: value if isinstance(value, dict | RecipeKeys) else {"network": value})
]


class Training(RecipeKeys):
    network: (
        Annotated[
            Annotated[list[_NetworkEntry], Field(min_length=1), First] | Annotated[Location, Second],
            either(lambda value: isinstance(value, list)),
        ]
        | None
    ) = None  # type: ignore[assignment]

    def members(self) -> list[RecipeKeys]:
        """Returns each network's keys: those that all share, replaced by any of its own."""
        shared = self.model_dump(exclude_none=True)
        if not isinstance(self.network, list):
            return [RecipeKeys(**shared)]
        del shared["network"]
        members = []
        for entry in self.network:
            cleared_length = {"epochs": None, "steps": None} if entry.epochs or entry.steps else {}
            members.append(RecipeKeys(**shared | cleared_length | entry.model_dump(exclude_none=True)))
        return members


class PretrainedInputs(BaseModel):
    """A network's own images: the shorter side is resized to `side / crop`, and the middle is kept."""

    side: int
    crop: float
    stretches: bool = False  # to a square, in place of cutting the longer side
    interpolation: Literal["bilinear", "bicubic"]
    mean: list[float]
    std: list[float]


class Recipe(BaseModel):
    """Every choice made, with all that it takes to build a learner again. One of `epochs` and `steps` is set.

    These defaults are part of the stored format: they mean what a recipe without that key has always meant.
    """

    model_config = ConfigDict(frozen=True)

    network: str
    options: dict[str, JsonValue] = {}
    weights: str | None = None
    freeze: bool = False
    epochs: int | None = None
    steps: int | None = None
    batch_size: int
    optimizer: Optimizer = "adamw"
    lr: float
    schedule: Schedule = "one_cycle"
    weight_decay: float = 0.01
    momentum: float = 0.9
    augment: list[Augmentation] = []
    class_head: float = 0.0
    label_smoothing: float = 0.0
    compile: bool = False
    output: OutputLayer = "linear"
    sampled_classes: int | None = None

    image_side: int | None = None  # images are resized to this square on the device
    inputs: PretrainedInputs | None = None  # without it, images are stretched and nothing is cut
    timm_config: dict[str, Any] | None = None
    weights_digest: str | None = None  # of the pretrained weights
    layers_digest: str | None = None  # of a user's network, whose code may change between invocations
    arguments_digest: str | None = None  # of what a user's partial or closure has bound

    @property
    def name(self) -> str:
        """A hash of the recipe. Files may move, so their digests count in place of their paths."""
        paths = {"weights", "network"} if os.path.isabs(self.network) else {"weights"}
        return hashlib.sha256(self.model_dump_json(exclude_defaults=True, exclude=paths).encode()).hexdigest()[:8]

    @property
    def is_pretrained(self) -> bool:
        return self.timm_config is not None or self.weights is not None

    @property
    def learner_network(self) -> str:
        """The network that trains: on a frozen trunk, only a head."""
        if not self.freeze:
            return self.network
        return "tabular" if "dropout" in self.options else "mlp"

    @property
    def is_mlp(self) -> bool:
        """Whether the learner is one of our two MLPs, which look sparse terms up in a table."""
        return self.learner_network in ("mlp", "tabular") and not self.augment

    @property
    def has_sparse_steps(self) -> bool:
        """Whether it has a key for many terms or classes. Such a learner trains alone."""
        return self.optimizer == "adagrad" or self.output == "cosine" or self.sampled_classes is not None

    @property
    def stacks(self) -> bool:
        """Whether several learners can train as one batch of matrix products."""
        return self.is_mlp and not self.has_sparse_steps

    def batch_and_steps(self, rows: int) -> tuple[int, int]:
        """Returns the batch size and the steps. Batches are always full, so BatchNorm never meets a lone row."""
        batch = min(self.batch_size, rows)
        return batch, self.steps or (self.epochs or 1) * (rows // batch)


class Proposal(BaseModel):
    """Optuna's parameters, and what they came to: one recipe for each network that takes turns."""

    params: dict[str, JsonValue]
    recipes: list[Recipe]

    @cached_property
    def rotation(self) -> tuple[str, ...]:
        return tuple(recipe.name for recipe in self.recipes)


def training_keys(rotation: Sequence[Recipe]) -> dict[str, Any]:
    """Returns the `training` section that gives these recipes, with every default written out."""
    keys = [recipe.model_dump(include=set(RecipeKeys.model_fields), exclude_none=True) for recipe in rotation]
    return keys[0] if len(keys) == 1 else {"network": keys}
