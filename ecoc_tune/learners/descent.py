"""The settings of gradient descent, and their defaults for a number of rows. This module does not import torch."""

import math
from typing import Any

from pydantic import BaseModel

from ecoc_tune.space.training import Augmentation, Optimizer, RecipeKeys, Schedule

_USUAL_LR_AND_DECAY = {"adamw": (1e-3, 0.01), "adam": (1e-3, 1e-4), "sgd": (0.05, 5e-4), "adagrad": (0.1, 0.01)}
_DEFAULT_EPOCHS = 20
_FEWEST_DEFAULT_STEPS = 400


class Descent(BaseModel):
    """One of `epochs` and `steps` is set."""

    epochs: int | None = None
    steps: int | None = None
    batch_size: int
    optimizer: Optimizer = "adamw"
    lr: float
    schedule: Schedule = "one_cycle"
    weight_decay: float = 0.01
    momentum: float = 0.9
    augment: list[Augmentation] = []
    class_head: float = 0.0
    label_smoothing: float = 0.0
    compile: bool = False

    @property
    def memory_of_squares(self) -> float:
        """Adam's second beta."""
        return 0.999

    def batch_and_steps(self, rows: int) -> tuple[int, int]:
        """Returns the batch size and the steps. Batches are always full, so BatchNorm never meets a lone row."""
        batch = min(self.batch_size, rows)
        return batch, self.steps or (self.epochs or 1) * (rows // batch)


def descent_defaults(of_network: dict[str, Any], keys: RecipeKeys, rows: int) -> dict[str, Any]:
    """Returns a network's defaults with a batch size and a length for these rows. None clashes with the user's keys."""
    defaults = dict(of_network)
    if keys.optimizer and keys.optimizer != defaults.get("optimizer", "adamw"):
        defaults["lr"], defaults["weight_decay"] = _USUAL_LR_AND_DECAY[keys.optimizer]
    if rows < 1000:
        defaults.setdefault("batch_size", 32)
    else:
        defaults.setdefault("batch_size", 64 if rows < 10_000 else 128)

    if keys.epochs or keys.steps:
        defaults |= {"epochs": None, "steps": None}
    elif "epochs" not in defaults and "steps" not in defaults:
        steps_in_an_epoch = max(1, rows // (keys.batch_size or defaults["batch_size"]))
        defaults["epochs"] = max(_DEFAULT_EPOCHS, math.ceil(_FEWEST_DEFAULT_STEPS / steps_in_an_epoch))
    return defaults
