"""Commands that work on a Ray cluster, through its Jobs API."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from ecoc_tune.cli.options import Label, Overrides, SpacePath, search_command
from ecoc_tune.interface.functions import default_folder
from ecoc_tune.interface.jobs import cluster_at
from ecoc_tune.report.formatting import aligned
from ecoc_tune.report.terminal import status_line
from ecoc_tune.runs.snapshot import RunSnapshot
from ecoc_tune.space.loading import load_space

Url = Annotated[str, Option("--address", metavar="URL", help="The cluster's dashboard, as in http://127.0.0.1:8265.")]
JobName = Annotated[str, Argument(metavar="JOB", help="A job's id, or a run's name for its latest job.")]


def submit(
    space: SpacePath,
    url: Url,
    label: Label = None,
    name: Annotated[str | None, Option(help="The run's name; the same name resumes. Default: SPACE's.")] = None,
    out: Annotated[
        str | None, Option(metavar="RUN", help="As the cluster sees it. Default: ~/ecoc-tune-runs/NAME.")
    ] = None,
    overrides: Overrides = None,
    wait: Annotated[bool, Option("--wait", help="Follow the log until the job ends.")] = False,
    data_on_cluster: Annotated[
        bool, Option("--data-on-cluster", help="The head has the data at the same paths, so send none.")
    ] = False,
) -> None:
    """Start or resume a search on a cluster, and print the job's id."""
    checked = load_space(space, overrides or [], label)
    from ecoc_tune.tasks.submit import submit_search

    cluster, job = submit_search(
        checked,
        url,
        name=name,
        stem=default_folder(space).name,
        out=out,
        send_files=not data_on_cluster,
        command=search_command(space, label, overrides),
    )
    print(f"Submitted. Watch it at {cluster.page_of(job)}", file=sys.stderr)
    try:
        status = cluster.follow(job, sys.stderr) if wait else 0
    finally:
        print(job)
    raise Exit(status)


def jobs(url: Url) -> None:
    """List the cluster's searches."""
    header = ["job", "name", "status", "started", "run"]
    print(aligned((header, [[job[name] for name in header] for job in cluster_at(url).listing()])))


def logs(
    job: JobName, url: Url, follow: Annotated[bool, Option("--follow", help="Keep printing until it ends.")] = False
) -> None:
    """Print a job's log, which holds its leaderboard."""
    cluster = cluster_at(url)
    if follow:
        cluster.follow(job, sys.stdout)
    else:
        print(cluster.log_of(job), end="")


def stop(job: JobName, url: Url) -> None:
    """Stop a job. Submitting its name again resumes it."""
    print(cluster_at(url).stop(job))


def fetch(job: JobName, url: Url, out: Annotated[str, Option(metavar="RUN", help="A local folder.")]) -> None:
    """Bring a job's run here, also while it runs. Fetching again brings only what is new."""
    from ecoc_tune.cluster.jobs import fetch_run

    fetch_run(cluster_at(url), job, Path(out).expanduser())
    print(status_line(RunSnapshot.of(out).results), file=sys.stderr)
    print(out)
