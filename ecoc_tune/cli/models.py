"""Commands that work on exported models."""

import functools
import sys
from typing import Annotated

from typer import Argument, Option

from ecoc_tune.cli.options import (
    AllowShift,
    DayFirst,
    Decimal,
    Device,
    Encoding,
    Keep,
    Label,
    ModelPath,
    Network,
    Sheet,
)
from ecoc_tune.errors import InputError
from ecoc_tune.inputs.table import ReadOptions
from ecoc_tune.interface.functions import create_app
from ecoc_tune.space.loading import load_space

# For the requests in hand, after SIGTERM. A client that stalls could otherwise keep the server up.
_SECONDS_TO_FINISH = 5

Inputs = Annotated[str, Argument(metavar="INPUT", help="A table, an .npz file, an image or a folder of images.")]


def predict(
    model: ModelPath,
    inputs: Inputs,
    top: Annotated[int, Option(metavar="K", min=1, help="The K likeliest classes of each row.")] = 1,
    min_probability: Annotated[float, Option(metavar="P", min=0, max=1, help="Below P, the label is empty.")] = 0.0,
    explain: Annotated[bool, Option("--explain", help="Name the columns or words behind each answer.")] = False,
    keep: Keep = None,
    decimal: Decimal = None,
    day_first: DayFirst = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
    allow_shift: AllowShift = False,
    network: Network = None,
    device: Device = None,
) -> None:
    """Write each row's label and probability as CSV."""
    from ecoc_tune.model.explain import explained_batches
    from ecoc_tune.model.folder import read_model_folder
    from ecoc_tune.report.predictions import write_predictions

    options = _read_options(decimal, day_first, encoding, sheet)
    predictor = read_model_folder(model, network, device)
    predictor.allows_shift = allow_shift
    answer = functools.partial(explained_batches, predictor) if explain else predictor.batches
    batches = answer(inputs, min_probability, options, keep or [])
    description = predictor.description
    may_abstain = min_probability > 0 or description.may_abstain
    rows, abstentions = write_predictions(batches, description, sys.stdout, top, may_abstain=may_abstain)
    if rows == 0:
        raise InputError(f"{inputs} has no rows.")
    if min_probability or description.policy.precision:
        print(f"Turned away {abstentions:,} of {rows:,} rows ({abstentions / rows:.1%}).", file=sys.stderr)


def evaluate(
    model: ModelPath,
    data: Annotated[str, Argument(metavar="DATA", help="A table, an .npz file or folders of images, with labels.")],
    label: Label = None,
    as_json: Annotated[bool, Option("--json", help="The same figures, as fractions.")] = False,
    decimal: Decimal = None,
    day_first: DayFirst = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
    allow_shift: AllowShift = False,
    network: Network = None,
    device: Device = None,
) -> None:
    """Score a model on newly labelled data."""
    from ecoc_tune.model.folder import read_model_folder
    from ecoc_tune.tasks import evaluate as evaluating

    options = _read_options(decimal, day_first, encoding, sheet)
    predictor = read_model_folder(model, network, device)
    predictor.allows_shift = allow_shift
    evaluation = evaluating.evaluate(predictor, data, label, options)
    print(evaluation.model_dump_json(indent=2) if as_json else evaluation)


def drift(
    model: ModelPath,
    inputs: Inputs,
    as_json: Annotated[bool, Option("--json", help="The same findings, as figures.")] = False,
    decimal: Decimal = None,
    day_first: DayFirst = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
    network: Network = None,
    device: Device = None,
) -> None:
    """Say whether unlabelled rows have drifted, and what accuracy to expect on them."""
    from ecoc_tune.model.drift import drift_of
    from ecoc_tune.model.folder import read_model_folder
    from ecoc_tune.report.drift import drift_text

    options = _read_options(decimal, day_first, encoding, sheet)
    found = drift_of(read_model_folder(model, network, device), inputs, options)
    print(found.model_dump_json(indent=2) if as_json else drift_text(found))


def suggest(
    model: ModelPath,
    inputs: Inputs,
    rows: Annotated[int, Option(min=1, help="How many rows to suggest.")] = 100,
    keep: Keep = None,
    decimal: Decimal = None,
    day_first: DayFirst = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
    network: Network = None,
    device: Device = None,
) -> None:
    """List the rows that are most worth labelling as CSV, the most useful first."""
    from ecoc_tune.model.folder import read_model_folder
    from ecoc_tune.model.suggest import suggestions
    from ecoc_tune.report.predictions import csv_line

    options = _read_options(decimal, day_first, encoding, sheet)
    found = suggestions(read_model_folder(model, network, device), inputs, rows, options, keep or [])
    print(csv_line(found[0]) + "".join(csv_line(row.values()) for row in found), end="")


def serve(
    model: ModelPath,
    host: Annotated[str, Option(help="The address to listen on. The service has no authentication.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535)] = 8000,
    network: Network = None,
    device: Device = None,
) -> None:
    """Answer HTTP requests: POST /predict, and GET /health, /metrics and /docs."""
    app = create_app(model, network=network, device=device)
    import uvicorn

    # Unless it is told the number of workers, uvicorn reads WEB_CONCURRENCY, and cannot fork a loaded model.
    uvicorn.run(app, host=host, port=port, workers=1, access_log=False, timeout_graceful_shutdown=_SECONDS_TO_FINISH)


def _read_options(decimal: Decimal, day_first: DayFirst, encoding: Encoding, sheet: Sheet) -> ReadOptions:
    load_space({"data": {"encoding": encoding}})  # refuses an unknown encoding
    return ReadOptions(decimal=decimal, day_first=day_first, encoding=encoding, sheet=sheet)
