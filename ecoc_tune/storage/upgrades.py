"""Brings what earlier releases stored up to today's format, as it is read. No other module knows the old formats.

The functions take and return plain JSON values. Nothing is rewritten on disk.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, RootModel

from ecoc_tune.ensemble.pools import Failed, Learner
from ecoc_tune.spec.schema import Data
from ecoc_tune.spec.yaml_text import parse_yaml
from ecoc_tune.storage.results import Ledger, Record

Json = dict[str, Any]

_FORMAT_1_FILE_NAME = re.compile(r"(\d+)-(\w+\.outputs\.safetensors)")
_DATA_KEYS_AFTER_FORMAT_1 = ("folds", "time", "columns", "encoder", "encoding", "weight", "relabel")


def upgraded_manifest(stored: Json) -> Json:
    if stored["format_version"] >= 3:
        return stored
    manifest = _with_recipes_and_inputs(stored)
    manifest["reads_other_spellings"] = False
    # Format 1 picked the smallest candidate within a tenth of a standard error, and fitted no class biases.
    if manifest.pop("chooses_as_format_1", True):
        manifest |= {"tolerance_in_standard_errors": 0.1, "fits_class_biases": False}
    return manifest


def upgraded_description(stored: Json, model_folder: Path | None) -> Json:
    if stored["format_version"] >= 3:
        return stored
    description = _with_recipes_and_inputs(stored)
    if stored["format_version"] == 1 and model_folder:  # only the export's search space named the label
        space_file = model_folder.absolute().parent / "best.yaml"
        if space_file.is_file():
            space = parse_yaml(space_file.read_text(encoding="utf-8"), str(space_file))
            description["label"] = space["data"].get("label")
    return description


def upgraded_file_name(name: str, rotation: Sequence[str]) -> str:
    """Format 1 named neither the recipe nor the fold of a banked learner. Its recipes took turns, in one fold."""
    parts = _FORMAT_1_FILE_NAME.fullmatch(name)
    if parts is None or not rotation:
        return name
    index, ending = parts.groups()
    return f"{index}-{rotation[int(index) % len(rotation)]}-fold0-{ending}"


def failures_outside_the_bank(format_version: int, ledger: Ledger, rotation: Sequence[str]) -> dict[Learner, Failed]:
    """Format 1 kept failed learners in the ledger alone."""
    failures = {}
    for failure in ledger.failures if format_version == 1 else []:
        learner = Learner(failure.pool, failure.learner, rotation[failure.learner % len(rotation)], 0)
        failures[learner] = Failed(failure.reason, failure.diverged)
    return failures


def has_spare_copies(format_version: int) -> bool:
    return format_version > 1


def keys_left_out_of_run_names(data: Data) -> set[str]:
    """A default folder is named by a hash of the keys. Later keys count only when set, so old runs are still found."""
    return {key for key in _DATA_KEYS_AFTER_FORMAT_1 if not getattr(data, key)}


def from_old_pickle(value: Any) -> Any:
    """Returns as JSON values what a pickle of format 2 held as pydantic objects, which lack today's fields."""
    if isinstance(value, RootModel):
        return value.root
    if isinstance(value, BaseModel):
        aliases = {name: field.alias for name, field in type(value).model_fields.items() if field.alias}
        names = value.model_fields_set if isinstance(value, Record) else vars(value)
        return {aliases.get(name, name): from_old_pickle(vars(value)[name]) for name in names}
    if isinstance(value, dict):
        return {key: from_old_pickle(item) for key, item in value.items()}
    if isinstance(value, list):
        return [from_old_pickle(item) for item in value]
    return value


def _with_recipes_and_inputs(stored: Json) -> Json:
    upgraded = dict(stored)
    if "blueprints" in upgraded:  # format 1 nested each recipe in one of these
        upgraded["recipes"] = [blueprint["recipe"] | blueprint for blueprint in upgraded.pop("blueprints")]
    if upgraded["input_format"]["kind"] == "table":
        upgraded["input_format"] = _upgraded_table(upgraded["input_format"])
    return upgraded


def _upgraded_table(stored: Json) -> Json:
    table = dict(stored)
    decimal = table.pop("decimal", None)  # format 1 had one decimal mark for all columns
    table["columns"] = [_upgraded_column(column, decimal) for column in table["columns"]]
    if table.get("encoder"):
        table["encoder"] = table["encoder"] | {"strips_markup": False}
    if not table.get("findings"):  # format 1 kept no reasons
        table["findings"] = {column["name"]: {"kind": column["kind"], "reason": ""} for column in table["columns"]}
    return table


def _upgraded_column(stored: Json, decimal: str | None) -> Json:
    column = dict(stored)
    if "kind" not in column:  # format 1 had two kinds, told apart by their levels
        column["kind"] = "number" if column["levels"] is None else "category"
    if column["kind"] == "number" and decimal:
        column["decimal"] = decimal
    if column["kind"] == "category" and column.get("expected_new") is None:
        # Format 1 kept only the 200 commonest levels, so a column with that many may have had far more.
        column |= {"matches_loosely": False, "expected_new": 0.5 if len(column["levels"]) == 200 else 0.0}
    if column["kind"] in ("category", "list", "text"):
        column["ignores_marks"] = False
    if column["kind"] == "text":
        column["strips_markup"] = False
    if column["kind"] == "date":
        column["zone"] = "UTC"
    return column
