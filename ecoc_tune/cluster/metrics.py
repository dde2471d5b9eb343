"""A search's progress as Ray metrics, which Prometheus sees as `ray_ecoc_tune_*`."""

from ray.util.metrics import Gauge

from ecoc_tune.runs.results import Results

_DESCRIPTIONS = {
    "learners_trained": "Base learners trained for this run",
    "learners_left": "Base learners that the search may still train",
    "best_accuracy": "Validation accuracy of the leading ensemble",
}


class Gauges:
    def __init__(self, run_name: str) -> None:
        self._tags = {"run": run_name}
        self._gauges = {name: Gauge(f"ecoc_tune_{name}", text, ("run",)) for name, text in _DESCRIPTIONS.items()}

    def update(self, results: Results) -> None:
        self._gauges["learners_trained"].set(results.trainings, self._tags)
        self._gauges["learners_left"].set(results.trainings_left, self._tags)
        if results.best:
            self._gauges["best_accuracy"].set(results.best.accuracy, self._tags)
