"""What every encoder does. This module does not import torch."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

import numpy as np
from pydantic import BaseModel, BeforeValidator, SerializeAsAny

from ecoc_tune.encoders.hub import Weights
from ecoc_tune.inputs.blocks import Layouts, Slot, mean_and_scale
from ecoc_tune.inputs.input_format import InputFormat

if TYPE_CHECKING:
    from torch import nn

_STORED_KINDS: dict[str, type["Encoder"]] = {}
_BYTES_OF_A_TENSORS_HEADER = 90
_BYTES_OF_A_MEAN_AND_SCALE = 44  # as JSON


class Encoder(BaseModel):
    """A frozen pretrained network, without its weights. It is stored as its fields."""

    reads: ClassVar[str]  # the name of a block
    seconds_for_a_row: ClassVar[float] = 0.0  # a rough cost, on one core

    kind: str  # its name in stored files
    network: str  # a name on the hub, or a folder
    weights_digest: str | None = None
    # Of each feature on the training rows. They are empty until the features have been computed.
    mean: list[float] = []
    scale: list[float] = []

    @classmethod
    def __pydantic_init_subclass__(cls, **keys: Any) -> None:
        _STORED_KINDS[cls.model_fields["kind"].default] = cls

    @property
    @abstractmethod
    def name(self) -> str:
        """That of the block which it adds."""

    @property
    def is_for_every_learner(self) -> bool:
        """Whether `data.encoder` adds it, and not one recipe."""
        return True

    @property
    def tolerates_bfloat16(self) -> bool:
        """Whether the training rows' features may be computed so, where the processor has it."""
        return False

    @abstractmethod
    def slots(self) -> list[Slot]:
        """Returns the layout of that block."""

    @abstractmethod
    def load(self, input_format: InputFormat) -> "LoadedEncoder":
        """Reads the weights from where they were published. Each feature gets a mean of 0 and a scale of 1."""

    @abstractmethod
    def module(self, input_format: InputFormat, weights: Weights) -> "nn.Sequential":
        """Returns a module from the block that it reads to features [m, width]. A row's depend on that row alone."""

    @abstractmethod
    def settings(self, input_format: InputFormat) -> object:
        """Returns as JSON values all that decides a row's features, beside the weights and the row."""

    def _loaded(self, weights: Weights, features: int) -> "LoadedEncoder":
        return LoadedEncoder(self.model_copy(update={"mean": [0.0] * features, "scale": [1.0] * features}), weights)


def encoder_of_kind(kind: str) -> Encoder:
    """For a kind that needs no weights, and so no settings."""
    return _as_stored_kind({"kind": kind})


def _as_stored_kind(stored: Any) -> Any:
    if isinstance(stored, Encoder):
        return stored
    if stored["kind"] not in _STORED_KINDS:
        raise ValueError(f"there is no kind of encoder {stored['kind']!r}")
    return _STORED_KINDS[stored["kind"]].model_validate(stored)


AnyEncoder = Annotated[SerializeAsAny[Encoder], BeforeValidator(_as_stored_kind)]


@dataclass(frozen=True)
class LoadedEncoder:
    encoder: Encoder
    weights: Weights

    @staticmethod
    def from_tensors(encoder: Encoder, tensors: Weights) -> "LoadedEncoder":
        statistics = {key: tensors.pop(f"/{key}").tolist() for key in ("mean", "scale")}
        return LoadedEncoder(encoder.model_copy(update=statistics), tensors)

    def tensors(self) -> Weights:
        """Returns what a run stores of it."""
        return self.weights | {"/mean": np.array(self.encoder.mean), "/scale": np.array(self.encoder.scale)}

    def fitted_to(self, features: np.ndarray, train: np.ndarray) -> "LoadedEncoder":
        mean, scale = mean_and_scale(features, train)
        return LoadedEncoder(self.encoder.model_copy(update={"mean": mean, "scale": scale}), self.weights)

    @property
    def stored_bytes(self) -> int:
        """In an export."""
        tensors = sum(tensor.nbytes + len(name) + _BYTES_OF_A_TENSORS_HEADER for name, tensor in self.weights.items())
        return (
            tensors
            + _BYTES_OF_A_MEAN_AND_SCALE * len(self.encoder.mean)
            + len(self.encoder.model_dump_json(exclude={"mean", "scale"}))
        )


def layouts_of(input_format: InputFormat, encoders: Iterable[Encoder]) -> Layouts:
    """Returns those of the columns' blocks, and of the blocks that the encoders add."""
    return input_format.layouts() | {encoder.name: encoder.slots() for encoder in encoders}
