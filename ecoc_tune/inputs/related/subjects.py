"""Columns that name whom or what a row is about, such as `patient_id`.

Such a column stays an input. Finding it only adds a score on new subjects, so a wrong guess costs no accuracy.
"""

import math
import re

import pyarrow as pa

from ecoc_tune.inputs.columns.column import share
from ecoc_tune.inputs.columns.identifier import names_an_amount, names_an_id
from ecoc_tune.inputs.numerals import is_numeral
from ecoc_tune.inputs.table import Cells

_SUBJECT_WORDS = {
    *("patient", "subject", "participant", "person", "user", "customer", "client", "member", "student", "speaker"),
    *("account", "household", "session", "visit", "case", "conversation", "thread", "recording", "clip", "video"),
}
_NAME_WORDS = {"name", "code", "email", "hash"}
_FEWEST_SUBJECTS = 10
_FEWEST_UNNAMED_SUBJECTS = 30
_LEAST_SHARE_REPEATED = 0.02


def names_subjects(cells: Cells) -> bool:
    """Returns whether the column is named like an id or a subject, and has many values that repeat."""
    words = cells.name_words
    is_id = names_an_id(cells) and not names_an_amount(cells) and words[-1] in ("id", "uid", "uuid", "guid", "key")
    has_subject_word = not _SUBJECT_WORDS.isdisjoint(words)
    if cells.is_array or not (is_id or has_subject_word) or pa.types.is_nested(cells.values.type):
        return False
    if any(re.fullmatch(r"-?\d*[.,]\d+", text) for text in cells.sample):
        return False
    subjects = cells.different_values
    if subjects > (1 - _LEAST_SHARE_REPEATED) * cells.filled_cells:
        return False
    if has_subject_word and _is_named_after_its_subjects(cells):
        return subjects >= _FEWEST_SUBJECTS
    return is_id and subjects >= max(_FEWEST_UNNAMED_SUBJECTS, math.sqrt(cells.filled_cells))


def _is_named_after_its_subjects(cells: Cells) -> bool:
    words = cells.name_words
    if "subject" in words and share(" " in text for text in cells.sample) > 0.1:  # as of an e-mail
        return False
    if len(words) == 1 or names_an_id(cells) or words[-1] in _NAME_WORDS:
        return True
    # Numbers under a longer name, such as `years_as_customer`, measure something about a subject.
    return words[-1] in _SUBJECT_WORDS and share(map(is_numeral, cells.sample)) < 0.5
