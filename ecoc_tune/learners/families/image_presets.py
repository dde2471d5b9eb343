"""The ways to learn images that are searched when the user names no network. The best one differs widely by data."""

from ecoc_tune.inputs.blocks import PIXELS, PixelLayout
from ecoc_tune.learners.families.mlp_presets import presets_for_heads
from ecoc_tune.learners.recipe import Problem
from ecoc_tune.space.training import RecipeKeys

_SMALL_SIDE = 64  # of signs, glyphs and thumbnails
_FINE_TUNED_SIDE = 128
_FINE_TUNED_EPOCHS = 12
_MOST_FINE_TUNED_IMAGES = 100_000  # over all epochs, unless that would leave fewer than a few
_FEWEST_EPOCHS = 3


def ways_to_learn_images(keys: RecipeKeys, problem: Problem) -> dict[str, RecipeKeys]:
    """The cheapest come first: heads on the frozen features."""
    heads = presets_for_heads(keys, problem, "tabular")
    kept = {name: preset for name, preset in heads.items() if name != "deep"}
    return kept | ways_from_pixels(problem)


def ways_from_pixels(problem: Problem) -> dict[str, RecipeKeys]:
    """Small images and drawings are unlike the photos of pretraining, so training from scratch can win on them."""
    pixels = problem.layouts[PIXELS]
    assert isinstance(pixels, PixelLayout)
    if problem.pretrained_network is None:
        return {}
    side = max(pixels.shape[:2])
    is_small = side <= _SMALL_SIDE

    ways = {}
    if is_small or pixels.shape[2] == 1:
        ways["from_scratch"] = RecipeKeys(
            network="small_cnn", image_size=None if is_small else problem.image_size or _SMALL_SIDE
        )
    ways["fine_tuned"] = RecipeKeys(
        network=problem.pretrained_network,
        image_size=problem.image_size or (_SMALL_SIDE if is_small else _FINE_TUNED_SIDE),
        epochs=max(min(_FINE_TUNED_EPOCHS, _MOST_FINE_TUNED_IMAGES // problem.rows), _FEWEST_EPOCHS),
        lr=1e-3,
        weight_decay=0.05,
        augment=["crop", "colour"],
    )
    return ways
