"""Results as plain text, for terminals and logs."""

import io
from collections import Counter
from typing import Any

from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from ecoc_tune.data.formats import TableFormat, encoded_shape
from ecoc_tune.data.splits import Splits
from ecoc_tune.errors import some_of
from ecoc_tune.spec.ranges import TrainingRanges
from ecoc_tune.spec.recipe import training_keys
from ecoc_tune.spec.schema import Range
from ecoc_tune.storage.results import Candidate, Comparison, Results, Scored
from ecoc_tune.storage.run_folder import Manifest

Table = tuple[list[str], list[list[str]]]

_MOST_LEADERS, _MOST_COLUMNS = 12, 60
NO_VERDICT = "There is no verdict, because no test rows were kept back."


def percent(share: float | None) -> str:
    return "" if share is None else f"{100 * share:.2f}%"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.{int(seconds < 10)}f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def size(count: float) -> str:
    return next(
        f"{count / unit:,.1f} {name}"
        for unit, name in ((1e9, "GB"), (1e6, "MB"), (1e3, "kB"))
        if count >= unit or name == "kB"
    )


def aligned(table: Table, *, words: bool = False) -> str:
    grid, console = Grid.grid(padding=(0, 2)), Console(file=io.StringIO(), width=10_000, force_jupyter=False)
    for place in range(len(table[0])):
        grid.add_column(justify="right" if place and not words else "left")
    for row in [table[0], *table[1]]:
        grid.add_row(*(Text(cell if cell.isprintable() else repr(cell)[1:-1]) for cell in row))
    return "\n".join("".join(part.text for part in line).rstrip() for line in console.render_lines(grid, pad=False))


def spelled_out(table: Table) -> str:
    """Each cell beside its heading, for logs: the Ray dashboard collapses the spaces that align columns."""
    header, rows = table
    lines = ((f"{name} {cell}".strip() for name, cell in zip(header, row, strict=True) if cell) for row in rows)
    return "\n".join(f"  {place}. " + ", ".join(line).replace(" *", "") for place, line in enumerate(lines, 1))


def recipe_text(keys: dict[str, Any]) -> str:
    if isinstance(keys["network"], list):
        return " and, in turn, ".join(map(recipe_text, keys["network"]))
    options = "".join(f", {key} {_short(value)}" for key, value in keys["options"].items())
    length = f"{keys['epochs']} epochs" if "epochs" in keys else f"{keys['steps']:,} steps"
    steps = f"{length} of batch {keys['batch_size']}, {keys['optimizer']} at {keys['lr']:.3g}"
    return f"{keys['network']}{' (frozen)' * keys['freeze']}{options}; {steps}"


def _short(value: object) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def scored(value: float | None, score: str) -> str:
    return f"{value:.4f}" if score == "log_loss" and value is not None else percent(value)


def recipes(results: Results, most: int = _MOST_LEADERS) -> Table:
    """The chosen ones, then the best of the rest."""
    sign = 1 if results.score == "log_loss" else -1
    ranked = sorted(results.recipes, key=lambda row: (not row.chosen, row.score is None, sign * (row.score or 0)))
    names = list(dict.fromkeys(name for row in ranked for name in row.params))
    return ["", *names, results.score, "± s.e."], [
        [
            *("chosen" * row.chosen, *(_short(row.params.get(name, "")) for name in names)),
            *(scored(row.score, results.score) or "failed", scored(row.standard_error, results.score)),
        ]
        for row in ranked[:most]
    ]


def remarks(results: Results) -> list[str]:
    """What the tables leave unsaid, about a run that has ended."""
    lines = (
        [f"The pick's recipe: {recipe_text(results.best.recipe)}."]
        if results.recipes and results.best and results.best.recipe
        else []
    )
    lines += [f"Never tried: N = {some_of(results.untried_n, 12)}."] * bool(results.untried_n)
    return lines + results.notes


def columns(table: TableFormat) -> Table:
    """Of a wide table, the first few of each kind."""
    rows, seen, unused = [], Counter[str](), set(table.unused)
    for name, finding in (findings := table.kinds()).items():
        seen[finding.kind] += 1
        if len(findings) <= _MOST_COLUMNS or seen[finding.kind] <= _MOST_LEADERS:
            rows.append([name, finding.kind, finding.reason + "; left out" * (name in unused)])
    more = {kind: count - _MOST_LEADERS for kind, count in seen.items() if len(findings) > _MOST_COLUMNS}
    return ["column", "kind", "why"], rows + [
        [f"and {count:,} more", kind, ""] for kind, count in more.items() if count > 0
    ]


def overview(manifest: Manifest, splits: Splits) -> str:
    """What a search is about to do."""
    space, shape = manifest.resolved, encoded_shape(manifest.input_format)
    kind = {"table": "columns", "vector": "features", "image": "pixels"}[manifest.input_format.kind]
    table = manifest.input_format if isinstance(manifest.input_format, TableFormat) else None
    shape = (len(table.columns),) if table else shape
    rows = f"{len(splits.train):,} training, {len(splits.validation):,} validation"
    if manifest.folds > 1:
        rows = f"{len(splits.fitting):,} training rows in {manifest.folds} folds,"
    lines = [
        f"Data: {len(manifest.classes):,} classes, {'×'.join(map(str, shape))} {kind}; "
        f"{rows} and {len(splits.test):,} test rows"
    ]
    if table and table.unused:
        lines.append(f"Left out, as ids or empty: {some_of(table.unused, 12)}")
    if isinstance(space.training, TrainingRanges):
        lines.append(f"Recipes: searched within {space.training.model_dump_json()}")
    else:
        title = "Recipe to try" if manifest.portfolio else "Network"
        lines += [f"{title}: {recipe_text(training_keys([recipe]))}" for recipe in manifest.recipes]
    n, learners = (
        f"{c.low} to {c.high}" if isinstance(c, Range) else str(c) for c in (space.grid.n, space.grid.learners)
    )
    time_limit = f" and {duration(space.budget.time)}" if space.budget.time else ""
    return "\n".join(
        [*lines, f"Space: N {n}, L {learners}; a budget of {space.budget.trainings:,} trainings{time_limit}"]
    )


def _learners(count: int) -> str:
    return f"{count} learner{'s' * (count != 1)}"


def status_line(results: Results) -> str:
    done = f"{_learners(results.trainings)} trained in {duration(results.seconds)}"
    if results.state != "running":
        return f"{results.state.capitalize()}: {str(results.ended_because).rstrip('.')}. {done}."
    time_left = "" if results.seconds_left is None else f" (about {duration(results.seconds_left)})"
    return f"Running: {done}, at most {results.trainings_left} to go{time_left}. Stage: {results.stage}."


def leaders(results: Results, most: int = _MOST_LEADERS) -> Table:
    """The pick, then each N at its largest L."""
    score, best = results.score, results.best
    assert best
    sign = 1 if score == "log_loss" else -1
    by_n: dict[int, Candidate] = {}
    for row in sorted(results.candidates, key=lambda row: -row.learners):
        by_n.setdefault(row.n, row)
    ranked = sorted(by_n.values(), key=lambda row: sign * row.smoothed_score)
    shown = [best, *(row for row in ranked if (row.n, row.learners) != (best.n, best.learners))]

    def marks(row: Candidate) -> str:
        role = "" if row is not best else "pick" if results.state == "finished" else "leader"
        return " ".join(filter(None, [role, "plain" * (row.n == results.classes)]))

    extra = ["coverage"] * (results.combiner == "majority")
    header = ["", "N", "L", score, "± s.e.", "smoothed", *extra, "base acc.", "diversity", "Pareto", "training", "size"]
    return header, [
        [
            *(
                marks(row),
                str(row.n),
                str(row.learners),
                scored(getattr(row, score), score),
                scored(row.standard_error, score),
                scored(row.smoothed_score, score),
            ),
            *(percent(getattr(row, name)) for name in extra),
            *(percent(row.base_accuracy), f"{round(row.diversity, 6) + 0:.3g}", "*" * row.pareto),
            *(duration(row.train_seconds), size(row.model_bytes)),
        ]
        for row in shown[:most]
    ]


def comparisons(results: Results) -> Table:
    extra = [results.score] * (results.score in ("balanced_accuracy", "macro_f1"))
    extra += ["coverage"] * (results.combiner == "majority")

    def cells(name: str, row: Scored) -> list[str]:
        shares = [percent(getattr(row, f"test_{figure}")) for figure in ("accuracy", *extra)]
        return [
            name,
            str(row.learners),
            *shares,
            f"{row.test_log_loss:.3f}",
            percent(row.test_calibration_error),
        ]

    def against(row: Comparison) -> list[str]:
        if results.best and row.is_same_as(results.best):
            return ["", "the same"]
        scale, digits = (1, 4) if results.score == "log_loss" else (100, 2)
        difference, low, high = (f"{scale * value:+.{digits}f}" for value in (row.difference, row.low, row.high))
        return [f"{difference} ({low}, {high})", row.outcome]

    assert results.best
    lead = "pick's lead" + f" in {results.score}" * (results.score != "accuracy") + " (95%)"
    header = ["", "L", "accuracy", *extra, "log-loss", "calib. error", lead, "the pick is"]
    rows = [cells(row.name.replace("_", " "), row) + against(row) for row in results.comparisons]
    return header, [[*cells(f"pick, N={results.best.n}", results.best), "", ""], *rows]


def error_overlap(figures: Candidate) -> str:
    return (
        f"Most of the pick's learners err together on {percent(figures.majority_error)} of validation rows; "
        f"independent learners would on {percent(figures.majority_error_independent)}, and Hoeffding's "
        f"bound for those is {percent(figures.majority_error_hoeffding)}."
    )


def diversity_measures(results: Results) -> Table:
    names = ["disagreement", "code_disagreement", "q_statistic", "double_fault", "min_row_distance"]
    roles = {"pick": results.best, "plain ensemble": results.baseline}
    rows = [
        [role, *(f"{round(getattr(row, name), 6) + 0:.3g}" for name in names)] for role, row in roles.items() if row
    ]
    return ["", "disagreement", "from the code alone", "Q statistic", "double fault", "least row distance"], rows


def student_board(figures: dict[str, Any]) -> str:
    titles = {"teacher": "the ensemble", "student": "its student", "labels_alone": "one network, on labels alone"}
    names = list(dict.fromkeys(["accuracy", figures["score"], "log_loss"])) if "score" in figures else []
    rows = [
        [title, str(own["learners"]), size(own["model_bytes"]), *(scored(own[f"test_{name}"], name) for name in names)]
        for key, title in titles.items()
        for own in [figures[key]]
    ]
    return f"{aligned((['', 'L', 'size', *(f'test {name}' for name in names)], rows))}\n{figures['sentence']}"


def leaderboard(results: Results) -> str:
    blocks = [status_line(results)]
    if failures := results.ledger.failures:
        blocks[0] += (
            f"\n{_learners(len(failures))} failed{', the first' * (len(failures) > 1)} because {failures[0].reason}."
        )
    where = f"{results.rows['validation']:,} validation rows" + f" in {results.folds} folds" * (results.folds > 1)
    if results.recipes and results.stage != "recipes":
        blocks.append(
            f"{len(results.recipes)} recipes, each by one network on {where}:\n{aligned(recipes(results, 6))}"
        )
    if results.best:
        blocks.append(f"On {where}, of {len(results.candidates):,} candidates:\n{aligned(leaders(results))}")
    if results.state == "finished" and results.best:
        blocks += ["\n".join(remarks(results))] * bool(remarks(results))
        if results.verdict:
            refit = ", after training again on all the other rows" * results.best.refit
            blocks.append(f"On {results.rows['test']:,} test rows{refit}:\n{aligned(comparisons(results))}")
        blocks.append(results.verdict.sentence if results.verdict else NO_VERDICT)
    return "\n\n".join(blocks)
