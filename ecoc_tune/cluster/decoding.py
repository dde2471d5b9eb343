"""Ray Data reads and decodes a large image set across the cluster, once."""

import logging
import pickle
import time
from collections import Counter
from typing import Any

import ray
import ray.data

from ecoc_tune.cluster.capacity import TrialResources
from ecoc_tune.cluster.shard_copies import as_nodes_read_it, make_room_on_nodes, shards_by_node
from ecoc_tune.errors import EcocTuneError, first_line
from ecoc_tune.inputs import shard_cache
from ecoc_tune.inputs.images import UnreadableImagesError
from ecoc_tune.inputs.shards import Shard, ShardedImages

log = logging.getLogger(__name__)

_READERS = 4  # of a local folder, on the driver's node
_LINE_SECONDS = 5.0

_NODE_LABEL = "ray.io/node-id"
_MOST_ATTEMPTS = 4

Item = dict[str, Any]


def store_shards(images: ShardedImages, resources: TrialResources) -> ShardedImages:
    """Decodes the shards that no node has. Each stays where it was decoded, until another node asks for it."""
    images = as_nodes_read_it(images)
    held = shards_by_node(images, shard_cache.verified)
    make_room_on_nodes(images, held, resources)
    somewhere = set().union(*held.values())
    missing = [images.shard(index) for index, name in enumerate(images.names) if name not in somewhere]
    to_decode = sum(len(shard.files) for shard in missing)
    log.info(
        f"The images take {images.nbytes / 1e9:,.1f} GB, too much for memory, so each node keeps them in "
        f"{shard_cache.folder()}. {to_decode:,} of {len(images):,} are still to be decoded."
    )
    _decode(missing, images.reading_node, resources.cpus)
    return images


def _decode(shards: list[Shard], reading_node: str | None, cpus: float) -> None:
    """At the end, it names all unreadable files."""
    if not shards:
        return
    context = ray.data.DataContext.get_current().copy()
    context.enable_progress_bars = False
    context.print_on_execution_start = False
    with ray.data.DataContext.current(context):
        items: Any = ray.data.from_items(
            [{"shard": pickle.dumps(shard)} for shard in shards], override_num_blocks=len(shards)
        )
        if reading_node:  # no file system is shared, so the files' bytes travel, and only a few shards' at a time
            readers = ray.data.TaskPoolStrategy(size=_READERS)
            items = items.map(_read, compute=readers, num_cpus=0, label_selector={_NODE_LABEL: reading_node})
        on_the_driver = {_NODE_LABEL: ray.get_runtime_context().get_node_id()}
        attempts = ray.remote(_Attempts).options(num_cpus=0, label_selector=on_the_driver).remote()
        decoders = ray.data.ActorPoolStrategy(min_size=1, max_size=len(shards))
        items = items.map(_ShardWriter, compute=decoders, fn_constructor_args=(attempts,), num_cpus=cpus)

        unreadable = []
        logged_at = time.monotonic()
        try:
            for done, item in enumerate(items.iter_rows(), 1):
                failure = pickle.loads(item["error"])
                if isinstance(failure, UnreadableImagesError):
                    unreadable += failure.files
                elif failure:
                    raise failure
                if time.monotonic() - logged_at > _LINE_SECONDS:
                    log.info(f"Decoded {done:,} of {len(shards):,} shards.")
                    logged_at = time.monotonic()
        except ray.exceptions.RayError as error:
            cause = first_line(getattr(error, "cause", error))
            raise EcocTuneError(f"The images could not be decoded ({cause}). The same command resumes.") from error
    if unreadable:
        raise UnreadableImagesError(sorted(unreadable))


def _read(item: Item) -> Item:
    return item | {"contents": pickle.dumps(pickle.loads(item["shard"]).contents())}


class _Attempts:
    """Ray Data restarts a decoder that dies, without end. This counts how often each shard was begun."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()

    def add(self, name: str) -> int:
        self._counts[name] += 1
        return self._counts[name]


class _ShardWriter:
    def __init__(self, attempts: Any) -> None:
        self._attempts = attempts

    def __call__(self, item: Item) -> Item:
        shard = pickle.loads(item["shard"])
        try:
            if ray.get(self._attempts.add.remote(shard.name)) > _MOST_ATTEMPTS:
                raise EcocTuneError(
                    f"A decoder died {_MOST_ATTEMPTS} times on the images from {shard.files[0]} to {shard.files[-1]}. "
                    "One of them may be damaged, or too large for the node's memory."
                )
            contents = pickle.loads(item["contents"]) if "contents" in item else shard.contents()
            shard_cache.write(shard.name, shard.decoded(contents))
        except EcocTuneError as error:  # returned, so that one bad file does not hide the others
            return {"error": pickle.dumps(error)}
        return {"error": pickle.dumps(None)}
