"""What a search does differently when it is the driver of a submitted job."""

import json
import logging
import os
from pathlib import Path

from ecoc_tune.cluster.private_ray import log_folder

log = logging.getLogger(__name__)

JOB_VARIABLE = "ECOC_TUNE_JOB"
RUNS_IN_LOGS = "ecoc-tune"
COMMAND_VARIABLE = "ECOC_TUNE_COMMAND"
ORIGINS_FILE = "origins.json"


def current_job() -> str | None:
    return os.environ.get(JOB_VARIABLE)


def with_submitted_paths(text: str) -> str:
    """Returns JSON text with the paths that the user gave, in place of those of the job's short-lived copies."""
    for sent, original in json.loads(Path(ORIGINS_FILE).read_bytes()).items():
        text = text.replace(json.dumps(os.path.abspath(sent), ensure_ascii=False), json.dumps(original))
    return text


def offer_for_fetching(job: str, run_folder: Path) -> None:
    """Jobs have no API for results, but the dashboard serves Ray's log folder and follows links in it."""
    link = log_folder() / RUNS_IN_LOGS / job
    link.parent.mkdir(exist_ok=True)
    try:
        link.symlink_to(run_folder.absolute(), target_is_directory=True)
    except OSError as error:  # on Windows, links need rights
        log.warning(f"`fetch` will not find this run ({error.strerror}). Copy it from {run_folder} on the head.")
