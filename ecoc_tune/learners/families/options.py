"""The `training.options` of a family that describes them with a pydantic model."""

from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from ecoc_tune.errors import InputError, nearest_hint
from ecoc_tune.space.training import RecipeKeys


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    @classmethod
    def completed(cls, keys: RecipeKeys) -> dict[str, Any]:
        """Returns the user's options, checked and with every default."""
        if keys.weights:
            raise InputError(f"training.weights does not apply to the network {keys.network!r}.")
        try:
            return cls.model_validate(keys.options or {}).model_dump()
        except ValidationError as error:
            first = error.errors()[0]
            key = str(first["loc"][0])
            if first["type"] == "extra_forbidden":
                raise InputError(f"unknown key training.options.{key}. {nearest_hint(key, cls.model_fields)}") from None
            rule = first["msg"].removeprefix("Input ")
            raise InputError(f"training.options.{key} {rule}; got {first['input']!r}.") from None
