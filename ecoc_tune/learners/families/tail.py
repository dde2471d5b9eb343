"""The last part of a pretrained image network, on a first part that all learners share: `training.freeze: 0.75`."""

from typing import TYPE_CHECKING, Any, Self

from ecoc_tune.encoders.encoder import Encoder
from ecoc_tune.encoders.image import SharedStem
from ecoc_tune.encoders.image_networks import ImageNetwork
from ecoc_tune.errors import InputError
from ecoc_tune.inputs.blocks import Layouts
from ecoc_tune.inputs.columns.image import ImageNeeds
from ecoc_tune.learners.families.head import HeadRecipe, require_pretrained
from ecoc_tune.learners.families.library import FINE_TUNED, LibraryRecipe, image_fields
from ecoc_tune.learners.network_recipe import NetworkRecipe
from ecoc_tune.learners.recipe import Assets, Problem
from ecoc_tune.learners.user_code import Functions
from ecoc_tune.space.training import RecipeKeys

if TYPE_CHECKING:
    from torch import nn

    from ecoc_tune.encoders.pixels import Scaler


class TailRecipe(ImageNetwork, NetworkRecipe):
    freeze: float

    @classmethod
    def claims(cls, network: str, freeze: float) -> bool:
        return 0 < freeze < 1

    @classmethod
    def image_needs(cls, keys: RecipeKeys, image_size: int | None, assets: Assets) -> ImageNeeds:
        return HeadRecipe.image_needs(keys, image_size, assets)

    @classmethod
    def complete(cls, keys: RecipeKeys, problem: Problem, assets: Assets) -> Self:
        require_pretrained(keys)
        if keys.options:
            raise InputError("training.options cannot change a network of which a part is shared.")
        return cls._completed(
            keys, FINE_TUNED | {"augment": []}, problem, assets, **image_fields(keys, problem, assets)
        )

    def checked(self, layouts: Layouts, assets: Assets) -> Self:
        whole = LibraryRecipe.model_validate(self.model_dump(exclude={"freeze"}))
        whole.checked(layouts, assets)
        self._parts(2)
        return self

    def encoder(self) -> Encoder:
        return SharedStem.model_validate(
            self.model_dump(include=set(ImageNetwork.model_fields)) | {"share": self.freeze}
        )

    def blocks(self, layouts: Layouts) -> list[str]:
        return [self.encoder().name]

    def scaler(self, layout: Any) -> "Scaler":
        from ecoc_tune.encoders.pixels import Reshaping

        return Reshaping(self._parts(2).shape)

    def untrained(self, scaler: "Scaler", n_outputs: int, functions: Functions) -> "nn.Module":
        return self._parts(n_outputs).tail

    def _parts(self, n_outputs: int) -> Any:
        from ecoc_tune.encoders.cutting import cut_in_two

        return cut_in_two(self, n_outputs, self.freeze)
