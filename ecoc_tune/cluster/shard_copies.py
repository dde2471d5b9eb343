"""Which node has which shards, and how a node that trains gets the rest."""

import random
from contextlib import suppress
from typing import Any

import numpy as np
import ray
from filelock import FileLock
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ecoc_tune.cluster.capacity import TrialResources
from ecoc_tune.data.images import ImageBytes, decode_images
from ecoc_tune.data.locations import read_bytes
from ecoc_tune.data.shards import Shard, ShardedImages, is_stored, require_disk, shard_folder
from ecoc_tune.errors import InputError
from ecoc_tune.storage.files import write_whole


def contents_of(shard: Shard) -> list[bytes]:
    """A file that cannot be read gives no bytes, and so is named among those that cannot be decoded."""
    contents = []
    for file in shard.files:
        try:
            contents.append(read_bytes(file))
        except (FileNotFoundError, PermissionError):
            contents.append(b"")
    return contents


def pixels_of(shard: Shard, contents: list[bytes]) -> np.ndarray:
    pictures = [ImageBytes(content, file) for content, file in zip(contents, shard.files, strict=True)]
    return decode_images(list(pictures), shard.shape, shard.fitting, threads=1)


def shards_by_node(images: ShardedImages) -> dict[str, set[str]]:
    shard_bytes = ray.put(images.shard_bytes)
    answers = {
        node["NodeID"]: _call(node["NodeID"], _stored_here, shard_bytes) for node in ray.nodes() if node["Alive"]
    }
    held = {}
    for node, answer in answers.items():
        with suppress(ray.exceptions.RayError):  # it has died since
            held[node] = ray.get(answer)
    return held


def require_disk_on_nodes(images: ShardedImages, held: dict[str, set[str]], resources: TrialResources) -> None:
    shard_bytes = images.shard_bytes
    for node in ray.nodes():
        if node["NodeID"] in held and node["Resources"].get("CPU", 0) >= resources.cpus:
            needed = images.nbytes - sum(shard_bytes[name] for name in held[node["NodeID"]])
            try:
                ray.get(_call(node["NodeID"], require_disk, needed, node["NodeManagerHostname"]))
            except InputError as error:
                raise getattr(error, "cause", error) from None


def bring_to_this_node(images: ShardedImages) -> None:
    """Copies each shard that this node lacks from one that has it. If that node was lost, it is decoded again."""
    shard_folder().mkdir(parents=True, exist_ok=True)
    with FileLock(shard_folder() / ".lock"):  # so that the node gets each shard once, however many trials start
        shard_bytes = images.shard_bytes
        missing = [index for index, name in enumerate(images.names) if not is_stored(name, shard_bytes[name])]
        if not missing:
            return
        require_disk(sum(shard_bytes[images.names[index]] for index in missing), "a worker node")
        held = shards_by_node(images)
        for shard in map(images.shard, missing):
            write_whole(shard.path, _copy(shard, held) or _decoded_again(shard, images.reading_node))


def _copy(shard: Shard, held: dict[str, set[str]]) -> bytes | None:
    holders = [node for node, names in held.items() if shard.name in names]
    for node in random.sample(holders, len(holders)):  # at random, to spread the load
        try:
            return ray.get(_call(node, _stored_bytes, shard))
        except ray.exceptions.RayError:
            del held[node]
    return None


def _decoded_again(shard: Shard, reading_node: str | None) -> bytes:
    contents = ray.get(_call(reading_node, contents_of, shard)) if reading_node else contents_of(shard)
    return pixels_of(shard, contents).tobytes()


def _call(node: str, function: Any, *arguments: Any) -> Any:
    task: Any = ray.remote(function)
    here = NodeAffinitySchedulingStrategy(node, soft=False)  # unlike a label selector, it fails if the node is lost
    return task.options(num_cpus=0, max_retries=0, scheduling_strategy=here).remote(*arguments)


def _stored_here(shard_bytes: dict[str, int]) -> set[str]:
    return {name for name, nbytes in shard_bytes.items() if is_stored(name, nbytes)}


def _stored_bytes(shard: Shard) -> bytes:
    return shard.path.read_bytes()
