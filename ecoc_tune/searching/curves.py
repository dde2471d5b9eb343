"""A pool's loss against L, as a curve: loss = floor + gain / (L - offset)^power."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

_POWERS = np.array([0.7, 1.0, 1.4, 2.0])
_SCATTER = 0.08  # of one point about its curve, as a share of its loss
# A Gaussian process over log N relates the pools, since neighbours in N end at similar losses.
_SHARED_DEVIATION = 0.25
_LENGTH_SCALE = 1.0
_POOL_DEVIATION = 0.05


def as_loss(value: float, score: str) -> float:
    """Turns a value of the score into something to minimise, and back."""
    return value if score == "log_loss" else 1 - value


class Curve:
    """A least-squares fit for each power, averaged by how well each fits. It never rises with L."""

    def __init__(self, losses: Sequence[float], shortest: int, resolution: float) -> None:
        """`losses[i]` is at L = i + 1. `shortest` is the least L with distinct rows in the code.

        `resolution` is what one validation row adds to the loss.
        """
        self.length = len(losses)
        self.resolution = resolution
        self._offset = shortest - 1
        loss = np.array(losses[self._offset :])
        spare_learners = np.arange(1, len(loss) + 1)  # beyond those that only tell the classes apart

        # Errors are relative, and large L counts most, because that is where the pick and the forecast lie.
        least_later = np.minimum.accumulate(loss[::-1])[::-1]
        least_earlier = np.minimum.accumulate(loss)
        typical_loss = least_later / 2 + least_earlier / 2 + resolution
        weights = spare_learners / spare_learners[-1] / typical_loss**2
        shares = weights / weights.sum()

        x = spare_learners ** -_POWERS[:, None]  # [powers, points]
        centred = x - (x @ shares)[:, None]
        gain = np.maximum((centred * loss) @ shares / (centred**2 @ shares + 1e-18), 0)
        floor = loss @ shares - gain * (x @ shares)
        gain_without_floor = (x * loss) @ shares / (x**2 @ shares)
        self._gain = np.where(floor < 0, gain_without_floor, gain)
        self._floor = np.maximum(floor, 0)

        misfit = (self._floor[:, None] + self._gain[:, None] * x - loss) ** 2 @ weights / _SCATTER**2
        likelihood = np.exp((misfit.min() - misfit) / 2)
        self._power_weights = likelihood / likelihood.sum()

    def at(self, learners: int | Sequence[int]) -> np.ndarray:
        """Returns the smoothed loss at each L."""
        spare_learners = np.maximum(np.atleast_1d(learners) - self._offset, 1)
        by_power = self._floor[:, None] + self._gain[:, None] * spare_learners ** -_POWERS[:, None]
        return self._power_weights @ by_power


def forecast_pools(
    shortest: Mapping[int, int], curves: Mapping[int, Curve], planned: Mapping[int, int], horizon: int
) -> tuple[dict[int, float], dict[int, float]]:
    """Forecasts the log of each pool's loss at L = `horizon`. All the mappings are by N.

    Returns the means, and the standard deviations that will be left once the planned learners are scored.
    """
    ns = list(shortest)
    log_n = np.log(ns)
    kernel = _SHARED_DEVIATION**2 * np.exp(-(((log_n[:, None] - log_n) / _LENGTH_SCALE) ** 2) / 2)
    kernel += _POOL_DEVIATION**2 * np.eye(len(ns))

    def influence(lengths: dict[int, int]) -> np.ndarray:
        """Returns [observed pools, all pools]: how much each observation moves each forecast."""
        observed = [ns.index(n) for n in lengths]
        noise = [_forecast_error(length, shortest[n], horizon) ** 2 for n, length in lengths.items()]
        return np.linalg.solve(kernel[np.ix_(observed, observed)] + np.diag(noise), kernel[observed])

    means = np.zeros(len(ns))
    if scored_lengths := {n: curves[n].length for n in ns if n in curves}:
        observations = np.log([curves[n].at(horizon)[0] + curves[n].resolution for n in scored_lengths])
        prior_mean = np.median(observations)
        means = prior_mean + (observations - prior_mean) @ influence(scored_lengths)
    variances = np.diag(kernel)
    if planned_lengths := {n: planned[n] for n in ns if planned[n]}:
        covariances = kernel[[ns.index(n) for n in planned_lengths]]
        variances = variances - (influence(planned_lengths) * covariances).sum(axis=0)
    deviations = np.sqrt(np.maximum(variances, 0)).round(9)
    return dict(zip(ns, means.tolist(), strict=True)), dict(zip(ns, deviations.tolist(), strict=True))


def _forecast_error(learners: int, shortest: int, horizon: int) -> float:
    """Returns how far a forecast from `learners` typically misses the log of the loss at `horizon`."""
    spare_now = max(learners - shortest + 1, 1)
    spare_at_horizon = max(horizon - shortest + 1, 1)
    return 0.02 + 0.5 * math.sqrt(shortest) * max(1 / spare_now - 1 / spare_at_horizon, 0)
