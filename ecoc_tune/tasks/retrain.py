"""`retrain`: a run's recipe, N and L on new data, and whether the new model should replace the previous one."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ecoc_tune.ensemble.measuring import figures_of, joined, taken
from ecoc_tune.ensemble.statistics import lead_of
from ecoc_tune.errors import InputError
from ecoc_tune.inputs.examples import relabelled
from ecoc_tune.inputs.labels import match_labels
from ecoc_tune.inputs.splits import EarlierSides
from ecoc_tune.inputs.table import Table
from ecoc_tune.inputs.values import as_text
from ecoc_tune.learners.user_code import Functions, require_named
from ecoc_tune.model.predictor import Predictor
from ecoc_tune.notes import taking_notes
from ecoc_tune.report.retraining import led_by, no_comparison, recommendation
from ecoc_tune.runs.folder import Manifest
from ecoc_tune.runs.results import Candidate, Comparison, Results, Retraining
from ecoc_tune.runs.snapshot import RunSnapshot
from ecoc_tune.space.keys import SearchSpace
from ecoc_tune.space.loading import is_remote, load_space, user_networks
from ecoc_tune.space.training import Training
from ecoc_tune.tasks.candidates import CandidateModels, exported_fold
from ecoc_tune.tasks.preparing import Earlier, PreparedSearch
from ecoc_tune.tasks.request import SearchRequest
from ecoc_tune.tasks.unseen_rows import NoComparisonError, relabelled_predictions, sides_in

_FEWEST_ROWS_TO_COMPARE = 20
_KEYS_OF_A_SEARCH = {"training", "grid", "mix", "members", "strategy", "budget", "tolerance"}


def retraining_request(
    previous: RunSnapshot,
    functions: Functions,
    data: Any,
    out: str,
    overrides: Sequence[str],
    command: Callable[[str], str],
) -> SearchRequest:
    """`data` is a path, or what `search` takes as its `data`."""
    pick = previous.results.best
    if pick is None or previous.results.state != "finished":
        raise InputError(f"Retraining needs a finished search, and {previous.path} is {previous.results.state}.")
    if out == previous.path or (
        not is_remote(out) and Path(out).expanduser().resolve() == previous.folder.path.resolve()
    ):
        raise InputError("--out should be a new folder, since the previous run stays as it is.")

    models = CandidateModels(previous, functions)
    require_named(user_networks(models.recipes(models.mix(pick).recipes)), functions)
    pinned = models.pinned_space(pick)
    given = previous.manifest.given
    keys = given.model_dump(exclude_defaults=True, exclude=_KEYS_OF_A_SEARCH)
    is_path = isinstance(data, str | os.PathLike)
    # Folds serve to choose among candidates, and here there is only one.
    keys["data"] = keys.get("data", {}) | {"source": os.fspath(data) if is_path else None, "folds": 1}
    keys["data"] |= {"encoder": pinned["data"].get("encoder")}
    keys |= {key: pinned[key] for key in ("training", "members", "space") if key in pinned}
    space = _with_shared_keys_winning(load_space(keys, overrides))

    earlier_names = given.data.relabel
    new_names = {old: new for old, new in space.data.relabel.items() if (old, new) not in earlier_names.items()}
    all_names = {old: new and new_names.get(new, new) for old, new in earlier_names.items()} | new_names
    space = space.model_copy(update={"data": space.data.model_copy(update={"relabel": all_names})})
    previous_model = models.predictor(pick)
    previous_model.allows_shift = True  # a shift is a reason to retrain, and the comparison shows what it costs
    amend = functools.partial(_with_comparison, previous, previous_model, new_names)
    return SearchRequest(
        space,
        command,
        out,
        data=None if is_path else data,
        functions=functions,
        earlier=Earlier(
            functools.partial(_earlier_sides, previous, functions), previous.manifest.input_format.texts_not_encoded()
        ),
        amend=amend,
    )


def _with_shared_keys_winning(space: SearchSpace) -> SearchSpace:
    """Each recipe of a list has all its keys written out, and those would hide a `--set training.epochs=...`."""
    training = space.training
    if not isinstance(training, Training) or not isinstance(training.network, list):
        return space
    shared = set(training.model_dump(exclude_none=True)) - {"network"}
    if shared & {"epochs", "steps"}:
        shared |= {"epochs", "steps"}
    entries = [entry.model_copy(update=dict.fromkeys(shared)) for entry in training.network]
    return space.model_copy(update={"training": training.model_copy(update={"network": entries})})


def _with_comparison(
    previous: RunSnapshot,
    previous_model: Predictor,
    new_names: Mapping[str, str | None],
    run: RunSnapshot,
    prepared: PreparedSearch,
) -> Results:
    changes = _changes(previous, run.manifest, new_names)
    comparisons = run.results.comparisons
    try:
        # These warnings would be about the previous model's reading of the new rows.
        with taking_notes(is_logged=False):
            comparison, own_figures = _comparison(previous, previous_model, new_names, run, prepared)
        comparisons = [*comparisons, comparison]
        retraining = recommendation(changes, comparison, own_figures, run.results.score)
    except NoComparisonError as reason:
        retraining = no_comparison(changes, str(reason))
    return led_by(retraining, run.results.model_copy(update={"comparisons": comparisons}))


def _changes(previous: RunSnapshot, manifest: Manifest, new_names: Mapping[str, str | None]) -> Retraining:
    before = np.array(previous.manifest.classes)
    renamed = relabelled(before, new_names)
    is_kept = as_text(renamed) != ""  # the others are no longer labels
    before, renamed = before[is_kept], renamed[is_kept]
    numbers, lost = match_labels(renamed, manifest.classes)
    known_before = set(numbers.tolist())
    kinds_before = previous.column_kinds()
    kinds = manifest.column_kinds()
    return Retraining(
        previous_run=previous.path,
        previous_classes=len(before),
        new_classes=[name for number, name in enumerate(manifest.classes) if number not in known_before],
        lost_classes=list(lost),
        renamed_classes={str(old): str(new) for old, new in zip(before, renamed, strict=True) if str(old) != str(new)},
        new_columns=[name for name in kinds if name not in kinds_before],
        lost_columns=[name for name in kinds_before if name not in kinds],
        changed_columns={
            name: f"{kinds_before[name]} before, {kind} now"
            for name, kind in kinds.items()
            if kinds_before.get(name, kind) != kind
        },
    )


def _comparison(
    previous: RunSnapshot,
    previous_model: Predictor,
    new_names: Mapping[str, str | None],
    run: RunSnapshot,
    prepared: PreparedSearch,
) -> tuple[Comparison, dict[str, float]]:
    """Returns the previous model's figures with the new one's lead, and the new one's figures on the same rows."""
    splits = prepared.workload.dataset.splits
    pick = run.results.best
    assert pick
    assert previous.results.best
    if len(splits.test) == 0:
        raise NoComparisonError("no test rows were kept back")
    evaluated = CandidateModels(run, prepared.workload.functions).evaluate(pick)
    answers = {"test": evaluated.on_test, "returning": evaluated.on_returning}
    rows_of_parts = []
    ours_of_parts = []
    for part, held_out in splits.tested_parts().items():
        is_fair = _is_fair_to_both(previous, previous_model.functions, prepared, pick, part)
        answered = answers[part]
        assert answered
        rows_of_parts.append(held_out[is_fair])
        ours_of_parts.append(taken(answered, is_fair))
    rows = np.concatenate(rows_of_parts)
    if len(rows) < _FEWEST_ROWS_TO_COMPARE:
        raise NoComparisonError(
            f"too few test rows are new to both models ({len(rows)}, where {_FEWEST_ROWS_TO_COMPARE} are needed)"
        )

    labels = splits.labels[rows]
    weights = splits.weights_of(rows)
    classes = run.manifest.classes
    ours = joined(ours_of_parts)
    theirs = relabelled_predictions(previous_model, new_names, _inputs_of(rows, prepared), labels, classes)
    lead = lead_of(ours, theirs, labels, len(classes), run.results.score, splits.groups_of(rows), weights)
    their_figures = {f"test_{name}": value for name, value in figures_of(theirs, labels, len(classes), weights).items()}
    on_validation = {
        name: value for name, value in previous.results.best.figures().items() if not name.startswith("test_")
    }
    figures = on_validation | their_figures | lead.model_dump() | {"name": "previous_model", "rows": len(rows)}
    return Comparison.model_validate(figures), figures_of(ours, labels, len(classes), weights)


def _is_fair_to_both(
    previous: RunSnapshot, functions: Functions, prepared: PreparedSearch, pick: Candidate, part: str
) -> np.ndarray:
    """Returns which rows of a held-out part neither model trained on, and both or neither know relatives of."""
    splits = prepared.workload.dataset.splits
    assert splits.digests is not None
    assert splits.is_seen_before is not None
    rows = splits.tested_parts()[part]
    # This also raises the reason, where the previous run's rows cannot be told.
    is_trained_on = sides_in(previous, functions, _inputs_of(rows, prepared)).is_seen
    is_trained_on |= np.isin(splits.digests[rows], splits.digests[splits.training(exported_fold(pick))])
    if part == "returning":
        return ~is_trained_on & splits.is_seen_before[rows]
    return ~is_trained_on & ~splits.is_seen_before[rows] & ~splits.related_to_training(rows)


def _inputs_of(held_out: np.ndarray, prepared: PreparedSearch) -> Table:
    """The rows lie in the source's own test part, which comes last, or else were drawn from its training part."""
    if test := prepared.parts.get("test"):
        first_row = len(prepared.workload.dataset.splits.labels) - len(test.labels)
        return test.inputs[held_out - first_row]
    return prepared.parts["train"].inputs[held_out]


def _earlier_sides(previous: RunSnapshot, functions: Functions, table: Table, keys: np.ndarray) -> EarlierSides:
    """Where the previous run's rows cannot be told, all count as new. The comparison then says why there is none."""
    try:
        with taking_notes(is_logged=False):
            sides = sides_in(previous, functions, table)
    except NoComparisonError:
        return EarlierSides.of_new_rows(len(table))

    trained_keys = previous.folder.splits().training_keys
    if trained_keys is None:
        return sides
    # Unrelated texts share a key now and then. The previous run compared its own test rows in full, so they stand.
    has_a_seen_relative = np.isin(keys, trained_keys).any(axis=1) & ~sides.is_test
    return sides._replace(is_seen=sides.is_seen | has_a_seen_relative)
