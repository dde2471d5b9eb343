"""report.html: one file, which opens with no network."""

import base64
import itertools
import json
from collections.abc import Sequence
from html import escape
from pathlib import Path

from plotly.offline import get_plotlyjs

from ecoc_tune.errors import InputError, some_of
from ecoc_tune.ownership import Output
from ecoc_tune.report import charts, tables
from ecoc_tune.report.audit import importance_table, overlap_table, suspect_count, suspect_table
from ecoc_tune.report.formatting import Table, duration, percent, recipe_text, size
from ecoc_tune.report.retraining import retraining_lines
from ecoc_tune.report.terminal import NO_VERDICT, pick_summary, status_line
from ecoc_tune.runs.audit import Audit
from ecoc_tune.runs.folder import Manifest
from ecoc_tune.runs.pictures import ShownImage
from ecoc_tune.runs.results import Results
from ecoc_tune.space.loading import local_inputs
from ecoc_tune.space.yaml_text import format_yaml

_WEAKEST_CLASSES = 10
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1f2933; max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.45rem; line-height: 1.3; margin: .2rem 0 }
h2 { font-size: 1.1rem; margin: 2.2rem 0 .2rem }
header { border-left: 6px solid #8793a1; background: #f5f7f9; padding: 1rem 1.3rem }
header.better { border-color: #23855a }
header.doubtful { border-color: #d9820a }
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
.gallery { display: flex; flex-wrap: wrap; gap: 12px; }
.gallery figure { margin: 0; width: 128px; font-size: 12px; overflow-wrap: anywhere; }
.gallery img { width: 128px; height: 128px; object-fit: contain; }
"""
_DRAW = """
for (const chart of document.querySelectorAll(".chart")) Plotly.newPlot(chart, JSON.parse(chart.dataset.figure));
"""


def write_report(
    manifest: Manifest, results: Results, audit: Audit | None, path: Path, pictures: Sequence[ShownImage] = ()
) -> Path:
    output = Output(path, rb"<!doctype html>.{0,300}<title>ecoc-tune report</title>")
    output.require_replaceable(local_inputs(manifest.given))
    body = "\n".join(
        [
            _summary(manifest, results),
            *_since_previous_run(results),
            _warnings(manifest, results),
            *_findings(manifest, results, audit),
            *_pictures(pictures),
            *_training_loss(results),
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
        output.write(page.encode())
    except OSError as error:
        raise InputError(f"Cannot write {path} ({error.strerror}). Name another place with --out.") from None
    return path


def _summary(manifest: Manifest, results: Results) -> str:
    data = manifest.given.data
    source = Path(data.source).name if data.source else "data given in Python"
    label = f"\u201c{data.label}\u201d" if data.label else "the class"
    subject = f"<p>Predicting {escape(label)} in {escape(source)}: one of {results.classes:,} classes.</p>"
    if results.state != "finished" or not results.best:
        headline = f"No verdict yet: this search is {results.state}."
        return f"<header>{subject}<h1>{headline}</h1><p>{escape(status_line(results))}</p></header>"

    advice = results.advice
    if results.verdict:
        sentence = results.verdict.sentence
    else:
        sentence = f"{advice.text() if advice else 'Ship the pick.'} {NO_VERDICT}"
    headline, _, reasons = sentence.partition(". ")
    what_it_is, accuracy, *trained_on = map(escape, pick_summary(results))
    paragraphs = [what_it_is, f"<b>{accuracy}</b>", *trained_on]
    if advice:
        reasons = reasons.replace(f"{advice.next_step} ", "")
    paragraphs += map(escape, [reasons, *results.notes])
    if advice:
        paragraphs.append(f"<b>Next:</b> {escape(advice.next_step)}")
    body = "".join(f"<p>{paragraph}</p>" for paragraph in paragraphs)
    return f'<header class="{_tone(results)}">{subject}<h1>{escape(headline)}.</h1>{body}</header>'


def _tone(results: Results) -> str:
    """Returns the style of the first box. It is green only for a tested pick with no doubts."""
    if results.verdict and results.verdict.ship != "pick":
        return "worse"
    if results.advice and results.advice.cautions:
        return "doubtful"
    return "better" if results.verdict else ""


def _warnings(manifest: Manifest, results: Results) -> str:
    table = manifest.input_format
    notes = []
    if table.unused:
        notes.append(f"These columns are ids or empty: {some_of(table.unused, 30)}.")
    if dropped := manifest.given.data.drop:
        notes.append(f"These columns are in data.drop: {some_of(dropped, 30)}.")
    notes += manifest.notes
    for failure in results.ledger.failures[:5]:
        notes.append(f"Learner {failure.learner + 1} of {failure.pool} failed: {failure.reason}.")

    items = "".join(f"<li>{escape(note)}</li>" for note in notes)
    content = f"<ul>{items}</ul>" if notes else "<p>Nothing was left out, and there were no warnings.</p>"
    if table.findings:
        columns = _table(tables.column_table(table), "words")
        content += f"<details><summary>How each column was read</summary>{columns}</details>"
    return _section("What was left out, and warnings", "", content)


def _since_previous_run(results: Results) -> list[str]:
    if not results.retraining:
        return []
    sentence, *changes = retraining_lines(results.retraining)
    items = "".join(f"<li>{escape(change)}</li>" for change in changes)
    return [_section("Against the previous model", sentence, f"<ul>{items}</ul>")]


def _mistakes(manifest: Manifest, results: Results, audit: Audit | None) -> list[str]:
    """Returns the sections on where the pick goes wrong, from as many held-out rows as are known."""
    part = "test" if results.verdict else "validation"
    per_class = results.per_class
    source = f"{part} rows"
    if audit:
        per_class = audit.per_class
        source = f"{audit.rows:,} held-out rows, each judged by networks that never saw it"
    elif results.validation_per_class:
        per_class = results.validation_per_class
        source = f"{results.rows['validation']:,} held-out validation rows"

    sections = []
    if per_class:
        note = (
            f"These figures are from {source}. Recall is the share of a class's rows that the pick finds. "
            "Precision is how often it is right when it predicts that class."
        )
        weakest = tables.weakest_class_table([row for row in per_class if row.rows], _WEAKEST_CLASSES)
        sections.append(_section("The weakest classes", note, _table(weakest)))
    names = manifest.classes
    pairs = [[str(names[true]), str(names[taken]), str(rows)] for true, taken, rows in results.confusions]
    confused = (
        overlap_table(audit) if audit else (["true class", "taken for", f"{part} rows"], pairs[:_WEAKEST_CLASSES])
    )
    if confused[1]:
        note = "These are the commonest mistakes. Two classes that are often taken for each other may be one."
        sections.append(_section("Most confused classes", note, _table(confused, "words")))
    if not audit:
        return sections
    note = f"{suspect_count(audit)} These are the most suspect, and ecoc-tune audit lists them all."
    sections.append(_section("Rows that may be mislabelled", note, _table(suspect_table(audit), "words")))
    if audit.importance:
        note = "Each column was shuffled among held-out rows. Columns that can stand in for each other all look small."
        sections.append(_section("The columns that matter", note, _table(importance_table(audit, results.score))))
    return sections


def _findings(manifest: Manifest, results: Results, audit: Audit | None) -> list[str]:
    sections = []
    if results.best and results.best.recipe:
        note = f"A recipe is a network and its hyperparameters. The pick's is: {recipe_text(results.best.recipe)}."
        content = ""
        if results.recipes:
            note += (
                " Each recipe was judged by one network, on validation rows. "
                "Scores within about two standard errors of each other may differ only by chance."
            )
            content = _table(tables.recipe_table(results))
        sections.append(_section("Recipes", note, content))
    sections += _mistakes(manifest, results, audit)
    if results.coverage_curve:
        note = (
            "With predict --min-probability P, the model answers only when it is at least that sure, and leaves the "
            "other rows to a person. These figures are from validation rows, so you may choose P by them."
        )
        table = _table(tables.coverage_table(results.coverage_curve))
        sections.append(
            _section("Answering only when sure", note, _chart(charts.accuracy_against_coverage(results)) + table)
        )
    if results.verdict:
        note = (
            "These figures are from test rows. The plain ensemble has as many networks as the pick (L), each trained "
            "on all the classes. Where a lead's 95% interval crosses zero, these rows cannot tell the two models "
            "apart. Log-loss and calibration error judge the probabilities, and lower is better for both."
        )
        table = _table(tables.comparison_table(results))
        sections.append(_section("Baselines", note, _chart(charts.lead_over_baselines(results)) + table))
    return sections


def _training_loss(results: Results) -> list[str]:
    if not results.loss_curves:
        return []
    note = (
        "Each line is one of the pick's networks. A loss that still falls steeply at the end suggests more epochs. "
        "Label smoothing and dropout keep it above zero."
    )
    return [_section("Training loss", note, _chart(charts.loss_against_epoch(results)))]


def _theory(results: Results) -> list[str]:
    best = results.best
    if not best:
        return []
    about_codes = (
        "An error-correcting output code (ECOC) has L networks. Each is trained on the classes merged into N groups, "
        "and each has a different grouping. The class that fits their answers best wins, so one network's mistake "
        "can be outvoted. Every pair of N and L is a candidate. Weak, short codes lie below the chart; double-click "
        "to see them."
    )
    if results.untried_n:
        about_codes += f" Never tried: N = {some_of(results.untried_n, 12)}."
    about_diversity = (
        "Diversity is how differently the networks answer. A candidate is on the Pareto front if no other is both "
        "more accurate and more diverse. Disagreement mostly reflects N. The Q statistic and double fault are high "
        "when networks err on the same rows. The row distance is the fewest networks that tell any two classes apart."
    )
    shared_errors = (
        f"<p>More than half of the pick's networks are wrong together on {percent(best.majority_error)} of validation "
        f"rows. For independent networks that would be {percent(best.majority_error_independent)}, and Hoeffding's "
        f"bound for those is {percent(best.majority_error_hoeffding)}.</p>"
    )
    return [
        _section(
            "The theory: accuracy against L",
            about_codes,
            _chart(charts.accuracy_against_learners(results)) + _table(tables.leader_table(results)),
        ),
        _section(
            "Accuracy against diversity",
            about_diversity,
            _chart(charts.accuracy_against_diversity(results))
            + _table(tables.diversity_table(results))
            + shared_errors,
        ),
        _section(
            "Base accuracy against N",
            "This is how often a single network predicts the right group.",
            _chart(charts.base_accuracy_against_n(results)),
        ),
    ]


def _cost(results: Results) -> str:
    rows = [
        ["learners trained", f"{results.trainings:,}"],
        ["their training time, added up", duration(results.train_seconds)],
        ["time on the clock", duration(results.seconds)],
    ]
    if best := results.best:
        rows.append(["training the pick alone", duration(best.train_seconds)])
        rows.append(["the pick's model folder", size(best.model_bytes)])
    return _section("What it cost", status_line(results), _table((["", ""], rows)))


def _repeating(manifest: Manifest) -> str:
    space = manifest.given.model_dump(mode="json", exclude_defaults=True)
    content = f"<pre>{escape(manifest.command)}</pre><p>Its search space:</p><pre>{escape(format_yaml(space))}</pre>"
    return _section("To repeat it", "", content)


def _pictures(pictures: Sequence[ShownImage]) -> list[str]:
    galleries = []
    for topic, images in itertools.groupby(pictures, lambda image: image.topic):
        figures = "".join(
            f'<figure><img alt="" src="data:image/jpeg;base64,{base64.b64encode(image.jpeg).decode()}">'
            f"<figcaption>{escape(image.caption)}</figcaption></figure>"
            for image in images
        )
        galleries.append(f'<h3>{escape(topic)}</h3><div class="gallery">{figures}</div>')
    note = "This report holds small copies of your images, so share it only as you would share them."
    return [_section("Pictures", note, "".join(galleries))] if galleries else []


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
