"""Wide outputs in a quarter of the room. A row's likeliest meta-classes stay exact, since they make the decision."""

from collections.abc import Mapping

import numpy as np

from ecoc_tune.ensemble.combiners import LOG_PROBABILITY_FLOOR

_WIDEST_WHOLE = 256  # outputs up to this width are kept as they are
_EXACT = 8  # values of each row
_STEPS = 255


def compacted(outputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Returns the outputs with each wide [m, N] as bytes, which count steps up from the least value of their row."""
    stored = dict(outputs)
    for part, values in outputs.items():
        if values.ndim == 2 and values.shape[1] > _WIDEST_WHOLE:
            places = np.argpartition(values, -_EXACT, axis=1)[:, -_EXACT:]
            exact = np.take_along_axis(values, places, axis=1).clip(min=LOG_PROBABILITY_FLOOR)
            least = values.min(axis=1, keepdims=True).clip(min=LOG_PROBABILITY_FLOOR)
            step = np.maximum(exact.min(axis=1, keepdims=True) - least, 1e-6) / (_STEPS + 1)  # so none ties with those
            stored[part] = ((values - least) / step).round().clip(0, _STEPS).astype(np.uint8)
            beside = {"least": least, "step": step, "places": places.astype(np.int16), "exact": exact}
            stored |= {f"{part}.{name}": array for name, array in beside.items()}
    return stored


def expanded(stored: Mapping[str, np.ndarray], part: str) -> np.ndarray:
    """Undoes `compacted` for one part."""
    if stored[part].dtype != np.uint8:
        return stored[part]
    values = stored[part] * stored[f"{part}.step"]
    values += stored[f"{part}.least"]
    np.put_along_axis(values, stored[f"{part}.places"], stored[f"{part}.exact"], axis=1)
    return values
