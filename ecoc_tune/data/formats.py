"""What a run learned about its inputs from the training rows. It travels with every export."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from ecoc_tune.data.columns import AnyColumn
from ecoc_tune.data.columns.column import Slot

Label = bool | int | float | str


class TableFormat(BaseModel):
    """Encoded as float32 [m, slots], one column after another."""

    kind: Literal["table"] = "table"
    columns: list[AnyColumn]
    unused: list[str] = []  # columns with nothing to learn from
    decimal: Literal[".", ","] | None = None

    def slots(self) -> list[Slot]:
        return [slot for column in self.columns for slot in column.slots()]


class VectorFormat(BaseModel):
    """Encoded as float32 [m, features]."""

    kind: Literal["vector"] = "vector"
    mean: list[float]
    scale: list[float]
    robust: list[tuple[float, float]] | None = None

    def slots(self) -> list[Slot]:
        robust = self.robust or zip(self.mean, self.scale, strict=True)
        return [Slot(mean, scale, robust=own) for mean, scale, own in zip(self.mean, self.scale, robust, strict=True)]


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
    return (len(input_format.slots() if isinstance(input_format, TableFormat) else input_format.mean),)
