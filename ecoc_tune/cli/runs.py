"""Commands that work on runs and models here."""

import json
import sys
from typing import Annotated, Literal

from typer import Argument, Option

from ecoc_tune.api.functions import default_folder, load_model, open_run
from ecoc_tune.cli.options import Overrides, RunPath, SpacePath, search_command
from ecoc_tune.report.seeds import seeds_board
from ecoc_tune.spec.loading import load_space


def search(
    space: SpacePath,
    out: Annotated[str | None, Option(metavar="RUN", help="A folder or s3:// address. Default: runs/SPACE.")] = None,
    overrides: Overrides = None,
    address: Annotated[str | None, Option(help="A Ray cluster to join: HOST:PORT or auto.")] = None,
) -> None:
    """Start, resume or extend a search."""
    checked, out = load_space(space, overrides or []), out or str(default_folder(space))
    from ecoc_tune.api.searching import run_search
    from ecoc_tune.cluster.executor import TuneExecutor

    try:
        with TuneExecutor(address) as executor:
            run_search(checked, None, {}, out, executor, lambda out: search_command(space, overrides))
    except KeyboardInterrupt:
        print("Interrupted. Every finished learner is kept: run the same command to resume.", file=sys.stderr)
        raise
    print(open_run(out))


def plan(space: SpacePath, overrides: Overrides = None) -> None:
    """Check everything, and show the data, the space, and the time and disk to expect."""
    checked = load_space(space, overrides or [])
    from ecoc_tune.api.estimating import describe_plan

    print(describe_plan(checked))


def show(
    runs: Annotated[list[str], Argument(metavar="RUN...", help="A run, or several that differ only in their seed.")],
    as_json: Annotated[bool, Option("--json", help="Every figure of every candidate.")] = False,
) -> None:
    """Print the leaderboard, also while the search runs."""
    opened = [open_run(run) for run in runs]
    if len(opened) == 1:
        shown = {key: value for key, value in opened[0]._results.figures().items() if key != "ledger"}
        shown["columns"] = opened[0].columns
        print(json.dumps(shown, indent=2) if as_json else opened[0])
        return
    from ecoc_tune.api.seeds import summary_of_seeds

    summary = summary_of_seeds(opened)
    print(json.dumps(summary, indent=2) if as_json else seeds_board(summary))


def report(run: RunPath) -> None:
    """Write RUN/report.html, one file that opens offline."""
    print(open_run(run).report())


def export(
    run: RunPath,
    out: Annotated[str, Option(metavar="DIR", help="Gets best.yaml, candidates.csv and model/.")],
    n: Annotated[int | None, Option(min=2, help="The N of another candidate than the pick.")] = None,
    learners: Annotated[int | None, Option(min=1, help="The L of another candidate than the pick.")] = None,
    pareto: Annotated[bool, Option("--pareto", help="Also the whole Pareto front, in DIR/pareto.")] = False,
    onnx: Annotated[bool, Option("--onnx", help="Also DIR/model.onnx.")] = False,
    test_scores: Annotated[bool, Option("--test-scores", help="Test figures in candidates.csv.")] = False,
) -> None:
    """Take the pick, or another candidate, away."""
    opened = open_run(run)
    folder = opened.export(out, n=n, learners=learners, pareto=pareto, onnx=onnx, test_scores=test_scores)
    if opened.state != "finished":
        print(f"Warning: the run is {opened.state}, so its pick is not final.", file=sys.stderr)
    print(folder)


def predict(
    model: Annotated[str, Argument(metavar="MODEL", help="An export, or its model folder.")],
    inputs: Annotated[str, Argument(metavar="INPUT", help="A table, an .npz file, an image or a folder of images.")],
    top: Annotated[int, Option(metavar="K", min=1, help="The K likeliest classes of each row.")] = 1,
    decimal: Annotated[Literal[".", ","] | None, Option(help="The decimal mark, where it is ambiguous.")] = None,
    encoding: Annotated[str | None, Option(help="A text file's encoding. Default: as in training.")] = None,
) -> None:
    """Write each row's label and probability as CSV."""
    from ecoc_tune.export.predictions import write_predictions

    write_predictions(load_model(model), inputs, sys.stdout, top=top, decimal=decimal, encoding=encoding)
