"""The recipes that are searched when the user names none. They differ widely, because the best one differs by data."""

from typing import Any

from ecoc_tune.data.formats import ImageFormat, InputFormat
from ecoc_tune.spec.recipe import RecipeKeys
from ecoc_tune.training.defaults import default_epochs, tabular_batch_size

_MOST_COSINES = 256


def _preset(
    hidden: list[int], frequencies: int, dropout: float, epochs: int, steps: int, **keys: float
) -> dict[str, Any]:
    """It trains for `epochs` or `steps`, whichever is more."""
    options = {"hidden": hidden, "frequencies": frequencies, "dropout": dropout}
    return {"options": options, "epochs": epochs, "steps": steps, "weight_decay": 0.05, "label_smoothing": 0.1} | keys


# In the order in which a small budget tries them.
_FOR_TABLES = {
    "smooth": _preset([256, 256], 0, 0.1, 60, 1500, lr=2e-2),
    "gentle": _preset([128, 128], 4, 0.3, 15, 400, lr=3e-3, weight_decay=0.1, label_smoothing=0.05),
    "detailed": _preset([256, 256, 256], 16, 0.05, 65, 1000, lr=2e-2),
    "linear": _preset([], 0, 0.0, 15, 400, lr=3e-2, label_smoothing=0.0),
}
_FOR_HEADS = {
    "wide": _preset([512], 0, 0.5, 20, 400, lr=3e-3, weight_decay=0.1),
    "linear": _preset([], 0, 0.0, 15, 400, lr=2e-3, weight_decay=0.5, label_smoothing=0.0),
    "deep": _preset([256, 256], 0, 0.2, 20, 600, lr=3e-3, weight_decay=0.1),
}


def is_left_open(member: RecipeKeys, input_format: InputFormat) -> bool:
    return member.options is None and bool(member.freeze or (member.network is None and input_format.kind != "image"))


def portfolio_for(member: RecipeKeys, input_format: InputFormat, rows: int) -> dict[str, RecipeKeys]:
    batch = tabular_batch_size(rows)
    numbers = 0 if isinstance(input_format, ImageFormat) else sum(not slot.levels for slot in input_format.slots())
    portfolio = {}
    for name, preset in (_FOR_HEADS if member.freeze else _FOR_TABLES).items():
        frequencies = min(preset["options"]["frequencies"], _MOST_COSINES // max(numbers, 1))
        sized = {
            "network": None if member.freeze else "tabular",
            "options": preset["options"] | {"frequencies": frequencies},
            "epochs": default_epochs(rows // (member.batch_size or batch), preset["epochs"], preset["steps"]),
            "steps": None,
            "batch_size": batch,
            "schedule": "linear",
        }
        portfolio[name] = RecipeKeys(**preset | sized)
    return portfolio


def over_preset(member: RecipeKeys, preset: RecipeKeys) -> RecipeKeys:
    """The user's keys stay fixed."""
    replaced = {"epochs"} if member.steps else set()
    replaced |= {"lr", "weight_decay"} if member.optimizer == "sgd" else set()
    return RecipeKeys(**preset.model_dump(exclude=replaced) | member.model_dump(exclude_none=True))
