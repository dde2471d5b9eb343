"""A network of the user's own, which a function builds."""

import hashlib
from typing import TYPE_CHECKING, Self

from ecoc_tune.inputs.blocks import PIXELS, Layouts
from ecoc_tune.learners.families.library import FINE_TUNED, FROM_SCRATCH
from ecoc_tune.learners.network_recipe import NetworkRecipe, image_side
from ecoc_tune.learners.recipe import Assets, Problem
from ecoc_tune.learners.user_code import Functions, arguments_digest, import_function, require_named
from ecoc_tune.space.loading import is_user_function
from ecoc_tune.space.training import RecipeKeys

if TYPE_CHECKING:
    from torch import nn

    from ecoc_tune.encoders.pixels import Scaler


class OwnRecipe(NetworkRecipe):
    layers_digest: str | None = None  # since the function's code may change between invocations
    arguments_digest: str | None = None  # of what a partial or a closure has bound

    @classmethod
    def claims(cls, network: str, freeze: float) -> bool:
        return is_user_function(network)

    @classmethod
    def complete(cls, keys: RecipeKeys, problem: Problem, assets: Assets) -> Self:
        name = str(keys.network)
        if name not in assets.functions:
            assets.functions[name] = import_function(name)
        digest = arguments_digest(assets.functions[name]) if name in assets.given_functions else None
        defaults = FINE_TUNED if keys.weights else FROM_SCRATCH
        if PIXELS not in problem.layouts:
            defaults = defaults | {"augment": []}
        return cls._completed(
            keys, defaults, problem, assets, image_side=image_side(keys, problem), arguments_digest=digest
        )

    def checked(self, layouts: Layouts, assets: Assets) -> Self:
        network = self._tried(self.layout(layouts), assets)
        layer_types = [type(layer).__name__ for layer in network.modules()]
        parameter_shapes = [list(parameter.shape) for parameter in network.parameters()]
        digest = hashlib.sha256(repr((layer_types, parameter_shapes)).encode()).hexdigest()[:16]
        return self.model_copy(update={"layers_digest": digest})

    def untrained(self, scaler: "Scaler", n_outputs: int, functions: Functions) -> "nn.Module":
        require_named([self.network], functions)
        return functions[self.network](scaler.output_shape, n_outputs, **self.options)

    def _laid_out(self, network: "nn.Module") -> "nn.Module":
        """Users' networks often flatten with `view`, which needs the usual layout."""
        import torch

        network.register_forward_pre_hook(
            lambda _, inputs: (inputs[0].clone(memory_format=torch.contiguous_format), *inputs[1:])
        )
        return network
