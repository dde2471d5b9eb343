"""Ray Data reads and decodes a large image set across the cluster, once."""

import dataclasses
import logging
import pickle
import time
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import ray
import ray.data

from ecoc_tune.cluster.capacity import TrialResources
from ecoc_tune.cluster.shard_copies import contents_of, pixels_of, require_disk_on_nodes, shards_by_node
from ecoc_tune.data.images import UnreadableImagesError
from ecoc_tune.data.shards import Shard, ShardedImages, shard_folder
from ecoc_tune.errors import EcocTuneError, first_line
from ecoc_tune.spec.loading import is_remote
from ecoc_tune.storage.files import write_whole
from ecoc_tune.training.featurizer import Featurizer

log = logging.getLogger(__name__)

_READERS = 4  # of a local folder, on the driver's node
_LINE_SECONDS = 5.0

_NODE_LABEL = "ray.io/node-id"
_MOST_ATTEMPTS = 4

Item = dict[str, Any]


def store_shards(images: ShardedImages, resources: TrialResources) -> ShardedImages:
    """Decodes the shards that no node has. Each stays where it was decoded, until another node asks for it."""
    images = _with_reading_node(images)
    held = shards_by_node(images)
    require_disk_on_nodes(images, held, resources)
    somewhere = set().union(*held.values())
    missing = [images.shard(index) for index, name in enumerate(images.names) if name not in somewhere]
    log.info(
        f"The images take {images.nbytes / 1e9:,.1f} GB, too much for memory, so each node keeps them in "
        f"{shard_folder()}. {sum(len(shard.files) for shard in missing):,} of {len(images):,} are still to be decoded."
    )
    for _ in _decoded(missing, images.reading_node, _ShardWriter, (), resources.cpus, 0):
        pass
    return images


def features_of_images(images: ShardedImages, featurizer: Featurizer, resources: TrialResources) -> np.ndarray:
    """Decodes each shard and passes it through the frozen trunk. No pixels are stored.

    Until all are done, each shard's features wait in the driver's shard folder, so that a kill costs little.
    """
    assert featurizer.trunk
    images = _with_reading_node(images)
    files = {name: shard_folder() / f"{name}-{featurizer.trunk.name}.features" for name in images.names}
    missing = [images.shard(index) for index, name in enumerate(images.names) if not files[name].exists()]
    arguments = (ray.put(featurizer), resources)
    for shard, features in _decoded(missing, images.reading_node, _Trunk, arguments, resources.cpus, resources.gpus):
        write_whole(files[shard], features.tobytes())
    flat = np.concatenate([np.fromfile(file, np.float32) for file in files.values()])
    for file in files.values():
        file.unlink(missing_ok=True)
    return flat.reshape(len(images), -1)


def _with_reading_node(images: ShardedImages) -> ShardedImages:
    is_local = not all(is_remote(images.shard(index).files[0]) for index in range(len(images.names)))
    return dataclasses.replace(images, reading_node=ray.get_runtime_context().get_node_id() if is_local else None)


def _decoded(
    shards: list[Shard], reading_node: str | None, step: type, arguments: tuple[Any, ...], cpus: float, gpus: float
) -> Iterator[tuple[str, Any]]:
    """Yields each shard's name with what `step` makes of its pixels. At the end, it names all unreadable files."""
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
        items = items.map(
            step, compute=decoders, fn_constructor_args=(attempts, *arguments), num_cpus=cpus, num_gpus=gpus
        )

        unreadable = []
        logged_at = time.monotonic()
        try:
            for done, item in enumerate(items.iter_rows(), 1):
                outcome = pickle.loads(item["outcome"])
                if isinstance(outcome, UnreadableImagesError):
                    unreadable += outcome.files
                elif isinstance(outcome, EcocTuneError):
                    raise outcome
                else:
                    yield item["name"], outcome
                if time.monotonic() - logged_at > _LINE_SECONDS:
                    log.info(f"Decoded {done:,} of {len(shards):,} shards.")
                    logged_at = time.monotonic()
        except ray.exceptions.RayError as error:
            cause = first_line(getattr(error, "cause", error))
            raise EcocTuneError(f"The images could not be decoded ({cause}). The same command resumes.") from error
    if unreadable:
        raise UnreadableImagesError(sorted(unreadable))


def _read(item: Item) -> Item:
    return item | {"contents": pickle.dumps(contents_of(pickle.loads(item["shard"])))}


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
            contents = pickle.loads(item["contents"]) if "contents" in item else contents_of(shard)
            outcome = self._use(shard, pixels_of(shard, contents))
        except EcocTuneError as error:  # returned, so that one bad file does not hide the others
            outcome = error
        return {"name": shard.name, "outcome": pickle.dumps(outcome)}

    def _use(self, shard: Shard, pixels: np.ndarray) -> Any:
        write_whole(shard.path, pixels.tobytes())


class _Trunk(_ShardWriter):
    def __init__(self, attempts: Any, featurizer: Any, resources: TrialResources) -> None:
        import torch

        super().__init__(attempts)
        torch.set_num_threads(max(1, int(resources.cpus)))
        self._module = (ray.get(featurizer) if isinstance(featurizer, ray.ObjectRef) else featurizer).module()
        self._device = torch.device("cuda" if resources.gpus else "cpu")

    def _use(self, shard: Shard, pixels: np.ndarray) -> Any:
        from ecoc_tune.training.devices import Rows, evaluate

        batches = Rows(pixels, self._device, room=0).batches(np.arange(len(pixels)), self._module)
        return evaluate(self._module, batches, self._device).numpy()
