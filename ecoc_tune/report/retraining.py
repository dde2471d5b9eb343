"""What changed since the previous run, and whether to replace its model."""

import math
from typing import Any

from ecoc_tune.errors import some_of
from ecoc_tune.report.formatting import score_name, score_value
from ecoc_tune.runs.results import Comparison, Retraining

_MOST_NAMED = 12


def recommendation(changes: Retraining, previous: Comparison, own_figures: dict[str, float], score: str) -> Retraining:
    difference, low, high = previous.formatted(score)
    evidence = (
        f"On {previous.rows:,} test rows that neither was trained on, the new model's {score_name(score)} is "
        f"{score_value(own_figures[score], score)} and the previous one's "
        f"{score_value(getattr(previous, f'test_{score}'), score)}: a lead of {difference} "
        f"(95% interval {low} to {high})."
    )
    replace: bool | None = True
    if 2 * len(changes.lost_classes) > (changes.previous_classes or math.inf):
        advice = (
            "Keep the previous model: the new data lack most of its classes, which the new one can never predict. "
            "Give retrain the old rows too."
        )
        replace = False
    elif previous.outcome == "better":
        advice = "Replace the previous model."
    elif previous.outcome == "worse":
        advice = "Keep the previous model."
        replace = False
    elif changes.new_classes or changes.lost_classes or changes.renamed_classes:
        advice = "Replace the previous model: the two are too close to call, but only the new one has today's classes."
    else:
        advice = "There is no need to replace the previous model: the two are too close to call."
        replace = None
    return changes.model_copy(update={"replace": replace, "sentence": f"{advice} {evidence}"})


def no_comparison(changes: Retraining, reason: str) -> Retraining:
    return changes.model_copy(update={"sentence": f"There is no comparison with the previous model: {reason}."})


def retraining_lines(retraining: Retraining) -> list[str]:
    listed: dict[str, list[Any]] = {
        "New classes": retraining.new_classes,
        "Lost classes": retraining.lost_classes,
        "Renamed or merged classes": [f"{old} to {new}" for old, new in retraining.renamed_classes.items()],
        "New columns": retraining.new_columns,
        "Lost columns": retraining.lost_columns,
        "Changed columns": [f"{name} ({change})" for name, change in retraining.changed_columns.items()],
    }
    changes = [f"{title}: {some_of(names, _MOST_NAMED)}." for title, names in listed.items() if names]
    return [retraining.sentence, *(changes or ["The classes and the columns are the same as before."])]
