"""What one trial asks for, and how many such trials the cluster holds."""

import logging
import math
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import ray

from ecoc_tune.errors import InputError
from ecoc_tune.space.keys import Resources
from ecoc_tune.space.yaml_text import parse_yaml

log = logging.getLogger(__name__)

Node = dict[str, float]

_MOST_TRIALS_ON_A_GPU = 4  # small networks leave most of one idle
_APPLE_GPU = re.compile(r"accelerator_type:M\d(-\w+)?")  # M1 to M9, unlike NVIDIA's M60
_TRIALS_BEYOND_CAPACITY = 8


@dataclass(frozen=True)
class TrialResources:
    cpus: float
    gpus: float
    max_trials: int | None
    most_after_scaling: int | None = 0  # None for an autoscaler whose limits cannot be seen

    @staticmethod
    def of(resources: Resources, *, sharing: int) -> "TrialResources":
        """Refuses at once what neither the cluster nor its autoscaler can give, since Ray would wait for ever."""
        possible = _possible_nodes()
        cpus = resources.cpus
        gpus = resources.gpus
        if gpus == "auto" and possible is None:
            _look_for_gpus_of_unseen_nodes(cpus)
        nodes = _live_nodes() + (possible or [])
        if gpus == "auto":
            has_gpus = any(node.get("GPU") for node in nodes)
            gpus = _share_of_a_gpu(cpus, min(sharing, resources.max_trials or sharing)) if has_gpus else 0
        if possible is not None and not _trials_on(nodes, cpus, gpus):
            most_cpus, most_gpus = (max(node.get(kind, 0) for node in nodes) for kind in ("CPU", "GPU"))
            raise InputError(
                f"A trial asks for {cpus:g} CPUs and {gpus:g} GPUs, but the most available on one node "
                f"is {most_cpus:g} CPUs and {most_gpus:g} GPUs. Lower resources.cpus or resources.gpus."
            )
        return TrialResources(
            cpus, gpus, resources.max_trials, None if possible is None else _trials_on(possible, cpus, gpus)
        )

    def slots(self) -> tuple[int, int]:
        """Returns the trials that can run now, and the trials to ask for so that an autoscaler adds nodes."""
        now = _trials_on(_live_nodes(), self.cpus, self.gpus)
        later = now + _TRIALS_BEYOND_CAPACITY if self.most_after_scaling is None else self.most_after_scaling
        wanted = max(now, later, 1)
        return min(now, self.max_trials or now), min(wanted, self.max_trials or wanted)


def _look_for_gpus_of_unseen_nodes(cpus: float) -> None:
    """Under an autoscaler whose node types cannot be seen, only a worker that is up shows whether it has a GPU."""
    if not _trials_on(_live_nodes(), cpus, gpus=0):
        log.info(
            "Waiting for the cluster's first worker, to see whether it has a GPU. Set resources.gpus to skip this."
        )
        _wait_for_a_node_with(cpus)
    if not any(node.get("GPU") for node in _live_nodes()):
        log.warning(
            "No node that is up has a GPU, so trials will train on CPUs. "
            "If the autoscaler can add nodes with GPUs, set resources.gpus."
        )


def _wait_for_a_node_with(cpus: float) -> None:
    task: Any = ray.remote(num_cpus=cpus)(lambda: None)
    ray.get(task.options(name="Waiting for the first worker").remote())


def _share_of_a_gpu(cpus: float, trials: int) -> float:
    """Returns the largest share that lets all the trials run. With less, Ray would leave some GPUs idle."""
    nodes = _live_nodes()
    shares = [math.floor(100 / count) / 100 for count in range(1, _MOST_TRIALS_ON_A_GPU + 1)]
    at_once = min(trials, _trials_on(nodes, cpus, shares[-1]))
    if not at_once:  # the autoscaler adds only what is asked for
        return shares[min(trials, len(shares)) - 1]
    return next(share for share in shares if _trials_on(nodes, cpus, share) >= at_once)


def _trials_on(nodes: list[Node], cpus: float, gpus: float) -> int:
    def on(node: Node) -> int:
        by_cpu = math.floor(node.get("CPU", 0) / cpus + 1e-6)
        return min(by_cpu, int(node.get("GPU", 0)) * math.floor(1 / gpus + 1e-6)) if gpus else by_cpu

    return sum(map(on, nodes))


def _live_nodes() -> list[Node]:
    """Ray lists an Apple GPU like any other, and the trainer cannot use one."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return [node | {"GPU": 0} if any(map(_APPLE_GPU.fullmatch, node)) else node for node in nodes]


def _possible_nodes() -> list[Node] | None:
    """Returns the cluster at its largest: no nodes without an autoscaler, and None with one that cannot be seen.

    Ray has no call for this. On the head, the autoscaler's own command line names its configuration.
    """
    if "--no-monitor" in os.environ.get("KUBERAY_GEN_RAY_START_CMD", ""):  # it runs in another container
        return None
    port = str(ray.get_runtime_context().gcs_address).rpartition(":")[2]
    for process in psutil.process_iter(["cmdline", "cwd"]):
        words = process.info["cmdline"] or []
        options = dict(word.partition("=")[::2] for word in words)
        if options.get("--gcs-address", "").endswith(f":{port}") and "--autoscaling-config" in options:
            file = Path(process.info["cwd"] or "", os.path.expanduser(options["--autoscaling-config"]))
            config = parse_yaml(file.read_text(encoding="utf-8"), str(file))
            return [
                kind.get("resources", {})
                for name, kind in config["available_node_types"].items()
                for _ in range(kind.get("max_workers", config["max_workers"]) + (name == config["head_node_type"]))
            ]
    return []
