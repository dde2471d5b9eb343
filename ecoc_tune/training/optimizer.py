"""A recipe's optimiser."""

from typing import Any

from torch import optim

from ecoc_tune.spec.recipe import Recipe


def make_optimizer(recipe: Recipe, parameter_groups: list[dict[str, Any]]) -> optim.Optimizer:
    if recipe.optimizer == "sgd":
        return optim.SGD(parameter_groups, momentum=recipe.momentum, weight_decay=recipe.weight_decay, fused=True)
    # A shorter memory of squared gradients keeps `tabular` stable at its high learning rates.
    beta2 = 0.99 if recipe.learner_network == "tabular" else 0.999
    adam = optim.AdamW if recipe.optimizer == "adamw" else optim.Adam
    return adam(parameter_groups, betas=(recipe.momentum, beta2), weight_decay=recipe.weight_decay, fused=True)
