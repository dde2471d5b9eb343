"""The public functions for searches on a cluster. `address` is always its dashboard's URL."""

import json
import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from ecoc_tune.errors import EcocTuneError, InputError
from ecoc_tune.interface.functions import default_folder
from ecoc_tune.interface.run import Figures, Run
from ecoc_tune.runs.listing import RunStore, run_store_in
from ecoc_tune.space.loading import SpaceLike, load_space

if TYPE_CHECKING:
    from ecoc_tune.cluster.jobs import JobClient
    from ecoc_tune.tasks.submit import Submission


def submit(
    space: SpaceLike | None = None,
    *,
    address: str,
    name: str | None = None,
    out: str | None = None,
    wait: bool = False,
    data_on_cluster: bool = False,
    owner: str | None = None,
    retrain: str | None = None,
    audit: str | None = None,
    network: str | list[str] | None = None,
) -> str:
    """Starts or resumes a search on a cluster, or retrains or audits a run there, and returns the job's id.

    Args:
        space: As for `search`. Its data are files, and a network of your own is named as "module:function".
            With `retrain`, it is the path of the new data.
        address: The cluster's dashboard, as in `http://127.0.0.1:8265`.
        name: The run's name. The same name resumes.
        out: The run's folder as the cluster sees it, or an `s3://` address. By default, `~/ecoc-tune-runs/NAME`.
        wait: Whether to follow the log until the job ends. A job that fails or is stopped then raises an error.
        data_on_cluster: The head has the data at the same paths, so none are sent.
        owner: By default, your login name. A name that has another owner is refused.
        retrain: The name of a run whose pick is to be trained on new data.
        audit: The name of a run to audit.
        network: For `retrain` and `audit`, that run's networks of your own, as "module:function".
    """
    from ecoc_tune.tasks.submit import Submission

    submission = Submission(address, name, out, owner, sends_files=not data_on_cluster)
    command = f"ecoc_tune.submit(space, address=address, name={name!r})"
    cluster, job = start_job(submission, space, retrain=retrain, audit=audit, network=network, command=command)
    if wait and cluster.follow(job, sys.stderr) != 0:
        raise EcocTuneError(f"The job {job} did not finish. Its log says why.")
    return job


def start_job(
    submission: "Submission",
    space: SpaceLike | None,
    *,
    retrain: str | None,
    audit: str | None,
    network: str | list[str] | None,
    command: str,
    label: str | None = None,
    overrides: Sequence[str] = (),
) -> tuple["JobClient", str]:
    from ecoc_tune.tasks.submit import refuse_a_run

    if audit and not (space or retrain or label or overrides):
        return submission.audit(audit, network)
    if audit or space is None:
        raise InputError("submit takes data or a search space; or new data with --retrain NAME; or --audit NAME alone.")
    if isinstance(space, Mapping):
        if retrain:
            raise InputError("With retrain=, give the path of the new data.")
        return submission.search(load_space(space), "search", command)
    refuse_a_run(space)
    if retrain:
        labelled = [f"data.label={json.dumps(label)}"] if label else []
        return submission.retrain(retrain, os.fspath(space), [*labelled, *overrides], network)
    return submission.search(load_space(space, overrides, label), default_folder(space).name, command)


def list_runs(folder: str | os.PathLike[str] | None = None, *, address: str | None = None) -> list[Figures]:
    """Returns the runs of a folder, an `s3://` prefix or a cluster, as `ecoc-tune runs --json` gives them."""
    with run_store_at(folder, address) as run_store:
        return [Figures(summary.model_dump(warnings=False)) for summary in run_store.summaries()]


def run_store_at(folder: str | os.PathLike[str] | None, address: str | None) -> AbstractContextManager[RunStore]:
    if address is None:
        return nullcontext(run_store_in(os.fspath(folder or "runs")))
    if folder is not None:
        raise InputError("Give a folder or a cluster's address, and not both.")
    from ecoc_tune.cluster.run_store import ClusterRunStore

    return ClusterRunStore(address)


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
    """Brings a run to a local folder, also while it runs. Fetching again brings only what is new.

    `job` is a run's name, or a job's id for what that job ended with.
    """
    from ecoc_tune.cluster.run_store import ClusterRunStore

    with ClusterRunStore(address) as run_store:
        run_store.fetch(job, Path(out).expanduser())
    return Run(out)


def cluster_at(address: str) -> "JobClient":
    from ecoc_tune.cluster.jobs import JobClient

    return JobClient(address)
