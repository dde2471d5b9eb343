"""Learning rates over time, as shares of the recipe's rate."""

import math
from collections.abc import Iterator

import torch
from torch.optim import lr_scheduler

from ecoc_tune.spec.recipe import Schedule

_WARM_UPS = {"one_cycle": 0.3, "linear": 0.1}
_DROPS = {"constant": [], "one_drop": [4 / 5], "two_drops": [12 / 14, 13 / 14]}


def rate_factors(schedule: Schedule, steps: int) -> Iterator[float]:
    """Each is read at the middle of its step, so the scheduler ticks in half steps."""
    clock, ticks = torch.optim.SGD([torch.zeros(1)], lr=1.0), 2 * steps
    scheduler: lr_scheduler.LRScheduler
    if schedule in _WARM_UPS:
        peak = (_WARM_UPS[schedule] * ticks + 1) / (ticks + 1)
        scheduler = lr_scheduler.OneCycleLR(
            clock,
            1.0,
            ticks + 1,
            pct_start=peak,
            anneal_strategy="linear" if schedule == "linear" else "cos",
            cycle_momentum=False,
            final_div_factor=math.inf,
        )
    elif schedule == "cosine":
        scheduler = lr_scheduler.CosineAnnealingLR(clock, ticks)
    elif schedule == "inverse":
        scheduler = lr_scheduler.LambdaLR(clock, lambda tick: (1 + 1e-4 * (tick // 2)) ** -0.75)
    else:
        scheduler = lr_scheduler.MultiStepLR(clock, [math.ceil(share * ticks) for share in _DROPS[schedule]])
    clock.step()
    for _ in range(steps):
        scheduler.step()
        yield float(scheduler.get_last_lr()[0])
        scheduler.step()
