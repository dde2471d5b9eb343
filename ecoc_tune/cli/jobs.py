"""Commands that work on a Ray cluster, through its Jobs API."""

import sys
from typing import Annotated

from typer import Argument, Exit, Option

from ecoc_tune.cli.options import Label, Network, Overrides, search_command
from ecoc_tune.interface.jobs import cluster_at, start_job
from ecoc_tune.interface.jobs import fetch as fetch_run
from ecoc_tune.report.formatting import aligned
from ecoc_tune.report.terminal import status_line

Url = Annotated[str, Option("--address", metavar="URL", help="The cluster's dashboard, as in http://127.0.0.1:8265.")]
JobName = Annotated[str, Argument(metavar="JOB", help="A job's id, or a run's name for its latest job.")]


def submit(
    url: Url,
    space: Annotated[
        str | None, Argument(metavar="DATA|SPACE", help="As for search. With --retrain, the new data.")
    ] = None,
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
    owner: Annotated[str | None, Option(help="Whose run it is. Default: your login name.")] = None,
    retrain: Annotated[str | None, Option(metavar="NAME", help="Train this run's pick on the new data.")] = None,
    audit: Annotated[str | None, Option(metavar="NAME", help="Audit this run; fetch brings what it finds.")] = None,
    network: Network = None,
) -> None:
    """Start or resume a search on a cluster, or retrain or audit a run there, and print the job's id."""
    from ecoc_tune.tasks.submit import Submission

    cluster, job = start_job(
        Submission(url, name, out, owner, sends_files=not data_on_cluster),
        space,
        retrain=retrain,
        audit=audit,
        network=network,
        command=search_command(space or "", label, overrides),
        label=label,
        overrides=overrides or [],
    )
    print(
        f"Submitted. Watch it at {cluster.page_of(job)} or with: ecoc-tune ui --address {cluster.url}", file=sys.stderr
    )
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


def fetch(
    job: Annotated[str, Argument(metavar="NAME|JOB", help="A run's name, or a job's id for what that job ended with.")],
    url: Url,
    out: Annotated[str, Option(metavar="RUN", help="A local folder.")],
) -> None:
    """Bring a run here, also while it runs. Fetching again brings only what is new."""
    print(status_line(fetch_run(job, address=url, out=out)._results), file=sys.stderr)
    print(out)
