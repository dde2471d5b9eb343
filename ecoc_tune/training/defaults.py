"""Each network's default way of training, and how a user's keys complete it. Needs no torch."""

import math
from typing import Any

from ecoc_tune.data.formats import ImageFormat, InputFormat
from ecoc_tune.errors import InputError, nearest_hint
from ecoc_tune.spec.loading import is_user_function
from ecoc_tune.spec.recipe import PretrainedInputs, Recipe, RecipeKeys

_AIDS = {"label_smoothing": 0.1}
_CAFFE = {"optimizer": "sgd", "batch_size": 100, "lr": 1e-3, "weight_decay": 0.004}
_TABULAR_OPTIONS = {"hidden": [256, 256], "frequencies": 4, "dropout": 0.1}
BUILT_IN: dict[str, dict[str, Any]] = {
    "mlp": {"options": {"hidden": [256, 256]}, "lr": 1e-2, **_AIDS},
    "tabular": {"options": _TABULAR_OPTIONS, "lr": 2e-2, "weight_decay": 0.05, "schedule": "linear", **_AIDS},
    "small_cnn": {"options": {"width": 32}, "lr": 1e-2, "weight_decay": 0.05, "augment": ["shift"]}
    | {"class_head": 1.0, **_AIDS},
    "lenet": _CAFFE | {"batch_size": 64, "lr": 1e-2, "weight_decay": 5e-4, "steps": 10_000, "schedule": "inverse"},
    "cifar10_quick": _CAFFE | {"steps": 5_000, "schedule": "one_drop"},
    "cifar10_full": _CAFFE | {"steps": 70_000, "schedule": "two_drops"},
    "nin": _CAFFE
    | {"batch_size": 128, "lr": 0.03, "weight_decay": 1e-4, "epochs": 120, "schedule": "one_cycle"}
    | {"augment": ["shift", "flip"]},
    "alexnet": _CAFFE
    | {"batch_size": 50, "weight_decay": 5e-4, "epochs": 30, "schedule": "one_drop", "augment": ["shift", "flip"]},
}
_FROM_SCRATCH = {"lr": 3e-3, **_AIDS}
_FINE_TUNED = {"lr": 3e-4, "epochs": 10, "batch_size": 32, "augment": ["shift"], **_AIDS}
_HEAD_ON_FROZEN_TRUNK: dict[str, Any] = {"options": {"hidden": [256]}, "lr": 3e-3, "weight_decay": 0.05, **_AIDS}
_USUAL_LR_AND_DECAY = {"adamw": (1e-3, 0.01), "adam": (1e-3, 1e-4), "sgd": (0.05, 5e-4)}
_SMALLEST_SIDE = {
    "mlp": 1,
    "tabular": 1,
    "small_cnn": 1,
    "lenet": 16,
    "cifar10_quick": 16,
    "cifar10_full": 16,
    "nin": 16,
}
IMAGENET_SIDE = 224
_DEFAULT_EPOCHS = 20
_FEWEST_DEFAULT_STEPS = 400


def is_timm(network: str | None) -> bool:
    return network is not None and not is_user_function(network) and ("/" in network or "\\" in network)


def is_small(recipe: Recipe) -> bool:
    """Whether one learner leaves most of a GPU idle."""
    return recipe.learner_network in BUILT_IN.keys() - {"nin", "alexnet"}


def tabular_batch_size(rows: int) -> int:
    return 32 if rows < 200 else 64 if rows < 600 else 128 if rows < 5000 else 256 if rows < 100_000 else 1024


def default_epochs(steps_in_an_epoch: int, epochs: int, steps: int) -> int:
    """`epochs` or `steps`, whichever is more. Few rows cannot use that many steps, nor many rows that many epochs."""
    steps_in_an_epoch = max(steps_in_an_epoch, 1)
    most_epochs = max(epochs // 5, 4 * steps // steps_in_an_epoch + epochs // 20)
    return max(min(epochs, most_epochs), min(math.ceil(steps / steps_in_an_epoch), steps // 6))


def resolve_recipe(
    member: RecipeKeys,
    input_format: InputFormat,
    train_rows: int,
    image_size: int | None,
    timm_config: dict[str, Any] | None = None,
    inputs: PretrainedInputs | None = None,
) -> Recipe:
    name = member.network or ("small_cnn" if isinstance(input_format, ImageFormat) else "mlp")
    pretrained = timm_config is not None or member.weights is not None
    if member.freeze and (not pretrained or member.augment or is_user_function(name)):
        raise InputError(
            "training.freeze takes a pretrained timm or torchvision network, and no training.augment, "
            f"because features are computed once; got {name!r}."
        )
    defaults: dict[str, Any] = _FINE_TUNED if pretrained else _FROM_SCRATCH
    defaults = dict(_HEAD_ON_FROZEN_TRUNK if member.freeze else BUILT_IN.get(name, defaults))
    given = member.model_dump(exclude_none=True)
    if member.freeze and (member.options or {}).keys() & {"dropout", "frequencies"}:
        defaults["options"] = _TABULAR_OPTIONS | defaults["options"] | {"frequencies": 0}
    if name in BUILT_IN or member.freeze:
        given["options"] = _checked_options(name, defaults.get("options", {}), member.options or {})
    if member.optimizer not in (None, defaults.get("optimizer", "adamw")):
        defaults["lr"], defaults["weight_decay"] = _USUAL_LR_AND_DECAY[member.optimizer or "adamw"]
    if name == "tabular":
        defaults["batch_size"] = tabular_batch_size(train_rows)
        defaults["epochs"] = default_epochs(train_rows // (member.batch_size or defaults["batch_size"]), 60, 1500)
    defaults.setdefault("batch_size", 32 if train_rows < 1000 else 64 if train_rows < 10_000 else 128)
    if member.epochs or member.steps:
        defaults |= {"epochs": None, "steps": None}
    elif "epochs" not in defaults and "steps" not in defaults:
        steps_in_epoch = max(1, train_rows // (member.batch_size or defaults["batch_size"]))
        defaults["epochs"] = max(_DEFAULT_EPOCHS, math.ceil(_FEWEST_DEFAULT_STEPS / steps_in_epoch))
    recipe = Recipe.model_validate(defaults | given | {"network": name})

    if not isinstance(input_format, ImageFormat):
        if recipe.augment and name in ("mlp", "tabular"):
            raise InputError("training.augment applies to images, and the data are not images.")
        if recipe.augment or (name in BUILT_IN and name not in ("mlp", "tabular")) or timm_config:
            raise InputError(f"training.network: {name!r} takes images, and the data are not images. Try mlp.")
        return recipe
    side = image_size or (inputs.side if inputs else IMAGENET_SIDE if name == "alexnet" else None)
    smallest = 1 if is_user_function(name) else 63 if name == "alexnet" else _SMALLEST_SIDE.get(name, 32)
    if image_size and image_size < smallest:
        raise InputError(f"data.image_size should be at least {smallest} for {name}; got {image_size}.")
    if side is None and min(input_format.shape[:2]) < smallest:
        side = smallest
    return recipe.model_copy(update={"image_side": side, "timm_config": timm_config, "inputs": inputs})


def _checked_options(name: str, defaults: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    options = dict(defaults)
    for key, value in given.items():
        if key not in defaults:
            hint = nearest_hint(key, defaults) if defaults else f"{name} has no options."
            raise InputError(f"unknown key training.options.{key}. {hint}")
        if key == "dropout":
            if type(value) not in (int, float) or not 0 <= value < 1:
                raise InputError(f"training.options.dropout takes a share from 0 to below 1; got {value!r}.")
            options[key] = float(value)
            continue
        least = 0 if key == "frequencies" else 1
        sizes = value if key == "hidden" and isinstance(value, list) else [value]
        if len(sizes) > 32 or not all(type(size) is int and least <= size <= 16_384 for size in sizes):
            raise InputError(f"training.options.{key} takes whole numbers from {least} to 16,384; got {value!r}.")
        options[key] = sizes if key == "hidden" else value
    return options
