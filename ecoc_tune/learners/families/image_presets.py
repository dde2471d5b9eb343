"""The ways to learn images that are searched when the user names no network. The best one differs widely by data."""

from ecoc_tune.inputs.blocks import PIXELS, PixelLayout
from ecoc_tune.learners.entry import Entry
from ecoc_tune.learners.families.mlp_presets import default_epochs, presets_for_heads
from ecoc_tune.learners.families.neighbours import NEIGHBOURS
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

_TIMES_SHORTER = 8
_FEWEST_SHORT_STEPS = {"from_scratch": 700, "fine_tuned": 180}
_LOSS_AFTER_A_FULL_TRAINING = 0.5  # as a multiple of that after the short one
_LOSS_WITH_FLIPS = 1.15  # they help on natural photos, and ruin signs and letters
# Rough costs of training on one image, on one core with bfloat16: a fixed part, and a part for each pixel.
_SECONDS_FOR_AN_IMAGE = {"from_scratch": (2e-4, 6e-7), "fine_tuned": (1e-2, 9e-7)}


def ways_to_learn_images(keys: RecipeKeys, problem: Problem) -> dict[str, Entry]:
    """The cheapest come first: heads on the frozen features."""
    heads = presets_for_heads(keys, problem, "tabular")
    kept = {name: preset for name, preset in heads.items() if name != "deep"}
    return kept | ways_from_pixels(keys, problem)


def keys_that_suit(way: RecipeKeys, keys: RecipeKeys) -> RecipeKeys:
    """Returns the user's keys for one way. Features cannot be augmented, and `options` belong to one network."""
    network_of_the_options = "small_cnn" if _has_options_of_the_cnn(keys) else "tabular"
    options = (way.options or {}) | keys.options if keys.options and way.network == network_of_the_options else None
    not_suited = {"augment": None} if way.network in ("tabular", NEIGHBOURS) else {"reads": None}
    return keys.model_copy(update={"options": options} | not_suited)


def ways_from_pixels(keys: RecipeKeys, problem: Problem) -> dict[str, Entry]:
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
    entries: dict[str, Entry] = {}
    for name, way in ways.items():
        entries |= _entries_of(name, way, keys, problem.rows, way.image_size or side)
    return entries


def _entries_of(name: str, way: RecipeKeys, user_keys: RecipeKeys, rows: int, side: int) -> dict[str, Entry]:
    """Returns a short training if the way takes long, then the full one, and then the full one with flips."""
    assert way.epochs
    assert way.batch_size
    fixed, for_a_pixel = _SECONDS_FOR_AN_IMAGE[name]
    seconds_for_a_step = way.batch_size * (fixed + for_a_pixel * side**2)
    steps = user_keys.steps or (user_keys.epochs or way.epochs) * max(rows // way.batch_size, 1)
    full = Entry(keys=way, seconds=steps * seconds_for_a_step)
    entries = {}

    short_steps = max(steps // _TIMES_SHORTER, _FEWEST_SHORT_STEPS[name])  # with fewer, it could not show its worth
    if user_keys.epochs is None and user_keys.steps is None and 2.5 * short_steps <= steps:
        short_keys = way.model_copy(update={"epochs": None, "steps": short_steps})
        entries[f"{name}_short"] = Entry(keys=short_keys, seconds=short_steps * seconds_for_a_step, noise=0)
        full = full.model_copy(update={"follows": f"{name}_short", "expected_loss": _LOSS_AFTER_A_FULL_TRAINING})
    entries[name] = full
    if user_keys.augment is None:
        flipped = way.model_copy(update={"augment": [*(way.augment or []), "flip"]})
        entries[f"{name}_flipped"] = Entry(
            keys=flipped, seconds=full.seconds, follows=name, expected_loss=_LOSS_WITH_FLIPS
        )
    return entries


def _has_options_of_the_cnn(keys: RecipeKeys) -> bool:
    return "width" in (keys.options or {})
