"""Runs side by side: their settings, their figures, and each one's lead over the first."""

from collections.abc import Sequence

from pydantic import BaseModel

from ecoc_tune.errors import duration, size
from ecoc_tune.report.formatting import Table, aligned, choices_text, percent, recipe_text
from ecoc_tune.runs.snapshot import RunSnapshot
from ecoc_tune.space.loading import flattened
from ecoc_tune.space.ranges import TrainingRanges


class ComparedRun(BaseModel):
    """`accuracy`, and the lead over the first run with its 95% interval, are on the rows that no run trained on."""

    name: str
    accuracy: float | None = None
    difference: float | None = None
    low: float | None = None
    high: float | None = None
    outcome: str | None = None
    n: int
    learners: int
    trainings: int
    train_seconds: float
    model_bytes: int
    latency: float | None = None  # seconds for one raw row, on this machine


class RunComparison(BaseModel):
    rows: int
    runs: list[ComparedRun]
    settings: dict[str, list[str]]  # those that differ, with each run's value
    sentence: str


def differing_settings(runs: Sequence[RunSnapshot]) -> dict[str, list[str]]:
    settings = list(map(_settings_of, runs))
    keys = dict.fromkeys(key for own in settings for key in own)
    values = {key: [own.get(key, "not set") for own in settings] for key in keys}
    return {key: of_runs for key, of_runs in values.items() if len(set(of_runs)) > 1}


def _settings_of(run: RunSnapshot) -> dict[str, str]:
    """Returns the values that the run worked with, so a default is equal to the same value written out."""
    space = run.manifest.resolved
    keys = space.model_dump(mode="json", exclude_none=True, exclude={"training", "members", "grid", "budget"})
    keys["data"].pop("encoder", None)
    keys["budget"] = run.manifest.given.budget.model_dump(exclude_none=True)
    keys["space"] = {
        "n": choices_text(space.grid.n),
        "learners": choices_text(space.grid.learners),
        "code": space.grid.code,
    }
    settings = flattened(keys) | {"encoders in use": ", ".join(run.results.encoders) or "none"}
    if isinstance(space.training, TrainingRanges):
        settings["training, as searched"] = space.training.model_dump_json()
    best = run.results.best
    if best and best.is_a_mix:
        settings["members"] = "; ".join(
            f"{recipe_text(member.recipe)}, N={member.n}, L={member.learners}" for member in best.members
        )
    elif best and best.recipe:
        settings |= flattened({"training": best.recipe})
    return settings


def settings_table(names: Sequence[str], settings: dict[str, list[str]]) -> Table:
    return ["", *names], [[key, *values] for key, values in settings.items()]


def comparison_table(comparison: RunComparison) -> Table:
    rows = []
    for run in comparison.runs:
        lead = ["", ""]
        if run is not comparison.runs[0] and run.outcome:
            lead = ["{:+.2f} ({:+.2f}, {:+.2f})".format(*(100 * (x or 0) for x in (run.difference, run.low, run.high)))]
            lead.append(run.outcome)
        latency = "" if run.latency is None else f"{1000 * run.latency:.1f} ms"
        cost = [f"{run.trainings:,}", duration(run.train_seconds), size(run.model_bytes), latency]
        rows.append([run.name, percent(run.accuracy), *lead, str(run.n), str(run.learners), *cost])
    header = ["", "accuracy", "lead, in points (95%)", "", "N", "L", "trainings", "training time", "size", "one row"]
    return header, rows


def comparison_text(comparison: RunComparison) -> str:
    settings = "Their settings are the same."
    if comparison.settings:
        table = settings_table([run.name for run in comparison.runs], comparison.settings)
        settings = f"Settings that differ:\n{aligned(table, words=True)}"
    return "\n\n".join([comparison.sentence, aligned(comparison_table(comparison)), settings])
