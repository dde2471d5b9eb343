"""Each network's default way of training, and how a user's keys complete it. Needs no torch."""

import math
from typing import Any

from ecoc_tune.data.formats import ImageFormat, InputFormat
from ecoc_tune.errors import InputError, nearest_hint
from ecoc_tune.spec.loading import is_user_function
from ecoc_tune.spec.recipe import PretrainedInputs, Recipe, RecipeKeys

_TABULAR_OPTIONS = {"hidden": [256, 256], "frequencies": 4, "dropout": 0.1}
_CAFFE = {"optimizer": "sgd", "batch_size": 100, "lr": 1e-3, "weight_decay": 0.004}
BUILT_IN: dict[str, dict[str, Any]] = {
    "mlp": {"options": {"hidden": [256, 256]}, "lr": 1e-2, "label_smoothing": 0.1},
    "tabular": {
        "options": _TABULAR_OPTIONS,
        "lr": 2e-2,
        "weight_decay": 0.05,
        "schedule": "linear",
        "label_smoothing": 0.1,
    },
    "small_cnn": {
        "options": {"width": 32},
        "lr": 1e-2,
        "weight_decay": 0.05,
        "augment": ["shift"],
        "class_head": 1.0,
        "label_smoothing": 0.1,
    },
    "lenet": {**_CAFFE, "batch_size": 64, "lr": 1e-2, "weight_decay": 5e-4, "steps": 10_000, "schedule": "inverse"},
    "cifar10_quick": {**_CAFFE, "steps": 5_000, "schedule": "one_drop"},
    "cifar10_full": {**_CAFFE, "steps": 70_000, "schedule": "two_drops"},
    "nin": {
        **_CAFFE,
        "batch_size": 128,
        "lr": 0.03,
        "weight_decay": 1e-4,
        "epochs": 120,
        "schedule": "one_cycle",
        "augment": ["shift", "flip"],
    },
    "alexnet": {
        **_CAFFE,
        "batch_size": 50,
        "weight_decay": 5e-4,
        "epochs": 30,
        "schedule": "one_drop",
        "augment": ["shift", "flip"],
    },
}
_FROM_SCRATCH = {"lr": 3e-3, "label_smoothing": 0.1}
_FINE_TUNED = {"lr": 3e-4, "epochs": 10, "batch_size": 32, "augment": ["shift"], "label_smoothing": 0.1}
_HEAD_ON_FROZEN_TRUNK = {"options": {"hidden": [256]}, "lr": 3e-3, "weight_decay": 0.05, "label_smoothing": 0.1}
_USUAL_LR_AND_DECAY = {"adamw": (1e-3, 0.01), "adam": (1e-3, 1e-4), "sgd": (0.05, 5e-4), "adagrad": (0.1, 0.01)}
_SMALLEST_SIDE = {
    "mlp": 1,
    "tabular": 1,
    "small_cnn": 1,
    "lenet": 16,
    "cifar10_quick": 16,
    "cifar10_full": 16,
    "nin": 16,
    "alexnet": 63,
}
_SMALLEST_SIDE_OF_OTHERS = 32
IMAGENET_SIDE = 224
_DEFAULT_EPOCHS = 20
_FEWEST_DEFAULT_STEPS = 400


def is_timm(network: str | None) -> bool:
    return network is not None and not is_user_function(network) and ("/" in network or "\\" in network)


def is_small(recipe: Recipe) -> bool:
    """Whether one learner leaves most of a GPU idle."""
    return recipe.learner_network in BUILT_IN.keys() - {"nin", "alexnet"}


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


def resolve_recipe(
    keys: RecipeKeys,
    input_format: InputFormat,
    train_rows: int,
    image_size: int | None,
    timm_config: dict[str, Any] | None = None,
    inputs: PretrainedInputs | None = None,
) -> Recipe:
    """Returns the user's keys, completed by the network's defaults and checked against the kind of input."""
    name = keys.network or ("small_cnn" if isinstance(input_format, ImageFormat) else "mlp")
    is_pretrained = timm_config is not None or keys.weights is not None
    if keys.freeze and (not is_pretrained or keys.augment or is_user_function(name)):
        raise InputError(
            "training.freeze takes a pretrained timm or torchvision network, and no training.augment, "
            f"because features are computed once; got {name!r}."
        )
    defaults = _defaults_for(name, keys, train_rows, is_pretrained=is_pretrained)
    given = keys.model_dump(exclude_none=True)
    if name in BUILT_IN or keys.freeze:
        given["options"] = _checked_options(name, defaults.get("options", {}), keys.options or {})
    recipe = Recipe.model_validate(defaults | given | {"network": name})
    if recipe.has_sparse_steps:
        _check_sparse_steps(recipe)

    if isinstance(input_format, ImageFormat):
        side = _image_side(name, input_format, image_size, inputs)
        return recipe.model_copy(update={"image_side": side, "timm_config": timm_config, "inputs": inputs})
    is_mlp = name in ("mlp", "tabular")
    if recipe.augment and is_mlp:
        raise InputError("training.augment applies to images, and the data are not images.")
    if recipe.augment or (name in BUILT_IN and not is_mlp) or timm_config:
        raise InputError(f"training.network: {name!r} takes images, and the data are not images. Try mlp.")
    return recipe


def _check_sparse_steps(recipe: Recipe) -> None:
    keys = "training.output: cosine, training.sampled_classes and training.optimizer: adagrad"
    if not recipe.is_mlp:
        raise InputError(f"{keys} are for mlp, tabular or a frozen trunk, without augment; got {recipe.network!r}.")
    if not recipe.options["hidden"]:
        raise InputError(f"{keys} need a hidden layer. Set training.options.hidden, as in [128].")


def _defaults_for(name: str, keys: RecipeKeys, train_rows: int, *, is_pretrained: bool) -> dict[str, Any]:
    defaults: dict[str, Any]
    if keys.freeze:
        defaults = dict(_HEAD_ON_FROZEN_TRUNK)
        if (keys.options or {}).keys() & {"dropout", "frequencies"}:  # these options make the head a `tabular`
            defaults["options"] = _TABULAR_OPTIONS | defaults["options"] | {"frequencies": 0}
    elif name in BUILT_IN:
        defaults = dict(BUILT_IN[name])
    else:
        defaults = dict(_FINE_TUNED if is_pretrained else _FROM_SCRATCH)
    if keys.optimizer and keys.optimizer != defaults.get("optimizer", "adamw"):
        defaults["lr"], defaults["weight_decay"] = _USUAL_LR_AND_DECAY[keys.optimizer]

    if name == "tabular":
        defaults["batch_size"] = tabular_batch_size(train_rows)
    elif train_rows < 1000:
        defaults.setdefault("batch_size", 32)
    else:
        defaults.setdefault("batch_size", 64 if train_rows < 10_000 else 128)

    steps_in_an_epoch = max(1, train_rows // (keys.batch_size or defaults["batch_size"]))
    if keys.epochs or keys.steps:
        defaults |= {"epochs": None, "steps": None}
    elif name == "tabular":
        defaults["epochs"] = default_epochs(steps_in_an_epoch, epochs=60, steps=1500)
    elif "epochs" not in defaults and "steps" not in defaults:
        defaults["epochs"] = max(_DEFAULT_EPOCHS, math.ceil(_FEWEST_DEFAULT_STEPS / steps_in_an_epoch))
    return defaults


def _image_side(name: str, images: ImageFormat, image_size: int | None, inputs: PretrainedInputs | None) -> int | None:
    """Returns the side of the square that the network sees, or None if it takes the images as they are."""
    smallest = 1 if is_user_function(name) else _SMALLEST_SIDE.get(name, _SMALLEST_SIDE_OF_OTHERS)
    if image_size:
        if image_size < smallest:
            raise InputError(f"data.image_size should be at least {smallest} for {name}; got {image_size}.")
        return image_size
    if inputs:
        return inputs.side
    if name == "alexnet":
        return IMAGENET_SIDE
    return smallest if min(images.shape[:2]) < smallest else None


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
