"""The kinds of table column. Each knows itself, fits and encodes, in a file of its own."""

from typing import Annotated

from pydantic import Field

from ecoc_tune.data.columns.boolean import Boolean
from ecoc_tune.data.columns.category import Category
from ecoc_tune.data.columns.column import Column
from ecoc_tune.data.columns.date import Date
from ecoc_tune.data.columns.duration import Duration
from ecoc_tune.data.columns.identifier import Id
from ecoc_tune.data.columns.items import Items
from ecoc_tune.data.columns.number import Number
from ecoc_tune.data.columns.quantity import Quantity
from ecoc_tune.data.columns.text import Text
from ecoc_tune.data.columns.vector import Vector

# The first that recognises a column takes it. For a kind that the user names, the last of that name is the general one.
KINDS: tuple[type[Column], ...] = (Vector, Boolean, Duration, Date, Quantity, Id, Number, Items, Text, Category)


AnyColumn = Annotated[
    Vector | Boolean | Date | Duration | Quantity | Number | Items | Text | Category, Field(discriminator="kind")
]
