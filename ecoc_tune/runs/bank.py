"""Every learner that a run has trained or failed to. Files are named after their content and never rewritten."""

import hashlib
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError
from safetensors import SafetensorError, safe_open

from ecoc_tune.ensemble.compact import expanded
from ecoc_tune.ensemble.pools import Failed, Learner
from ecoc_tune.ensemble.scoring import scoring_for
from ecoc_tune.errors import InputError
from ecoc_tune.files import read_tensors, stored_size, tensor_bytes, write_whole
from ecoc_tune.learners.families import Proposal
from ecoc_tune.learners.recipe import Recipe
from ecoc_tune.upgrades.formats import upgraded_file_name

_OUTPUTS = ".outputs.safetensors"
_WEIGHTS = ".weights.safetensors"
_FAILED = ".failed.safetensors"
_PROPOSALS = "recipes"
_FILE_NAME = re.compile(
    r"(?P<index>\d+)-(?P<recipe>\w+)-(?:fold(?P<fold>\d+)|all)-\w+\.(?P<kind>outputs|failed)\.safetensors"
)


@dataclass(frozen=True)
class BankedLearner:
    outputs_file: Path
    column: np.ndarray
    seconds: float
    model_bytes: int
    for_comparison: bool  # trained for `compare`, which budgets leave out

    @property
    def weights_file(self) -> Path:
        return _weights_file(self.outputs_file)


class Bank:
    def __init__(self, folder: Path, rotation: Sequence[str] = ()) -> None:
        """`rotation` is the manifest's, which the oldest file names need."""
        self._folder = folder
        self.entries: dict[Learner, BankedLearner] = {}
        self.failures: dict[Learner, Failed] = {}
        self.damaged: dict[Path, Learner] = {}
        for file in sorted(folder.glob("*/*")):
            name = _FILE_NAME.fullmatch(upgraded_file_name(file.name, rotation))
            if name is None:
                continue
            fold = None if name["fold"] is None else int(name["fold"])
            learner = Learner(file.parent.name, int(name["index"]), name["recipe"], fold)
            try:
                if name["kind"] == "failed":
                    with safe_open(file, "numpy") as failure:
                        self.failures[learner] = Failed(failure.metadata()["reason"], "diverged" in failure.metadata())
                elif learner not in self.entries or _weights_file(file).exists():
                    self.entries[learner] = _read_entry(file)
            except FileNotFoundError:  # replaced since the listing, by a search that is running
                continue
            except (SafetensorError, KeyError, TypeError):
                self.damaged[file] = learner
        self.proposals: list[Proposal] = []
        for file in sorted(folder.glob(f"{_PROPOSALS}/*.safetensors")):
            with suppress(SafetensorError, ValidationError), safe_open(file, "numpy") as stored:
                self.proposals.append(Proposal.model_validate_json(stored.metadata()["proposal"]))

    def __len__(self) -> int:
        return len(self.entries)

    def __contains__(self, learner: Learner) -> bool:
        return learner in self.entries

    def __getitem__(self, learner: Learner) -> BankedLearner:
        if learner not in self.entries:
            raise InputError(
                f"Learner {learner.index + 1} of {learner.pool} is missing or damaged in {self._folder}. "
                "Run the search again to train it."
            )
        return self.entries[learner]

    def searched(self) -> int:
        """Returns how many learners count against a budget."""
        return sum(not entry.for_comparison for entry in self.entries.values())

    def add(
        self,
        learner: Learner,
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
            "model_bytes": str(stored_size(weights)),
            "purpose": "compare" if for_comparison else "search",
        }
        content = tensor_bytes({**outputs, "column": column}, facts)
        file = self._file(learner, hashlib.sha256(content).hexdigest()[:8] + _OUTPUTS)
        if weights:
            write_whole(_weights_file(file), tensor_bytes(weights))
        write_whole(file, content)  # last, because this file is what makes a learner count
        if (old := self.entries.get(learner)) and old.outputs_file != file:
            _remove(old.outputs_file)
        self.entries[learner] = _read_entry(file)

    def recipes(self, fixed: Sequence[Recipe]) -> dict[str, Recipe]:
        """Returns every recipe by name. Pretrained files may have moved, and `fixed` knows where they are now."""
        paths: dict[str | None, dict[str, Any]] = {
            recipe.weights_digest: {"network": recipe.network, "weights": recipe.weights}
            for recipe in fixed
            if recipe.weights_digest
        }
        by_name = {}
        for proposal in self.proposals:
            for name, recipe in zip(proposal.rotation, proposal.recipes, strict=True):
                by_name[name] = recipe.model_copy(update=paths.get(recipe.weights_digest))
        return by_name | {recipe.name: recipe for recipe in fixed}

    def add_proposal(self, proposal: Proposal) -> None:
        content = tensor_bytes({}, {"proposal": proposal.model_dump_json()})
        write_whole(self._folder / _PROPOSALS / f"{len(self.proposals):04}-{proposal.rotation[0]}.safetensors", content)
        self.proposals.append(proposal)

    def add_failure(self, learner: Learner, failed: Failed) -> None:
        facts = {"reason": failed.reason} | ({"diverged": ""} if failed.diverged else {})
        content = tensor_bytes({}, facts)
        write_whole(self._file(learner, hashlib.sha256(content).hexdigest()[:8] + _FAILED), content)
        self.failures[learner] = failed

    def array(self, learner: Learner, name: str) -> np.ndarray:
        return expanded(self._arrays(learner, name), name)

    def loss_by_epoch(self, learner: Learner) -> np.ndarray | None:
        """Returns None for a learner that was banked without it."""
        with safe_open(self[learner].outputs_file, "numpy") as file:
            keys = file.keys()
            return file.get_tensor("loss_by_epoch") if "loss_by_epoch" in keys else None

    def output(self, learner: Learner, part: str) -> Any:
        """Returns an Output or, with many classes, a Shortlist."""
        column = self[learner].column
        return scoring_for(len(column)).output(part, self._arrays(learner, part), column)

    def weights(self, learner: Learner) -> dict[str, np.ndarray]:
        if not self[learner].weights_file.exists():
            raise InputError(
                f"The weights of {learner.pool} were not kept (keep_weights: best). To get them back, run the "
                "search again with space.n and space.learners pinned to that ensemble."
            )
        return read_tensors(self[learner].weights_file)

    def keep_weights(self, learners: Collection[Learner]) -> None:
        """Removes the weights of all others. Outputs stay."""
        kept = {self.entries[learner].weights_file for learner in learners if learner in self.entries}
        for file in set(self._folder.glob(f"*/*{_WEIGHTS}")) - kept:
            file.unlink()

    def tidy(self, lasting_failures: Mapping[Learner, Failed]) -> None:
        """Removes damaged files, what a killed driver was writing, and failures that get another try."""
        for file in self.damaged:
            _remove(file)
        for learner in self.failures.keys() - lasting_failures.keys():
            for file in self._folder.glob(self._file(learner, f"*{_FAILED}").relative_to(self._folder).as_posix()):
                file.unlink()
            del self.failures[learner]
        for learner in lasting_failures.keys() - self.failures.keys():
            self.add_failure(learner, lasting_failures[learner])
        for file in self._folder.glob("*/.*.partial"):
            file.unlink()
        self.keep_weights(self.entries)

    def forget_proposals(self) -> None:
        for file in self._folder.glob(f"{_PROPOSALS}/*.safetensors"):
            file.unlink()
        self.proposals.clear()

    def _file(self, learner: Learner, ending: str) -> Path:
        rows = "all" if learner.fold is None else f"fold{learner.fold}"
        return self._folder / learner.pool / f"{learner.index:04}-{learner.recipe}-{rows}-{ending}"

    def _arrays(self, learner: Learner, part: str) -> dict[str, np.ndarray]:
        with safe_open(self[learner].outputs_file, "numpy") as file:
            keys = file.keys()
            return {key: file.get_tensor(key) for key in keys if key.startswith(part)}


def _weights_file(outputs_file: Path) -> Path:
    return outputs_file.with_name(outputs_file.name.removesuffix(_OUTPUTS) + _WEIGHTS)


def _remove(outputs_file: Path) -> None:
    outputs_file.unlink(missing_ok=True)
    _weights_file(outputs_file).unlink(missing_ok=True)


def _read_entry(file: Path) -> BankedLearner:
    # Opening a safetensors file checks its length against its header.
    if _weights_file(file).exists():
        with safe_open(_weights_file(file), "numpy"):
            pass
    with safe_open(file, "numpy") as tensors:
        facts = tensors.metadata()
        column = tensors.get_tensor("column")
    return BankedLearner(
        file, column, float(facts["seconds"]), int(facts["model_bytes"]), facts["purpose"] == "compare"
    )
