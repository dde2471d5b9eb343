"""Results as plain text, for terminals and logs."""

import io

from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from ecoc_tune.data.formats import encoded_shape
from ecoc_tune.data.splits import Splits
from ecoc_tune.spec.schema import Range
from ecoc_tune.storage.results import Candidate, Comparison, Results, Scored
from ecoc_tune.storage.run_folder import Manifest

Table = tuple[list[str], list[list[str]]]

_MOST_LEADERS = 12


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


def aligned(table: Table) -> str:
    grid, console = Grid.grid(padding=(0, 2)), Console(file=io.StringIO(), width=10_000, force_jupyter=False)
    for place in range(len(table[0])):
        grid.add_column(justify="right" if place else "left")
    for row in [table[0], *table[1]]:
        grid.add_row(*map(Text, row))
    return "\n".join("".join(part.text for part in line).rstrip() for line in console.render_lines(grid, pad=False))


def spelled_out(table: Table) -> str:
    """Each cell beside its heading, for logs: the Ray dashboard collapses the spaces that align columns."""
    header, rows = table
    lines = ((f"{name} {cell}".strip() for name, cell in zip(header, row, strict=True) if cell) for row in rows)
    return "\n".join(f"  {place}. " + ", ".join(line).replace(" *", "") for place, line in enumerate(lines, 1))


def overview(manifest: Manifest, splits: Splits) -> str:
    """What a search is about to do."""
    space, shape = manifest.resolved, encoded_shape(manifest.input_format)
    kind = {"table": "columns", "vector": "features", "image": "pixels"}[manifest.input_format.kind]
    lines = [
        f"Data: {len(manifest.classes):,} classes, {'×'.join(map(str, shape))} {kind}; {len(splits.train):,} training, "
        f"{len(splits.validation):,} validation and {len(splits.test):,} test rows"
    ]
    for recipe in manifest.recipes:
        options = "".join(f", {key} {value}" for key, value in recipe.options.items())
        length = f"{recipe.epochs} epochs" if recipe.epochs else f"{recipe.steps:,} steps"
        lines.append(
            f"Network: {recipe.network}{' (frozen)' * recipe.freeze}{options}; {length} of batch "
            f"{recipe.batch_size}, {recipe.optimizer} at {recipe.lr:g}"
        )
    n, learners = (
        f"{c.low} to {c.high}" if isinstance(c, Range) else str(c) for c in (space.grid.n, space.grid.learners)
    )
    time_limit = f" and {duration(space.budget.time)}" if space.budget.time else ""
    return "\n".join(
        [*lines, f"Space: N {n}, L {learners}; a budget of {space.budget.trainings:,} trainings{time_limit}"]
    )


def status_line(results: Results) -> str:
    done = f"{results.trainings} learners trained in {duration(results.seconds)}"
    if results.state != "running":
        return f"{results.state.capitalize()}: {str(results.ended_because).rstrip('.')}. {done}."
    time_left = "" if results.seconds_left is None else f" (about {duration(results.seconds_left)})"
    return f"Running: {done}, at most {results.trainings_left} to go{time_left}."


def leaders(results: Results, most: int = _MOST_LEADERS) -> Table:
    """The pick, then each N at the best L of its smoothed curve."""
    score, best = results.score, results.best
    assert best
    sign = 1 if score == "log_loss" else -1
    by_n: dict[int, Candidate] = {}
    for row in sorted(results.candidates, key=lambda row: (sign * row.smoothed_score, row.learners)):
        by_n.setdefault(row.n, row)
    shown = [best, *(row for row in by_n.values() if (row.n, row.learners) != (best.n, best.learners))]

    def scored(value: float) -> str:
        return f"{value:.4f}" if score == "log_loss" else percent(value)

    def marks(row: Candidate) -> str:
        role = "" if row is not best else "pick" if results.state == "finished" else "leader"
        return " ".join(filter(None, [role, "plain" * (row.n == results.classes)]))

    extra = ["coverage"] * (results.combiner == "majority")
    header = ["", "N", "L", score, "smoothed", *extra, "base acc.", "diversity", "Pareto", "training", "size"]
    return header, [
        [
            *(marks(row), str(row.n), str(row.learners), scored(getattr(row, score)), scored(row.smoothed_score)),
            *(percent(getattr(row, name)) for name in extra),
            *(percent(row.base_accuracy), f"{row.diversity:.3g}", "*" * row.pareto),
            *(duration(row.train_seconds), size(row.model_bytes)),
        ]
        for row in shown[:most]
    ]


def is_the_pick(comparison: Comparison, results: Results) -> bool:
    """These baselines are drawn from the searched pools, so one may be the very ensemble that was picked."""
    is_searched = comparison.name in ("plain_ensemble", "single_network", "binary_ecoc")
    return is_searched and all(getattr(comparison, key) == getattr(results.best, key) for key in ("n", "learners"))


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
        if is_the_pick(row, results):
            return ["", "the same"]
        difference, low, high = (100 * getattr(row, key) for key in ("difference", "low", "high"))
        return [f"{difference:+.2f} ({low:+.2f}, {high:+.2f})", row.outcome]

    assert results.best
    header = ["", "L", "accuracy", *extra, "log-loss", "calib. error", "pick's lead (95%)", "the pick is"]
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
    rows = [[role, *(f"{getattr(row, name):.3g}" for name in names)] for role, row in roles.items() if row]
    return ["", "disagreement", "from the code alone", "Q statistic", "double fault", "least row distance"], rows


def leaderboard(results: Results) -> str:
    blocks = [status_line(results)]
    if failures := results.ledger.failures:
        blocks[0] += f"\n{len(failures)} learners failed, the first because {failures[0].reason}."
    if results.best:
        title = f"On {results.rows['validation']:,} validation rows, of {len(results.candidates):,} candidates:"
        blocks.append(f"{title}\n{aligned(leaders(results))}")
    if results.verdict:
        blocks.append(f"On {results.rows['test']:,} test rows:\n{aligned(comparisons(results))}")
        blocks.append(results.verdict.sentence)
    return "\n\n".join(blocks)
