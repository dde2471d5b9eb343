"""Every key of a search space. `None` means that the data or the network decides."""

import os
import re
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    JsonValue,
    Tag,
    model_validator,
)

MAX_LEARNERS = 1000
MAX_CLASSES = 2000
MAX_TRAININGS = 100_000

Combiner = Literal["log_likelihood", "vote", "majority", "weighted_vote", "average", "weighted_average", "stacking"]
Baseline = Literal["binary_ecoc", "bagging", "boosting", "random_forest", "gradient_boosting"]
Score = Literal["accuracy", "balanced_accuracy", "macro_f1", "log_loss"]
DiversityMeasure = Literal["disagreement", "excess_disagreement", "q_statistic", "double_fault"]
CodeKind = Literal["optimised", "random"]
Optimizer = Literal["adamw", "sgd"]
Schedule = Literal["one_cycle", "cosine", "constant", "inverse", "one_drop", "two_drops"]
Augmentation = Literal["shift", "flip", "rotate", "scale"]


def _reject_bool(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _as_list(value: object) -> object:
    if isinstance(value, range | tuple):
        return list(value)
    return value if isinstance(value, list) else [value]


def _as_choices(value: object) -> object:
    return value if isinstance(value, dict | BaseModel) else _as_list(value)


def _as_text(value: object) -> object:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _as_part(value: object) -> object:
    """A quoted number is still a fraction, not the name of a file."""
    if isinstance(value, str) and re.fullmatch(r"\d*\.\d+", value):
        return float(value)
    return _as_text(value)


def _as_seconds(value: object) -> object:
    if not isinstance(value, str):
        return value
    units = {"s": 1, "m": 60, "h": 3600, "d": 86400}
    term = r"(\d+(?:\.\d+)?)\s*([smhd])(?:ec|econd|in|inute|r|our|ay)?s?\s*"
    if not re.fullmatch(f"(?:{term})+", value):
        raise ValueError("should be a duration such as 90s, 30m or 1h30m")
    return sum(float(amount) * units[unit] for amount, unit in re.findall(term, value))


def _as_network_name(value: object) -> object:
    return f"{value.__module__}:{getattr(value, '__name__', '')}" if callable(value) else _as_text(value)


def _whole_above_one(gpus: float) -> float:
    if gpus > 1:
        raise ValueError("should be at most 1, because a learner trains on one GPU")
    return gpus


def _either(is_first: Callable[[Any], bool]) -> Discriminator:
    """Picks one side of a union up front, so that an error speaks of that side alone."""
    return Discriminator(lambda value: "<first>" if is_first(value) else "<second>")


_First, _Second = Tag("<first>"), Tag("<second>")
Whole = Annotated[int, BeforeValidator(_reject_bool)]
Real = Annotated[float, BeforeValidator(_reject_bool)]
Count = Annotated[Whole, Field(ge=1)]
Seed = Annotated[Whole, Field(ge=0, lt=2**32)]
Location = Annotated[str, BeforeValidator(_as_text), Field(min_length=1)]
Names = Annotated[list[str], BeforeValidator(_as_list)]
Part = Annotated[
    Annotated[Location, _First] | Annotated[Real, Field(gt=0, lt=1), _Second],
    _either(lambda value: isinstance(value, str)),
    BeforeValidator(_as_part),
]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _empty_means_default(cls, given: object) -> object:
        if isinstance(given, dict):
            return {k: v for k, v in given.items() if v is not None or k not in cls.model_fields}
        return given


class Data(Section):
    source: Location | None = None
    label: str | None = None
    test: Part | None = None
    validation: Part | None = None
    image_size: Annotated[Whole, Field(ge=4, le=1024)] | None = None
    categorical: Names = []
    drop: Names = []
    group: str | None = None
    split_seed: Seed = 0
    decimal: Literal[".", ","] | None = None
    download_folder: Location | None = None


class Network(Section):
    """One network and the way to train it."""

    network: Annotated[str, BeforeValidator(_as_network_name)] | None = None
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
    augment: Annotated[list[Augmentation], BeforeValidator(_as_list)] | None = None
    class_head: Annotated[Real, Field(ge=0)] | None = None
    label_smoothing: Annotated[Real, Field(ge=0, lt=1)] | None = None
    compile: bool | None = None

    @model_validator(mode="after")
    def _one_length(self) -> Self:
        if self.epochs and self.steps:
            raise ValueError("should set epochs or steps, not both")
        return self


_NetworkEntry = Annotated[
    Network, BeforeValidator(lambda value: value if isinstance(value, dict | Network) else {"network": value})
]


class Training(Network):
    network: (
        Annotated[
            Annotated[list[_NetworkEntry], Field(min_length=1), _First]
            | Annotated[str, BeforeValidator(_as_network_name), _Second],
            _either(lambda value: isinstance(value, list)),
        ]
        | None
    ) = None  # type: ignore[assignment]

    def members(self) -> list[Network]:
        """Each network with the keys that apply to it: its own, over those that all share."""
        shared = self.model_dump(exclude_none=True)
        if not isinstance(self.network, list):
            return [Network(**shared)]
        del shared["network"]
        members = []
        for entry in self.network:
            own_length = {"epochs": None, "steps": None} if entry.epochs or entry.steps else {}
            members.append(Network(**shared | own_length | entry.model_dump(exclude_none=True)))
        return members


class Range(Section):
    low: Count
    high: Count

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.low > self.high:
            raise ValueError("should have low at or below high")
        return self


Choices = Annotated[
    Annotated[list[Count], Field(min_length=1), _First] | Annotated[Range, _Second],
    _either(lambda value: isinstance(value, list)),
    BeforeValidator(_as_choices),
]


def values_of(choices: list[int] | Range) -> range | list[int]:
    return range(choices.low, choices.high + 1) if isinstance(choices, Range) else sorted(set(choices))


def _from_two(choices: list[int] | Range) -> list[int] | Range:
    if values_of(choices)[0] < 2:
        raise ValueError("should be 2 or more")
    return choices


def _within_learner_limit(choices: list[int] | Range) -> list[int] | Range:
    if values_of(choices)[-1] > MAX_LEARNERS:
        raise ValueError(f"should be within the limit of {MAX_LEARNERS:,} learners in an ensemble")
    return choices


class Space(Section):
    n: Annotated[Choices, AfterValidator(_from_two)] | None = None
    learners: Annotated[Choices, AfterValidator(_within_learner_limit)] | None = None
    code: CodeKind = "optimised"


class Budget(Section):
    trainings: Annotated[Count, Field(le=MAX_TRAININGS)] | None = None
    time: Annotated[Real, BeforeValidator(_as_seconds), Field(gt=0)] | None = None


class Resources(Section):
    cpus: Annotated[Real, Field(gt=0)] = 1
    gpus: Annotated[
        Annotated[Literal["auto"], _First] | Annotated[Real, Field(ge=0), AfterValidator(_whole_above_one), _Second],
        _either(lambda value: isinstance(value, str) and not re.fullmatch(r"[\d.]+", value)),
    ] = "auto"
    max_trials: Count | None = None
    pack: Annotated[Count, Field(le=256)] | None = None


class SearchSpace(Section):
    seed: Seed = 0
    data: Data = Data()
    training: Training = Training()
    space: Space = Space()
    strategy: Literal["forecast", "grid"] = "forecast"
    combiner: Combiner = "log_likelihood"
    score: Score = "accuracy"
    tolerance: Annotated[Real, Field(ge=0, lt=1)] | None = None
    diversity: DiversityMeasure = "disagreement"
    compare: Annotated[list[Baseline], BeforeValidator(_as_list)] = []
    keep_weights: Literal["all", "best"] = "all"
    budget: Budget = Budget()
    resources: Resources = Resources()
