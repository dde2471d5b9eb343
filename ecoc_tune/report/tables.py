"""The tables that the terminal and the report share."""

from collections import Counter
from collections.abc import Sequence

from ecoc_tune.ensemble.statistics import ClassFigures, CoveragePoint
from ecoc_tune.errors import duration, size
from ecoc_tune.inputs.input_format import InputFormat
from ecoc_tune.report.formatting import Table, interval, measure_name, percent, score_name, score_value, three_digits
from ecoc_tune.runs.answers import pools_of, validated_baseline
from ecoc_tune.runs.listing import RunSummary
from ecoc_tune.runs.results import Candidate, Comparison, Results, Scored

_MOST_ROWS = 12
_MOST_CLASSES_WITHOUT_TOP_5 = 20
_MOST_COLUMNS_LISTED_WHOLE = 60


def recipe_table(results: Results, most: int = _MOST_ROWS) -> Table:
    """Lists the chosen recipes, and then the best of the rest."""
    score = results.score
    sign = 1 if score == "log_loss" else -1
    ranked = sorted(results.recipes, key=lambda row: (not row.chosen, row.score is None, sign * (row.score or 0)))
    parameters = list(dict.fromkeys(name for recipe in ranked[:most] for name in recipe.params))
    rows = [
        [
            "chosen" if recipe.chosen else "",
            *(three_digits(recipe.params.get(name, "")) for name in parameters),
            score_value(recipe.score, score) or "failed",
            score_value(recipe.standard_error, score),
        ]
        for recipe in ranked[:most]
    ]
    return ["", *parameters, score_name(score), "standard error"], rows


def column_table(table: InputFormat) -> Table:
    """Of a wide table, it lists only the first few columns of each kind."""
    is_wide = len(table.findings) > _MOST_COLUMNS_LISTED_WHOLE
    unused = set(table.unused)
    counts: Counter[str] = Counter()
    rows = []
    for name, finding in table.findings.items():
        counts[finding.kind] += 1
        if not is_wide or counts[finding.kind] <= _MOST_ROWS:
            rows.append([name, finding.kind, f"{finding.reason}; left out" if name in unused else finding.reason])
    if is_wide:
        rows += [[f"and {count - _MOST_ROWS:,} more", kind, ""] for kind, count in counts.items() if count > _MOST_ROWS]
    return ["column", "kind", "why"], rows


def leader_table(results: Results, most: int = _MOST_ROWS) -> Table:
    """Lists the pick, and then each pool at its largest L."""
    best = results.best
    assert best
    score = results.score
    others = [pool[-1] for pool in pools_of(results) if not pool[-1].is_same_as(best)]
    others.sort(key=lambda row: (results.loss_of(row), -row.n))

    def cells(candidate: Candidate) -> dict[str, str]:
        marks = []
        if candidate is best:
            marks.append("pick" if results.state == "finished" else "leader")
        if candidate.n == results.classes and not candidate.is_a_mix:
            marks.append("plain")
        row = {
            "": ", ".join(marks),
            **({"recipe": "mix" if candidate.is_a_mix else candidate.name} if results.is_a_race else {}),
            "N": "" if candidate.is_a_mix else str(candidate.n),
            "L": str(candidate.learners),
            score_name(score): score_value(getattr(candidate, score), score),
            "standard error": score_value(candidate.standard_error, score),
        }
        if results.combiner == "majority":
            row["coverage"] = percent(candidate.coverage)
        row["model size"] = size(candidate.model_bytes)
        row["training time"] = duration(candidate.train_seconds)
        row[measure_name(results.diversity_measure)] = (
            three_digits(candidate.diversity) if candidate.learners > 1 else ""
        )
        return row

    rows = [cells(candidate) for candidate in [best, *others][:most]]
    return list(rows[0]), [list(row.values()) for row in rows]


def comparison_table(results: Results) -> Table:
    best = results.best
    assert best
    shares = ["accuracy"]
    if results.score in ("balanced_accuracy", "macro_f1"):
        shares.append(results.score)
    if results.classes > _MOST_CLASSES_WITHOUT_TOP_5 and best.test_top_5_accuracy is not None:
        shares.append("top_5_accuracy")
    if results.combiner == "majority":
        shares.append("coverage")

    def figures(name: str, scored: Scored) -> list[str]:
        return [
            name,
            str(scored.learners),
            *(percent(getattr(scored, f"test_{share}")) for share in shares),
            f"{scored.test_log_loss:.3f}",
            percent(scored.test_calibration_error),
        ]

    def lead(comparison: Comparison) -> list[str]:
        if comparison.is_same_as(best):
            return ["", "the same"]
        difference, low, high = comparison.formatted(results.score)
        return [f"{difference} ({low}, {high})", comparison.outcome]

    rows = [[*figures("pick, a mix" if best.is_a_mix else f"pick, N={best.n}", best), "", ""]]
    rows += [figures(row.name.replace("_", " "), row) + lead(row) for row in results.baselines]
    lead_heading = "pick's lead" if results.score == "accuracy" else f"pick's lead in {score_name(results.score)}"
    header = [
        "",
        "L",
        *map(score_name, shares),
        "log-loss",
        "calibration error",
        f"{lead_heading} (95%)",
        "the pick is",
    ]
    return header, rows


def diversity_table(results: Results, best_code: Candidate | None) -> Table:
    headings = {
        "disagreement": "disagreement",
        "code_disagreement": "from the code alone",
        "q_statistic": "Q statistic",
        "double_fault": "double fault",
        "min_row_distance": "least row distance",
    }
    ensembles = {"pick": results.best, "best code": best_code, "plain ensemble": validated_baseline(results)}
    if results.best:
        ensembles = {
            title: row
            for title, row in ensembles.items()
            if title == "pick" or (row and not row.is_same_as(results.best))
        }
    rows = [
        [title, *(three_digits(getattr(candidate, measure)) for measure in headings)]
        for title, candidate in ensembles.items()
        if candidate
    ]
    return ["", *headings.values()], rows


def weakest_class_table(per_class: list[ClassFigures], most: int | None = None) -> Table:
    ranked = sorted(per_class, key=lambda row: (row.recall is None, row.recall, -row.rows))[:most]
    rows = [[str(row.label), f"{row.rows:,}", percent(row.recall), percent(row.precision)] for row in ranked]
    return ["class", "rows", "recall", "precision"], rows


def coverage_table(curve: list[CoveragePoint]) -> Table:
    rows = [
        [
            f"{point.min_probability:g}",
            percent(point.coverage),
            percent(point.accuracy),
            interval(point.low, point.high),
        ]
        for point in curve
    ]
    return ["--min-probability", "rows answered", "accuracy on those", "95% interval"], rows


def run_table(summaries: Sequence[RunSummary]) -> Table:
    rows = []
    for run in summaries:
        progress = "" if run.trainings is None else f"{run.trainings:,}"
        if progress and run.budget and run.state != "finished":
            progress += f" of at most {max(run.budget, run.trainings or 0):,}"
        leader = f"N={run.n}, L={run.learners}" if run.n and run.state != "damaged" else ""
        if leader and run.members > 1:
            leader = f"a mix of {run.members}, L={run.learners}"
        accuracy = percent(run.accuracy) if leader else ""
        started = str(run.started or "")[:16].replace("T", " ")
        rows.append([run.name, str(run.owner or ""), run.state, run.activity or progress, leader, accuracy, started])
    return ["name", "owner", "state", "learners trained", "leader", "validation accuracy", "started, UTC"], rows
