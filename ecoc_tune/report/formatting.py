"""Numbers, recipes and tables as text."""

import itertools
from typing import Any

from rich.cells import cell_len

from ecoc_tune.space.keys import Range

Table = tuple[list[str], list[list[str]]]  # the header, and the rows

_SCORE_NAMES = {
    "top_5_accuracy": "top-5 accuracy",
    "log_loss": "log-loss",
    "macro_f1": "macro F1",
    "balanced_accuracy": "balanced accuracy",
}


def percent(share: float | None) -> str:
    return "" if share is None else f"{100 * share:.2f}%"


def interval(low: float | None, high: float | None) -> str:
    return "" if low is None else f"{percent(low)} to {percent(high)}"


def measure_name(measure: str) -> str:
    """Returns the name of a measure of diversity."""
    return measure.replace("_", " ").replace("q ", "Q ")


def score_name(score: str) -> str:
    return _SCORE_NAMES.get(score, score)


def score_value(value: float | None, score: str) -> str:
    return f"{value:.4f}" if score == "log_loss" and value is not None else percent(value)


def choices_text(values: object) -> str:
    """Returns the values of N or L of a search space."""
    return f"{values.low} to {values.high}" if isinstance(values, Range) else str(values).replace("'", "")


def three_digits(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{round(value, 9) + 0:.3g}"  # adding zero turns -0.0 into 0.0


def recipe_text(keys: dict[str, Any]) -> str:
    """Returns a recipe's `training` keys as a phrase."""
    if isinstance(keys["network"], list):
        return " and, in turn, ".join(map(recipe_text, keys["network"]))
    network = keys["network"]
    if freeze := keys.get("freeze"):
        network += " (frozen)" if freeze == 1 else f" ({freeze:.0%} shared)"
    options = "".join(f", {key} {three_digits(value)}" for key, value in keys["options"].items())
    length = f"{keys['epochs']} epochs" if "epochs" in keys else f"{keys['steps']:,} steps"
    if "flip" in keys.get("augment", []):
        options += ", with flips"
    if keys.get("reads", "all") != "all":
        options += f", on the {keys['reads']} alone"
    if "optimizer" not in keys:  # it is not trained by gradient descent
        return f"{network}{options}; {length}" + (f" at a rate of {keys['lr']:.3g}" if "lr" in keys else "")
    return f"{network}{options}; {length} of batch {keys['batch_size']}, {keys['optimizer']} at {keys['lr']:.3g}"


def aligned(table: Table, *, words: bool = False) -> str:
    """Returns the table in columns. All but the first are aligned right, unless they hold `words`."""
    header, rows = table
    columns = []
    for index, cells in enumerate(itertools.zip_longest(header, *rows, fillvalue="")):
        printable = [cell if cell.isprintable() else repr(cell)[1:-1] for cell in cells]
        width = max(map(cell_len, printable))
        gaps = [" " * (width - cell_len(cell)) for cell in printable]
        is_left = words or index == 0
        columns.append([cell + gap if is_left else gap + cell for cell, gap in zip(printable, gaps, strict=True)])
    return "\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True))


def spelled_out(table: Table) -> str:
    """Returns each cell beside its heading, for logs: the Ray dashboard collapses the spaces that align columns."""
    header, rows = table
    lines = []
    for rank, row in enumerate(rows, 1):
        cells = [f"{heading} {cell}".strip() for heading, cell in zip(header, row, strict=True) if cell]
        lines.append(f"  {rank}. {', '.join(cells)}")
    return "\n".join(lines)
