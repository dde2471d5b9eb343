"""Every key of a search space. `None` means that the data or the network decides."""

import re
from collections.abc import Sequence
from typing import Annotated, Literal, Self, cast

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, model_validator

from ecoc_tune.space.fields import (
    Count,
    First,
    Location,
    Names,
    Real,
    Second,
    Section,
    Seed,
    Whole,
    as_list,
    as_text,
    either,
)
from ecoc_tune.space.ranges import TrainingRanges, has_ranges
from ecoc_tune.space.training import RecipeKeys, Training

MAX_LEARNERS = 1000
MAX_CLASSES = 100_000
MOST_CLASSES_SCORED_WHOLE = 2000
MAX_TRAININGS = 100_000

Combiner = Literal["log_likelihood", "vote", "majority", "weighted_vote", "average", "weighted_average", "stacking"]
Baseline = Literal["binary_ecoc", "bagging", "boosting", "random_forest", "gradient_boosting", "linear"]
Score = Literal["accuracy", "balanced_accuracy", "macro_f1", "log_loss"]
DiversityMeasure = Literal["disagreement", "excess_disagreement", "q_statistic", "double_fault"]
ColumnKind = Literal["number", "boolean", "category", "date", "text", "list", "id", "image"]
CodeKind = Literal["optimised", "random"]
Strategy = Literal["forecast", "grid", "tpe", "random", "nsga2"]


def _as_counts(value: object) -> object:
    return value if isinstance(value, dict | BaseModel) else as_list(value)


def _as_part(value: object) -> object:
    """A quoted number is still a fraction, not the name of a file."""
    if isinstance(value, str) and re.fullmatch(r"0|\d*\.\d+", value):
        return float(value)
    return as_text(value)


def _as_seconds(value: object) -> object:
    if not isinstance(value, str):
        return value
    units = {"s": 1, "m": 60, "h": 3600, "d": 86400}
    term = r"(\d+(?:\.\d+)?)\s*([smhd])(?:ec|econd|in|inute|r|our|ay)?s?\s*"
    if not re.fullmatch(f"(?:{term})+", value):
        raise ValueError("should be a duration such as 90s, 30m or 1h30m")
    return sum(float(amount) * units[unit] for amount, unit in re.findall(term, value))


def _in_units(units: dict[str, float], example: str) -> BeforeValidator:
    def converted(value: object) -> object:
        if not isinstance(value, str):
            return value
        parts = re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*(\w*)", value.strip().lower())
        if not parts or parts[2] not in units:
            raise ValueError(f"should be such as {example}")
        return float(parts[1]) * units[parts[2]]

    return BeforeValidator(converted)


_BYTES = {"": 1, "b": 1} | {
    f"{prefix}{ending}": base**power
    for power, prefix in enumerate("kmg", 1)
    for ending, base in (("", 1e3), ("b", 1e3), ("ib", 1024))
}
_SECONDS = {"": 1, "s": 1, "ms": 1e-3, "us": 1e-6, "\u00b5s": 1e-6, "\u03bcs": 1e-6}


def _known_encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError("should be the name of a text encoding, such as cp1252 or utf-16") from None
    return name


def _at_most_one_gpu(gpus: float) -> float:
    if gpus > 1:
        raise ValueError("should be at most 1, because a learner trains on one GPU")
    return gpus


Part = Annotated[
    Annotated[Location, First] | Annotated[Real, Field(ge=0, lt=1), Second],
    either(lambda value: isinstance(value, str)),
    BeforeValidator(_as_part),
]


class Data(Section):
    source: Location | None = None
    label: str | None = None
    test: Part | None = None
    validation: Part | None = None
    image_size: Annotated[Whole, Field(ge=4, le=1024)] | None = None
    drop: Names = []
    group: str | None = None
    split_seed: Seed = 0
    decimal: Literal[".", ","] | None = None
    download_folder: Location | None = None
    folds: Annotated[Count, Field(le=20)] | None = None
    time: str | None = None
    columns: dict[str, ColumnKind] = {}
    encoder: (
        Annotated[
            Annotated[list[Location], Field(min_length=1), First] | Annotated[Location, Second],
            either(lambda value: isinstance(value, list)),
        ]
        | None
    ) = None
    encoding: Annotated[str, AfterValidator(_known_encoding)] | None = None
    weight: str | None = None
    day_first: bool | None = None
    sheet: str | None = None
    exact_labels: bool = False
    relabel: dict[str, Annotated[str, Field(min_length=1)] | None] = {}  # None takes a label away
    split: str | None = None

    @property
    def encoder_names(self) -> list[str]:
        """Those that the user named."""
        return [] if self.encoder in (None, "auto", "none") else cast(list[str], as_list(self.encoder))

    @property
    def group_column(self) -> str | None:
        """What `group` names, unless it is one of its two words."""
        return None if self.group in ("auto", "none") else self.group

    @model_validator(mode="after")
    def _rows_to_choose_on(self) -> Self:
        if self.validation == 0:
            raise ValueError("should have validation above 0, since those rows choose the pick")
        if self.validation is not None and (self.folds or 1) > 1:
            raise ValueError("should set validation or several folds, not both")
        if self.time and (self.folds or 1) > 1:
            raise ValueError("should set time or several folds, not both, since folds would train on the future")
        if self.label in self.columns or (self.time and self.time == self.label):
            raise ValueError("should not name the label in columns or time")
        if self.weight and self.weight in (self.label, self.group, self.time, *self.columns):
            raise ValueError("should give weight a column that has no other use")
        return self


class Range(Section):
    low: Count
    high: Count

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.low > self.high:
            raise ValueError("should have low at or below high")
        return self


Counts = Annotated[
    Annotated[list[Count], Field(min_length=1), First] | Annotated[Range, Second],
    either(lambda value: isinstance(value, list)),
    BeforeValidator(_as_counts),
]


def values_of(choices: list[int] | Range) -> range | list[int]:
    return range(choices.low, choices.high + 1) if isinstance(choices, Range) else sorted(set(choices))


GroupCount = Annotated[
    Annotated[Literal["all"], First] | Annotated[Count, Second],
    either(lambda value: isinstance(value, str) and not value.isdigit()),
]
GroupCounts = Annotated[
    Annotated[list[GroupCount], Field(min_length=1), First] | Annotated[Range, Second],
    either(lambda value: isinstance(value, list)),
    BeforeValidator(_as_counts),
]


def values_of_n(choices: Sequence[int | str] | Range, n_classes: int) -> range | list[int]:
    """`all` is the plain ensemble, however many classes there are."""
    if isinstance(choices, Range):
        return values_of(choices)
    return values_of([n_classes if isinstance(n, str) else n for n in choices])


def _at_least_two(choices: list[int | str] | Range) -> list[int | str] | Range:
    if values_of_n(choices, 2)[0] < 2:
        raise ValueError("should be 2 or more")
    return choices


def _within_learner_limit(choices: list[int] | Range) -> list[int] | Range:
    if values_of(choices)[-1] > MAX_LEARNERS:
        raise ValueError(f"should be within the limit of {MAX_LEARNERS:,} learners in an ensemble")
    return choices


class GridKeys(Section):
    n: Annotated[GroupCounts, AfterValidator(_at_least_two)] | None = None
    learners: Annotated[Counts, AfterValidator(_within_learner_limit)] | None = None
    code: CodeKind = "optimised"


class MemberKeys(Section):
    """One ensemble of a pinned mix."""

    weight: Annotated[Real, Field(gt=0)] = 1.0
    n: GroupCount = "all"
    learners: Annotated[Count, Field(le=MAX_LEARNERS)] = 1
    training: RecipeKeys = RecipeKeys()

    def groups(self, n_classes: int) -> int:
        return n_classes if self.n == "all" else self.n


class Budget(Section):
    trainings: Annotated[Count, Field(le=MAX_TRAININGS)] | None = None
    time: Annotated[Real, BeforeValidator(_as_seconds), Field(gt=0)] | None = None


class Limit(Section):
    bytes: Annotated[Real, _in_units(_BYTES, "500kB or 5MB"), Field(gt=0)] | None = None
    latency: Annotated[Real, _in_units(_SECONDS, "2ms or 0.5s"), Field(gt=0)] | None = None

    @property
    def is_set(self) -> bool:
        return self.bytes is not None or self.latency is not None


class Resources(Section):
    cpus: Annotated[Real, Field(gt=0)] = 1
    gpus: Annotated[
        Annotated[Literal["auto"], First] | Annotated[Real, Field(ge=0), AfterValidator(_at_most_one_gpu), Second],
        either(lambda value: isinstance(value, str) and not re.fullmatch(r"[\d.]+", value)),
    ] = "auto"
    max_trials: Count | None = None
    pack: Annotated[Count, Field(le=256)] | None = None


class SearchSpace(Section):
    seed: Seed = 0
    data: Data = Data()
    training: Annotated[Annotated[TrainingRanges, First] | Annotated[Training, Second], either(has_ranges)] = Training()
    grid: GridKeys = Field(GridKeys(), alias="space")
    mix: Annotated[
        Annotated[Literal["auto"], First] | Annotated[bool, Second], either(lambda value: value == "auto")
    ] = "auto"
    members: Annotated[list[MemberKeys], Field(min_length=1, max_length=20)] | None = None
    strategy: Strategy = "forecast"
    combiner: Combiner = "log_likelihood"
    score: Score = "accuracy"
    tolerance: Annotated[Real, Field(ge=0, lt=1)] | None = None
    diversity: DiversityMeasure = "q_statistic"
    compare: Annotated[list[Baseline], BeforeValidator(as_list)] = []
    class_biases: bool | None = None
    refit: bool | None = None
    keep_weights: Literal["all", "best"] = "all"
    limit: Limit = Limit()
    budget: Budget = Budget()
    resources: Resources = Resources()
    track: Literal["mlflow"] | None = None

    @property
    def makes_a_mix(self) -> bool:
        """Whether the pick is a mix. Otherwise the search is a study of N and L, for one recipe."""
        if self.mix != "auto":
            return self.mix
        if self.members:
            return True
        has_own_recipe = isinstance(self.training, TrainingRanges) or self.training.network or self.training.options
        return not (has_own_recipe or self.grid != GridKeys() or self.keys_of_a_study())

    def keys_of_a_study(self) -> list[str]:
        """Returns the keys that are set, of those which a mix cannot follow."""
        is_set = {
            "strategy": self.strategy != "forecast",
            "tolerance": self.tolerance is not None,
            "combiner: majority": self.combiner == "majority",
        }
        return [key for key in is_set if is_set[key]]

    def recipe_keys(self) -> list[RecipeKeys]:
        """Returns the keys of each network that the space names, or of the one that it leaves open."""
        return [member.training for member in self.members] if self.members else self.training.members()


def has_many_classes(n_classes: int) -> bool:
    """Returns whether rows keep only a shortlist of classes, and nothing may be classes × classes."""
    return n_classes > MOST_CLASSES_SCORED_WHOLE
