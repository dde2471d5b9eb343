"""report.html: one file, which opens with no network."""

import json
from html import escape
from pathlib import Path

from plotly.offline import get_plotlyjs

from ecoc_tune.report import charts, text
from ecoc_tune.report.text import Table
from ecoc_tune.spec.yaml_text import format_yaml
from ecoc_tune.storage.files import write_whole
from ecoc_tune.storage.results import Results
from ecoc_tune.storage.run_folder import Manifest

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1f2933; max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.45rem; line-height: 1.3; margin: .2rem 0 }
h2 { font-size: 1.1rem; margin: 2.2rem 0 .2rem }
header { border-left: 6px solid #8793a1; background: #f5f7f9; padding: 1rem 1.3rem }
header.better { border-color: #23855a }
header.worse { border-color: #d1342f }
p { margin: .3rem 0; color: #52606d }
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
    body = "\n".join([_verdict(results), *_findings(manifest, results), _cost(results), _repeating(manifest)])
    page = (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">'
        f"<title>ecoc-tune report</title><style>{_STYLE}</style></head>\n<body>{body}\n"
        f"<script>{get_plotlyjs()}</script><script>{_DRAW}</script></body></html>\n"
    )
    write_whole(path, page.encode())
    return path


def _verdict(results: Results) -> str:
    verdict, best, rows = results.verdict, results.best, results.rows
    if not (verdict and best and results.baseline):
        headline = (
            text.NO_VERDICT if results.state == "finished" else f"No verdict yet: this search is {results.state}."
        )
        return f"<header><h1>{escape(headline)}</h1><p>{escape(text.status_line(results))}</p></header>"
    detail = (
        f"The pick gets {text.percent(best.test_accuracy)} of {rows['test']:,} test rows right, and the plain "
        f"ensemble {text.percent(results.baseline.test_accuracy)}. It was chosen on {rows['validation']:,} "
        f"other rows, from {len(results.candidates):,} candidates, for {results.classes:,} classes."
    )
    tone = "worse" if verdict.ship != "pick" else verdict.outcome if verdict.outcome in ("better", "worse") else ""
    return f'<header class="{tone}"><h1>{escape(verdict.sentence)}</h1><p>{detail}</p></header>'


def _findings(manifest: Manifest, results: Results) -> list[str]:
    sections = []
    if results.recipes:
        note = "A recipe is a network and the way to train it. Each was judged by one network, on validation rows."
        sections.append(_section("Recipes", note, _table(text.recipes(results))))
    if results.best:
        sections += [
            _section(
                "Accuracy against L",
                "An ensemble has L networks, each trained on the classes merged into N groups. The plain "
                "ensemble merges none. Weak, short codes lie below the chart; double-click to see them.",
                _chart(charts.accuracy_against_learners(results)) + _table(text.leaders(results)),
            ),
            _section(
                "Accuracy against diversity",
                "No candidate beats one on the Pareto front in both. Disagreement mostly reflects N.",
                _chart(charts.accuracy_against_diversity(results))
                + _table(text.diversity_measures(results))
                + f"<p>{escape(text.error_overlap(results.best))}</p>",
            ),
            _section(
                "Base accuracy against N",
                "How often a single learner names the right group.",
                _chart(charts.base_accuracy_against_n(results)),
            ),
        ]
    if results.verdict:
        sections.append(
            _section(
                "Baselines",
                "On test rows. Where an interval crosses zero, these rows cannot tell the two apart.",
                _chart(charts.lead_over_baselines(results)) + _table(text.comparisons(results)),
            )
        )
        names = manifest.classes
        mistakes = [[str(names[true]), str(names[taken]), str(rows)] for true, taken, rows in results.confusions]
        table = _table((["true class", "taken for", "test rows"], mistakes), "words") if mistakes else ""
        note = "The pick's commonest mistakes." if mistakes else "The pick confused no classes on test rows."
        sections.append(_section("Most confused classes", note, table))
    failures = [f"Learner {f.learner + 1} of {f.pool} failed: {f.reason}." for f in results.ledger.failures]
    if notes := [*text.remarks(results), *manifest.notes, *failures[:5]]:
        items = "".join(f"<li>{escape(note)}</li>" for note in notes)
        sections.append(_section("Notes and warnings", "", f"<ul>{items}</ul>"))
    return sections


def _cost(results: Results) -> str:
    rows = [
        ["learners trained", f"{results.trainings:,}"],
        ["their training time, added up", text.duration(results.train_seconds)],
        ["time on the clock", text.duration(results.seconds)],
    ]
    if best := results.best:
        rows += [["training the pick alone", text.duration(best.train_seconds)]]
        rows += [["the pick's weights", text.size(best.model_bytes)]]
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
