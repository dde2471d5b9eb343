"""Where networks run, at what precision, and how rows get there."""

import math
import threading
import warnings
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ecoc_tune.errors import InputError, first_line, is_out_of_memory
from ecoc_tune.inputs.shards import ShardedImages
from ecoc_tune.learners.gpus import gpu_trouble

_VALUES_IN_A_BATCH = 1 << 19
_FEWEST_ROWS_IN_A_BATCH = 16
_MOST_ROWS_IN_A_BATCH = 4096
_SHARE_OF_GPU_FOR_DATA = 1 / 3
# A generous guess at what a network's activations take for each value of its input, with no gradients.
_ACTIVATION_BYTES_OF_A_VALUE = 400
_BATCHES_READ_AHEAD = 4
_PRECISION_LOCK = threading.RLock()


def named_device(name: str | None) -> torch.device:
    """With no name, returns a GPU if one can be used."""
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() and not gpu_trouble() else "cpu")
    try:
        return torch.zeros(1, device=name).add(1).device
    except (RuntimeError, AssertionError, ImportError) as error:
        if is_out_of_memory(error):
            raise
        raise InputError(f"torch cannot use the device {name!r} ({first_line(error)}).") from None


def has_bfloat16(device: torch.device) -> bool:
    """Only native support counts, because emulated bfloat16 is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def training_dtype(device: torch.device) -> torch.dtype:
    return torch.bfloat16 if has_bfloat16(device) else torch.float32


@contextmanager
def full_float32(device: torch.device) -> Iterator[None]:
    """Turns TF32 convolutions off for the block, so that a GPU predicts as a CPU does.

    The setting is global, and torch.export raises while it is changed. So it is put back, one thread at a time.
    """
    if device.type != "cuda":
        yield
        return
    convolutions: Any = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    with _PRECISION_LOCK:
        precision_before = convolutions.fp32_precision
        convolutions.fp32_precision = "ieee"
        try:
            yield
        finally:
            convolutions.fp32_precision = precision_before


def room_for_data(device: torch.device, gpus: float) -> float:
    """Returns how many bytes of data may stay on the device, for a trial that has this fraction of a GPU."""
    if device.type != "cuda":
        return math.inf
    return torch.cuda.get_device_properties(device).total_memory * gpus * _SHARE_OF_GPU_FOR_DATA


def sent_to(device: torch.device, values: Tensor) -> Tensor:
    """Returns a copy on the device. An ordinary copy would first wait for all the work that is queued there."""
    if device.type == "cuda" and values.is_cpu:
        values = values.pin_memory()
    return values.to(device, non_blocking=True)


class Rows:
    """Encoded rows. They stay on the device if they fit in `room` bytes, and else go there a batch at a time."""

    def __init__(self, x: np.ndarray, device: torch.device, room: float) -> None:
        with warnings.catch_warnings(action="ignore"):  # Ray's arrays are read-only, and are only read
            self._x = torch.from_numpy(x)
        self.device = device
        self.streams = x.nbytes > room
        if not self.streams:
            self._x = self._x.to(device)

    @property
    def storage_device(self) -> torch.device:
        return self._x.device

    def index(self, rows: np.ndarray) -> Tensor:
        return sent_to(self.storage_device, torch.tensor(rows))

    def __getitem__(self, index: Tensor) -> Tensor:
        return sent_to(self.device, self._x.index_select(0, index))

    def stream(self, indices: Iterable[Tensor]) -> Iterator[Tensor]:
        return (self[index] for index in indices)

    def batches(self, rows: np.ndarray, first_layer: nn.Module) -> Iterator[Tensor]:
        return self.stream(self.index(rows).split(rows_in_a_batch(first_layer)))


class RowsOnDisk(Rows):
    """Images in shards. Any row is read from its place, so a learner sees the same batches as it would in memory."""

    def __init__(self, images: ShardedImages, device: torch.device) -> None:
        super().__init__(np.zeros(1), device, room=0)
        self._images = images

    def __getitem__(self, index: Tensor) -> Tensor:
        return sent_to(self.device, torch.from_numpy(self._images[index.numpy()]))

    def stream(self, indices: Iterable[Tensor]) -> Iterator[Tensor]:
        """Reads a few batches ahead, while the earlier ones train."""
        with ThreadPoolExecutor(_BATCHES_READ_AHEAD) as readers:
            ahead: deque[Future[np.ndarray]] = deque()
            for index in indices:
                ahead.append(readers.submit(self._images.__getitem__, index.numpy()))
                if len(ahead) > _BATCHES_READ_AHEAD:
                    yield sent_to(self.device, torch.from_numpy(ahead.popleft().result()))
            for batch in ahead:
                yield sent_to(self.device, torch.from_numpy(batch.result()))


def rows_of(block: Any, device: torch.device, room: float) -> Rows:
    return Rows(block, device, room) if isinstance(block, np.ndarray) else RowsOnDisk(block, device)


def rows_in_a_batch(first_layer: Any, values: float = _VALUES_IN_A_BATCH) -> int:
    """Returns a batch size for inference, from the shape that a module's first layer gives each row."""
    values_in_a_row = math.prod(first_layer.output_shape) + getattr(first_layer, "bag_width", 0)
    values_in_a_row += getattr(first_layer, "working_values", 0)
    return min(_MOST_ROWS_IN_A_BATCH, max(_FEWEST_ROWS_IN_A_BATCH, int(values // values_in_a_row)))


def rows_for_an_encoder(first_layer: Any, room: float) -> int:
    """Returns a batch size that fills `room` bytes of a GPU. On a CPU, small batches are the fastest."""
    if room == math.inf:
        return rows_in_a_batch(first_layer)
    return rows_in_a_batch(first_layer, room / _ACTIVATION_BYTES_OF_A_VALUE)


def evaluate(module: nn.Module, batches: Iterable[Tensor], device: torch.device) -> Tensor:
    """Returns the module's outputs on the device, computed in float32 so that every device predicts alike."""
    module.to(device).eval()
    with torch.no_grad(), full_float32(device):
        return torch.cat([module(batch) for batch in batches])
