"""Learning rates over time, as shares of the recipe's rate."""

import math
from collections.abc import Callable, Iterator

from ecoc_tune.spec.recipe import Schedule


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
