"""The Tune trial: it trains one pack, on a worker that is then reused."""

import pickle
from dataclasses import dataclass
from typing import Any

import ray
from ray import tune

from ecoc_tune.ensemble.pools import Failed
from ecoc_tune.errors import UnusableGpuError, first_line, is_out_of_memory
from ecoc_tune.training.orders import Trained


@dataclass(frozen=True)
class Delivery:
    results: list[Trained | Failed]
    place: str  # for the log


@dataclass(frozen=True)
class Mishap:
    reason: str
    out_of_memory: bool


class LearnerTrial(tune.Trainable):
    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        """`tune.with_resources` would do this too, but the dashboard would show its name for ours."""
        return tune.PlacementGroupFactory([{"CPU": config["cpus"], "GPU": config["gpus"]}])

    def setup(self, config: dict[str, Any]) -> None:
        # Until this returns, Tune counts the trial as pending. So torch and the data wait for `step`.
        self._desk = ray.get_actor(config["desk"])
        self._worker: Any = None

    def step(self) -> dict[str, Any]:
        ticket = self.config["ticket"]
        place = f"node {ray.get_runtime_context().get_node_id()[:8]}" + "".join(f", GPU {i}" for i in ray.get_gpu_ids())
        collected: ray.ObjectRef[bytes] = self._desk.collect.remote(ticket)
        pack = pickle.loads(ray.get(collected))
        try:
            if self._worker is None:
                (shared,) = ray.get(self._desk.workload.remote())
                self._worker = ray.get(shared).worker(self.config["cpus"], self.config["gpus"])
            delivery: Delivery | UnusableGpuError = Delivery(self._worker.train(pack), place)
        except UnusableGpuError as error:
            delivery = UnusableGpuError(f"{place}; {error.args[0]}")
        except Exception as error:
            ray.get(self._desk.deliver.remote(ticket, pickle.dumps(Mishap(first_line(error), is_out_of_memory(error)))))
            raise  # a new process is the only sure way back to a clean device
        ray.get(self._desk.deliver.remote(ticket, pickle.dumps(delivery)))
        return {"done": True}

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True
