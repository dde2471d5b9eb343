"""Where training runs, at what precision, and how rows get there."""

import warnings
from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor, nn

from ecoc_tune.errors import InputError, first_line, is_out_of_memory

_VALUES_IN_A_BATCH = 1 << 19
_MOST_ROWS_IN_A_BATCH = 4096


def gpu_trouble() -> str | None:
    """Why torch cannot use a GPU here. One that is too old for it counts as available, until its first kernel."""
    try:
        torch.ones(1, device="cuda").add(1).item()
    except (RuntimeError, AssertionError) as error:
        if is_out_of_memory(error):
            raise
        return f"torch {torch.__version__}: {first_line(error)}"
    return None


def named_device(name: str | None) -> torch.device:
    """By default, a GPU where one can be used."""
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() and not gpu_trouble() else "cpu")
    try:
        return torch.zeros(1, device=name).add(1).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"torch cannot use the device {name!r} ({first_line(error)}).") from None


def has_bfloat16(device: torch.device) -> bool:
    """Only native support counts: emulated bfloat16 is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def room_for_data(device: torch.device, share: float) -> float:
    """Bytes of data that may stay on the device, when `share` of it is ours."""
    return torch.cuda.get_device_properties(device).total_memory * share / 3 if device.type == "cuda" else np.inf


class Rows:
    """Encoded rows: on the device if they fit in `room` bytes, and else sent to it a batch at a time."""

    def __init__(self, x: np.ndarray, device: torch.device, room: float) -> None:
        with warnings.catch_warnings(action="ignore"):  # Ray's arrays are read-only, and are only read
            self._x = torch.from_numpy(x)
        self.device = device
        self.streams = x.nbytes > room
        if not self.streams:
            self._x = self._x.to(device)

    @property
    def home(self) -> torch.device:
        return self._x.device

    def index(self, rows: np.ndarray) -> Tensor:
        return torch.tensor(rows, device=self.home)

    def __getitem__(self, index: Tensor) -> Tensor:
        batch = self._x.index_select(0, index)
        if self.streams and self.device.type == "cuda":
            batch = batch.pin_memory()  # lets the copy overlap the previous step
        return batch.to(self.device, non_blocking=True)

    def batches(self, rows: np.ndarray, module: nn.Sequential) -> Iterator[Tensor]:
        return (self[index] for index in self.index(rows).split(rows_in_a_batch(module)))


def rows_in_a_batch(module: nn.Sequential) -> int:
    """For a module that starts with its scaler."""
    values_in_a_row = int(np.prod(module[0].output_shape)) + getattr(module[0], "bag_width", 0) if module else 1  # type: ignore[arg-type]
    return min(_MOST_ROWS_IN_A_BATCH, max(16, _VALUES_IN_A_BATCH // values_in_a_row))


def evaluate(module: nn.Module, batches: Iterable[Tensor], device: torch.device) -> Tensor:
    """In float32, so that every device predicts alike."""
    module.to(device).eval()
    with torch.no_grad():
        return torch.cat([module(batch.to(device)).cpu() for batch in batches])
