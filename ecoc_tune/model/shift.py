"""The one check of new input: whether most of it is unlike the training data, in a column that the model relies on.

It never changes an answer.
"""

from collections.abc import Callable, Iterable

import numpy as np

from ecoc_tune.errors import InputError, some_of
from ecoc_tune.inputs.blocks import VALUES, Blocks, made_up_values
from ecoc_tune.inputs.input_format import InputFormat
from ecoc_tune.notes import note

_FEWEST_ROWS_OF_A_FILE = 30
_ROWS_TO_TRY = 64
_LEAST_CHANGE = 0.1  # of the probability that moves to other classes, on average
_LEAST_CHANGE_FROM_LIGHT = 0.5  # the same; poor light is ordinary, so it must change most answers


class ShiftCheck:
    """It is given the input piece by piece."""

    def __init__(self, input_format: InputFormat, probabilities_of: Callable[[Blocks], np.ndarray]) -> None:
        self._format = input_format
        self._profile = input_format.profile
        self._probabilities_of = probabilities_of
        self._rows = 0
        self._names = self._profile.names if self._profile else []
        columns = len(self._names)
        self._unusual = np.zeros(columns, int)  # rows of each column
        self._extreme = np.zeros(columns, int)
        self._examples: dict[int, Blocks] = {}  # of each column's unusual rows
        self._is_relied_on: dict[int, bool] = {}

    def add(self, blocks: Blocks) -> None:
        self._rows += blocks.rows
        unlike = self._profile.unlike(blocks) if self._profile else None
        if unlike is None:
            return
        is_unusual, is_extreme = unlike
        self._unusual += is_unusual.sum(axis=0)
        self._extreme += is_extreme.sum(axis=0)
        for column in np.flatnonzero(2 * is_unusual.sum(axis=0) > blocks.rows).tolist():
            if column not in self._examples:
                self._examples[column] = blocks.take(np.flatnonzero(is_unusual[:, column])[:_ROWS_TO_TRY])

    @property
    def _is_a_whole_file(self) -> bool:
        return self._rows >= _FEWEST_ROWS_OF_A_FILE

    def unlike_rows(self) -> dict[str, int]:
        """Returns their number in each column that has shifted. A few rows say less, so they must be farther out."""
        counts = self._unusual if self._is_a_whole_file else self._extreme
        shifted = [column for column in self._examples if 2 * counts[column] > self._rows and self._matters(column)]
        return {self._names[column]: int(counts[column]) for column in shifted}

    def conclude(self, origin: str, *, may_refuse: bool) -> None:
        """Refuses a file that has shifted, and warns of anything else that has."""
        if complaint := self._complaint(origin):
            if may_refuse and self._is_a_whole_file:
                raise InputError(f"{complaint} Mend it, or give --allow-shift (in Python, allow_shift=True).")
            note(f"{complaint} The answers may be wrong.")

    def _complaint(self, origin: str) -> str | None:
        unlike = self.unlike_rows()
        if not unlike:
            return None
        rows = f"{max(unlike.values()):,} of its {self._rows:,} rows"
        if self._format.images and self._format.images.name in unlike:
            return (
                f"{origin} is unlike the training images, in {rows}. "
                "Are they inverted, too dark or bright for this model, or their colours swapped?"
            )
        where = "its features" if self._format.is_bare else f"the column {some_of(unlike)}"
        return (
            f"{origin} is unlike the training data in {where}, which the model relies on: "
            f"{rows} are empty there, or unknown, or far out of range."
        )

    def _matters(self, column: int) -> bool:
        """Whether the answers would differ if the column had values like those of training."""
        if column not in self._is_relied_on:
            self._is_relied_on[column] = self._changes_answers(column)
        return self._is_relied_on[column]

    def _changes_answers(self, column: int) -> bool:
        if self._format.images and self._names[column] == self._format.images.name:
            return self._images_matter(column)
        places = self._format.places().get(self._names[column], [])
        is_made_up_easily = bool(places) and all(block == VALUES for block, _ in places)
        is_alone = len(self._format.names) == 1
        return is_alone or not is_made_up_easily or self._change(column) >= _LEAST_CHANGE

    def _images_matter(self, column: int) -> bool:
        """Images that are only darker or brighter than usual are tried at the usual exposure too."""
        assert self._profile
        examples = self._examples[column]
        relit = self._profile.at_usual_exposure(examples)
        still_unlike = self._profile.unlike(relit)
        if still_unlike and 2 * still_unlike[0][:, column].sum() > examples.rows:
            return True
        return _moved_share(self._probabilities_of(examples), self._probabilities_of(relit)) >= _LEAST_CHANGE_FROM_LIGHT

    def _change(self, column: int) -> float:
        """Other columns that have shifted get usual values throughout, since they could hide this one's effect."""
        examples = self._examples[column]
        given = examples.take(np.resize(np.arange(examples.rows), _ROWS_TO_TRY))
        made_up = made_up_values(self._format.slots(), _ROWS_TO_TRY, np.random.default_rng(0))

        def with_usual(columns: Iterable[int]) -> np.ndarray:
            values = given[VALUES].copy()
            for name in (self._names[index] for index in columns):
                for block, positions in self._format.places().get(name, []):
                    if block == VALUES:
                        values[:, positions] = made_up[:, positions]
            return self._probabilities_of(Blocks(given | {VALUES: values}))

        return _moved_share(with_usual(self._examples), with_usual(self._examples.keys() - {column}))


def _moved_share(first: np.ndarray, second: np.ndarray) -> float:
    """Returns the share of the probability that lies on other classes, on average over the rows."""
    return float(np.abs(first - second).sum(axis=1).mean() / 2)
