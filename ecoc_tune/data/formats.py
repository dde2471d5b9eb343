"""What a run learned about its inputs from the training rows. It travels with every export."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

Label = bool | int | float | str


class Column(BaseModel):
    name: str
    levels: list[str] | None = None  # the categories, or None for a number
    mean: float = 0.0
    scale: float = 1.0
    has_gaps: bool = False

    @property
    def width(self) -> int:
        """A feature for each category; or one for the number, and one more to say that it is missing."""
        return 1 + self.has_gaps if self.levels is None else len(self.levels)


class TableFormat(BaseModel):
    """Encoded as float32 [m, columns]: numbers as they are, NaN if empty; categories by index, -1 if new."""

    kind: Literal["table"] = "table"
    columns: list[Column]
    unused: list[str] = []  # columns with nothing to learn from
    decimal: Literal[".", ","] | None = None


class VectorFormat(BaseModel):
    """Encoded as float32 [m, features]."""

    kind: Literal["vector"] = "vector"
    mean: list[float]
    scale: list[float]


class ImageFormat(BaseModel):
    """Encoded as [m, height, width, channels]."""

    kind: Literal["image"] = "image"
    shape: tuple[int, int, int]
    dtype: Literal["uint8", "float32"]
    peak: float  # the value that stands for white
    mean: list[float]
    scale: list[float]


InputFormat = Annotated[TableFormat | VectorFormat | ImageFormat, Field(discriminator="kind")]


def encoded_shape(input_format: InputFormat) -> tuple[int, ...]:
    if isinstance(input_format, ImageFormat):
        return input_format.shape
    return (len(input_format.columns if isinstance(input_format, TableFormat) else input_format.mean),)
