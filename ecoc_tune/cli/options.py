"""Arguments that several commands take."""

import shlex
from typing import Annotated, Literal

from typer import Argument, Option

SpacePath = Annotated[
    str, Argument(metavar="DATA|SPACE", help="A table or an image folder; or a search space, by its YAML file or name.")
]
Label = Annotated[str | None, Option(metavar="COLUMN", help="The table's column of classes.")]
ModelPath = Annotated[str, Argument(metavar="MODEL", help="An export, or its model folder.")]
Decimal = Annotated[Literal[".", ","] | None, Option(help="The decimal mark. Default: as in training.")]
DayFirst = Annotated[
    bool | None,
    Option("--day-first/--month-first", help="How to read dates such as 03/04/2025. Default: as in training."),
]
Encoding = Annotated[str | None, Option(help="A text file's encoding. Default: as in training.")]
Sheet = Annotated[str | None, Option(metavar="NAME", help="A workbook's sheet, or all. Default: its only table.")]
AllowShift = Annotated[bool, Option("--allow-shift", help="Answer even if the input is unlike the training data.")]
Device = Annotated[
    str | None, Option(help="A torch device, such as cpu or cuda:1. Default: the ONNX graph, else a GPU if any.")
]
Keep = Annotated[list[str] | None, Option(metavar="COLUMN", help="Copy this column to the output. May be repeated.")]
Network = Annotated[
    list[str] | None,
    Option(metavar="MODULE:FUNCTION", help="Lets this network of your own be imported and run. May be repeated."),
]
Address = Annotated[str | None, Option(help="A Ray cluster to join: HOST:PORT or auto.")]
RunPath = Annotated[str, Argument(metavar="RUN", help="A run's folder or s3:// address.")]
Overrides = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Overrides a key, as in training.epochs=5.")
]


def search_command(space: str, label: str | None, overrides: list[str] | None) -> str:
    """Returns the command that repeats a search, for its report."""
    words = ["ecoc-tune", "search", space]
    if label is not None:
        words += ["--label", label]
    for override in overrides or []:
        words += ["--set", override]
    return shlex.join(words)
