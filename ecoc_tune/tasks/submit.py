"""Checking a search here, and starting it as a job of a cluster."""

import re
import shlex
import tempfile
import time
import uuid
from pathlib import Path, PurePosixPath

from ecoc_tune.cluster.connection import PACKAGE_FOLDER
from ecoc_tune.cluster.job_driver import COMMAND_VARIABLE, JOB_VARIABLE
from ecoc_tune.cluster.jobs import STOP_SECONDS, JobClient
from ecoc_tune.cluster.shipping import SPACE_FILE, stage
from ecoc_tune.encoders.image_networks import is_on_the_hub
from ecoc_tune.errors import InputError
from ecoc_tune.space.keys import SearchSpace
from ecoc_tune.space.loading import flattened, is_remote
from ecoc_tune.tasks.preparing import prepare_afresh

_NOT_IN_A_NAME = r"[^A-Za-z0-9_.-]"


def submit_search(
    space: SearchSpace, url: str, *, name: str | None, stem: str, out: str | None, send_files: bool, command: str
) -> tuple[JobClient, str]:
    """Returns the cluster and the job's id. `stem` names a run that has no `name`."""
    name = name or re.sub(_NOT_IN_A_NAME, "-", stem).strip("-.") or "search"
    if re.search(_NOT_IN_A_NAME, name) or name.startswith((".", "-")) or len(name) > 80:
        raise InputError(
            f"--name takes up to 80 letters, digits and _ . - and starts with none of the last two; got {name!r}."
        )
    run = out or f"~/ecoc-tune-runs/{name}"
    if not (is_remote(run) or run.startswith("~") or PurePosixPath(run).is_absolute()):
        raise InputError(f"--out is as the cluster sees it, so it should be an absolute path or s3://; got {run!r}.")
    if space.data.source is None:
        raise InputError("data.source is required.")
    job = f"{name}-{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}"
    with tempfile.TemporaryDirectory() as folder:
        stage(space, Path(folder), send_files=send_files)
        if send_files and _is_all_here(space):
            # The cluster fetches any default encoders itself.
            keys = space.data if space.data.encoder_names else space.data.model_copy(update={"encoder": "none"})
            prepare_afresh(space.model_copy(update={"data": keys}))
        cluster = JobClient(url)
        cluster.submit(
            job,
            run,
            {"job_name": name} | flattened(space.model_dump(mode="json", exclude_defaults=True)),
            entrypoint=shlex.join(
                ["python", "-m", "ecoc_tune", "search", SPACE_FILE, "--out", run, "--address", "auto"]
            ),
            runtime_env={
                "working_dir": folder,
                "py_modules": [str(PACKAGE_FOLDER)],
                "excludes": ["__pycache__"],
                "env_vars": {
                    JOB_VARIABLE: job,
                    COMMAND_VARIABLE: command,
                    "RAY_JOB_STOP_WAIT_TIME_S": str(STOP_SECONDS),
                },
            },
        )
    return cluster, job


def _is_all_here(space: SearchSpace) -> bool:
    """Whatever needs a download, or only the cluster can see, is checked there."""
    members = space.training.members()
    named = [
        space.data.source,
        space.data.validation,
        space.data.test,
        *space.data.encoder_names,
        *(member.weights for member in members),
    ]
    named += [member.network for member in members if is_on_the_hub(member.network)]
    return all(name == "digits" or Path(name).expanduser().exists() for name in named if isinstance(name, str))
