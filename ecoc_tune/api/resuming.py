"""What a run keeps from its earlier invocations, and the changes that it refuses."""

import logging
import os
from contextlib import suppress
from dataclasses import dataclass

from ecoc_tune.data.splits import Splits
from ecoc_tune.errors import InputError, some_of
from ecoc_tune.planning.ledger import Ledger
from ecoc_tune.spec.schema import Network, SearchSpace
from ecoc_tune.storage.bank import Bank
from ecoc_tune.storage.run_folder import Manifest, RunFolder
from ecoc_tune.training.recipes import Blueprint

log = logging.getLogger(__name__)

_SPLITTING_KEYS = ("label", "test", "validation", "image_size", "categorical", "drop", "group", "split_seed")


@dataclass(frozen=True)
class Earlier:
    """The run that is being resumed."""

    manifest: Manifest
    splits: Splits
    banked: int  # learners that count against a budget


def earlier_run(folder: RunFolder, bank: Bank) -> Earlier | None:
    """A run with nothing banked has nothing to lose, and starts afresh."""
    if not len(bank) and not bank.damaged:
        return None
    return Earlier(folder.manifest(), folder.splits(), bank.searched())


def carried_ledger(folder: RunFolder, earlier: Earlier | None, manifest: Manifest, bank: Bank) -> Ledger:
    if earlier is None:
        return Ledger()
    ledger = Ledger()
    with suppress(InputError):  # results are derived, so a damaged file costs only the account of time
        ledger = Ledger.model_validate(folder.results()["ledger"])
    before, now = earlier.manifest.given, manifest.given
    is_same_search = (before.space, before.strategy, before.budget) == (now.space, now.strategy, now.budget)
    if not is_same_search or not all(failure.diverged for failure in ledger.failures):
        ledger.ended_because = None
    ledger.failures = [failure for failure in ledger.failures if failure.diverged]
    if bank.damaged:
        log.warning(
            f"{len(bank.damaged)} banked learners are damaged and will be trained again: "
            f"{some_of(map(str, bank.damaged), 2)}."
        )
        ledger.retrained += len(bank.damaged)
    return ledger


def changed_settings(before: SearchSpace, now: SearchSpace) -> list[str]:
    """Files may move, so they are compared by their content, later."""

    def settings(space: SearchSpace) -> dict[str, object]:
        values = {f"data.{key}": getattr(space.data, key) for key in _SPLITTING_KEYS}
        files = {key: "a file" for key in ("data.test", "data.validation") if isinstance(values[key], str)}
        unset = {key: "not set" for key, value in values.items() if value is None}
        return values | files | unset | {"seed": space.seed, "the number of networks": len(space.training.members())}

    old, new = settings(before), settings(now)
    return [f"{key} ({old[key]} before, {new[key]} now)" for key in old if old[key] != new[key]]


def as_before(fresh: Blueprint, member: Network, position: int, manifest: Manifest) -> Blueprint:
    """The stored blueprint. What the user never set keeps its stored value, whatever today's default is."""
    stored = Blueprint.model_validate(manifest.blueprints[position])
    member_before = manifest.given.training.members()[position]
    old, new = stored.recipe.model_dump(), fresh.recipe.model_dump()
    touched = [key for key in new if getattr(member, key) != getattr(member_before, key)]
    paths = {key for key in ("network", "weights") if os.path.isabs(new[key] or "") and os.path.isabs(old[key] or "")}
    changes = [
        f"training.{key} ({old[key]} before, {new[key]} now)"
        for key in touched
        if old[key] != new[key] and key not in paths
    ]
    refuse_changes(changes or ["the pretrained weights"] * (stored.weights_digest != fresh.weights_digest))
    stored.recipe = stored.recipe.model_copy(update={key: new[key] for key in paths})
    return stored


def refuse_changes(changes: list[str]) -> None:
    if changes:
        raise InputError(
            f"This run was started with other settings; what changed: {', '.join(changes)}.\n"
            "Its learners would not be comparable with new ones. Change it back, or choose another --out."
        )
