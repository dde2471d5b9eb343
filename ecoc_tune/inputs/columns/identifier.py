"""A column that names its rows. It is left out: it can tell the training rows apart, and says nothing of others."""

import re
from typing import Self

import numpy as np

from ecoc_tune.inputs.blocks import Slot
from ecoc_tune.inputs.columns.column import Column, share
from ecoc_tune.inputs.columns.number import rough_numbers
from ecoc_tune.inputs.table import Cells

_ID_WORDS = {"id", "uid", "uuid", "guid", "key", "idx", "rowid"}
_LAST_ID_WORDS = {"no", "nr", "num", "number", "#", "index", "row", "ref", "ticket", "serial"}
_AMOUNT_WORDS = {"amount", "price", "cost", "income", "salary", "total", "balance", "revenue", "population", "count"}
_OTHER_WORDS = {"zip", "zipcode", "postcode", "postal", "plz", "time", "year", "age", "rank"}
_GROUPED = re.compile(r"\d{1,3}([.,]\d{3})*", re.ASCII)
_FEWEST_ROWS = 10
_DISTINCT_SHARE = 0.9  # rows may be repeated


class Id(Column):
    shown_as = "id"

    kind: str = "id"

    @classmethod
    def recognises(cls, cells: Cells) -> str | None:
        if names_an_id(cells) and _is_a_grouped_counter(cells):
            return "numbers that count the rows"
        if found := rough_numbers(cells):
            numbers, is_word = found
            numbers = numbers[~np.isnan(numbers)]
            is_grouped = cells.is_text and any("," in text for text in cells.sample)
            if is_grouped or (numbers % 1).any():
                return None
            if is_word.mean() < 0.1:
                return _why_numbers_are_ids(cells, numbers)
        return "a different code in each row" if cells.is_text and _are_codes(cells) else None

    @classmethod
    def fit(cls, cells: Cells, train: np.ndarray) -> Self | None:
        return None

    def encode(self, cells: Cells) -> np.ndarray:
        return np.zeros((len(cells.values), 0))

    def slots(self) -> list[Slot]:
        return []


def names_an_id(cells: Cells) -> bool:
    words = cells.name_words
    return not _ID_WORDS.isdisjoint(words) or words[-1] in _LAST_ID_WORDS


def names_an_amount(cells: Cells) -> bool:
    return not _AMOUNT_WORDS.isdisjoint(cells.name_words)


def is_counter(numbers: np.ndarray) -> bool:
    """Nearly all differ, and most follow on from another."""
    distinct = np.unique(numbers)
    return len(distinct) > max(_DISTINCT_SHARE * len(numbers), 1) and np.median(np.diff(distinct)) <= 2


def _is_a_grouped_counter(cells: Cells) -> bool:
    """A spreadsheet has put thousands marks in it."""
    if not cells.is_text or not all(map(_GROUPED.fullmatch, cells.sample)):
        return False
    numbers = [float(re.sub(r"\D", "", text)) for text in cells.texts if _GROUPED.fullmatch(text)]
    return len(numbers) >= _FEWEST_ROWS and is_counter(np.array(numbers)) and np.ptp(numbers) < 1.1 * len(numbers)


def _why_numbers_are_ids(cells: Cells, numbers: np.ndarray) -> str | None:
    """Their size alone never makes them ids. That takes the column's name, or a run of serial numbers."""
    if len(numbers) < _FEWEST_ROWS or numbers.min() < 0:
        return None
    fit_in_floats = numbers.max() < 2**53
    different = len(np.unique(numbers)) if fit_in_floats else cells.different_values
    if different <= _DISTINCT_SHARE * len(numbers):
        return None
    has_other_name = names_an_amount(cells) or not _OTHER_WORDS.isdisjoint(cells.name_words)
    if has_other_name and _ID_WORDS.isdisjoint(cells.name_words):
        return None
    if names_an_id(cells):
        return "a different number in each row, under an id's name"
    if is_counter(numbers) and (len(numbers) >= 50 or (np.diff(numbers) > 0).all()):
        return "numbers that count the rows"
    return None


def _are_codes(cells: Cells) -> bool:
    if cells.filled_cells < _FEWEST_ROWS or cells.different_values <= _DISTINCT_SHARE * cells.filled_cells:
        return False
    if not _OTHER_WORDS.isdisjoint(cells.name_words):
        return False
    sample = cells.sample
    if names_an_id(cells) and share(" " in text for text in sample) < 0.2:
        return True
    if share(re.fullmatch(r"(?=.*\d)[\w#:.{}+=-]+", text, re.ASCII) for text in sample) > 0.8:
        return True
    # One pattern round one number, as in "Ticket 4711". With several numbers it is a measurement or a sentence.
    patterns = {re.sub(r"\d+", "0", text) for text in sample}
    return len(patterns) <= max(1, len(sample) // 100) and all(pattern.count("0") == 1 for pattern in patterns)
