"""A `training` section in which keys are ranges or choices."""

import json
from collections.abc import Callable
from typing import Any, Self

from pydantic import JsonValue, RootModel, ValidationError, model_validator
from pydantic_core import to_jsonable_python

from ecoc_tune.space.fields import Real, Section
from ecoc_tune.space.training import RecipeKeys, Training

_WHOLE_KEYS = ("epochs", "steps", "batch_size")
_MOST_CHOICES = 100


class Interval(Section):
    low: Real
    high: Real
    log: bool = False


class WholeInterval(Interval):
    low: int
    high: int


Dimension = Interval | list[Any]
Choose = Callable[[str, Dimension], Any]  # a parameter's name and its dimension give its value
Params = dict[str, Any]


def drawn(value: Any, choose: Choose, path: str = "") -> Any:
    """Returns `value` with one choice in place of each range. A choice may hold ranges of its own."""
    if isinstance(value, list | tuple):
        return [drawn(item, choose, f"{path}.{place}") for place, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    # A user's network may well have options with these very names.
    is_section = not path or path.rpartition(".")[2] == "options"
    choices = value.get("choices")
    if "choices" in value and not (is_section and not _are_sections(choices)):
        if len(value) > 1 or not isinstance(choices, list | tuple) or not 0 < len(choices) <= _MOST_CHOICES:
            raise ValueError(f"has at {path}.choices should be a list of 1 to {_MOST_CHOICES}, with no other key")
        labels = [
            json.dumps(choice, default=str) if isinstance(choice, list | tuple | dict) else choice for choice in choices
        ]
        place = labels.index(choose(path, list(dict.fromkeys(labels))))
        chosen = drawn(choices[place], choose, f"{path}[{place}]")
        return [chosen] if path == "network" and isinstance(chosen, dict) else chosen
    if not is_section and value.keys() & {"low", "high"}:
        return choose(path, _interval(value, path))
    return {key: drawn(item, choose, f"{path}.{key}".lstrip(".")) for key, item in value.items()}


def every_draw(draw: Callable[[Choose], object], most: int) -> list[Params] | None:
    """Returns all the parameters that `draw` can take, or None if there are more than `most`."""
    return _explored(draw, lambda dimension: _all_values(dimension, most), most, together=True)


def corners(draw: Callable[[Choose], object]) -> list[Params]:
    """Returns the parameters for each choice and each end of a range, beside the first value of everything else."""
    return _explored(draw, _ends, 10_000, together=False) or []


def fixed(params: Params) -> Choose:
    return lambda name, dimension: params[name]


def has_ranges(section: object) -> bool:
    if isinstance(section, Training):
        return False
    try:
        return isinstance(section, TrainingRanges) or corners(lambda choose: drawn(section, choose))[0] != {}
    except (ValueError, IndexError, TypeError):  # a faulty range, which TrainingRanges will explain
        return True


class TrainingRanges(RootModel[dict[str, JsonValue]]):
    @model_validator(mode="before")
    @classmethod
    def _as_json(cls, section: Any) -> Any:
        """Python callers may write tuples and paths."""
        return to_jsonable_python(section, fallback=repr) if isinstance(section, dict) else section

    @model_validator(mode="after")
    def _every_corner_is_valid(self) -> Self:
        self.members()
        return self

    def draw(self, choose: Choose) -> Training:
        return Training.model_validate(drawn(self.root, choose))

    def members(self) -> list[RecipeKeys]:
        return [member for params in corners(self.draw) for member in self.draw(fixed(params)).members()]


def _are_sections(choices: object) -> bool:
    return isinstance(choices, list) and all(isinstance(choice, dict) for choice in choices)


def _interval(keys: dict[str, Any], path: str) -> Interval:
    key = path.rpartition(".")[2]
    has_whole_ends = type(keys.get("low")) is int and type(keys.get("high")) is int
    is_whole = key in _WHOLE_KEYS or ("options" in path and key != "dropout" and has_whole_ends)
    try:
        interval = (WholeInterval if is_whole else Interval).model_validate(keys)
    except ValidationError:
        numbers = "whole numbers" if is_whole else "numbers"
        raise ValueError(f"has at {path} should have {numbers} as low and high, and at most log") from None
    if interval.low > interval.high or (interval.log and interval.low <= 0):
        raise ValueError(f"has at {path} should have low at or below high, and above 0 with log")
    return interval


def _ends(dimension: Dimension) -> list[Any]:
    return dimension if isinstance(dimension, list) else [dimension.low, dimension.high]


def _all_values(dimension: Dimension, most: int) -> list[Any]:
    """Returns a dimension's values. Where it has more than `most`, it returns one too many."""
    if isinstance(dimension, WholeInterval):
        return list(range(dimension.low, dimension.high + 1)[: most + 1])
    if isinstance(dimension, list):
        return dimension
    return [dimension.low] if dimension.low == dimension.high else [dimension.low] * (most + 1)


def _explored(
    draw: Callable[[Choose], object], values_of: Callable[[Dimension], list[Any]], most: int, *, together: bool
) -> list[Params] | None:
    """Calls `draw` again and again, to find its parameters. They vary `together`, or else one at a time."""
    found: list[Params] = []
    waiting: list[Params] = [{}]
    varied: set[str] = set()

    def choose(name: str, dimension: Dimension) -> Any:
        params = found[-1]
        if name not in params:
            first, *others = values_of(dimension)
            waiting.extend(params | {name: other} for other in others if together or name not in varied)
            varied.add(name)
            params[name] = first
        return params[name]

    while waiting:
        found.append(waiting.pop(0))
        draw(choose)
        if len(found) + len(waiting) > most:
            return None
    return found
