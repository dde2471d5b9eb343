"""An encoder's features, computed on workers: the driver's node may have no GPU."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import ray

from ecoc_tune.cluster.capacity import TrialResources
from ecoc_tune.cluster.shard_copies import as_nodes_read_it, rows_on_this_node
from ecoc_tune.encoders.encoder import LoadedEncoder
from ecoc_tune.errors import EcocTuneError, first_line
from ecoc_tune.inputs.images import UnreadableImagesError
from ecoc_tune.inputs.input_format import InputFormat


def compute_features(
    loaded: LoadedEncoder, input_format: InputFormat, block: Any, pieces: list[np.ndarray], resources: TrialResources
) -> Iterator[np.ndarray]:
    """Yields those of each piece of row numbers, in order. Images in shards are decoded, and no pixels are stored."""
    shared = [ray.put(value) for value in (loaded, input_format, as_nodes_read_it(block))]
    # A process that ends with its task gives its GPU memory back.
    task: Any = ray.remote(num_cpus=resources.cpus, num_gpus=resources.gpus, max_calls=1)(_features_of)
    _, slots_wanted = resources.slots()
    workers = min(slots_wanted, len(pieces))
    streams = [
        task.options(name="features").remote(*shared, pieces[worker::workers], resources) for worker in range(workers)
    ]

    unreadable = []
    for index in range(len(pieces)):
        try:
            outcome = ray.get(next(streams[index % workers]))
        except ray.exceptions.RayError as error:
            if isinstance(cause := getattr(error, "cause", error), EcocTuneError):
                raise cause from None
            raise EcocTuneError(
                f"The features could not be computed ({first_line(cause)}). The same command resumes."
            ) from error
        if isinstance(outcome, list):  # the others are still tried, so that one bad file does not hide the next
            unreadable += outcome
        elif not unreadable:
            yield outcome
    if unreadable:
        raise UnreadableImagesError(sorted(unreadable))


def _features_of(
    loaded: LoadedEncoder, input_format: InputFormat, block: Any, pieces: list[np.ndarray], resources: TrialResources
) -> Iterator[np.ndarray | list[str]]:
    """Yields each piece's features, or the names of its unreadable files."""
    from ecoc_tune.learners.worker import FeatureWorker

    worker = FeatureWorker(loaded, input_format, resources.cpus, resources.gpus)
    for rows in pieces:
        try:
            yield worker.features(rows_on_this_node(block, rows))
        except UnreadableImagesError as error:
            yield error.files
