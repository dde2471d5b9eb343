"""A service's Prometheus metrics."""

import threading
from collections import Counter as Tally
from collections.abc import Mapping

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from ecoc_tune.data.formats import InputFormat, TableFormat


class Metrics:
    def __init__(self, input_format: InputFormat) -> None:
        self.registry = CollectorRegistry()  # its own, since one process may serve several models
        shared = {"namespace": "ecoc_tune", "registry": self.registry}
        self.requests = Counter("requests", "Requests to /predict.", ["status"], **shared)  # type: ignore[arg-type]
        self.seconds = Histogram("predict_seconds", "The time to answer a request.", **shared)  # type: ignore[arg-type]
        self._counters = {
            name: Counter(name, meaning, **shared)  # type: ignore[arg-type]
            for name, meaning in {
                "rows": "Rows that were predicted.",
                "abstentions": "Rows that got no label.",
                "values": "Cells of categories, lists and texts.",
                "unknown_values": "Those of them that hold nothing which the model knows.",
            }.items()
        }
        self._totals: Tally[str] = Tally()
        self._lock = threading.Lock()
        for name, part, whole in (("abstention", "abstentions", "rows"), ("unknown_value", "unknown_values", "values")):
            gauge = Gauge(f"{name}_share", f"{part} over {whole}, since the start.", **shared)  # type: ignore[arg-type]
            gauge.set_function(lambda part=part, whole=whole: self._totals[part] / max(self._totals[whole], 1))  # type: ignore[misc]
        self._positions = _first_positions_of_vocabularies(input_format)

    def counts_in(self, x: np.ndarray) -> dict[str, int]:
        """`x` holds encoded rows."""
        unknown = int((x[:, self._positions] < 0).sum()) if self._positions else 0
        return {"rows": len(x), "values": len(x) * len(self._positions), "unknown_values": unknown}

    def add(self, amounts: Mapping[str, int]) -> None:
        with self._lock:
            self._totals.update(amounts)
        for name, amount in amounts.items():
            self._counters[name].inc(amount)


def _first_positions_of_vocabularies(input_format: InputFormat) -> list[int]:
    """An encoded row has -1 there for a new category, and for a list or a text with no known item or word."""
    positions = []
    start = 0
    for column in input_format.columns if isinstance(input_format, TableFormat) else []:
        if column.has_vocabulary:
            positions.append(start)
        start += sum(slot.width for slot in column.slots())
    return positions
