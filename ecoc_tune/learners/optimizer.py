"""A recipe's optimisers, and their learning rates over time."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, optim

from ecoc_tune.learners.descent import Descent
from ecoc_tune.space.training import Schedule

_RATE_OF_OTHER_LAYERS = 0.05  # as a share of Adagrad's, whose steps shrink as it goes


def make_optimizers(settings: Descent, parameter_groups: list[dict[str, Any]]) -> list[optim.Optimizer]:
    """Under `adagrad`, groups that are marked as tables of vectors get that, and all other layers get AdamW."""
    if settings.optimizer == "sgd":
        return [optim.SGD(parameter_groups, momentum=settings.momentum, weight_decay=settings.weight_decay, fused=True)]
    betas = (settings.momentum, settings.memory_of_squares)
    if settings.optimizer != "adagrad":
        adam = optim.AdamW if settings.optimizer == "adamw" else optim.Adam
        return [adam(parameter_groups, betas=betas, weight_decay=settings.weight_decay, fused=True)]
    tables = [group for group in parameter_groups if group["is_table"]]
    others = [
        group | {"lr": _RATE_OF_OTHER_LAYERS * group["lr"]} for group in parameter_groups if not group["is_table"]
    ]
    return [RowAdagrad(tables), optim.AdamW(others, betas=betas, weight_decay=settings.weight_decay, fused=True)]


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
        squares.index_add_(0, rows, _mean_squares(gradient.values()))
        table.index_add_(0, rows, gradient.values() * _rates(squares[rows], lr))
    else:
        squares += _mean_squares(table.grad)
        table.addcmul_(table.grad, _rates(squares, lr))


def _mean_squares(gradient: Tensor) -> Tensor:
    return torch.linalg.vector_norm(gradient, dim=1).square() / gradient.shape[1]


def _rates(squares: Tensor, lr: float) -> Tensor:
    """Returns [rows, 1] what each row's gradient is multiplied by."""
    return (-lr / (squares.sqrt() + 1e-10))[:, None]


def _falling(share: float) -> float:
    return (1 + math.cos(math.pi * share)) / 2


# Of the share of training that is done, and the step's number. A warm-up starts at 4% of the rate.
_FACTORS: dict[Schedule, Callable[[float, int], float]] = {
    "one_cycle": lambda done, _: 1 - 0.96 * _falling(done / 0.3) if done < 0.3 else _falling((done - 0.3) / 0.7),
    "linear": lambda done, _: min(0.04 + 0.96 * done / 0.1, (1 - done) / 0.9),
    "cosine": lambda done, _: _falling(done),
    "constant": lambda done, _: 1.0,
    "inverse": lambda _, step: (1 + 1e-4 * step) ** -0.75,
    "one_drop": lambda done, _: 0.1 ** (done >= 4 / 5),
    "two_drops": lambda done, _: 0.1 ** ((done >= 12 / 14) + (done >= 13 / 14)),
}


def rate_factors(schedule: Schedule, steps: int) -> Iterator[float]:
    """Each is read at the middle of its step."""
    return (_FACTORS[schedule]((step + 0.5) / steps, step) for step in range(steps))
