"""Arguments that several commands take."""

import shlex
from typing import Annotated

from typer import Argument, Option

SpacePath = Annotated[str, Argument(metavar="SPACE", help="A YAML file, or the name of a shipped search space.")]
RunPath = Annotated[str, Argument(metavar="RUN", help="A run's folder or s3:// address.")]
Overrides = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Overrides a key, as in training.epochs=5.")
]


def search_command(space: str, overrides: list[str] | None) -> str:
    """The command that repeats a search, for its report."""
    return shlex.join(["ecoc-tune", "search", space, *(word for pair in overrides or [] for word in ("--set", pair))])
