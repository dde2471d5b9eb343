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

_VALUES_IN_A_BATCH = 1 << 19
_FEWEST_ROWS_IN_A_BATCH = 16
_MOST_ROWS_IN_A_BATCH = 4096
_SHARE_OF_GPU_FOR_DATA = 1 / 3
_BATCHES_READ_AHEAD = 4
_PRECISION_LOCK = threading.RLock()


def gpu_trouble() -> str | None:
    """Returns why torch cannot use a GPU here. A GPU that is too old counts as available until a kernel is run."""
    try:
        torch.ones(1, device="cuda").add(1).item()
    except (RuntimeError, AssertionError) as error:
        if is_out_of_memory(error):
            raise
        return f"torch {torch.__version__}: {first_line(error)}"
    return None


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
        return torch.tensor(rows, device=self.storage_device)

    def __getitem__(self, index: Tensor) -> Tensor:
        return self._on_device(self._x.index_select(0, index))

    def _on_device(self, batch: Tensor) -> Tensor:
        if self.streams and self.device.type == "cuda":
            batch = batch.pin_memory()  # lets the copy overlap the previous step
        return batch.to(self.device, non_blocking=True)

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
        return self._on_device(torch.from_numpy(self._images[index.numpy()]))

    def stream(self, indices: Iterable[Tensor]) -> Iterator[Tensor]:
        """Reads a few batches ahead, while the earlier ones train."""
        with ThreadPoolExecutor(_BATCHES_READ_AHEAD) as readers:
            ahead: deque[Future[np.ndarray]] = deque()
            for index in indices:
                ahead.append(readers.submit(self._images.__getitem__, index.numpy()))
                if len(ahead) > _BATCHES_READ_AHEAD:
                    yield self._on_device(torch.from_numpy(ahead.popleft().result()))
            for batch in ahead:
                yield self._on_device(torch.from_numpy(batch.result()))


def rows_of(block: Any, device: torch.device, room: float) -> Rows:
    return Rows(block, device, room) if isinstance(block, np.ndarray) else RowsOnDisk(block, device)


def rows_in_a_batch(first_layer: Any) -> int:
    """Returns a batch size for inference, from the shape that a module's first layer gives each row."""
    values_in_a_row = math.prod(first_layer.output_shape) + getattr(first_layer, "bag_width", 0)
    return min(_MOST_ROWS_IN_A_BATCH, max(_FEWEST_ROWS_IN_A_BATCH, _VALUES_IN_A_BATCH // values_in_a_row))


def evaluate(module: nn.Module, batches: Iterable[Tensor], device: torch.device) -> Tensor:
    """Returns the module's outputs, computed in float32 so that every device predicts alike."""
    module.to(device).eval()
    with torch.no_grad(), full_float32(device):
        return torch.cat([module(batch.to(device)).cpu() for batch in batches])
