"""A pool's loss against L, as a curve: loss = floor + gain / (L - offset)^power."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

_POWERS = np.array([0.7, 1.0, 1.4, 2.0])
_SCATTER = 0.08  # of one point about its curve, as a share of its loss
# A Gaussian process over log N relates the pools: neighbours in N end at similar losses.
_SPREAD, _REACH, _OWN_SPREAD = 0.25, 1.0, 0.05


class Curve:
    """Least squares for each power, averaged by how well each fits. It never rises with L."""

    def __init__(self, losses: Sequence[float], shortest: int, resolution: float) -> None:
        """`losses[i]` is at L = i + 1, and `resolution` is what one validation row is worth."""
        self.length, self.resolution, self._offset = len(losses), resolution, shortest - 1
        loss = np.array(losses[self._offset :])
        spare = np.arange(1, len(loss) + 1)  # learners beyond those that only tell classes apart
        # Errors are relative, and the far end counts most: that is where the pick and the forecast lie.
        typical = np.minimum.accumulate(loss[::-1])[::-1] / 2 + np.minimum.accumulate(loss) / 2 + resolution
        weights = spare / spare[-1] / typical**2
        shares = weights / weights.sum()
        x = spare ** -_POWERS[:, None]  # [powers, points]
        centred = x - (x @ shares)[:, None]
        gain = np.maximum((centred * loss) @ shares / (centred**2 @ shares + 1e-18), 0)
        floor = loss @ shares - gain * (x @ shares)
        self._gain = np.where(floor < 0, (x * loss) @ shares / (x**2 @ shares), gain)
        self._floor = np.maximum(floor, 0)
        misfit = (self._floor[:, None] + self._gain[:, None] * x - loss) ** 2 @ weights / _SCATTER**2
        belief = np.exp((misfit.min() - misfit) / 2)
        self._belief = belief / belief.sum()

    def at(self, learners: int | Sequence[int]) -> np.ndarray:
        spare = np.maximum(np.atleast_1d(learners) - self._offset, 1)
        return self._belief @ (self._floor[:, None] + self._gain[:, None] * spare ** -_POWERS[:, None])


def forecast_pools(
    shortest: Mapping[int, int], curves: Mapping[int, Curve], planned: Mapping[int, int], horizon: int
) -> tuple[dict[int, float], dict[int, float]]:
    """Each N's log loss at the horizon: what to expect, and the doubt left once planned work is in."""
    ns = list(shortest)
    place = np.log(ns)
    kernel = _SPREAD**2 * np.exp(-(((place[:, None] - place) / _REACH) ** 2) / 2) + _OWN_SPREAD**2 * np.eye(len(ns))

    def influence(lengths: dict[int, int]) -> np.ndarray:
        noise = [_forecast_doubt(length, shortest[ns[at]], horizon) ** 2 for at, length in lengths.items()]
        return np.linalg.solve(kernel[np.ix_([*lengths], [*lengths])] + np.diag(noise), kernel[[*lengths]])

    expected, variance = np.zeros(len(ns)), np.diag(kernel)
    if known := {at: curves[n] for at, n in enumerate(ns) if n in curves}:
        seen = np.log([curve.at(horizon)[0] + curve.resolution for curve in known.values()])
        expected = np.median(seen) + (seen - np.median(seen)) @ influence({at: c.length for at, c in known.items()})
    if coming := {at: planned[n] for at, n in enumerate(ns) if planned[n]}:
        variance = variance - (influence(coming) * kernel[[*coming]]).sum(axis=0)
    doubt = np.sqrt(np.maximum(variance, 0)).round(9)
    return dict(zip(ns, expected.tolist(), strict=True)), dict(zip(ns, doubt.tolist(), strict=True))


def _forecast_doubt(learners: int, shortest: int, horizon: int) -> float:
    """How far, in log loss, a forecast from `learners` typically misses the curve at `horizon`."""
    seen, whole = max(learners - shortest + 1, 1), max(horizon - shortest + 1, 1)
    return 0.02 + 0.5 * math.sqrt(shortest) * max(1 / seen - 1 / whole, 0)
