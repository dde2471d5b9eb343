"""Every learner that a run has trained. Files are named after their content and never rewritten."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open

from ecoc_tune.ensemble.codes import Pool
from ecoc_tune.ensemble.combiners import Output
from ecoc_tune.errors import InputError
from ecoc_tune.storage.files import read_tensors, tensor_bytes, write_whole

_OUTPUTS, _WEIGHTS = ".outputs.safetensors", ".weights.safetensors"


@dataclass(frozen=True)
class Entry:
    outputs_file: Path
    column: np.ndarray
    seconds: float
    model_bytes: int
    for_comparison: bool  # trained for `compare`, which budgets leave out

    @property
    def weights_file(self) -> Path:
        return _weights_file(self.outputs_file)


class Bank:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.entries: dict[str, dict[int, Entry]] = defaultdict(dict)  # by pool name, then column index
        self.damaged: dict[Path, tuple[str, int]] = {}
        self._lengths: dict[str, int] = defaultdict(int)
        for file in sorted(folder.glob(f"*/[0-9]*-*{_OUTPUTS}")):
            pool_name, index = file.parent.name, int(file.name.partition("-")[0])
            try:
                entry = _read_entry(file)
            except (SafetensorError, KeyError, TypeError):
                self.damaged[file] = (pool_name, index)
                continue
            if index not in self.entries[pool_name] or entry.weights_file.exists():
                self.entries[pool_name][index] = entry

    def __len__(self) -> int:
        return sum(map(len, self.entries.values()))

    def searched(self) -> int:
        """How many learners count against a budget."""
        return sum(not entry.for_comparison for pool in self.entries.values() for entry in pool.values())

    def of(self, pool: Pool) -> Mapping[int, Entry]:
        return self.entries[pool.name]

    def length(self, pool: Pool) -> int:
        """How many learners the pool has before its first gap."""
        while self._lengths[pool.name] in self.entries[pool.name]:
            self._lengths[pool.name] += 1
        return self._lengths[pool.name]

    def add(
        self,
        pool: Pool,
        index: int,
        column: np.ndarray,
        outputs: Mapping[str, np.ndarray],
        weights: Mapping[str, np.ndarray],
        *,
        seconds: float,
        for_comparison: bool,
    ) -> None:
        """Replaces a learner that is already there."""
        facts = {
            "seconds": repr(seconds),
            "model_bytes": str(sum(tensor.nbytes for tensor in weights.values())),
            "purpose": "compare" if for_comparison else "search",
        }
        content = tensor_bytes({**outputs, "column": column}, facts)
        file = self._folder / pool.name / f"{index:04}-{hashlib.sha256(content).hexdigest()[:8]}{_OUTPUTS}"
        if weights:
            write_whole(_weights_file(file), tensor_bytes(weights))
        write_whole(file, content)  # last, because this file is what makes a learner count
        if (old := self.of(pool).get(index)) and old.outputs_file != file:
            _remove(old.outputs_file)
        self.entries[pool.name][index] = _read_entry(file)

    def array(self, pool: Pool, index: int, name: str) -> np.ndarray:
        with safe_open(self._entry(pool, index).outputs_file, "numpy") as file:
            return file.get_tensor(name)

    def output(self, pool: Pool, index: int, part: str) -> Output:
        return Output(self._entry(pool, index).column, self.array(pool, index, part))

    def weights(self, pool: Pool, index: int) -> dict[str, np.ndarray]:
        file = self._entry(pool, index).weights_file
        if not file.exists():
            raise InputError(
                f"The weights of {pool.title} were not kept (keep_weights: best). To get them back, run the "
                "search again with space.n and space.learners pinned to that ensemble."
            )
        return read_tensors(file)

    def keep_weights(self, lengths: Mapping[Pool, int]) -> None:
        """Removes the weights of all but the first `lengths` learners of each pool. Outputs stay."""
        kept = {e.weights_file for pool, n in lengths.items() for index, e in self.of(pool).items() if index < n}
        for file in set(self._folder.glob(f"*/*{_WEIGHTS}")) - kept:
            file.unlink()

    def remove_damaged(self) -> None:
        for file in self.damaged:
            _remove(file)
        # What a killed driver was in the middle of writing.
        whole = {entry.weights_file for pool in self.entries.values() for entry in pool.values()}
        for file in {*self._folder.glob("*/.*.partial"), *self._folder.glob(f"*/*{_WEIGHTS}")} - whole:
            file.unlink()

    def _entry(self, pool: Pool, index: int) -> Entry:
        if index not in self.of(pool):
            raise InputError(
                f"Learner {index + 1} of {pool.title} is missing or damaged in {self._folder}. "
                "Run the search again to train it."
            )
        return self.of(pool)[index]


def _weights_file(outputs_file: Path) -> Path:
    return outputs_file.with_name(outputs_file.name.removesuffix(_OUTPUTS) + _WEIGHTS)


def _remove(outputs_file: Path) -> None:
    outputs_file.unlink(missing_ok=True)
    _weights_file(outputs_file).unlink(missing_ok=True)


def _read_entry(file: Path) -> Entry:
    # Opening a safetensors file checks its length against its header.
    if _weights_file(file).exists():
        with safe_open(_weights_file(file), "numpy"):
            pass
    with safe_open(file, "numpy") as tensors:
        facts, column = tensors.metadata(), tensors.get_tensor("column")
    return Entry(file, column, float(facts["seconds"]), int(facts["model_bytes"]), facts["purpose"] == "compare")
