"""The `training` keys, as the user gives them. A family of learners completes them into a recipe."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, JsonValue, model_validator

from ecoc_tune.space.fields import Count, First, Location, Real, Second, Section, Whole, as_list, either

Optimizer = Literal["adamw", "adam", "sgd", "adagrad"]
OutputLayer = Literal["linear", "cosine"]
Reads = Literal["all", "columns", "features"]
Schedule = Literal["one_cycle", "linear", "cosine", "constant", "inverse", "one_drop", "two_drops"]
Augmentation = Literal["shift", "flip", "rotate", "scale", "crop", "colour"]


def _as_share(value: Any) -> Any:
    if not isinstance(value, int | float) or not 0 <= value <= 1:
        raise ValueError("should be true, false or a share from 0 to 1")
    return bool(value) if value in (0, 1) else value


class RecipeKeys(Section):
    """`None` leaves a key to the network's defaults."""

    network: Location | None = None
    options: dict[str, JsonValue] | None = None
    weights: Location | None = None
    freeze: Annotated[bool | Annotated[float, Field(gt=0, lt=1)], BeforeValidator(_as_share)] | None = None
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
    image_size: Annotated[Whole, Field(ge=4, le=1024)] | None = None
    reads: Reads | None = None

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


def with_user_keys(preset: RecipeKeys, user_keys: RecipeKeys) -> RecipeKeys:
    """Returns the preset with the user's keys in place of its own."""
    dropped = set()
    if user_keys.steps:
        dropped.add("epochs")
    if user_keys.epochs:
        dropped.add("steps")
    if user_keys.optimizer not in (None, preset.optimizer or "adamw"):
        dropped |= {"lr", "weight_decay"}  # they were chosen for another optimiser
    return RecipeKeys(**preset.model_dump(exclude=dropped) | user_keys.model_dump(exclude_none=True))
