"""What a run learned about its inputs from the training rows. It travels with every export."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from ecoc_tune.data.columns import AnyColumn
from ecoc_tune.data.columns.column import Slot
from ecoc_tune.data.tokens import Encoder
from ecoc_tune.spec.schema import ColumnKind

Label = bool | int | float | str


class Finding(BaseModel):
    """What became of a column."""

    kind: ColumnKind
    reason: str


class TableFormat(BaseModel):
    """Encoded as float32 [m, slots], one column after another."""

    kind: Literal["table"] = "table"
    columns: list[AnyColumn]
    unused: list[str] = []  # ids, and columns with nothing to learn from
    findings: dict[str, Finding] = {}
    encoder: Encoder | None = None
    encoding: str | None = None  # of the file that it was trained on
    separator: str | None = None  # of the same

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
        return [Slot(mean, scale, robust=pair) for mean, scale, pair in zip(self.mean, self.scale, robust, strict=True)]


class Fitting(BaseModel):
    """How an image file of another size is brought to the stored one."""

    crops: bool = False  # to the middle, in place of stretching
    interpolation: Literal["bilinear", "bicubic"] = "bilinear"


class ImageFormat(BaseModel):
    """Encoded as [m, height, width, channels]."""

    kind: Literal["image"] = "image"
    shape: tuple[int, int, int]
    dtype: Literal["uint8", "float32"]
    peak: float  # the value that stands for white
    fitting: Fitting = Fitting()
    mean: list[float]
    scale: list[float]


InputFormat = Annotated[TableFormat | VectorFormat | ImageFormat, Field(discriminator="kind")]


def encoded_shape(input_format: InputFormat) -> tuple[int, ...]:
    if isinstance(input_format, ImageFormat):
        return input_format.shape
    if isinstance(input_format, VectorFormat):
        return (len(input_format.mean),)
    encoder = input_format.encoder
    tokens = len(encoder.columns) * encoder.width if encoder else 0
    return (sum(slot.width for slot in input_format.slots()) + tokens,)
