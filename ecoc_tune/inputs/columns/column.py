"""What every kind of column does."""

from abc import abstractmethod
from collections.abc import Iterable
from functools import cached_property
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, BeforeValidator, SerializeAsAny

from ecoc_tune.errors import InputError
from ecoc_tune.inputs.blocks import VALUES, Slot
from ecoc_tune.inputs.numerals import Evidence, is_numeric, numbers_in, plain_numbers
from ecoc_tune.inputs.table import Cells, ReadOptions
from ecoc_tune.inputs.values import is_list

STRAY_SHARE = 0.01
_MOST_UNREADABLE_SHARE = 0.25
_STORED_KINDS: dict[str, type["Column"]] = {}


class Probe(NamedTuple):
    """A position among a column's values, by which new input is compared with the training rows."""

    position: int
    is_level: bool = False  # only whether it is known counts
    is_bounded: bool = True  # its numbers should stay near those of training
    empty_level: int = -1  # the one that an empty cell has
    expected_new: float = 0.0  # the share of new rows that will have an unknown level


class Column(BaseModel):
    """One kind of column, with what it learned from the training rows. It is stored as its fields."""

    shown_as: ClassVar[str]  # its name in `data.columns` and in `plan`
    has_vocabulary: ClassVar[bool] = False  # `fit` lists the values that it knows, and others tell the model nothing
    takes_lists: ClassVar[bool] = False  # as single cells
    block: ClassVar[str] = VALUES  # where its encoded values go
    default_network: ClassVar[str] = "tabular"  # for data of this kind alone; that family lists the recipes to try
    # For a block of its own: the kind of encoder that lets it stand beside other columns, if no pretrained one does.
    plain_encoder: ClassVar[str | None] = None

    kind: str  # its name in stored files
    name: str

    @classmethod
    def __pydantic_init_subclass__(cls, **keys: Any) -> None:
        if not cls.model_fields["kind"].is_required():
            _STORED_KINDS[cls.model_fields["kind"].default] = cls

    @classmethod
    @abstractmethod
    def recognises(cls, cells: Cells) -> str | None:
        """Returns why the column is of this kind, if it is."""

    @classmethod
    @abstractmethod
    def fit(cls, cells: Cells, train: np.ndarray) -> Self | None:
        """Decides the format, and learns from the `train` rows. Returns None if there is nothing to learn from."""

    @abstractmethod
    def encode(self, cells: Cells) -> np.ndarray:
        """Returns its part of the block: for values, [m, the width of its slots]. A row depends on its cell alone."""

    @abstractmethod
    def slots(self) -> list[Slot]: ...

    @cached_property
    def width(self) -> int:
        return sum(slot.width for slot in self.slots())

    def probes(self) -> list[Probe]:
        return [Probe(0, is_level=self.slots()[0].levels > 0)]

    def raw_content(self, cells: Cells) -> Any:
        """Returns the cells as bytes, for a run's fingerprint. They owe nothing to how cells are encoded."""
        if cells.is_array:
            return np.ascontiguousarray(cells.values, np.uint8 if cells.values.itemsize == 1 else np.float32).data
        values = cells.values
        if is_list(values.type):
            return repr(values.to_pylist()).encode(errors="replace")
        numbers = plain_numbers(values) if cells.is_text else values
        if not self.has_vocabulary and numbers is not None and is_numeric(numbers.type):
            return np.nan_to_num(numbers_in(numbers, None)[0] + 0, nan=np.inf).data  # the same as text and as numbers
        return "\0".join(cells.texts).encode(errors="replace")


def _as_stored_kind(stored: Any) -> Any:
    if isinstance(stored, Column):
        return stored
    if stored["kind"] not in _STORED_KINDS:
        raise ValueError(f"there is no kind of column {stored['kind']!r}")
    return _STORED_KINDS[stored["kind"]].model_validate(stored)


AnyColumn = Annotated[SerializeAsAny[Column], BeforeValidator(_as_stored_kind)]


class Spelled(Column):
    """A kind with two spellings, which read some cells differently. `as_spelled_in` chooses between them for a file."""

    @property
    @abstractmethod
    def spelling(self) -> str | None:
        """The stored one. It is None where the training rows did not show any."""

    @abstractmethod
    def spelling_in(self, options: ReadOptions) -> str | None: ...

    @abstractmethod
    def spelling_for_separator(self, separator: str, doubtful_cell: str) -> str | None: ...

    @abstractmethod
    def evidence_in(self, cells: Cells) -> Evidence: ...

    def refuse_mixed_spellings(self, evidence: Evidence, origin: str) -> None:
        """Is given the evidence of a whole file."""

    @abstractmethod
    def with_spelling(self, spelling: Any) -> Any:
        """Returns a copy of the column."""

    @abstractmethod
    def describe_spelling(self, spelling: str | None) -> str: ...


def report_unreadable(cells: Cells, is_stray: np.ndarray, what: str, example: str) -> None:
    """Cells that cannot be read count as empty. A file or a frame is refused if they are over a quarter of a column."""
    strays = int(is_stray.sum())
    if strays == 0:
        return
    # A long file comes in pieces, and the last may be a row or two.
    is_first_piece = cells.table.rows[0] < len(cells.table)
    if strays > 1 and is_first_piece and not cells.source.is_records:
        column = cells.table.cells(cells.name)
        filled = column.filled_cells if column.is_text else len(column.values) - column.values.null_count
        if strays > max(STRAY_SHARE * len(cells.table), _MOST_UNREADABLE_SHARE * filled):
            raise InputError(
                f"{cells.quoted(is_stray.argmax())} is not {what}, nor are many others in that column. "
                f"Write those cells as in {example}, or empty them."
            )
    cells.warn_once("strays", is_stray, f"is not {what}, so it counts as empty.")


def share(flags: Iterable[object]) -> float:
    """Returns the share of them that are true, and 0 if there are none."""
    truths = [bool(flag) for flag in flags]
    return sum(truths) / max(len(truths), 1)
