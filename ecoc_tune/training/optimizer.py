"""A recipe's optimisers."""

from typing import Any

import torch
from torch import Tensor, optim

from ecoc_tune.spec.recipe import Recipe

_RATE_OF_OTHER_LAYERS = 0.05  # as a share of Adagrad's, whose steps shrink as it goes


def make_optimizers(recipe: Recipe, parameter_groups: list[dict[str, Any]]) -> list[optim.Optimizer]:
    """Under `adagrad`, groups that are marked as tables of vectors get that, and all other layers get AdamW."""
    if recipe.optimizer == "sgd":
        return [optim.SGD(parameter_groups, momentum=recipe.momentum, weight_decay=recipe.weight_decay, fused=True)]
    # A shorter memory of squared gradients keeps `tabular` stable at its high learning rates.
    betas = (recipe.momentum, 0.99 if recipe.learner_network == "tabular" else 0.999)
    if recipe.optimizer != "adagrad":
        adam = optim.AdamW if recipe.optimizer == "adamw" else optim.Adam
        return [adam(parameter_groups, betas=betas, weight_decay=recipe.weight_decay, fused=True)]
    tables = [group for group in parameter_groups if group["is_table"]]
    others = [
        group | {"lr": _RATE_OF_OTHER_LAYERS * group["lr"]} for group in parameter_groups if not group["is_table"]
    ]
    return [RowAdagrad(tables), optim.AdamW(others, betas=betas, weight_decay=recipe.weight_decay, fused=True)]


class RowAdagrad(optim.Optimizer):
    """Adagrad with one accumulator for each row of a table. A sparse gradient touches only its own rows.

    torch's Adagrad keeps an accumulator for each number, which doubles the memory and the work of a step.
    """

    def __init__(self, parameter_groups: list[dict[str, Any]]) -> None:
        super().__init__(parameter_groups, {})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for table in group["params"]:
                if "squares" not in self.state[table]:
                    self.state[table]["squares"] = table.new_zeros(len(table))
                _update_rows(table, self.state[table]["squares"], group["lr"])


def _update_rows(table: Tensor, squares: Tensor, lr: float) -> None:
    assert table.grad is not None
    if table.grad.is_sparse:
        gradient = table.grad.coalesce()
        rows = gradient.indices()[0]
        values = gradient.values()
    else:
        rows = torch.arange(len(table), device=table.device)
        values = table.grad
    squares.index_add_(0, rows, torch.linalg.vector_norm(values, dim=1).square() / table.shape[1])
    rates = -lr / (squares[rows].sqrt() + 1e-10)
    table.index_add_(0, rows, values * rates[:, None])
