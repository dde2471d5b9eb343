"""report.html: one file, which opens with no network."""

import json
from html import escape
from pathlib import Path

from plotly.offline import get_plotlyjs

from ecoc_tune.errors import InputError, some_of
from ecoc_tune.report import charts, text
from ecoc_tune.report.evaluation import coverage_table, weakest_classes
from ecoc_tune.report.text import Table
from ecoc_tune.spec.yaml_text import format_yaml
from ecoc_tune.storage.files import write_whole
from ecoc_tune.storage.results import Results
from ecoc_tune.storage.run_folder import Manifest

_WEAKEST_CLASSES = 10
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1f2933; max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.45rem; line-height: 1.3; margin: .2rem 0 }
h2 { font-size: 1.1rem; margin: 2.2rem 0 .2rem }
header { border-left: 6px solid #8793a1; background: #f5f7f9; padding: 1rem 1.3rem }
header.better { border-color: #23855a }
header.worse { border-color: #d1342f }
p { margin: .3rem 0; color: #52606d }
header p, li { overflow-wrap: anywhere }
summary { cursor: pointer; color: #52606d }
.table { overflow-x: auto; margin-top: .8rem }
table { border-collapse: collapse; font-size: .9rem; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .7rem; border-bottom: 1px solid #e8ebef; text-align: right; white-space: nowrap }
th:first-child, td:first-child, .words td, .words th { text-align: left }
.words td { white-space: normal; overflow-wrap: anywhere }
pre { background: #f5f7f9; padding: .8rem; font-size: .85rem; white-space: pre-wrap; overflow-wrap: anywhere }
"""
_DRAW = """
for (const chart of document.querySelectorAll(".chart")) Plotly.newPlot(chart, JSON.parse(chart.dataset.figure));
"""


def write_report(manifest: Manifest, results: Results, path: Path) -> Path:
    body = "\n".join(
        [
            _summary(manifest, results),
            *_left_out(manifest, results),
            *_findings(manifest, results),
            _cost(results),
            _repeating(manifest),
            *_theory(results),
        ]
    )
    page = (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">'
        f"<title>ecoc-tune report</title><style>{_STYLE}</style></head>\n<body>{body}\n"
        f"<script>{get_plotlyjs()}</script><script>{_DRAW}</script></body></html>\n"
    )
    try:
        write_whole(path, page.encode())
    except OSError as error:
        raise InputError(f"Cannot write {path} ({error.strerror}). Name another place with --out.") from None
    return path


def _summary(manifest: Manifest, results: Results) -> str:
    data, best, verdict, rows = manifest.given.data, results.best, results.verdict, results.rows
    source = Path(data.source).name if data.source else "data given in Python"
    label = f"\u201c{data.label}\u201d" if data.label else "the class"
    subject = f"<p>Predicting {escape(label)} in {escape(source)}: one of {results.classes:,} classes.</p>"
    if results.state != "finished" or not best:
        headline = f"No verdict yet: this search is {results.state}."
        return f"<header>{subject}<h1>{headline}</h1><p>{escape(text.status_line(results))}</p></header>"
    advice, _, reasons = (verdict.sentence if verdict else f"Ship the pick. {text.NO_VERDICT}").partition(". ")
    kind = f"each telling {best.n} groups of the classes apart"
    kind = "each trained on all the classes (a plain ensemble)" if best.n == results.classes else kind
    quality = f"{text.percent(best.accuracy)} of the {rows['validation']:,} validation rows on which it was chosen"
    if verdict:
        quality = f"{text.percent(best.test_accuracy)} of {rows['test']:,} test rows, which nothing was fitted to"
    paragraphs = [
        f"The pick, this search's choice, is {best.learners} networks in {text.size(best.model_bytes)}, {kind}.",
        f"<b>It is right on {quality}.</b>",
        escape(reasons),
    ]
    tone = "worse" if verdict and verdict.ship != "pick" else "better" if verdict else ""
    body = "".join(f"<p>{paragraph}</p>" for paragraph in paragraphs)
    return f'<header class="{tone}">{subject}<h1>{escape(advice)}.</h1>{body}</header>'


def _left_out(manifest: Manifest, results: Results) -> list[str]:
    table, dropped = manifest.input_format if manifest.input_format.kind == "table" else None, manifest.given.data.drop
    notes = [f"Columns that are ids or empty: {some_of(table.unused, 30)}."] if table and table.unused else []
    notes += [f"Columns in data.drop: {some_of(dropped, 30)}."] * bool(dropped)
    notes += [*manifest.notes, *results.notes]
    notes += [f"Learner {f.learner + 1} of {f.pool} failed: {f.reason}." for f in results.ledger.failures[:5]]
    content = f"<ul>{''.join(f'<li>{escape(note)}</li>' for note in notes)}</ul>" if notes else "<p>Nothing.</p>"
    if table:
        content += (
            f"<details><summary>How each column was read</summary>{_table(text.columns(table), 'words')}</details>"
        )
    return [_section("What was left out, and warnings", "", content)]


def _findings(manifest: Manifest, results: Results) -> list[str]:
    sections, part = [], "test" if results.verdict else "validation"
    if results.best and results.best.recipe:
        note = "A recipe is a network and the way to train it. "
        note += f"The pick's is: {text.recipe_text(results.best.recipe)}."
        if results.recipes:
            note += (
                " Each was judged by one network, on validation rows: those held out of training to choose on. "
                "Scores within about two standard errors (s.e.) of each other may differ only by chance."
            )
        sections.append(_section("Recipes", note, _table(text.recipes(results)) if results.recipes else ""))
    if results.per_class:
        note = (
            f"On {part} rows. Recall is the share of a class's rows that the pick finds. Precision is how often it is "
            "right when it names that class."
        )
        weakest = weakest_classes([row for row in results.per_class if row.rows], _WEAKEST_CLASSES)
        sections.append(_section("The weakest classes", note, _table(weakest)))
    if results.confusions:
        names = manifest.classes
        mistakes = [
            [str(names[true]), str(names[taken]), str(rows)]
            for true, taken, rows in results.confusions[:_WEAKEST_CLASSES]
        ]
        table = _table((["true class", "taken for", f"{part} rows"], mistakes), "words")
        sections.append(_section("Most confused classes", "The pick's commonest mistakes.", table))
    if results.coverage_curve:
        note = (
            "With predict --min-probability P, the model answers only when it is at least that sure, and leaves the "
            "rest to a person. Coverage is the share of rows that it answers. These are validation rows, so you may "
            "choose P by them."
        )
        content = _chart(charts.accuracy_against_coverage(results)) + _table(coverage_table(results.coverage_curve))
        sections.append(_section("Answering only when sure", note, content))
    if results.verdict:
        note = (
            "On test rows. A plain ensemble averages as many networks as the pick (L), each trained on all the "
            "classes. The true lead lies in its interval 19 times in 20; where that crosses zero, these rows cannot "
            "tell the two apart. Log-loss judges the probabilities, and calibration error is how far they are from "
            "the share that is right. Lower is better for both."
        )
        sections.append(
            _section("Baselines", note, _chart(charts.lead_over_baselines(results)) + _table(text.comparisons(results)))
        )
    return sections


def _theory(results: Results) -> list[str]:
    if not results.best:
        return []
    untried = f" Never tried: N = {some_of(results.untried_n, 12)}." * bool(results.untried_n)
    return [
        _section(
            "The theory: accuracy against L",
            "An error-correcting output code (ECOC) has L networks, each trained on the classes merged into N groups "
            "in another way. The class that fits their answers best wins, so one network's mistake can be outvoted. "
            "Each N and L is a candidate. Smoothed is a candidate's score on a curve through all those of its N. "
            f"Weak, short codes lie below the chart; double-click to see them.{untried}",
            _chart(charts.accuracy_against_learners(results)) + _table(text.leaders(results)),
        ),
        _section(
            "Accuracy against diversity",
            "Diversity is how differently the networks answer. No candidate beats one on the Pareto front in both. "
            "Disagreement mostly reflects N. The Q statistic and double fault are high when networks err on the same "
            "rows, and the row distance is the fewest networks that tell any two classes apart.",
            _chart(charts.accuracy_against_diversity(results))
            + _table(text.diversity_measures(results))
            + f"<p>{escape(text.error_overlap(results.best))}</p>",
        ),
        _section(
            "Base accuracy against N",
            "How often a single network names the right group.",
            _chart(charts.base_accuracy_against_n(results)),
        ),
    ]


def _cost(results: Results) -> str:
    rows = [
        ["learners trained", f"{results.trainings:,}"],
        ["their training time, added up", text.duration(results.train_seconds)],
        ["time on the clock", text.duration(results.seconds)],
    ]
    if best := results.best:
        rows += [["training the pick alone", text.duration(best.train_seconds)]]
        rows += [["the pick's model folder", text.size(best.model_bytes)]]
    return _section("What it cost", text.status_line(results), _table((["", ""], rows)))


def _repeating(manifest: Manifest) -> str:
    space = manifest.given.model_dump(mode="json", exclude_defaults=True)
    content = f"<pre>{escape(manifest.command)}</pre><p>Its search space:</p><pre>{escape(format_yaml(space))}</pre>"
    return _section("To repeat it", "", content)


def _section(title: str, note: str, content: str) -> str:
    return f"<section><h2>{title}</h2><p>{escape(note)}</p>{content}</section>"


def _chart(figure: charts.Figure) -> str:
    return f'<div class="chart" data-figure="{escape(json.dumps(figure))}"></div>'


def _table(table: Table, style: str = "") -> str:
    def row(cells: list[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    header = row(table[0], "th") if any(table[0]) else ""
    body = "".join(row(cells, "td") for cells in table[1])
    return f'<div class="table"><table class="{style}">{header}{body}</table></div>'
