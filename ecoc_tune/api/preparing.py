"""From a search space to all that a search needs, with every check that can come before training."""

import hashlib
import itertools
import logging
import math
import uuid
from dataclasses import dataclass
from typing import Any

from ecoc_tune.api.resuming import Earlier, as_before, changed_settings, refuse_changes
from ecoc_tune.data.dataset import Dataset, load_dataset
from ecoc_tune.data.formats import encoded_shape
from ecoc_tune.errors import InputError
from ecoc_tune.planning.grid import Grid, check_grid, default_space
from ecoc_tune.spec.loading import is_user_function
from ecoc_tune.spec.schema import Network, SearchSpace
from ecoc_tune.storage.run_folder import Manifest
from ecoc_tune.training.jobs import Workload
from ecoc_tune.training.pretrained import read_timm_config, read_weights
from ecoc_tune.training.recipes import BUILT_IN, is_timm, native_side, resolve_blueprint
from ecoc_tune.training.user_code import import_function

log = logging.getLogger(__name__)

_MOST_PACKED = 8
_FLOPS_IN_A_PACK = 1e12  # about 20 s on one core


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
        refuse_changes(changed_settings(earlier.manifest.given, space))
    configs = [read_timm_config(m.network) if m.network and is_timm(m.network) else None for m in members]
    side = max((native_side(m, config) or 0 for m, config in zip(members, configs, strict=True)), default=0)
    stored = (earlier.splits, earlier.manifest.input_format) if earlier else None
    dataset = load_dataset(space.data, data, image_side=side or None, stored=stored)
    fingerprint = dataset.fingerprint()
    if earlier and fingerprint != earlier.manifest.data_fingerprint:
        refuse_changes([f"the data in {space.data.source if data is None else 'the `data` argument'}"])
    workload = _workload(space, dataset, members, configs, functions, earlier)
    resolved, grid = _with_defaults(space, workload, earlier)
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


def _with_defaults(space: SearchSpace, workload: Workload, earlier: Earlier | None) -> tuple[SearchSpace, Grid]:
    """Fills in the points, the budget and the pack size. An unchanged space keeps those that it had."""
    n_classes, cheap = len(workload.dataset.classes), all(blueprint.stacks for blueprint in workload.blueprints)
    points, trainings = default_space(space.space, n_classes, cheap_learners=cheap), space.budget.trainings
    pack = space.resources.pack
    if earlier:
        given, resolved = earlier.manifest.given, earlier.manifest.resolved
        pack = pack or resolved.resources.pack
        if (given.space, given.strategy) == (space.space, space.strategy):
            points = resolved.space
            if trainings is None and given.budget.trainings is None:
                trainings = resolved.budget.trainings
    filled = space.model_copy(update={"space": points})
    grid = Grid.of(filled, n_classes)
    check_grid(grid, filled, space.space)
    # Each new space has an allowance of its own.
    trainings = trainings or grid.default_trainings(space.strategy) + (earlier.banked if earlier else 0)
    budget = space.budget.model_copy(update={"trainings": trainings})
    resources = space.resources.model_copy(update={"pack": pack or _pack_size(workload)})
    return filled.model_copy(update={"budget": budget, "resources": resources}), grid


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
            blueprint = as_before(blueprint, member, position, earlier.manifest)
        # Built-in networks need no check, which spares the driver the import of torch.
        if blueprint.is_pretrained or blueprint.recipe.network not in BUILT_IN:
            from ecoc_tune.training.checking import check_network

            weights_given = workload.pretrained.get(position)
            layers = check_network(blueprint, dataset.input_format, weights_given, workload.functions)
            if is_user_function(blueprint.recipe.network):
                if blueprint.layers_digest not in (None, layers):
                    refuse_changes([f"the layers of {blueprint.recipe.network}"])
                blueprint.layers_digest = layers
        workload.blueprints.append(blueprint)
    return workload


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
