"""Arguments that several commands take."""

from typing import Annotated

from typer import Argument, Option

Space = Annotated[str, Argument(metavar="SPACE", help="A YAML file, or the name of a shipped search space.")]
RunPath = Annotated[str, Argument(metavar="RUN", help="A run's folder or s3:// address.")]
Overrides = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Overrides a key, as in training.epochs=5.")
]
