"""The recipes that are searched when the user names none. They differ widely, because the best one differs by data."""

from typing import Any

from ecoc_tune.data.columns.column import Slot
from ecoc_tune.data.formats import ImageFormat, InputFormat
from ecoc_tune.spec.recipe import RecipeKeys
from ecoc_tune.training.defaults import default_epochs, tabular_batch_size

_MOST_COSINES = 256
_MOST_CLASSES_FOR_64_UNITS, _MOST_CLASSES_FOR_LINEAR = 100, 160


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
# AdamW moves a term that one row has as far as a common one, and so learns rows by heart. Adam's L2 penalty does not.
# These penalties are for the whole of the training rows, so they are divided by their number.
_FOR_TERMS = {
    "light": _preset([64], 0, 0.3, 10, 300, lr=2e-2, weight_decay=0.15, label_smoothing=0.05),
    "firm": _preset([32], 0, 0.3, 12, 400, lr=2e-2, weight_decay=7, label_smoothing=0.0),
    "linear": _preset([], 0, 0.0, 10, 400, lr=3e-2, weight_decay=1, label_smoothing=0.0),
    "detailed": _preset([64, 128], 4, 0.1, 15, 600, lr=1e-2, weight_decay=1, label_smoothing=0.05),
}
_FOR_HEADS = {
    "wide": _preset([512], 0, 0.5, 20, 400, lr=3e-3, weight_decay=0.1),
    "linear": _preset([], 0, 0.0, 15, 400, lr=2e-3, weight_decay=0.5, label_smoothing=0.0),
    "deep": _preset([256, 256], 0, 0.2, 20, 600, lr=3e-3, weight_decay=0.1),
}


def is_left_open(member: RecipeKeys, input_format: InputFormat) -> bool:
    return member.options is None and bool(member.freeze or (member.network is None and input_format.kind != "image"))


def portfolio_for(member: RecipeKeys, input_format: InputFormat, rows: int, n_classes: int) -> dict[str, RecipeKeys]:
    batch = tabular_batch_size(rows)
    slots = [] if isinstance(input_format, ImageFormat) else input_format.slots()
    numbers, has_terms = sum(not slot.levels for slot in slots), any(slot.is_sparse for slot in slots)
    presets = _FOR_HEADS if member.freeze else _for_terms(slots, rows, n_classes) if has_terms else _FOR_TABLES
    portfolio = {}
    for name, preset in presets.items():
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


def _for_terms(slots: list[Slot], rows: int, n_classes: int) -> dict[str, dict[str, Any]]:
    presets: dict[str, dict[str, Any]] = {
        name: preset | {"optimizer": "adam", "weight_decay": float(f"{preset['weight_decay'] / rows:.2g}")}
        for name, preset in _FOR_TERMS.items()
    }
    if all(slot.is_sparse for slot in slots):
        del presets["detailed"]
    if n_classes > _MOST_CLASSES_FOR_LINEAR:  # it has a weight for each term and class
        del presets["linear"]
    if n_classes > _MOST_CLASSES_FOR_64_UNITS:
        presets["light"]["options"] = presets["light"]["options"] | {"hidden": [128]}
    return presets


def over_preset(member: RecipeKeys, preset: RecipeKeys) -> RecipeKeys:
    """The user's keys stay fixed."""
    replaced = {"epochs"} if member.steps else set()
    replaced |= {"lr", "weight_decay"} if member.optimizer not in (None, preset.optimizer or "adamw") else set()
    return RecipeKeys(**preset.model_dump(exclude=replaced) | member.model_dump(exclude_none=True))
