"""The `ecoc-tune` command: its subcommands, and its exit statuses."""

import errno
import logging
import os
import signal
import sys

import typer

from ecoc_tune.cli import jobs, models, runs, watching
from ecoc_tune.errors import EcocTuneError, InputError

_ABOUT_A_PATH = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.EISDIR, errno.EEXIST)

app = typer.Typer(
    help="Find the best N-ary ECOC ensemble of neural networks, and whether it beats a plain one.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (runs.search, runs.plan, runs.report, runs.export, runs.audit, runs.retrain):
    app.command(rich_help_panel="Runs")(command)
for looking_command in (watching.runs, watching.show, watching.compare, watching.ui):
    app.command(rich_help_panel="Looking at runs")(looking_command)
for model_command in (models.predict, models.evaluate, models.drift, models.suggest, models.serve):
    app.command(rich_help_panel="Exported models")(model_command)
for job_command in (jobs.submit, jobs.jobs, jobs.logs, jobs.stop, jobs.fetch):
    app.command(rich_help_panel="Jobs on a cluster")(job_command)


def main() -> None:
    # Stopping a Ray job sends SIGTERM, and a shell starts background commands with SIGINT ignored.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    logging.lastResort.setFormatter(logging.Formatter("Warning: %(message)s"))  # type: ignore[union-attr]
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    sys.path.append(os.getcwd())  # for users' networks
    try:
        app(prog_name="ecoc-tune")
    except EcocTuneError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except OSError as error:
        message = f"Cannot use {error.filename} ({error.strerror})." if error.filename else error
        print(f"Error: {message}", file=sys.stderr)
        sys.exit(2 if error.errno in _ABOUT_A_PATH else 1)
