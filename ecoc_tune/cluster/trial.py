"""The Tune trial: it trains one pack, on a worker that is then reused."""

import pickle
from dataclasses import dataclass
from typing import Any

import ray
from ray import tune

from ecoc_tune.cluster.shard_copies import bring_to_this_node
from ecoc_tune.ensemble.pools import Failed
from ecoc_tune.errors import UnusableGpuError, first_line, is_out_of_memory
from ecoc_tune.learners.assignment import TrainedLearner
from ecoc_tune.learners.gpus import hide_gpus


@dataclass(frozen=True)
class TrialResult:
    results: list[TrainedLearner | Failed]
    place: str  # for the log


@dataclass(frozen=True)
class TrialError:
    reason: str
    out_of_memory: bool


class LearnerTrial(tune.Trainable):
    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        """`tune.with_resources` would do this too, but the dashboard would show its name for ours."""
        return tune.PlacementGroupFactory([{"CPU": config["cpus"], "GPU": config["gpus"]}])

    def __repr__(self) -> str:
        """The dashboard asks once, and the worker goes on to other packs. The task table names each of those."""
        return f"Trainer on {_place()}"

    def setup(self, config: dict[str, Any]) -> None:
        # Until this returns, Tune counts the trial as pending. So torch and the data wait for `step`.
        if not config["gpus"]:
            hide_gpus()
        self._mailbox = ray.get_actor(config["mailbox"])
        self._worker: Any = None

    def step(self) -> dict[str, Any]:
        trial_id = self.config["id"]
        place = _place()
        collected: ray.ObjectRef[bytes] = self._mailbox.collect.remote(trial_id)
        pack = pickle.loads(ray.get(collected))
        try:
            if self._worker is None:
                workload, make_worker = ray.get(ray.get(self._mailbox.shared.remote()))
                self._blocks = workload.dataset.blocks
                self._worker = make_worker(workload, self.config["cpus"], self.config["gpus"])
            self._worker.report = lambda headway: self._mailbox.report.remote(trial_id, vars(headway))
            bring_to_this_node(self._blocks)  # each time, since another search may have taken their room
            outcome: TrialResult | UnusableGpuError = TrialResult(self._worker.train(pack), place)
        except UnusableGpuError as error:
            outcome = UnusableGpuError(f"{place}; {error.args[0]}")
        except Exception as error:
            ray.get(
                self._mailbox.deliver.remote(
                    trial_id, pickle.dumps(TrialError(first_line(error), is_out_of_memory(error)))
                )
            )
            raise  # a new process is the only sure way back to a clean device
        ray.get(self._mailbox.deliver.remote(trial_id, pickle.dumps(outcome)))
        return {"done": True}

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True

    # Tune makes these calls for every trial. In the dashboard, they would bury the tasks that say something.
    @ray.method(enable_task_events=False)
    def reset(self, *arguments: Any, **keys: Any) -> Any:
        return super().reset(*arguments, **keys)

    @ray.method(enable_task_events=False)
    def get_auto_filled_metrics(self, *arguments: Any, **keys: Any) -> Any:
        return super().get_auto_filled_metrics(*arguments, **keys)


def _place() -> str:
    node = ray.get_runtime_context().get_node_id()[:8]
    return ", ".join([f"node {node}", *(f"GPU {gpu}" for gpu in ray.get_gpu_ids())])
