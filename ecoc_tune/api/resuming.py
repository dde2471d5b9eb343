"""What a run keeps from its earlier invocations, and the changes that it refuses."""

import logging
import os
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ecoc_tune.data.splits import Splits
from ecoc_tune.ensemble.pools import Failed, Learner
from ecoc_tune.errors import InputError, OtherRunError, some_of
from ecoc_tune.spec.recipe import Recipe, RecipeKeys
from ecoc_tune.spec.schema import SearchSpace
from ecoc_tune.storage.bank import Bank
from ecoc_tune.storage.files import DamagedError
from ecoc_tune.storage.results import Ledger
from ecoc_tune.storage.run_folder import Manifest, RunFolder

log = logging.getLogger(__name__)

_SPLITTING_KEYS = (
    "label",
    "test",
    "validation",
    "image_size",
    "categorical",
    "drop",
    "group",
    "split_seed",
    "time",
    "columns",
    "encoder",
)


@dataclass(frozen=True)
class Earlier:
    """The run that is being resumed."""

    manifest: Manifest
    splits: Splits | None
    bank: Bank
    latencies: dict[str, list[float]]


def earlier_run(folder: RunFolder) -> Earlier | None:
    """A run with nothing banked has nothing to lose, and starts afresh."""
    if not folder.has_learners():
        return None
    folder.restore()
    manifest, splits = folder.manifest(), None
    try:
        splits = folder.splits()
    except DamagedError:
        if manifest.format_version > 1:
            raise
        log.warning("The run's splits were damaged, and are drawn again from their seed.")  # it has no spare
    latencies = {}
    with suppress(InputError):
        latencies = folder.results().ledger.latencies
    return Earlier(manifest, splits, folder.bank(manifest), latencies)


def carried_over(
    folder: RunFolder, earlier: Earlier | None, manifest: Manifest
) -> tuple[Ledger, dict[Learner, Failed]]:
    """The ledger, and the failures that another try would not mend."""
    if earlier is None:
        return Ledger(), {}
    ledger, bank, rotation = Ledger(), earlier.bank, manifest.rotation
    with suppress(InputError):  # results are derived, so a damaged file costs only the account of time
        ledger = folder.results().ledger
    failures = dict(bank.failures)
    if earlier.manifest.format_version == 1:  # which kept them in the ledger alone
        for old in ledger.failures:
            learner = Learner(old.pool, old.learner, rotation[old.learner % len(rotation)], 0)
            failures[learner] = Failed(old.reason, old.diverged)
    lasting = {learner: failed for learner, failed in failures.items() if failed.diverged}
    before, now = earlier.manifest.given, manifest.given
    if (
        any(getattr(before, key) != getattr(now, key) for key in ("grid", "strategy", "budget", "limit"))
        or lasting != failures
    ):
        ledger.ended_because = None
    if (before.grid, before.limit) != (now.grid, now.limit):
        ledger.lengths = {}
    if manifest.searches_recipes and (before.budget, before.limit) != (now.budget, now.limit):  # others may now do
        ledger.rotation, ledger.lengths = (), {}
    if not set(ledger.rotation) <= bank.recipes(manifest.recipes).keys():  # a proposal's file was damaged
        ledger.rotation, ledger.ended_because = (), None
    if bank.damaged:
        log.warning(
            f"{len(bank.damaged)} banked learners are damaged and will be trained again: "
            f"{some_of(map(str, bank.damaged), 2)}."
        )
        ledger.retrained += len(bank.damaged)
    return ledger, lasting


def changed_settings(manifest: Manifest, now: SearchSpace) -> list[str]:
    """Files may move, so they are compared by their content, later."""

    def settings(space: SearchSpace) -> dict[str, object]:
        values = {f"data.{key}": getattr(space.data, key) for key in _SPLITTING_KEYS}
        files = {key: "a file" for key in ("data.test", "data.validation") if isinstance(values[key], str)}
        files |= {"data.encoder": os.path.basename(space.data.encoder or "not set")}
        unset = {key: "not set" for key, value in values.items() if value is None}
        return values | files | unset | {"seed": space.seed}

    old, new = settings(manifest.given), settings(now)
    old["data.folds"], new["data.folds"] = manifest.folds, now.data.folds or manifest.folds
    return [f"{key} ({old[key]} before, {new[key]} now)" for key in old if old[key] != new[key]]


def changed_ranges(before: SearchSpace, now: SearchSpace) -> list[str]:
    """For a run that searches recipes. Its pretrained files may move too."""
    old, new = (space.training.model_dump(mode="json", exclude_none=True) for space in (before, now))
    return [
        f"training.{key} ({old.get(key, 'not set')} before, {new.get(key, 'not set')} now)"
        for key in old | new
        if _without_paths(old.get(key)) != _without_paths(new.get(key))
    ]


def _without_paths(value: Any) -> Any:
    if isinstance(value, dict | list):
        return {
            key: _without_paths(item) for key, item in (value.items() if isinstance(value, dict) else enumerate(value))
        }
    return "a file" if isinstance(value, str) and os.path.isabs(value) else value


def as_before(fresh: Recipe, member: RecipeKeys, stored: Recipe, member_before: RecipeKeys) -> Recipe:
    """The stored recipe. What the user never set keeps its stored value, whatever today's default is."""
    old, new = stored.model_dump(), fresh.model_dump()
    touched = [key for key in RecipeKeys.model_fields if getattr(member, key) != getattr(member_before, key)]
    paths = {key for key in ("network", "weights") if os.path.isabs(new[key] or "") and os.path.isabs(old[key] or "")}
    changes = [
        f"training.{key} ({old[key]} before, {new[key]} now)"
        for key in touched
        if old[key] != new[key] and key not in paths
    ]
    refuse_changes(changes or ["the pretrained weights"] * (stored.weights_digest != fresh.weights_digest))
    if stored.arguments_digest not in (None, fresh.arguments_digest) and fresh.arguments_digest:
        refuse_changes([f"the layers of {stored.network}, or the values that it has bound"])
    return stored.model_copy(update={key: new[key] for key in paths})


def refuse_changes(changes: list[str]) -> None:
    if changes:
        raise OtherRunError(
            f"This run was started with other settings; what changed: {', '.join(changes)}.\n"
            "Its learners would not be comparable with new ones. Change it back, or choose another --out."
        )
