"""The kinds of table column. Each knows itself, fits and encodes, in a file of its own."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from ecoc_tune.data.columns.category import Category
from ecoc_tune.data.columns.number import Number

KINDS = (Number, Category)  # the first that recognises a column takes it


def _with_kind(stored: Any) -> Any:
    """Format 1 had two kinds, told apart by their levels."""
    if not isinstance(stored, dict) or "kind" in stored:
        return stored
    return stored | {"kind": "number" if stored["levels"] is None else "category"}


AnyColumn = Annotated[Number | Category, Field(discriminator="kind"), BeforeValidator(_with_kind)]
