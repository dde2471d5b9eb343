"""The ways to learn images that are searched when the user names no network. The best one differs widely by data."""

from ecoc_tune.inputs.blocks import PIXELS, PixelLayout
from ecoc_tune.learners.families.mlp_presets import default_epochs, presets_for_heads
from ecoc_tune.learners.recipe import Problem
from ecoc_tune.space.training import RecipeKeys

_SMALL_SIDE = 64  # of signs, glyphs and thumbnails
_SIDE_OF_DRAWINGS = 32
_FINE_TUNED_SIDE = 128
_FINE_TUNED_EPOCHS = 12
_MOST_FINE_TUNED_IMAGES = 100_000  # over all epochs, unless that would leave fewer than a few
_FEWEST_EPOCHS = 3
_SCRATCH_EPOCHS = 20
_FEWEST_SCRATCH_STEPS = 1200

# These end the names of a way's variants.
PILOT = "_pilot"
FLIPPED = "_flipped"
_TIMES_SHORTER = 8
_FEWEST_PILOT_STEPS = {"from_scratch": 700, "fine_tuned": 180}


def ways_to_learn_images(keys: RecipeKeys, problem: Problem) -> dict[str, RecipeKeys]:
    """The cheapest come first: heads on the frozen features."""
    heads = presets_for_heads(keys, problem, "tabular")
    kept = {name: preset for name, preset in heads.items() if name != "deep"}
    return kept | ways_from_pixels(keys, problem)


def keys_that_suit(way: RecipeKeys, keys: RecipeKeys) -> RecipeKeys:
    """Returns the user's keys for one way. Features cannot be augmented, and `options` belong to one network."""
    network_of_the_options = "small_cnn" if _has_options_of_the_cnn(keys) else "tabular"
    options = (way.options or {}) | keys.options if keys.options and way.network == network_of_the_options else None
    return keys.model_copy(update={"options": options, "augment": None if way.network == "tabular" else keys.augment})


def ways_from_pixels(keys: RecipeKeys, problem: Problem) -> dict[str, RecipeKeys]:
    """Small images and drawings are unlike the photos of pretraining, so training from scratch can win on them."""
    pixels = problem.layouts[PIXELS]
    assert isinstance(pixels, PixelLayout)
    asks_for_the_cnn = _has_options_of_the_cnn(keys) or bool(keys.augment and not problem.pretrained_network)
    if problem.pretrained_network is None and not asks_for_the_cnn:
        return {}
    side = max(pixels.shape[:2])
    is_small = side <= _SMALL_SIDE

    ways = {}
    if is_small or pixels.shape[2] == 1 or asks_for_the_cnn:
        ways["from_scratch"] = RecipeKeys(
            network="small_cnn",
            image_size=None if is_small else problem.image_size or _SIDE_OF_DRAWINGS,
            epochs=default_epochs(problem.rows // 64, _SCRATCH_EPOCHS, _FEWEST_SCRATCH_STEPS),
            batch_size=64,
            augment=["shift", "rotate", "scale", "colour"],
        )
    if problem.pretrained_network:
        ways["fine_tuned"] = RecipeKeys(
            network=problem.pretrained_network,
            image_size=problem.image_size or (_SMALL_SIDE if is_small else _FINE_TUNED_SIDE),
            epochs=max(min(_FINE_TUNED_EPOCHS, _MOST_FINE_TUNED_IMAGES // problem.rows), _FEWEST_EPOCHS),
            batch_size=32,
            lr=1e-3,
            weight_decay=0.05,
            augment=["crop", "colour"],
        )
    pilots = _pilots(ways, problem.rows) if keys.epochs is None and keys.steps is None else {}
    flipped = {
        name + FLIPPED: way.model_copy(update={"augment": [*(way.augment or []), "flip"]}) for name, way in ways.items()
    }
    return pilots | ways | (flipped if keys.augment is None else {})


def _has_options_of_the_cnn(keys: RecipeKeys) -> bool:
    return "width" in (keys.options or {})


def _pilots(ways: dict[str, RecipeKeys], rows: int) -> dict[str, RecipeKeys]:
    """A way that takes long gets a short training first. A shorter one than these could not show its worth."""
    pilots = {}
    for name, way in ways.items():
        assert way.epochs
        assert way.batch_size
        all_steps = way.epochs * (rows // way.batch_size)
        steps = max(all_steps // _TIMES_SHORTER, _FEWEST_PILOT_STEPS[name])
        if 2.5 * steps <= all_steps:
            pilots[name + PILOT] = way.model_copy(update={"epochs": None, "steps": steps})
    return pilots
