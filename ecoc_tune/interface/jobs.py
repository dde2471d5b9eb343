"""The public functions for searches on a cluster. `address` is always its dashboard's URL."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from ecoc_tune.errors import EcocTuneError
from ecoc_tune.interface.functions import default_folder
from ecoc_tune.interface.run import Figures, Run
from ecoc_tune.space.loading import SpaceLike, load_space

if TYPE_CHECKING:
    from ecoc_tune.cluster.jobs import JobClient


def submit(
    space: SpaceLike,
    *,
    address: str,
    name: str | None = None,
    out: str | None = None,
    wait: bool = False,
    data_on_cluster: bool = False,
) -> str:
    """Starts or resumes a search on a cluster, and returns the job's id.

    Args:
        space: As for `search`. Its data are files, and a network of your own is named as "module:function".
        address: The cluster's dashboard, as in `http://127.0.0.1:8265`.
        name: The run's name. The same name resumes.
        out: The run's folder as the cluster sees it, or an `s3://` address. By default, `~/ecoc-tune-runs/NAME`.
        wait: Whether to follow the log until the job ends. A job that fails or is stopped then raises an error.
        data_on_cluster: The head has the data at the same paths, so none are sent.
    """
    from ecoc_tune.tasks.submit import submit_search

    cluster, job = submit_search(
        load_space(space),
        address,
        name=name,
        stem="search" if isinstance(space, Mapping) else default_folder(space).name,
        out=out,
        send_files=not data_on_cluster,
        command=f"ecoc_tune.submit(space, address=address, name={name!r})",
    )
    if wait and cluster.follow(job, sys.stderr) != 0:
        raise EcocTuneError(f"The job {job} did not finish. Its log says why.")
    return job


def jobs(*, address: str) -> list[Figures]:
    """Returns the cluster's searches, the oldest first. Each has `job`, `name`, `status`, `started` and `run`."""
    return [Figures(job) for job in cluster_at(address).listing()]


def logs(job: str, *, address: str) -> str:
    """Returns a job's log so far. `job` is its id, or a run's name for its latest job."""
    return cluster_at(address).log_of(job)


def stop(job: str, *, address: str) -> None:
    """Stops a job, and returns when it has ended. Submitting its name again resumes it."""
    cluster_at(address).stop(job)


def fetch(job: str, *, address: str, out: str | os.PathLike[str]) -> Run:
    """Brings a job's run to a local folder, also while it runs. Fetching again brings only what is new."""
    from ecoc_tune.cluster.jobs import fetch_run

    fetch_run(cluster_at(address), job, Path(out).expanduser())
    return Run(out)


def cluster_at(address: str) -> "JobClient":
    from ecoc_tune.cluster.jobs import JobClient

    return JobClient(address)
