"""Commands that work on runs here."""

import dataclasses
import json
import shlex
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ecoc_tune.cli.options import Address, Keep, Label, Network, Overrides, RunPath, SpacePath, search_command
from ecoc_tune.cluster.job_driver import current_job, keep_ending, with_its_data_at_hand
from ecoc_tune.interface.functions import default_folder, open_run
from ecoc_tune.learners.user_code import named_functions
from ecoc_tune.ownership import Output
from ecoc_tune.report.audit import audit_summary
from ecoc_tune.report.terminal import student_board
from ecoc_tune.runs.snapshot import RunSnapshot
from ecoc_tune.space.loading import load_space, local_inputs

if TYPE_CHECKING:
    from ecoc_tune.tasks.request import SearchRequest


def search(
    space: SpacePath,
    label: Label = None,
    out: Annotated[str | None, Option(metavar="RUN", help="A folder or s3:// address. Default: runs/NAME.")] = None,
    overrides: Overrides = None,
    address: Address = None,
) -> None:
    """Start, resume or extend a search."""
    checked = load_space(space, overrides or [], label)
    out = out or str(default_folder(space))
    from ecoc_tune.tasks.request import SearchRequest

    _search_and_print(
        SearchRequest(checked, lambda _: search_command(space, label, overrides), out, job=current_job()), address
    )


def retrain(
    run: RunPath,
    data: Annotated[str, Argument(metavar="DATA", help="The whole of the new data, old rows included.")],
    out: Annotated[str, Option(metavar="NEW_RUN", help="A new folder or s3:// address.")],
    overrides: Overrides = None,
    network: Network = None,
    address: Address = None,
) -> None:
    """Train a run's pick on new data, with no search, and say whether to replace the previous model."""
    previous, job = with_its_data_at_hand(RunSnapshot.of(run), current_job())
    functions = named_functions(network, previous.manifest.user_networks())
    from ecoc_tune.tasks.retrain import retraining_request

    def command(out: str) -> str:
        settings = [word for override in overrides or [] for word in ("--set", override)]
        settings += [word for name in functions for word in ("--network", name)]
        return shlex.join(["ecoc-tune", "retrain", run, data, "--out", out, *settings])

    request = retraining_request(previous, functions, data, out, overrides or [], command)
    _search_and_print(dataclasses.replace(request, job=job), address)


def _search_and_print(request: "SearchRequest", address: str | None) -> None:
    from ecoc_tune.cluster.executor import TuneExecutor
    from ecoc_tune.report.progress import discard
    from ecoc_tune.tasks.search import run_search

    try:
        # Ray prints some of its messages.
        with redirect_stdout(sys.stderr), TuneExecutor(address, job=request.job) as executor:
            out = run_search(request, executor)
    except KeyboardInterrupt:
        print("Interrupted. Every finished learner is kept: run the same command to resume.", file=sys.stderr)
        raise
    try:
        print(open_run(out), flush=True)
    except BrokenPipeError:
        discard(sys.stdout)


def audit(
    run: RunPath,
    out: Annotated[Path | None, Option(metavar="FILE", help="Write the rows here. Default: standard output.")] = None,
    keep: Keep = None,
    as_json: Annotated[bool, Option("--json", help="The rows, the confusions and the columns' importance.")] = False,
    network: Network = None,
    address: Address = None,
) -> None:
    """List the rows that may be mislabelled as CSV, and show overlapping classes and the columns that matter."""
    snapshot, job = with_its_data_at_hand(RunSnapshot.of(run), current_job())
    from ecoc_tune.cluster.executor import TuneExecutor
    from ecoc_tune.report.predictions import csv_line
    from ecoc_tune.tasks import audit as auditing

    output = None
    if out:
        output = Output(out.expanduser(), auditing.beginning_of_csv(keep or []))
        output.require_replaceable(local_inputs(snapshot.manifest.given))
    functions = named_functions(network, snapshot.manifest.user_networks())
    with redirect_stdout(sys.stderr), TuneExecutor(address, job=job) as executor:
        found = auditing.audit(snapshot, functions, None, keep or [], executor)
    header = list(found.suspects[0]) if found.suspects else auditing.csv_header(keep or [])
    table = csv_line(header) + "".join(csv_line(suspect.values()) for suspect in found.suspects)
    if output:
        output.write(table.encode(errors="replace"))
    if job:
        keep_ending(job, snapshot.folder.path)
    if as_json:
        print(found.model_dump_json(indent=2, exclude={"format_version", "pick", "sources"}))
        return
    print(audit_summary(found, snapshot.results.score), file=sys.stdout if out else sys.stderr)
    if not out:
        print(table, end="")


def plan(space: SpacePath, label: Label = None, overrides: Overrides = None) -> None:
    """Check everything, and show the data, the space, and the time and disk to expect."""
    checked = load_space(space, overrides or [], label)
    from ecoc_tune.tasks.plan import describe_plan

    print(describe_plan(checked, {}, None))


def report(
    run: RunPath, out: Annotated[str | None, Option(metavar="FILE", help="Default: RUN/report.html.")] = None
) -> None:
    """Write a report: one HTML file that opens offline."""
    print(open_run(run).report(out))


def export(
    run: RunPath,
    out: Annotated[str, Option(metavar="DIR", help="Gets best.yaml, candidates.csv and model/.")],
    n: Annotated[int | None, Option(min=2, help="The N of another candidate than the pick.")] = None,
    learners: Annotated[int | None, Option(min=1, help="The L of another candidate than the pick.")] = None,
    pareto: Annotated[bool, Option("--pareto", help="Also the whole Pareto front, in DIR/pareto.")] = False,
    top: Annotated[int | None, Option(metavar="K", min=1, help="Also the K best configurations, in DIR/top.")] = None,
    all_rows: Annotated[bool, Option("--all-rows", help="Train the model again, with the test rows too.")] = False,
    precision: Annotated[
        float | None, Option(metavar="P", help="Abstain, so that this share of the answers is right.")
    ] = None,
    coverage: Annotated[
        float | None, Option(metavar="C", help="Add short lists that hold the true class this often.")
    ] = None,
    costs: Annotated[str | None, Option(metavar="FILE", help="Give the answer of least expected cost.")] = None,
    onnx: Annotated[bool, Option("--onnx", help="Also an ONNX graph, which predicts without torch.")] = False,
    test_scores: Annotated[bool, Option("--test-scores", help="Test figures in candidates.csv.")] = False,
    distil: Annotated[bool, Option("--distil", help="Also DIR/student: one network, taught by the ensemble.")] = False,
    network: Network = None,
    address: Address = None,
) -> None:
    """Write the pick, or another candidate, as a model that predicts offline."""
    opened = open_run(run, network=network)
    with redirect_stdout(sys.stderr):
        folder = opened.export(
            out,
            n=n,
            learners=learners,
            pareto=pareto,
            top=top,
            all_rows=all_rows,
            precision=precision,
            coverage=coverage,
            costs=costs,
            onnx=onnx,
            test_scores=test_scores,
            distil=distil,
            address=address,
        )
    if opened.state != "finished":
        print(f"Warning: the run is {opened.state}, so its pick is not final.", file=sys.stderr)
    for statement in json.loads((folder / "model" / "model.json").read_bytes())["policy"]["statements"]:
        print(statement)
    if distil:
        print(student_board(json.loads((folder / "student.json").read_bytes())), end="\n\n")
    print(folder)
