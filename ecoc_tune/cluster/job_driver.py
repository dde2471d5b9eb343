"""What a command does differently when it is the driver of a submitted job."""

import dataclasses
import json
import logging
import os
import shutil
from pathlib import Path

from pydantic import BaseModel

from ecoc_tune.cluster.head import runs_folder, serve_runs
from ecoc_tune.errors import InputError
from ecoc_tune.runs.folder import JOURNAL, LOG, Manifest
from ecoc_tune.runs.snapshot import RunSnapshot

log = logging.getLogger(__name__)

JOB_VARIABLE = "ECOC_TUNE_JOB"
ENDINGS = ".jobs"  # in a run's folder


class Job(BaseModel):
    """The driver finds it in `JOB_VARIABLE`."""

    id: str
    name: str  # of its run
    owner: str
    command: str  # that repeats it on the user's machine
    ui_command: str
    copies: dict[str, str] = {}  # each file or folder that was sent to the head, with the path that the user gave


def current_job() -> Job | None:
    return Job.model_validate_json(os.environ[JOB_VARIABLE]) if JOB_VARIABLE in os.environ else None


def require_same_owner(name: str, owner: str | None, submitter: str) -> None:
    if owner not in (None, submitter):
        raise InputError(f"The run {name!r} belongs to {owner}, and you are {submitter}. Choose another --name.")


def as_submitted(manifest: Manifest, job: Job) -> Manifest:
    """A fetched run should name the user's own files and command, and not the head's copies."""
    text = manifest.model_dump_json()
    used = {copy: given for copy, given in job.copies.items() if _quoted(copy) in text}
    for copy, given in used.items():
        text = text.replace(_quoted(copy), _quoted(given))
    changes = {"command": job.command, "owner": job.owner, "job": job.id, "copies_on_the_head": used}
    return Manifest.model_validate_json(text).model_copy(update=changes)


def with_its_data_at_hand(run: RunSnapshot) -> RunSnapshot:
    """In a job, a run reads the copies that were sent with it."""
    job = current_job()
    if job is None:
        return run
    copies = run.manifest.copies_on_the_head
    text = run.manifest.model_dump_json()
    for copy, given in copies.items():
        text = text.replace(_quoted(given), _quoted(copy))
    os.environ[JOB_VARIABLE] = job.model_copy(update={"copies": copies | job.copies}).model_dump_json()
    return dataclasses.replace(run, manifest=Manifest.model_validate_json(text))


def shelve(job: Job, folder: Path) -> None:
    """Makes the run known by its name, wherever it lies."""
    place = runs_folder() / job.name
    is_in_place = place.resolve() == folder.resolve()
    if place.exists() and not place.is_symlink() and not is_in_place:
        raise InputError(f"The name {job.name!r} is that of the run in {place}. Choose another --name.")
    try:
        serve_runs()
        if not is_in_place:
            place.unlink(missing_ok=True)
            place.symlink_to(folder.absolute(), target_is_directory=True)
    except OSError as error:
        log.warning(f"This run cannot be fetched, since no link can be made ({error.strerror}). Copy it from {folder}.")


def keep_ending(job: Job, folder: Path) -> None:
    """Keeps the run as this job leaves it, since a later job may change it. Hard links take no room."""

    def link_or_copy(source: str, target: str) -> None:
        is_appended_to = Path(source).name in (LOG, JOURNAL)
        (shutil.copyfile if is_appended_to else os.link)(source, target)

    partial = folder / ENDINGS / f".{job.id}"
    try:
        shutil.copytree(folder, partial, ignore=shutil.ignore_patterns(".*"), copy_function=link_or_copy)
        partial.rename(partial.with_name(job.id))
    except OSError:
        log.warning(f"{folder} takes no hard links, so what this job ended with is not kept apart from later jobs.")


def _quoted(path: str) -> str:
    return json.dumps(path, ensure_ascii=False)
