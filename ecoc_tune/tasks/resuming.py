"""What a run keeps from its earlier invocations, and the changes that it refuses."""

import logging
import os
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ecoc_tune.encoders.encoder import Encoder
from ecoc_tune.ensemble.pools import Failed, Learner
from ecoc_tune.errors import InputError, OtherRunError, some_of
from ecoc_tune.files import DamagedError, Json
from ecoc_tune.inputs.columns.date import Date
from ecoc_tune.inputs.dataset import Dataset, Preprocessing, stored_dataset
from ecoc_tune.inputs.examples import Examples
from ecoc_tune.inputs.splits import Splits
from ecoc_tune.learners.recipe import Recipe
from ecoc_tune.runs.bank import Bank
from ecoc_tune.runs.folder import Manifest, RunFolder
from ecoc_tune.runs.results import Ledger
from ecoc_tune.space.keys import Data, SearchSpace
from ecoc_tune.space.training import RecipeKeys
from ecoc_tune.upgrades.fingerprints import matches_older_fingerprint
from ecoc_tune.upgrades.formats import failures_outside_the_bank, has_spare_copies

log = logging.getLogger(__name__)

_FIXED_DATA_KEYS = (
    "label",
    "test",
    "validation",
    "image_size",
    "decimal",
    "drop",
    "group",
    "split_seed",
    "time",
    "columns",
    "encoder",
    "weight",
    "relabel",
)
_DIGESTS = {
    "weights_digest": "the pretrained weights",
    "layers_digest": "the layers of a network",
    "arguments_digest": "the arguments of a network",
}


@dataclass(frozen=True)
class StoredRun:
    """The run that is being resumed."""

    manifest: Manifest
    splits: Splits | None  # None if they have to be drawn again
    bank: Bank
    ledger: Ledger
    stored_manifest: Json  # in the format that it was written in

    def dataset(self, parts: dict[str, Examples], keys: Data) -> Dataset:
        """Encodes the parts as this run did."""
        manifest = self.manifest
        preprocessing = Preprocessing(manifest.input_format, manifest.classes, self.splits)
        return stored_dataset(parts, keys.model_copy(update={"folds": manifest.folds}), preprocessing)

    def shared_encoders(self, keys: Data) -> list[Encoder]:
        """Returns the encoders that every learner may read, at the places where the keys now name them."""
        now_at = {os.path.basename(name): name for name in keys.encoder_names}
        return [
            encoder.model_copy(update={"network": now_at.get(os.path.basename(encoder.network), encoder.network)})
            for encoder in self.manifest.encoders
            if encoder.is_for_every_learner
        ]

    def has_same_data(self, dataset: Dataset, parts: dict[str, Examples]) -> bool:
        if dataset.fingerprint == self.manifest.data_fingerprint:
            return True
        return matches_older_fingerprint(self.stored_manifest, dataset, parts)


def stored_run(folder: RunFolder) -> StoredRun | None:
    """Returns None for a run with nothing banked, which has nothing to lose and starts afresh."""
    if not folder.has_learners():
        return None
    folder.restore()
    manifest = folder.manifest()
    try:
        splits = folder.splits()
    except DamagedError:
        if has_spare_copies(manifest.format_version):
            raise
        log.warning("The run's splits were damaged, and are drawn again from their seed.")
        splits = None
    ledger = Ledger()
    with suppress(InputError):  # results are derived from the bank, so a damaged file costs only the account of time
        ledger = folder.results().ledger
    return StoredRun(manifest, splits, folder.bank(manifest), ledger, folder.stored_manifest())


def carried_over(stored: StoredRun, manifest: Manifest) -> tuple[Ledger, dict[Learner, Failed]]:
    """Returns the ledger, less the decisions that no longer hold, and the failures that another try would not mend."""
    ledger = stored.ledger
    bank = stored.bank
    failures = bank.failures | failures_outside_the_bank(
        stored.manifest.format_version, ledger.failures, manifest.rotation
    )
    lasting_failures = {learner: failed for learner, failed in failures.items() if failed.diverged}

    before = stored.manifest.given
    now = manifest.given
    changed = {
        key for key in ("grid", "members", "strategy", "budget", "limit") if getattr(before, key) != getattr(now, key)
    }
    if stored.manifest.makes_a_mix != manifest.makes_a_mix:
        changed.add("grid")
        ledger.rotation = ()
    if manifest.makes_a_mix and (before.score, before.combiner) != (now.score, now.combiner):
        ledger.baseline_learners = None
    if changed or stored.manifest.sampler != manifest.sampler or lasting_failures != failures:
        ledger.ended_because = None
    if changed & {"grid", "members", "limit"}:
        ledger.lengths = {}
        ledger.raced = []
    if "budget" in changed:
        ledger.folds = None
    if manifest.searches_recipes and changed & {"budget", "limit"}:  # other recipes may now be tried
        ledger.rotation = ()
        ledger.lengths = {}
    if not set(ledger.rotation) <= bank.recipes(manifest.recipes).keys():  # a proposal's file was damaged
        ledger.rotation = ()
        ledger.ended_because = None
    if bank.damaged:
        log.warning(
            f"{len(bank.damaged)} banked learners are damaged and will be trained again: "
            f"{some_of(map(str, bank.damaged), 2)}."
        )
        ledger.retrained += len(bank.damaged)
    return ledger, lasting_failures


def changed_settings(manifest: Manifest, now: SearchSpace) -> list[str]:
    """Returns the changes to the data's keys and the seed. Files may move, so their content is compared later."""
    old = _fixed_settings(manifest.given) | {"data.folds": manifest.folds}
    new = _fixed_settings(now) | {"data.folds": now.data.folds or manifest.folds}
    # Naming the kind that a column has anyway changes nothing. It is how a user vouches for a telling column.
    if (
        now.data.columns.items() <= manifest.column_kinds().items()
        and manifest.given.data.columns.items() <= now.data.columns.items()
    ):
        new["data.columns"] = old["data.columns"]
    if now.data.encoder == "none" and not any(encoder.is_for_every_learner for encoder in manifest.encoders):
        new["data.encoder"] = old["data.encoder"]
    orders = {column.day_first for column in manifest.input_format.columns if isinstance(column, Date)} - {None}
    if now.data.day_first not in (None, *orders) and orders:
        old["data.day_first"], new["data.day_first"] = not now.data.day_first, now.data.day_first
    return [f"{key} ({old[key]} before, {new[key]} now)" for key in old if old[key] != new[key]]


def as_the_run_reads(keys: Data, manifest: Manifest) -> Data:
    """A run that keeps the spellings of its labels apart, or has its own way to find its parts, goes on so."""
    before = manifest.given.data
    kept = {"exact_labels": keys.exact_labels or before.exact_labels, "split": keys.split or before.split}
    return keys.model_copy(update=kept)


def changed_ranges(before: SearchSpace, now: SearchSpace) -> list[str]:
    """Returns the changes to `training`, for a run that searches recipes."""
    old = before.training.model_dump(mode="json", exclude_none=True)
    new = now.training.model_dump(mode="json", exclude_none=True)
    return [
        f"training.{key} ({old.get(key, 'not set')} before, {new.get(key, 'not set')} now)"
        for key in old | new
        if _without_paths(old.get(key)) != _without_paths(new.get(key))
    ]


def changed_digests(before: list[Recipe], now: list[Recipe]) -> list[str]:
    return [
        what
        for digest, what in _DIGESTS.items()
        if {getattr(recipe, digest, None) for recipe in before} != {getattr(recipe, digest, None) for recipe in now}
    ]


def stored_recipe(fresh: Recipe, keys: RecipeKeys, stored: Recipe, keys_before: RecipeKeys) -> Recipe:
    """Returns the stored recipe, unless the user has changed it. So a new default does not change a run."""
    old = stored.model_dump()
    new = fresh.model_dump()
    moved = {key for key in ("network", "weights") if os.path.isabs(new[key] or "") and os.path.isabs(old[key] or "")}
    edited = [key for key in RecipeKeys.model_fields if getattr(keys, key) != getattr(keys_before, key)]
    changed = [key for key in edited if old.get(key) != new.get(key) and key not in moved]
    refuse_changes(
        [f"training.{key} ({old.get(key, 'not set')} before, {new.get(key, 'not set')} now)" for key in changed]
    )
    if stored.weights_digest != fresh.weights_digest:
        refuse_changes(["the pretrained weights"])
    if new.get("arguments_digest") and old.get("arguments_digest") not in (None, new["arguments_digest"]):
        refuse_changes([f"the layers of {stored.network}, or the values that it has bound"])
    return stored.model_copy(update={key: new[key] for key in moved})


def refuse_changed_layers(stored: Recipe, checked: Recipe) -> None:
    digest = stored.model_dump().get("layers_digest")
    if digest and digest != checked.model_dump()["layers_digest"]:
        refuse_changes([f"the layers of {stored.network}"])


def refuse_changes(changes: list[str]) -> None:
    if changes:
        raise OtherRunError(
            f"This run was started with other settings; what changed: {', '.join(changes)}.\n"
            "Its learners would not be comparable with new ones. Change it back, or choose another --out."
        )


def _fixed_settings(space: SearchSpace) -> dict[str, object]:
    settings: dict[str, object] = {}
    for key in _FIXED_DATA_KEYS:
        value = getattr(space.data, key)
        if value is None:
            value = "not set"
        elif key in ("test", "validation") and isinstance(value, str):
            value = "a file"
        elif key in ("group", "encoder") and value == "auto":
            value = "not set"
        elif key == "encoder":
            value = ", ".join(map(os.path.basename, space.data.encoder_names or ["none"]))
        settings[f"data.{key}"] = value
    return settings | {"seed": space.seed}


def _without_paths(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_paths(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_paths(item) for item in value]
    return "a file" if isinstance(value, str) and os.path.isabs(value) else value
