"""What changed since the previous run, and whether to replace its model."""

import math
from typing import Any

from ecoc_tune.errors import some_of
from ecoc_tune.report.formatting import score_name, score_value
from ecoc_tune.runs.results import Advice, Comparison, Results, Retraining, Verdict

_MOST_NAMED = 12
_KEEP_FOR_ITS_CLASSES = (
    "Keep the previous model. The new data lack most of its classes, which the new one can never predict. "
    "Give retrain the old rows too."
)


def recommendation(changes: Retraining, previous: Comparison, own_figures: dict[str, float], score: str) -> Retraining:
    difference, low, high = previous.formatted(score)
    evidence = (
        f"On {previous.rows:,} test rows that neither was trained on, the new model's {score_name(score)} is "
        f"{score_value(own_figures[score], score)} and the previous one's "
        f"{score_value(getattr(previous, f'test_{score}'), score)}: a lead of {difference} "
        f"(95% interval {low} to {high})."
    )
    replace: bool | None = True
    if _lacks_most_classes(changes):
        advice = _KEEP_FOR_ITS_CLASSES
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
    sentence = f"There is no comparison with the previous model: {reason}."
    if _lacks_most_classes(changes):
        return changes.model_copy(update={"replace": False, "sentence": f"{_KEEP_FOR_ITS_CLASSES} {sentence}"})
    return changes.model_copy(update={"sentence": sentence})


def led_by(retraining: Retraining, results: Results) -> Results:
    """Returns the results with the advice on replacing the previous model at the head of their verdict.

    A doubt about the new model stays there instead, unless the advice is not to use that model anyway.
    """
    results = results.model_copy(update={"retraining": retraining})
    own_advice = results.advice
    assert own_advice
    keeps_previous = retraining.replace is False
    if own_advice.cautions and not keeps_previous:
        return results

    headline, _, reasons = retraining.sentence.partition(". ")
    advice = own_advice.model_copy(update={"headline": retraining.sentence})
    if keeps_previous:
        cautions = [reasons, *own_advice.cautions]
        advice = Advice(headline=f"{headline}.", cautions=cautions, next_step="Go on serving the previous export.")
    verdict = results.verdict
    if verdict:
        on_baselines = verdict.sentence.removeprefix(own_advice.text())
        ship = "previous_model" if keeps_previous else verdict.ship
        verdict = Verdict(ship=ship, sentence=advice.text() + on_baselines)
    return results.model_copy(update={"advice": advice, "verdict": verdict})


def _lacks_most_classes(changes: Retraining) -> bool:
    return 2 * len(changes.lost_classes) > (changes.previous_classes or math.inf)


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
