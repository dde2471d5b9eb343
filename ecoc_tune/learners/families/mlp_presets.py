"""The recipes that are searched when the user names none. They differ widely, because the best one differs by data."""

import math
from dataclasses import dataclass, replace
from typing import Any

from ecoc_tune.inputs.blocks import Slot
from ecoc_tune.learners.entry import Entry
from ecoc_tune.learners.recipe import Problem
from ecoc_tune.space.keys import has_many_classes
from ecoc_tune.space.ranges import Choose, Interval
from ecoc_tune.space.training import Optimizer, OutputLayer, RecipeKeys

_MOST_COSINES = 256
_MOST_CLASSES_FOR_64_UNITS = 64
_MOST_CLASSES_FOR_ONE_LAYER = 128
_MOST_CLASSES_FOR_DENSE_TERMS = 500
_MANY_ROWS = 200_000
_MOST_COSINE_EPOCHS = 30
_BATCH_TO_DOUBLE = 256  # data with smaller batches have too few rows, and larger batches are large enough


@dataclass(frozen=True)
class _Preset:
    """It trains for `epochs` or for `steps`, whichever is longer."""

    hidden: list[int]
    epochs: int
    steps: int
    lr: float
    frequencies: int = 0
    dropout: float = 0.0
    weight_decay: float = 0.05
    label_smoothing: float = 0.0
    optimizer: Optimizer | None = None
    output: OutputLayer | None = None
    sampled_classes: int | None = None
    batch_size: int | None = None
    follows: str | None = None
    expected_loss: float = 1.0

    def epochs_for(self, steps_in_an_epoch: int) -> int:
        if self.output == "cosine":  # a class of a few rows is learned only when they come round, however many steps
            return max(self.epochs, min(self.steps // max(steps_in_an_epoch, 1), _MOST_COSINE_EPOCHS))
        return default_epochs(steps_in_an_epoch, self.epochs, self.steps)


_FOR_TABLES = {
    "smooth": _Preset([256, 256], epochs=40, steps=1000, lr=2e-2, dropout=0.1, label_smoothing=0.1, expected_loss=0.9),
    "gentle": _Preset(
        [128, 128], epochs=15, steps=400, lr=3e-3, frequencies=4, dropout=0.3, weight_decay=0.1, label_smoothing=0.05
    ),
    "detailed": _Preset(
        [256, 256, 256],
        epochs=65,
        steps=1000,
        lr=2e-2,
        frequencies=16,
        dropout=0.05,
        label_smoothing=0.1,
        follows="smooth",
        expected_loss=0.85,
    ),
}
# These use Adam with an L2 penalty. AdamW would move a rare term as far as a common one, and so memorise rows.
# The penalties are for all the training rows together, and are divided by their number.
_FOR_TERMS = {
    "light": _Preset(
        [64], epochs=10, steps=300, lr=2e-2, dropout=0.3, weight_decay=0.15, label_smoothing=0.05, expected_loss=0.9
    ),
    "firm": _Preset([32], epochs=12, steps=400, lr=2e-2, dropout=0.3, weight_decay=7),
    "one_layer": _Preset([], epochs=10, steps=400, lr=3e-2, weight_decay=1, follows="firm"),
    "detailed": _Preset(
        [64, 128],
        epochs=15,
        steps=600,
        lr=1e-2,
        frequencies=4,
        dropout=0.1,
        weight_decay=1,
        label_smoothing=0.05,
        follows="firm",
    ),
}
_FOR_HEADS = {
    "wide": _Preset(
        [512], epochs=20, steps=400, lr=3e-3, dropout=0.5, weight_decay=0.1, label_smoothing=0.1, expected_loss=0.9
    ),
    "one_layer": _Preset([], epochs=15, steps=400, lr=2e-3, weight_decay=0.5),
    "deep": _Preset([256, 256], epochs=20, steps=600, lr=3e-3, dropout=0.2, weight_decay=0.1, label_smoothing=0.1),
}


def presets_for_rows(keys: RecipeKeys, slots: list[Slot], problem: Problem) -> dict[str, Entry]:
    """Returns the presets by name, sized for these data."""
    has_terms = any(slot.has_terms for slot in slots)
    if has_many_classes(problem.n_classes) or (has_terms and problem.n_classes > _MOST_CLASSES_FOR_DENSE_TERMS):
        presets = {"cosine": _cosine_preset(slots, problem.rows)}
    elif has_terms:
        presets = _presets_for_terms(slots, problem.rows, problem.n_classes)
    else:
        presets = _FOR_TABLES
    return _as_keys(presets, "tabular", keys, slots, problem.rows)


def presets_for_heads(keys: RecipeKeys, problem: Problem, network: str | None = None) -> dict[str, Entry]:
    presets = {"cosine": _cosine_preset([], problem.rows)} if has_many_classes(problem.n_classes) else _FOR_HEADS
    return _as_keys(presets, network, keys, [], problem.rows)


def vary_preset(preset: RecipeKeys, user_keys: RecipeKeys, slots: list[Slot], choose: Choose) -> RecipeKeys:
    """Returns a recipe from ranges round a preset. Keys that the user set are not varied.

    Most ranges are factors on the preset's value, so that what TPE learns on one preset carries over to the others.
    """
    assert preset.options
    assert preset.epochs
    assert preset.lr
    assert preset.weight_decay is not None
    options: dict[str, Any] = dict(preset.options)
    width_factor = choose("width_factor", [0.5, 1.0, 1.5])
    options["hidden"] = [round(width * width_factor) for width in options["hidden"]]
    options["dropout"] = choose("dropout", [0.0, 0.05, 0.1, 0.2, 0.3, 0.5])
    if any(not slot.levels for slot in slots):
        options["frequencies"] = min(choose("frequencies", [0, 4, 16]), _most_frequencies(slots))

    changes: dict[str, Any] = {"options": options}
    if user_keys.epochs is None and user_keys.steps is None:
        changes["epochs"] = max(1, round(preset.epochs * choose("epochs_factor", Interval(low=0.5, high=2, log=True))))
    if user_keys.lr is None:
        changes["lr"] = preset.lr * choose("lr_factor", Interval(low=0.25, high=3, log=True))
    if user_keys.weight_decay is None:
        factor = choose("weight_decay_factor", Interval(low=0.1, high=10, log=True))
        changes["weight_decay"] = preset.weight_decay * factor
    if user_keys.label_smoothing is None:
        changes["label_smoothing"] = choose("smoothing", [0.0, 0.02, 0.05, 0.1, 0.2])
    return preset.model_copy(update=changes)


def tabular_batch_size(rows: int) -> int:
    for row_limit, batch_size in ((200, 32), (600, 64), (5000, 128), (100_000, 256)):
        if rows < row_limit:
            return batch_size
    return 1024


def default_epochs(steps_in_an_epoch: int, epochs: int, steps: int) -> int:
    """Returns the epochs that `epochs` or `steps` come to, whichever is more, with a cap on each."""
    steps_in_an_epoch = max(steps_in_an_epoch, 1)
    cap_for_many_rows = max(epochs // 5, 4 * steps // steps_in_an_epoch + epochs // 20)
    cap_for_few_rows = steps // 6
    by_epochs = min(epochs, cap_for_many_rows)
    by_steps = min(math.ceil(steps / steps_in_an_epoch), cap_for_few_rows)
    return max(by_epochs, by_steps)


def _as_keys(
    presets: dict[str, _Preset], network: str | None, keys: RecipeKeys, slots: list[Slot], rows: int
) -> dict[str, Entry]:
    if keys.output == "cosine" or keys.sampled_classes or keys.optimizer == "adagrad":  # these need a hidden layer
        presets = {name: preset for name, preset in presets.items() if preset.hidden}

    portfolio = {}
    for name, preset in presets.items():
        batch_size = preset.batch_size or tabular_batch_size(rows)
        steps_in_an_epoch = rows // (keys.batch_size or batch_size)
        frequencies = min(preset.frequencies, _most_frequencies(slots))
        options: dict[str, Any] = {"hidden": preset.hidden, "frequencies": frequencies, "dropout": preset.dropout}
        of_preset = RecipeKeys(
            network=network,
            options=options,
            epochs=preset.epochs_for(steps_in_an_epoch),
            batch_size=batch_size,
            optimizer=preset.optimizer,
            lr=preset.lr,
            schedule="linear",
            weight_decay=preset.weight_decay,
            label_smoothing=preset.label_smoothing,
            output=preset.output,
            sampled_classes=preset.sampled_classes,
        )
        portfolio[name] = Entry(keys=of_preset, follows=preset.follows, expected_loss=preset.expected_loss)
    return portfolio


def _presets_for_terms(slots: list[Slot], rows: int, n_classes: int) -> dict[str, _Preset]:
    presets = {
        name: replace(preset, optimizer="adam", weight_decay=float(f"{preset.weight_decay / rows:.2g}"))
        for name, preset in _FOR_TERMS.items()
    }
    if tabular_batch_size(rows) == _BATCH_TO_DOUBLE:
        presets = {name: _with_doubled_batch(preset) for name, preset in presets.items()}
    if all(slot.is_sparse for slot in slots):
        del presets["detailed"]
        presets["cosine"] = _cosine_preset(slots, rows)
    if n_classes > _MOST_CLASSES_FOR_ONE_LAYER:  # with a weight for each term and class, it would be the costliest
        del presets["one_layer"]
    if n_classes > _MOST_CLASSES_FOR_64_UNITS:
        presets["light"] = replace(presets["light"], hidden=[128])
    return presets


def _with_doubled_batch(preset: _Preset) -> _Preset:
    """Adam rewrites the whole table of terms at each step, so half as many steps save much time.

    A higher learning rate makes up for the fewer steps.
    """
    return replace(preset, batch_size=2 * _BATCH_TO_DOUBLE, steps=preset.steps // 2, lr=round(1.5 * preset.lr, 4))


def _cosine_preset(slots: list[Slot], rows: int) -> _Preset:
    """Terms sum straight to the embedding. Numbers and pixels' features first need a hidden layer."""
    is_mostly_terms = sum(slot.width for slot in slots if slot.is_sparse) > sum(not slot.is_sparse for slot in slots)
    has_many_rows = rows > _MANY_ROWS
    dropout = 0.0
    if is_mostly_terms:
        dropout = 0.25 if has_many_rows else 0.4
    return _Preset(
        [128] if is_mostly_terms else [256, 128],
        epochs=4 if has_many_rows else 8,
        steps=300,
        lr=0.25 if is_mostly_terms else 0.1,
        dropout=dropout,
        weight_decay=0.01,
        optimizer="adagrad",
        output="cosine",
        sampled_classes=1024 if has_many_rows else 3000,
        batch_size=min(tabular_batch_size(rows), 512),
    )


def _most_frequencies(slots: list[Slot]) -> int:
    numbers = sum(not slot.levels for slot in slots)
    return _MOST_COSINES // max(numbers, 1)
