"""The input formats of formats 1 to 3, and the kinds of column that only their models have."""

import unicodedata

from ecoc_tune.files import Json
from ecoc_tune.inputs.columns.category import Category, exact_key, loose_key
from ecoc_tune.inputs.columns.items import Items
from ecoc_tune.inputs.columns.text import Text
from ecoc_tune.inputs.columns.vocabulary import term_hash
from ecoc_tune.inputs.table import BARE
from ecoc_tune.inputs.values import canonical, folded

_LEVELS_KEPT_BY_FORMAT_1 = 200
_MOST_LEVELS_SHOWN = 30


def _strict_key(text: str) -> str:
    return text.lower() if text.lower() in ("true", "false") else text.removesuffix(".0")


class StrictCategory(Category):
    matching_keys = (_strict_key,)
    kind: str = "category of format 1"


class CategoryWithMarks(Category):
    matching_keys = (exact_key, loose_key)
    kind: str = "category of format 2"


class ItemsWithMarks(Items):
    kind: str = "list of format 2"

    @staticmethod
    def _keys(items: list[str]) -> set[str]:
        return {canonical(folded(item)) for item in items} - {""}


class TextWithMarkup(Text):
    kind: str = "text of format 2"

    @staticmethod
    def readable(text: str) -> str:
        return text

    @staticmethod
    def _normalised(text: str) -> str:
        return unicodedata.normalize("NFKC", text).casefold()


def input_format_as_format_4(stored: Json) -> Json:
    if stored["kind"] == "image":
        channels = len(stored["mean"])
        is_normalised = min(stored["mean"]) < 0
        black_and_white = None if is_normalised else ([0.0] * channels, [stored["peak"]] * channels)
        return {"columns": [stored | {"name": BARE, "black_and_white": black_and_white}]}

    if stored["kind"] == "vector":
        robust = stored.get("robust") or [None] * len(stored["mean"])
        statistics = zip(stored["mean"], stored["scale"], robust, strict=True)
        places = [{"mean": mean, "scale": scale, "robust": pair} for mean, scale, pair in statistics]
        return {"columns": [{"kind": "vector", "name": BARE, "places": places}]}

    return stored | {"columns": list(map(_with_hashes, stored["columns"])), "tokenizer": stored.get("encoder")}


def input_format_as_format_3(stored: Json) -> Json:
    """A run of format 2 may have been begun in format 1, and then keeps that format's columns."""
    if stored["kind"] in ("image", "vector"):
        return stored
    table = dict(stored)
    decimal = table.pop("decimal", None)  # format 1 had one decimal mark for all columns
    table["columns"] = [_as_column_of_format_3(column, decimal) for column in table["columns"]]
    if not table.get("findings"):  # format 1 kept no reasons
        table["findings"] = {column["name"]: {"kind": column["kind"], "reason": ""} for column in table["columns"]}
    return table


def _as_column_of_format_3(stored: Json, decimal: str | None) -> Json:
    column: Json = stored | {"ignores_marks": False}
    if "kind" not in column:  # format 1 had two kinds, told apart by their levels
        column["kind"] = "number" if column["levels"] is None else "category"
    if column["kind"] == "number" and decimal:
        column["decimal"] = decimal
    if column["kind"] == "category" and column.get("expected_new") is None:
        # Format 1 kept only the commonest levels, so a column with that many may have had far more.
        is_full = len(column["levels"]) == _LEVELS_KEPT_BY_FORMAT_1
        column |= {"matches_loosely": False, "expected_new": 0.5 if is_full else 0.0}
    if column["kind"] == "date":
        column["zone"] = "UTC"
    return column


def _with_hashes(stored: Json) -> Json:
    """Format 3 kept terms and levels as they were written."""
    column = dict(stored)
    has_marks = not column.get("ignores_marks", True)
    for key in ("words", "characters", "items"):
        if isinstance(column.get(key), dict):
            column[key] = column[key] | {"hashes": list(map(term_hash, column[key]["terms"]))}
            column["kind"] = f"{stored['kind']} of format 2" if has_marks else stored["kind"]

    if column["kind"] == "category":
        kind: type[Category] = CategoryWithMarks if has_marks else Category
        if not column.get("matches_loosely", True):
            kind = StrictCategory
        column["kind"] = kind.model_fields["kind"].default
        # How often each level occurred was not kept. Some are rare unless they are few, and none occurred once.
        if len(column["levels"]) > _MOST_LEVELS_SHOWN or column["expected_new"] > 0:
            column["levels"] = list(map(kind.hashes_of, column["levels"]))
    return column
