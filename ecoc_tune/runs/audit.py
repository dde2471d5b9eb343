"""What an audit found: the content of a run's audit/audit.json."""

import logging
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from ecoc_tune.ensemble.statistics import ClassFigures
from ecoc_tune.files import DamagedError, read_json, write_json
from ecoc_tune.inputs.input_format import Label
from ecoc_tune.runs.results import Candidate
from ecoc_tune.runs.snapshot import RunSnapshot

log = logging.getLogger(__name__)

FORMAT_VERSION = 1


class Confusion(BaseModel):
    label: Label
    taken_for: Label
    rows: int


class Audit(BaseModel):
    """Every figure is from rows that were judged by learners which never saw them."""

    format_version: int = FORMAT_VERSION
    pick: str  # a later search may pick another ensemble, and this audit is then out of date
    rows: int
    unjudged_rows: int  # of classes with a single row or group, which no other row can vouch for
    suspects: list[dict[str, Any]]  # row, label, suggested and probability; the most suspect first
    confusions: list[Confusion]
    importance: dict[str, float]  # the score that is lost when a column is shuffled; the largest first
    per_class: list[ClassFigures]
    sources: list[str] = []  # of images: the file and the part of the first suspects


def audit_folder(run: RunSnapshot) -> Path:
    return run.folder.path / "audit"


def name_of_pick(run: RunSnapshot, pick: Candidate) -> str:
    others = "".join(f"-{member.n}-{member.learners}-{member.recipe_names}" for member in pick.members[1:])
    return f"{run.manifest.run_id}-{pick.n}-{pick.learners}-{pick.recipe_names}-{run.results.score}{others}"


def save_audit(run: RunSnapshot, audit: Audit) -> None:
    write_json(audit_folder(run) / "audit.json", audit.model_dump(mode="json"))


def current_audit(run: RunSnapshot) -> Audit | None:
    file = audit_folder(run) / "audit.json"
    if not file.exists() or run.results.best is None:
        return None
    try:
        audit = Audit.model_validate(read_json(file, FORMAT_VERSION))
    except (DamagedError, ValidationError):
        log.warning(f"{file} is damaged, so it is left out. Run the audit again to restore it.")
        return None
    return audit if audit.pick == name_of_pick(run, run.results.best) else None
