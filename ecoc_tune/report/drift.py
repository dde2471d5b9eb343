"""What `drift` found, in sentences."""

from ecoc_tune.errors import counted, some_of
from ecoc_tune.model.drift import Drift
from ecoc_tune.report.formatting import aligned, percent

_MOST_NAMED = 12


def drift_text(drift: Drift) -> str:
    lines = [
        f"These {counted(drift.rows, 'row')} have drifted."
        if drift.drifted
        else f"No drift shows in {counted(drift.rows, 'row')}.",
        f"The expected accuracy is {drift.expected_accuracy:.1%}; on held-out rows it was {drift.accuracy_before:.1%}.",
    ]
    if drift.is_less_sure:
        lines.append(
            f"The model is less sure: its mean probability has fallen from {drift.mean_probability_before:.2f} to "
            f"{drift.mean_probability:.2f}. New classes are a common cause, and then the accuracy is lower still."
        )
    if drift.columns:
        lines.append(f"These columns have moved: {some_of(drift.columns, _MOST_NAMED)}.")
    if drift.classes:
        rows = [
            [str(row.label), percent(row.share_before), percent(row.share_now)] for row in drift.classes[:_MOST_NAMED]
        ]
        lines.append(f"These classes' shares have moved:\n{aligned((['class', 'before', 'now'], rows))}")
    if drift.promise_holds is not None:
        lines.append(
            "Nothing here speaks against the model's promise."
            if drift.promise_holds
            else "The model's promise cannot be trusted on these rows."
        )
    if drift.drifted:
        lines.append("To learn the true accuracy, label some random rows and run evaluate. To mend it, see suggest.")
    return "\n".join(lines)
