"""From a search space to all that a search needs, with every check that can come before training."""

import hashlib
import itertools
import logging
import math
import os
import uuid
from dataclasses import dataclass
from typing import Any

from ecoc_tune.data.dataset import Dataset, load_dataset
from ecoc_tune.data.formats import encoded_shape
from ecoc_tune.data.splits import Splits
from ecoc_tune.errors import InputError
from ecoc_tune.planning.grid import Grid, check_grid, default_space
from ecoc_tune.spec.loading import is_user_function
from ecoc_tune.spec.schema import Network, SearchSpace
from ecoc_tune.storage.run_folder import Manifest
from ecoc_tune.training.jobs import Workload
from ecoc_tune.training.pretrained import read_timm_config, read_weights
from ecoc_tune.training.recipes import BUILT_IN, Blueprint, is_timm, native_side, resolve_blueprint
from ecoc_tune.training.user_code import import_function

log = logging.getLogger(__name__)

_SPLITTING_KEYS = ("label", "test", "validation", "image_size", "categorical", "drop", "group", "split_seed")
_MOST_PACKED = 8
_FLOPS_IN_A_PACK = 1e12  # about 20 s on one core


@dataclass(frozen=True)
class Earlier:
    """The run that is being resumed."""

    manifest: Manifest
    splits: Splits
    banked: int  # learners that count against a budget


@dataclass(frozen=True)
class Prepared:
    manifest: Manifest
    grid: Grid
    workload: Workload


def prepare(
    space: SearchSpace, data: Any, functions: dict[str, Any], earlier: Earlier | None, command: str, notes: list[str]
) -> Prepared:
    """`notes` collects this call's warnings as they are logged."""
    members = space.training.members()
    if len(members) > 1 and any(member.freeze for member in members):
        raise InputError("training.freeze takes one network, not a list.")
    if earlier:
        _refuse_changes(_changed_settings(earlier.manifest.given, space))
    configs = [read_timm_config(m.network) if m.network and is_timm(m.network) else None for m in members]
    side = max((native_side(m, config) or 0 for m, config in zip(members, configs, strict=True)), default=0)
    stored = (earlier.splits, earlier.manifest.input_format) if earlier else None
    dataset = load_dataset(space.data, data, image_side=side or None, stored=stored)
    fingerprint = dataset.fingerprint()
    if earlier and fingerprint != earlier.manifest.data_fingerprint:
        _refuse_changes([f"the data in {space.data.source if data is None else 'the `data` argument'}"])
    workload = _workload(space, dataset, members, configs, functions, earlier)

    n_classes = len(dataset.classes)
    same_space = earlier and (earlier.manifest.given.space, earlier.manifest.given.strategy) == (
        space.space,
        space.strategy,
    )
    cheap = all(blueprint.stacks for blueprint in workload.blueprints)
    points = (
        earlier.manifest.resolved.space
        if earlier and same_space
        else default_space(space.space, n_classes, cheap_learners=cheap)
    )
    resolved = space.model_copy(update={"space": points})
    grid = Grid.of(resolved, n_classes)
    check_grid(grid, resolved, space.space)
    if earlier and same_space and earlier.manifest.given.budget.trainings is None:
        default_trainings = earlier.manifest.resolved.budget.trainings
    else:  # each new space has an allowance of its own
        default_trainings = grid.default_trainings(space.strategy) + (earlier.banked if earlier else 0)
    pack = space.resources.pack or (earlier.manifest.resolved.resources.pack if earlier else _pack_size(workload))
    budget = space.budget.model_copy(update={"trainings": space.budget.trainings or default_trainings})
    resolved = resolved.model_copy(
        update={"budget": budget, "resources": space.resources.model_copy(update={"pack": pack})}
    )
    manifest = Manifest(
        run_id=earlier.manifest.run_id if earlier else uuid.uuid4().hex[:12],
        given=space,
        resolved=resolved,
        blueprints=[blueprint.model_dump(mode="json") for blueprint in workload.blueprints],
        classes=dataset.classes,
        input_format=dataset.input_format,
        data_fingerprint=fingerprint,
        command=command,
        notes=earlier.manifest.notes if earlier else notes,
    )
    return Prepared(manifest, grid, workload)


def _workload(
    space: SearchSpace,
    dataset: Dataset,
    members: list[Network],
    configs: list[dict[str, Any] | None],
    functions: dict[str, Any],
    earlier: Earlier | None,
) -> Workload:
    workload = Workload(dataset, [], {}, dict(functions))
    for position, (member, config) in enumerate(zip(members, configs, strict=True)):
        if member.network and is_user_function(member.network) and member.network not in functions:
            workload.functions[member.network] = import_function(member.network)
        rows = len(dataset.splits.train)
        blueprint = resolve_blueprint(member, dataset.input_format, rows, space.data.image_size, config)
        if blueprint.is_pretrained:
            weights = workload.pretrained[position] = read_weights(blueprint.recipe.network, member.weights)
            digest = hashlib.sha256(b"".join(weights[name].tobytes() for name in sorted(weights)))
            blueprint.weights_digest = digest.hexdigest()[:16]
        elif blueprint.recipe.network == "alexnet":
            log.warning("alexnet trains from scratch. Its recipe is for fine-tuning: give training.weights.")
        if earlier:
            blueprint = _as_before(blueprint, member, position, earlier.manifest)
        # Built-in networks need no check, which spares the driver the import of torch.
        if blueprint.is_pretrained or blueprint.recipe.network not in BUILT_IN:
            from ecoc_tune.training.checking import check_network

            weights_given = workload.pretrained.get(position)
            layers = check_network(blueprint, dataset.input_format, weights_given, workload.functions)
            if is_user_function(blueprint.recipe.network):
                if blueprint.layers_digest not in (None, layers):
                    _refuse_changes([f"the layers of {blueprint.recipe.network}"])
                blueprint.layers_digest = layers
        workload.blueprints.append(blueprint)
    return workload


def _changed_settings(before: SearchSpace, now: SearchSpace) -> list[str]:
    """Files may move, so they are compared by their content, later."""

    def settings(space: SearchSpace) -> dict[str, object]:
        values = {f"data.{key}": getattr(space.data, key) for key in _SPLITTING_KEYS}
        files = {key: "a file" for key in ("data.test", "data.validation") if isinstance(values[key], str)}
        return values | files | {"seed": space.seed, "the number of networks": len(space.training.members())}

    old, new = settings(before), settings(now)
    return [f"{key} ({old[key]} before, {new[key]} now)" for key in old if old[key] != new[key]]


def _as_before(fresh: Blueprint, member: Network, position: int, manifest: Manifest) -> Blueprint:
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
    _refuse_changes(changes or ["the pretrained weights"] * (stored.weights_digest != fresh.weights_digest))
    stored.recipe = stored.recipe.model_copy(update={key: new[key] for key in paths})
    return stored


def _refuse_changes(changes: list[str]) -> None:
    if changes:
        raise InputError(
            f"This run was started with other settings; what changed: {', '.join(changes)}.\n"
            "Its learners would not be comparable with new ones. Change it back, or choose another --out."
        )


def _pack_size(workload: Workload) -> int:
    """As many learners as make a trial of some seconds. Only MLPs gain from sharing one."""
    if not all(blueprint.stacks for blueprint in workload.blueprints):
        return 1
    dataset, recipe = workload.dataset, workload.blueprints[0].recipe
    widths: list[Any] = [math.prod(encoded_shape(dataset.input_format)) if not recipe.freeze else 1000]
    widths += [*recipe.options["hidden"], len(dataset.classes)]  # type: ignore[misc]
    flops = (
        6
        * sum(map(math.prod, itertools.pairwise(widths)))
        * math.prod(recipe.batch_and_steps(len(dataset.splits.train)))
    )
    return next((size for size in (_MOST_PACKED, 4, 2) if size * flops <= _FLOPS_IN_A_PACK), 1)
