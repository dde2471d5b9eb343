"""A service's Prometheus metrics."""

import collections
import threading
from collections.abc import Iterator, Mapping

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from ecoc_tune.inputs.blocks import Blocks
from ecoc_tune.learners.description import Description
from ecoc_tune.model.drift import Tally

_SHARES = (
    ("abstention", "abstentions", "rows"),
    ("unlike_row", "unlike_rows", "rows"),
    ("unknown_value", "unknown_values", "values"),
)
_MOST_CLASSES_COUNTED = 200


class Metrics:
    def __init__(self, description: Description) -> None:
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
        self._totals: collections.Counter[str] = collections.Counter()
        self._lock = threading.Lock()
        for name, part, whole in _SHARES:
            gauge = Gauge(f"{name}_share", f"{part} over {whole}, since the start.", **shared)  # type: ignore[arg-type]
            gauge.set_function(lambda part=part, whole=whole: self._totals[part] / max(self._totals[whole], 1))  # type: ignore[misc]
        self._description = description
        self._input_format = description.input_format
        self._tally = Tally(description)
        self.registry.register(self)

    def counts_in(self, blocks: Blocks) -> dict[str, int]:
        unknown, values = self._input_format.unknown_values(blocks)
        return {"rows": blocks.rows, "values": values, "unknown_values": unknown}

    def add(self, amounts: Mapping[str, int]) -> None:
        with self._lock:
            self._totals.update(amounts)
        for name, amount in amounts.items():
            self._counters[name].inc(amount)

    def add_inputs(self, blocks: Blocks) -> None:
        with self._lock:
            self._tally.add_inputs(blocks)

    def add_answers(self, probabilities: np.ndarray) -> None:
        with self._lock:
            self._tally.add_answers(probabilities)

    def collect(self) -> Iterator[Metric]:
        """Yields what `drift` compares: counters of the served rows, and the same figures of the run's rows."""
        tally = self._tally
        meaning = "The sum of each row's highest probability."
        yield CounterMetricFamily("ecoc_tune_probability", meaning, tally.sum_of_probabilities)
        if reference := self._description.reference:
            meaning = "Over all rows, these estimate the accuracy."
            yield CounterMetricFamily("ecoc_tune_probably_right_rows", meaning, tally.probably_right)
            yield GaugeMetricFamily("ecoc_tune_reference_accuracy", "On held-out rows.", reference.accuracy)
            meaning = "The mean of each held-out row's highest probability."
            yield GaugeMetricFamily("ecoc_tune_reference_probability", meaning, reference.mean_probability)

            before = np.array(reference.predictions)
            commonest = np.argsort(-before, kind="stable")[:_MOST_CLASSES_COUNTED]
            names = [[str(self._description.classes[number])] for number in commonest]
            yield from _beside_their_reference(
                "class", ["class"], names, tally.predictions[commonest], before[commonest] / before.sum()
            )
        if histograms := self._input_format.histograms:
            shares = np.array(histograms.counts) / sum(histograms.counts[0])
            names = [
                [histograms.columns[measure], str(measure), str(bin_)] for measure, bin_ in np.ndindex(shares.shape)
            ]
            yield from _beside_their_reference(
                "bin", ["column", "measure", "bin"], names, tally.bins.ravel(), shares.ravel()
            )


def _beside_their_reference(
    noun: str, labels: list[str], names: list[list[str]], rows: np.ndarray, shares_before: np.ndarray
) -> Iterator[Metric]:
    now = CounterMetricFamily(f"ecoc_tune_{noun}_rows", f"Rows of each {noun}.", labels=labels)
    before = GaugeMetricFamily(f"ecoc_tune_reference_{noun}_share", "The same as a share, in the run.", labels=labels)
    for own_names, count, share in zip(names, rows.tolist(), shares_before.tolist(), strict=True):
        now.add_metric(own_names, count)
        before.add_metric(own_names, share)
    yield from (now, before)
