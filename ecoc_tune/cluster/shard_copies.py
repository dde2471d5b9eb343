"""Which node has which shards, and how a node that needs images gets them."""

import dataclasses
import os
import random
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

import numpy as np
import ray
from filelock import FileLock
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ecoc_tune.cluster.capacity import TrialResources
from ecoc_tune.errors import InputError
from ecoc_tune.inputs import shard_cache
from ecoc_tune.inputs.blocks import Blocks
from ecoc_tune.inputs.images import UnreadableImagesError
from ecoc_tune.inputs.shard_cache import Sizes
from ecoc_tune.inputs.shards import Shard, ShardedImages, sharded_in
from ecoc_tune.space.loading import is_remote

_FILES_AT_ONCE = 32


def as_nodes_read_it(block: Any) -> Any:
    """Returns the block for other nodes. Local files may be seen only by this one, which then reads them for all."""
    if not isinstance(block, ShardedImages) or all(is_remote(os.fsdecode(file)) for file in block.files):
        return block
    return dataclasses.replace(block, reading_node=ray.get_runtime_context().get_node_id())


def rows_on_this_node(block: Any, rows: np.ndarray) -> np.ndarray:
    """Returns some rows of a block. Those of images in shards are decoded here, and not stored."""
    if not isinstance(block, ShardedImages):
        return block[rows]
    decoded = []
    unreadable = []
    for start in range(0, len(rows), _FILES_AT_ONCE):
        try:
            decoded.append(_decoded(block.rows_as_shard(rows[start : start + _FILES_AT_ONCE]), block.reading_node))
        except UnreadableImagesError as error:
            unreadable += error.files
    if unreadable:
        raise UnreadableImagesError(unreadable)
    return np.concatenate(decoded)


def shards_by_node(images: ShardedImages, check: Callable[[Sizes], set[str]]) -> dict[str, set[str]]:
    """`check` is run on each node, and returns the names that are there."""
    sizes = ray.put(images.sizes)
    answers = {node["NodeID"]: _call(node["NodeID"], check, sizes) for node in ray.nodes() if node["Alive"]}
    held = {}
    for node, answer in answers.items():
        with suppress(ray.exceptions.RayError):  # it has died since
            held[node] = ray.get(answer)
    return held


def make_room_on_nodes(images: ShardedImages, nodes: Collection[str], resources: TrialResources) -> None:
    for node in ray.nodes():
        if node["NodeID"] in nodes and node["Resources"].get("CPU", 0) >= resources.cpus:
            try:
                ray.get(_call(node["NodeID"], shard_cache.make_room, images.sizes, node["NodeManagerHostname"]))
            except InputError as error:
                raise getattr(error, "cause", error) from None


def bring_to_this_node(blocks: Blocks) -> None:
    """Copies each shard that this node lacks from one that has it. If that node was lost, it is decoded again."""
    for images in sharded_in(blocks).values():
        sizes = images.sizes
        shard_cache.folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(
            shard_cache.folder() / ".lock"
        ):  # so that the node gets each shard once, however many trials start
            here = shard_cache.stored(sizes)
            if len(here) == len(sizes):
                continue
            shard_cache.make_room(sizes, "a worker node")
            held = shards_by_node(images, shard_cache.stored)
            for shard in (images.shard(index) for index, name in enumerate(images.names) if name not in here):
                copy = _copy(shard, held)
                shard_cache.write(shard.name, _decoded(shard, images.reading_node) if copy is None else copy)


def _copy(shard: Shard, held: dict[str, set[str]]) -> np.ndarray | None:
    holders = [node for node, names in held.items() if shard.name in names]
    for node in random.sample(holders, len(holders)):  # at random, to spread the load
        try:
            if (rows := ray.get(_call(node, shard_cache.read, shard.name, len(shard.files)))) is not None:
                return rows
        except ray.exceptions.RayError:
            del held[node]
    return None


def _decoded(shard: Shard, reading_node: str | None) -> np.ndarray:
    is_elsewhere = reading_node not in (None, ray.get_runtime_context().get_node_id())
    return shard.decoded(ray.get(_call(str(reading_node), Shard.contents, shard)) if is_elsewhere else shard.contents())


def _call(node: str, function: Any, *arguments: Any) -> Any:
    task: Any = ray.remote(function)
    here = NodeAffinitySchedulingStrategy(node, soft=False)  # unlike a label selector, it fails if the node is lost
    return task.options(num_cpus=0, max_retries=0, scheduling_strategy=here).remote(*arguments)
