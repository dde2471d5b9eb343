"""What one trial asks for, and how many such trials the cluster holds."""

import math
from dataclasses import dataclass

import ray

from ecoc_tune.errors import InputError
from ecoc_tune.spec.schema import Resources

# Small networks leave most of a GPU idle, so by default four trials share one.
_SHARE_FOR_SMALL_NETWORKS = 0.25
_UNLIMITED_NODES = 1000


@dataclass(frozen=True)
class Demand:
    cpus: float
    gpus: float
    max_trials: int | None

    @staticmethod
    def of(resources: Resources, *, small_networks: bool) -> "Demand":
        """Refuses at once what neither the cluster nor its autoscaler can give, since Ray would wait for ever."""
        nodes = _live_nodes() + _possible_nodes()
        gpus = resources.gpus
        if gpus == "auto":
            has_gpus = any(node.get("GPU") for node in nodes)
            gpus = 0 if not has_gpus else _SHARE_FOR_SMALL_NETWORKS if small_networks else 1
        demand = Demand(resources.cpus, gpus, resources.max_trials)
        if not demand._fitting(nodes):
            most_cpus, most_gpus = (max(node.get(kind, 0) for node in nodes) for kind in ("CPU", "GPU"))
            raise InputError(
                f"A trial asks for {demand.cpus:g} CPUs and {gpus:g} GPUs, but the most available on one node "
                f"is {most_cpus:g} CPUs and {most_gpus:g} GPUs. Lower resources.cpus or resources.gpus."
            )
        return demand

    def slots(self) -> tuple[int, int]:
        """The trials that can run now, and the trials to ask for so that an autoscaler adds nodes."""
        now = self._fitting(_live_nodes())
        wanted = max(now, self._fitting(_possible_nodes()), 1)
        return min(now, self.max_trials or now), min(wanted, self.max_trials or wanted)

    def _fitting(self, nodes: list[dict[str, float]]) -> int:
        def on(node: dict[str, float]) -> int:
            by_cpu = math.floor(node.get("CPU", 0) / self.cpus + 1e-6)
            return (
                min(by_cpu, int(node.get("GPU", 0)) * math.floor(1 / self.gpus + 1e-6))
                if self.gpus
                else by_cpu
            )

        return sum(map(on, nodes))


def _live_nodes() -> list[dict[str, float]]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def _possible_nodes() -> list[dict[str, float]]:
    """The cluster at its largest, if it has an autoscaler. Ray has no public call for this."""
    config = ray._private.state.state.get_cluster_config()
    return [
        dict(group.resources)
        for group in (config.node_group_configs if config else [])
        for _ in range(_UNLIMITED_NODES if group.max_count < 0 else min(group.max_count, _UNLIMITED_NODES))
    ]
