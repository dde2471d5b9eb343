"""Several runs that differ only in their seed, as means and spreads."""

import statistics
from collections.abc import Sequence
from typing import Any

from ecoc_tune.errors import InputError
from ecoc_tune.report.formatting import aligned, percent
from ecoc_tune.runs.snapshot import RunSnapshot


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


def across_seeds(runs: Sequence[dict[str, Any]], seeds: Sequence[int]) -> dict[str, Any]:
    """Returns the mean and standard deviation of the figures that all these runs have. Each run is given as JSON."""

    def spread(rows: Sequence[dict[str, Any]], *names: str) -> dict[str, Any]:
        columns = {name: [row[name] for row in rows] for name in names}
        return {name: {"mean": statistics.fmean(v), "sd": statistics.stdev(v)} for name, v in columns.items()}

    def in_all(key: str, *identity: str) -> list[list[dict[str, Any]]]:
        found = [{tuple(row.get(name) for name in identity): row for row in run[key]} for run in runs]
        return [[rows[point] for rows in found] for point in found[0] if all(point in rows for rows in found)]

    return {
        "runs": [
            {"seed": seed, "best": run["best"], "baseline": run["baseline"]}
            for seed, run in zip(seeds, runs, strict=True)
        ],
        "best": spread([run["best"] for run in runs], "accuracy", "test_accuracy"),
        "comparisons": [
            {"name": rows[0]["name"]} | spread(rows, "test_accuracy", "difference")
            for rows in in_all("comparisons", "name")
        ],
        "candidates": [
            {"n": rows[0]["n"], "learners": rows[0]["learners"]}
            | spread(rows, "accuracy", "base_accuracy", "diversity")
            for rows in in_all("candidates", "n", "learners", "name")
        ],
    }


def seeds_board(summary: dict[str, Any]) -> str:
    def spread(figure: dict[str, float]) -> str:
        return f"{100 * figure['mean']:.2f} ± {100 * figure['sd']:.2f}"

    picks = []
    for run in summary["runs"]:
        best = run["best"]
        accuracies = [percent(best["test_accuracy"]), percent(run["baseline"]["test_accuracy"])]
        picks.append([str(run["seed"]), str(best["n"]), str(best["learners"]), *accuracies])
    longest = {row["n"]: row for row in summary["candidates"]}
    pools = [
        [str(n), str(row["learners"]), spread(row["accuracy"]), spread(row["base_accuracy"])]
        for n, row in longest.items()
    ]
    on_test = [["pick", spread(summary["best"]["test_accuracy"]), ""]]
    for row in summary["comparisons"]:
        on_test.append([row["name"].replace("_", " "), spread(row["test_accuracy"]), spread(row["difference"])])
    return "\n\n".join(
        [
            aligned((["seed", "N", "L", "pick, on test rows", "plain ensemble"], picks)),
            f"On validation rows, in %, mean ± standard deviation over {len(picks)} seeds:\n"
            + aligned((["N", "L", "accuracy", "accuracy of one learner"], pools)),
            "On test rows:\n" + aligned((["", "accuracy", "pick's lead"], on_test)),
        ]
    )
