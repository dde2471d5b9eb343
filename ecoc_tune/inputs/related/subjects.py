"""Columns that name whom or what a row is about, where new rows will be about others."""

import math
import re

import pyarrow as pa

from ecoc_tune.inputs.columns.column import share
from ecoc_tune.inputs.columns.identifier import names_an_amount, names_an_id
from ecoc_tune.inputs.table import Cells

_SUBJECT_WORDS = {
    *("patient", "subject", "participant", "person", "user", "customer", "client", "member", "student", "speaker"),
    *("account", "household", "session", "visit", "case", "conversation", "thread", "recording", "clip", "video"),
}
# New rows will have the same ones.
_SHARED_WORDS = {
    *(
        "store",
        "shop",
        "branch",
        "site",
        "region",
        "country",
        "city",
        "zip",
        "postcode",
        "area",
        "location",
        "hospital",
    ),
    *(
        "category",
        "type",
        "class",
        "status",
        "team",
        "department",
        "channel",
        "brand",
        "product",
        "item",
        "sku",
        "group",
    ),
}
_NAME_WORDS = {"name", "code", "email", "hash"}
_FEWEST_SUBJECTS = 10
_FEWEST_UNNAMED_SUBJECTS = 30
_LEAST_SHARE_REPEATED = 0.02


def names_subjects(cells: Cells) -> bool:
    """Whether this is a column such as `patient_id`, whose values repeat."""
    words = cells.name_words
    is_subject = words[-1] in _SUBJECT_WORDS or (
        not _SUBJECT_WORDS.isdisjoint(words) and (names_an_id(cells) or words[-1] in _NAME_WORDS)
    )
    is_id = names_an_id(cells) and not names_an_amount(cells) and words[-1] in ("id", "uid", "uuid", "guid", "key")
    if cells.is_array or not (is_subject or is_id) or not _SHARED_WORDS.isdisjoint(words):
        return False
    if pa.types.is_nested(cells.values.type) or any(re.fullmatch(r"-?\d*[.,]\d+", text) for text in cells.sample):
        return False

    subjects = cells.different_values
    if subjects > (1 - _LEAST_SHARE_REPEATED) * cells.filled_cells:
        return False
    if is_subject:
        is_a_title = "subject" in words and share(" " in text for text in cells.sample) > 0.1  # as of an e-mail
        return subjects >= _FEWEST_SUBJECTS and not is_a_title
    return subjects >= max(_FEWEST_UNNAMED_SUBJECTS, math.sqrt(cells.filled_cells))
