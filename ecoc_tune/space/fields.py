"""The kinds of value that a search space's keys take."""

import os
from collections.abc import Callable
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Discriminator, Field, Tag, model_validator


def _reject_bool(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def as_list(value: object) -> object:
    if isinstance(value, range | tuple):
        return list(value)
    return value if isinstance(value, list) else [value]


def as_text(value: object) -> object:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def either(is_first: Callable[[Any], bool]) -> Discriminator:
    """Picks one side of a union up front, so that an error speaks of that side alone."""
    return Discriminator(lambda value: "<first>" if is_first(value) else "<second>")


First = Tag("<first>")
Second = Tag("<second>")
Whole = Annotated[int, BeforeValidator(_reject_bool)]
Real = Annotated[float, BeforeValidator(_reject_bool)]
Count = Annotated[Whole, Field(ge=1)]
Seed = Annotated[Whole, Field(ge=0, lt=2**32)]
Location = Annotated[str, BeforeValidator(as_text), Field(min_length=1)]
Names = Annotated[list[str], BeforeValidator(as_list)]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, serialize_by_alias=True
    )

    @classmethod
    def key_names(cls) -> list[str]:
        return [field.alias or name for name, field in cls.model_fields.items()]

    @model_validator(mode="before")
    @classmethod
    def _empty_means_default(cls, given: object) -> object:
        if isinstance(given, dict):
            return {k: v for k, v in given.items() if v is not None or k not in cls.key_names()}
        return given
