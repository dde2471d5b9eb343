"""Commands that look at runs, here or on a cluster."""

import json
import os
import socket
from contextlib import ExitStack
from typing import Annotated

from typer import Argument, Option

from ecoc_tune.cli.options import Network
from ecoc_tune.errors import InputError
from ecoc_tune.interface.jobs import run_store_at
from ecoc_tune.learners.user_code import named_functions
from ecoc_tune.report.comparison import comparison_text
from ecoc_tune.report.formatting import aligned
from ecoc_tune.report.seeds import seeds_board
from ecoc_tune.report.tables import run_table
from ecoc_tune.report.terminal import leaderboard
from ecoc_tune.runs.answers import answers_of
from ecoc_tune.runs.snapshot import RunSnapshot

Folder = Annotated[
    str | None, Argument(metavar="[FOLDER]", help="A folder of runs, or an s3:// prefix. Default: runs.")
]
ClusterUrl = Annotated[
    str | None, Option("--address", metavar="URL", help="A cluster's dashboard, for the runs on that cluster.")
]


def runs(
    folder: Folder = None, url: ClusterUrl = None, as_json: Annotated[bool, Option("--json", help="As a list.")] = False
) -> None:
    """List the runs of a folder or a cluster, the newest first."""
    with run_store_at(folder, url) as run_store:
        summaries = run_store.summaries()
    if as_json:
        print(json.dumps([summary.model_dump(warnings=False) for summary in summaries], indent=2))
    else:
        print(aligned(run_table(summaries), words=True) if summaries else f"There are no runs in {run_store.place}.")


def show(
    runs: Annotated[list[str], Argument(metavar="RUN...", help="A run, or several that differ only in their seed.")],
    as_json: Annotated[bool, Option("--json", help="Every figure of every candidate.")] = False,
    url: ClusterUrl = None,
) -> None:
    """Print the leaderboard, also while the search runs."""
    with ExitStack() as stack:
        snapshot_of = stack.enter_context(run_store_at(None, url)).snapshot if url else RunSnapshot.of
        _show([snapshot_of(run) for run in runs], as_json)


def _show(snapshots: list[RunSnapshot], as_json: bool) -> None:
    if len(snapshots) == 1:
        results = snapshots[0].results
        figures = results.as_shown() | {
            "columns": snapshots[0].column_kinds(),
            "grouped_by": snapshots[0].manifest.grouped_by,
            "answers": answers_of(results).model_dump(mode="json", exclude_unset=True) if results.best else None,
        }
        print(json.dumps(figures, indent=2) if as_json else leaderboard(results))
        return
    from ecoc_tune.report.seeds import summary_of_seeds

    summary = summary_of_seeds(snapshots)
    print(json.dumps(summary, indent=2) if as_json else seeds_board(summary))


def compare(
    runs: Annotated[
        list[str], Argument(metavar="RUN RUN...", help="Finished runs of one task. Leads are over the first.")
    ],
    data: Annotated[
        str | None, Option(metavar="FILE", help="Labelled rows. Default: the runs' own held-out ones.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Every figure.")] = False,
    network: Network = None,
) -> None:
    """Set runs side by side, on rows that none of them trained on."""
    snapshots = [RunSnapshot.of(run) for run in runs]
    functions = named_functions(network, [name for run in snapshots for name in run.manifest.user_networks()])
    from ecoc_tune.tasks import compare as comparing

    comparison = comparing.compare(snapshots, functions, data)
    print(comparison.model_dump_json(indent=2) if as_json else comparison_text(comparison))


def ui(folder: Folder = None, url: ClusterUrl = None, port: Annotated[int, Option(min=0, max=65535)] = 8266) -> None:
    """Serve a live page of the runs, to this machine only."""
    import uvicorn

    from ecoc_tune.interface.ui import ui_app

    with run_store_at(folder, url) as run_store:
        run_store.names()  # refuses a wrong place at once
        try:
            listener = socket.create_server(("127.0.0.1", port))
        except OSError as error:
            raise InputError(
                f"Cannot listen on port {port} ({os.strerror(error.errno or 0)}). Choose another --port."
            ) from None
        print(f"Open http://127.0.0.1:{listener.getsockname()[1]} for the runs in {run_store.place}", flush=True)
        uvicorn.Server(uvicorn.Config(ui_app(run_store), log_level="warning")).run([listener])
