"""A service's Prometheus metrics."""

import threading
from collections import Counter as Tally
from collections.abc import Mapping

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from ecoc_tune.inputs.blocks import Blocks
from ecoc_tune.inputs.input_format import InputFormat

_SHARES = (
    ("abstention", "abstentions", "rows"),
    ("unlike_row", "unlike_rows", "rows"),
    ("unknown_value", "unknown_values", "values"),
)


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
                "unlike_rows": "Rows that were unlike the training data, in requests that were mostly so.",
                "values": "Cells of categories, lists and texts.",
                "unknown_values": "Those of them that hold nothing which the model knows.",
            }.items()
        }
        self._totals: Tally[str] = Tally()
        self._lock = threading.Lock()
        for name, part, whole in _SHARES:
            gauge = Gauge(f"{name}_share", f"{part} over {whole}, since the start.", **shared)  # type: ignore[arg-type]
            gauge.set_function(lambda part=part, whole=whole: self._totals[part] / max(self._totals[whole], 1))  # type: ignore[misc]
        self._input_format = input_format

    def counts_in(self, blocks: Blocks) -> dict[str, int]:
        unknown, values = self._input_format.unknown_values(blocks)
        return {"rows": blocks.rows, "values": values, "unknown_values": unknown}

    def add(self, amounts: Mapping[str, int]) -> None:
        with self._lock:
            self._totals.update(amounts)
        for name, amount in amounts.items():
            self._counters[name].inc(amount)
