"""Several runs that differ only in their seed."""

from typing import Any

from ecoc_tune.errors import InputError
from ecoc_tune.report.seeds import across_seeds
from ecoc_tune.storage.snapshot import RunSnapshot


def summary_of_seeds(runs: list[RunSnapshot]) -> dict[str, Any]:
    first_settings = _settings(runs[0])
    for run in runs:
        if run.results.state != "finished":
            raise InputError(f"{run.path} is {run.results.state}. Only finished runs can be shown together.")
        if not run.results.verdict:
            raise InputError(f"{run.path} kept no test rows, so there is nothing to compare.")
        if changed := [key for key, value in _settings(run).items() if value != first_settings[key]]:
            raise InputError(f"{run.path} differs from {runs[0].path} in more than its seed: {', '.join(changed)}.")
    seeds = [run.manifest.given.seed for run in runs]
    if len(set(seeds)) < len(seeds):
        raise InputError(f"These runs should each have a seed of their own; got {seeds}.")
    return across_seeds([run.results.figures() for run in runs], seeds)


def _settings(run: RunSnapshot) -> dict[str, Any]:
    manifest = run.manifest
    data = manifest.given.data
    fractions = [part for part in (data.test, data.validation) if not isinstance(part, str)]
    choices = manifest.resolved.model_dump(include={"grid", "strategy", "combiner", "score", "tolerance", "diversity"})
    return choices | {
        "data": (manifest.data_fingerprint, fractions),
        "training": manifest.rotation,
        "folds": run.results.folds,
        "refit": bool(manifest.resolved.refit),
    }
