"""The kinds of column. Each recognises itself, fits and encodes, in a file of its own."""

from ecoc_tune.inputs.columns.category import Category
from ecoc_tune.inputs.columns.column import Column
from ecoc_tune.inputs.columns.date import Date
from ecoc_tune.inputs.columns.duration import Duration
from ecoc_tune.inputs.columns.identifier import Id
from ecoc_tune.inputs.columns.image import Images
from ecoc_tune.inputs.columns.items import Items
from ecoc_tune.inputs.columns.number import Boolean, Number
from ecoc_tune.inputs.columns.quantity import Quantity
from ecoc_tune.inputs.columns.text import Text
from ecoc_tune.inputs.columns.vector import Vector

# The first that recognises a column takes it. For a kind that the user names, the last of that name is the general one.
KINDS: list[type[Column]] = [Images, Vector, Boolean, Duration, Date, Quantity, Id, Number, Items, Text, Category]
