"""Learning rates over time, as shares of the recipe's rate."""

import math

from ecoc_tune.spec.schema import Schedule

_WARM_UP = 0.3


def rate_factor(schedule: Schedule, step: int, steps: int) -> float:
    progress = (step + 0.5) / steps
    match schedule:
        case "one_cycle" if progress < _WARM_UP:
            return 1 - 0.96 * _falling(progress / _WARM_UP)
        case "one_cycle":
            return _falling((progress - _WARM_UP) / (1 - _WARM_UP))
        case "cosine":
            return _falling(progress)
        case "inverse":
            return float((1 + 1e-4 * step) ** -0.75)
        case "one_drop":
            return 1.0 if progress < 4 / 5 else 0.1
        case "two_drops":
            return 1.0 if progress < 12 / 14 else 0.1 if progress < 13 / 14 else 0.01
        case "constant":
            return 1.0


def _falling(progress: float) -> float:
    return (1 + math.cos(math.pi * progress)) / 2
