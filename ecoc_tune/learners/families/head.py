"""An MLP on the features of a frozen image network: `training.freeze`."""

from typing import Any, Self

from ecoc_tune.encoders.encoder import Encoder
from ecoc_tune.encoders.image import ImageEncoder, image_features
from ecoc_tune.encoders.image_networks import ImageNetwork, PretrainedInputs, is_on_the_hub
from ecoc_tune.errors import InputError
from ecoc_tune.inputs.blocks import Layouts
from ecoc_tune.inputs.columns.image import ImageNeeds
from ecoc_tune.learners.entry import Entry
from ecoc_tune.learners.families.library import LibraryRecipe, image_fields
from ecoc_tune.learners.families.mlp import TABULAR_OPTIONS, MlpRecipe
from ecoc_tune.learners.families.mlp_presets import presets_for_heads
from ecoc_tune.learners.network_recipe import checked_options
from ecoc_tune.learners.recipe import Assets, Problem
from ecoc_tune.space.loading import is_user_function
from ecoc_tune.space.training import RecipeKeys

_DEFAULTS: dict[str, Any] = {"options": {"hidden": [256]}, "lr": 3e-3, "weight_decay": 0.05, "label_smoothing": 0.1}
_USUAL_FEATURES = 1000


class HeadRecipe(MlpRecipe):
    """`network` and `weights` are those of the frozen network."""

    freeze: bool
    inputs: PretrainedInputs | None = None
    timm_config: dict[str, Any] | None = None
    transformers_config: dict[str, Any] | None = None

    @classmethod
    def claims(cls, network: str, freeze: float) -> bool:
        return freeze == 1

    @classmethod
    def image_needs(cls, keys: RecipeKeys, image_size: int | None, assets: Assets) -> ImageNeeds:
        require_pretrained(keys)
        return LibraryRecipe.image_needs(keys, image_size, assets)

    @classmethod
    def presets(cls, keys: RecipeKeys, problem: Problem) -> dict[str, Entry]:
        return presets_for_heads(keys, problem) if keys.options is None else {}

    @classmethod
    def complete(cls, keys: RecipeKeys, problem: Problem, assets: Assets) -> Self:
        require_pretrained(keys)
        usual_options = _DEFAULTS["options"]
        if (keys.options or {}).keys() & {"dropout", "frequencies"}:  # these options make the head a `tabular`
            usual_options = TABULAR_OPTIONS | usual_options | {"frequencies": 0}
        options = checked_options(keys.network, usual_options, keys.options or {})
        return cls._completed(keys, _DEFAULTS, problem, assets, options=options, **image_fields(keys, problem, assets))

    def checked(self, layouts: Layouts, assets: Assets) -> Self:
        """The frozen network is checked as its encoder is loaded."""
        return self

    def encoder(self) -> Encoder:
        return ImageEncoder.model_validate(self.model_dump(include=set(ImageNetwork.model_fields)))

    def blocks(self, layouts: Layouts) -> list[str]:
        return [image_features(self.weights_digest)]

    @property
    def _starts_pretrained(self) -> bool:
        return False

    def _dense_inputs(self, problem: Problem) -> int:
        return _USUAL_FEATURES


def require_pretrained(keys: RecipeKeys) -> None:
    is_pretrained = is_on_the_hub(keys.network) or (keys.network and keys.weights)
    if not is_pretrained or keys.augment or is_user_function(keys.network):
        raise InputError(
            "training.freeze takes a pretrained network of timm, transformers or torchvision, and no training.augment, "
            f"because features are computed once; got {keys.network!r}."
        )
