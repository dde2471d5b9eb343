"""torch's fused optimiser steps, called as functions.

Its optimiser and scheduler classes import its compiler, which costs each worker two seconds.
"""

from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from ecoc_tune.spec.recipe import Recipe


class Optimizer:
    def __init__(self, recipe: Recipe, parameters: list[Tensor], lr: float) -> None:
        self._lr, self._is_sgd = lr, recipe.optimizer == "sgd"
        self._keys: dict[str, Any] = {"weight_decay": recipe.weight_decay, "fused": True, "maximize": False}
        if self._is_sgd:
            self._keys |= {"momentum": recipe.momentum, "dampening": 0.0, "nesterov": False}
            self._states: list[tuple[Tensor, ...]] = [(own, torch.zeros_like(own)) for own in parameters]
        else:
            memory = 0.99 if recipe.learner_network == "tabular" else 0.999  # a short one steadies its high rates
            self._keys |= {"beta1": recipe.momentum, "beta2": memory, "eps": 1e-8, "amsgrad": False}
            self._keys["decoupled_weight_decay"] = recipe.optimizer == "adamw"
            self._states = [
                (own, torch.zeros_like(own), torch.zeros_like(own), torch.zeros((), device=own.device))
                for own in parameters
            ]

    @torch.no_grad()
    def step(self, factor: float) -> None:
        """At this share of its rate. A parameter that the last pass did not use stays as it is."""
        used = [(own, own.grad, *state) for own, *state in self._states if own.grad is not None]
        if not used:
            return
        parameters, gradients, means, *rest = map(list, zip(*used, strict=True))
        if self._is_sgd:
            sgd(parameters, gradients, means, lr=self._lr * factor, **self._keys)
        else:
            squares, steps = rest
            adam(parameters, gradients, means, squares, [], steps, lr=self._lr * factor, **self._keys)
