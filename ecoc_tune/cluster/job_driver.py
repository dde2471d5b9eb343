"""What a command does differently when it is the driver of a submitted job."""

import dataclasses
import logging
import os
import shutil
from pathlib import Path

from pydantic import BaseModel

from ecoc_tune.cluster.head import runs_folder, serve_runs
from ecoc_tune.errors import InputError
from ecoc_tune.runs.folder import JOURNAL, LOG, Manifest
from ecoc_tune.runs.snapshot import RunSnapshot
from ecoc_tune.space.loading import with_paths_changed

log = logging.getLogger(__name__)

JOB_VARIABLE = "ECOC_TUNE_JOB"
ENDINGS = ".jobs"  # in a run's folder
_FIELDS_WITH_PATHS = ("given", "resolved", "recipes", "encoders", "portfolio")


class Job(BaseModel):
    """Ray hands it to the driver in `JOB_VARIABLE`, which the command line reads and passes on."""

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
    renamed, used_copies = _with_other_paths(manifest, job.copies)
    changes = {"command": job.command, "owner": job.owner, "job": job.id, "copies_on_the_head": used_copies}
    return renamed.model_copy(update=changes)


def with_its_data_at_hand(run: RunSnapshot, job: Job | None) -> tuple[RunSnapshot, Job | None]:
    """In a job, a run reads the copies that were sent with it. The job that is returned knows of those copies too."""
    if job is None:
        return run, None
    copies = run.manifest.copies_on_the_head
    manifest, _ = _with_other_paths(run.manifest, {given: copy for copy, given in copies.items()})
    return dataclasses.replace(run, manifest=manifest), job.model_copy(update={"copies": copies | job.copies})


def link_by_name(job: Job, folder: Path) -> None:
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


def _with_other_paths(manifest: Manifest, new_paths: dict[str, str]) -> tuple[Manifest, dict[str, str]]:
    """Returns the manifest with each of these paths replaced, and the replacements that it needed."""
    used = {}

    def replaced(key: str, path: str) -> str:
        if path in new_paths:
            used[path] = new_paths[path]
        return new_paths.get(path, path)

    fields = manifest.model_dump(mode="json")
    with_paths = with_paths_changed({name: fields[name] for name in _FIELDS_WITH_PATHS}, replaced)
    return Manifest.model_validate(fields | with_paths), used
