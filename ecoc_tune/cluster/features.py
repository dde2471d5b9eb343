"""An encoder's features, computed on workers: the driver's node may have no GPU."""

import os
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import joblib
import numpy as np
import ray

from ecoc_tune.cluster.capacity import TrialResources
from ecoc_tune.cluster.shard_copies import as_nodes_read_it, rows_on_this_node
from ecoc_tune.encoders.encoder import LoadedEncoder
from ecoc_tune.errors import EcocTuneError, first_line
from ecoc_tune.inputs.images import UnreadableImagesError
from ecoc_tune.inputs.input_format import InputFormat
from ecoc_tune.learners.gpus import hide_gpus

_SECONDS_TO_ADD_A_NODE = 300  # a cloud takes about this long, so a node that gets less work is not worth its start
_MOST_PIECES_AT_ONCE = 16
_MOST_RETRIES = 3

Outcome = np.ndarray | list[str]  # a piece's features, or the names of its unreadable files


@dataclass(frozen=True)
class _Shared:
    """References to what every worker needs. They go with each call, since Ray cannot restart an actor with them."""

    encoder_and_format: Any
    block: Any


def compute_features(
    loaded: LoadedEncoder, input_format: InputFormat, block: Any, pieces: list[np.ndarray], resources: TrialResources
) -> Iterator[np.ndarray]:
    """Yields those of each piece of row numbers, in order. Images in shards are decoded, and no pixels are stored."""
    shared = _Shared(ray.put((loaded, input_format)), ray.put(as_nodes_read_it(block)))
    unreadable = []
    with _EncoderPool(os.path.basename(loaded.encoder.network), shared, pieces, resources) as pool:
        for index in range(len(pieces)):
            try:
                outcome = pool.outcome_of(index)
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


def workers_worth_having(seconds_of_work: float, slots_now: int, slots_wanted: int) -> int:
    """`seconds_of_work` is what one worker would need for all that is left. Slots that are up cost nothing to start."""
    repaid = int(seconds_of_work / _SECONDS_TO_ADD_A_NODE)
    return max(1, slots_now, min(repaid, slots_wanted))


class _EncoderPool(ExitStack):
    """Hands each piece to the next worker that is free. Its workers end with its `with` block, and free their GPUs."""

    def __init__(self, name: str, shared: _Shared, pieces: list[np.ndarray], resources: TrialResources) -> None:
        super().__init__()
        self._name = name
        self._shared = shared
        self._pieces = pieces
        self._resources = resources
        self._worker_class: Any = ray.remote(_EncoderOnAWorker).options(
            num_cpus=resources.cpus,
            num_gpus=resources.gpus,
            max_concurrency=_MOST_PIECES_AT_ONCE,
            max_restarts=_MOST_RETRIES,
            max_task_retries=_MOST_RETRIES,
        )
        self._slots = resources.slots()
        self._waiting = deque(range(len(pieces)))
        self._calls: dict[Any, tuple[Any, int | None]] = {}  # each with its worker, and its piece once that is ready
        self._outcomes: dict[int, Outcome] = {}
        self._workers = 0
        self._ready_at: list[float] = []
        self._pieces_done = 0

    def outcome_of(self, index: int) -> Outcome:
        while index not in self._outcomes:
            self._add_workers()
            (call,), _ = ray.wait(list(self._calls))
            worker, piece = self._calls.pop(call)
            if piece is None:
                self._ready_at.append(time.monotonic())
                for _ in range(ray.get(call)):
                    self._give_a_piece(worker)
            else:
                self._outcomes[piece] = ray.get(call)
                self._pieces_done += 1
                self._give_a_piece(worker)
        return self._outcomes.pop(index)

    def _add_workers(self) -> None:
        seconds_spent = sum(time.monotonic() - since for since in self._ready_at)
        has_a_pace = self._pieces_done >= 2  # the first piece also pays for warming up
        seconds_of_work = seconds_spent / self._pieces_done * len(self._waiting) if has_a_pace else 0
        wanted = min(workers_worth_having(seconds_of_work, *self._slots), len(self._waiting))
        while self._workers < wanted:
            worker = self._worker_class.remote(self._name, self._resources)
            self.callback(ray.kill, worker)
            self._calls[worker.get_ready.options(name="Loading the encoder").remote(self._shared)] = worker, None
            self._workers += 1

    def _give_a_piece(self, worker: Any) -> None:
        if self._waiting:
            piece = self._waiting.popleft()
            name = f"Features, piece {piece + 1} of {len(self._pieces)}"
            self._calls[worker.features.options(name=name).remote(self._shared, self._pieces[piece])] = worker, piece


class _EncoderOnAWorker:
    """Each call decodes its piece in a thread of its own, and then takes its turn on the device."""

    def __init__(self, name: str, resources: TrialResources) -> None:
        if not resources.gpus:
            hide_gpus()
        self._name = name
        self._block: Any = None
        self._resources = resources
        self._turn = threading.Lock()
        self._worker: Any = None

    def __repr__(self) -> str:
        return f"Encoder {self._name}"

    def get_ready(self, shared: _Shared) -> int:
        """Returns how many pieces it wants at once: one for each core that its share of the node's GPUs comes with."""
        with self._turn:
            self._load(shared)
        if not self._resources.gpus:
            return 1
        here = ray.get_runtime_context().get_node_id()
        gpus_here = next(node["Resources"]["GPU"] for node in ray.nodes() if node["NodeID"] == here)
        cores = round(joblib.cpu_count() * self._resources.gpus / gpus_here)
        return min(max(cores, 2), _MOST_PIECES_AT_ONCE)

    def features(self, shared: _Shared, rows: np.ndarray) -> Outcome:
        if self._block is None:
            self._block = ray.get(shared.block)
        try:
            decoded = rows_on_this_node(self._block, rows)
        except UnreadableImagesError as error:
            return error.files
        with self._turn:
            self._load(shared)  # a worker that Ray has restarted gets no other call first
            return self._worker.features(decoded)

    def _load(self, shared: _Shared) -> None:
        from ecoc_tune.learners.worker import FeatureWorker

        if self._worker is None:
            loaded, input_format = ray.get(shared.encoder_and_format)
            self._worker = FeatureWorker(loaded, input_format, self._resources.cpus, self._resources.gpus)
