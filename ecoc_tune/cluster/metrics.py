"""A search's progress for Ray's dashboard: a headline, and metrics that Prometheus sees as `ray_ecoc_tune_*`."""

from ray.util.metrics import Gauge

from ecoc_tune.errors import counted
from ecoc_tune.runs.results import Results

DESCRIPTIONS = {
    "learners_trained": "Base learners trained for this run",
    "learners_left": "Base learners that the search may still train",
    "seconds_left": "Forecast of the search's remaining time",
    "training_seconds": "Time that all the run's learners took to train",
    "best_accuracy": "Validation accuracy of the leading ensemble",
    "plain_accuracy": "Validation accuracy of the plain ensemble",
    "best_n": "Meta-classes of the leading ensemble",
    "best_learners": "Learners in the leading ensemble",
}


class Gauges:
    def __init__(self, run_name: str) -> None:
        self._tags = {"run": run_name}
        self._gauges = {name: Gauge(f"ecoc_tune_{name}", text, ("run",)) for name, text in DESCRIPTIONS.items()}

    def update(self, results: Results) -> None:
        values = {
            "learners_trained": results.trainings,
            "learners_left": results.trainings_left,
            "seconds_left": results.seconds_left,
            "training_seconds": results.train_seconds,
        }
        if best := results.best:
            values |= {"best_accuracy": best.accuracy, "best_n": best.n, "best_learners": best.learners}
        if results.baseline:
            values["plain_accuracy"] = results.baseline.accuracy
        for name, value in values.items():
            if value is not None:
                self._gauges[name].set(value, self._tags)


def headline(results: Results) -> str:
    progress = f"Search: {counted(results.trainings, 'learner')} trained, at most {results.trainings_left:,} to go"
    if best := results.best:
        return f"{progress}. Leader: N={best.n}, L={best.learners}, accuracy {best.accuracy:.1%}"
    return progress
