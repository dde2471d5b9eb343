"""report.html: one file, which opens with no network."""

import base64
import itertools
from collections.abc import Sequence
from html import escape
from pathlib import Path

from ecoc_tune.errors import InputError, duration, size, some_of
from ecoc_tune.ownership import Output
from ecoc_tune.report import charts, tables
from ecoc_tune.report.audit import importance_table, overlap_table, suspect_count, suspect_table
from ecoc_tune.report.formatting import percent, recipe_text
from ecoc_tune.report.markup import html_chart, html_section, html_table, whole_page
from ecoc_tune.report.retraining import retraining_lines
from ecoc_tune.report.terminal import NO_VERDICT, pick_summary, status_line
from ecoc_tune.runs.audit import Audit
from ecoc_tune.runs.folder import Manifest
from ecoc_tune.runs.pictures import ShownImage
from ecoc_tune.runs.results import Results
from ecoc_tune.space.loading import local_inputs
from ecoc_tune.space.yaml_text import format_yaml

_WEAKEST_CLASSES = 10


def write_report(
    manifest: Manifest, results: Results, audit: Audit | None, path: Path, pictures: Sequence[ShownImage] = ()
) -> Path:
    output = Output(path, rb"<!doctype html>.{0,300}<title>ecoc-tune report</title>")
    output.require_replaceable(local_inputs(manifest.given))
    try:
        output.write(whole_page("ecoc-tune report", report_body(manifest, results, audit, pictures)).encode())
    except OSError as error:
        raise InputError(f"Cannot write {path} ({error.strerror}). Name another place with --out.") from None
    return path


def report_body(manifest: Manifest, results: Results, audit: Audit | None, pictures: Sequence[ShownImage]) -> str:
    return "\n".join(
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
    what_it_is, accuracy, *others = map(escape, pick_summary(results))
    paragraphs = [what_it_is, f"<b>{accuracy}</b>", *others]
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
    is_undecided = results.retraining is not None and results.retraining.replace is None
    return "better" if results.verdict and not is_undecided else ""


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
        columns = html_table(tables.column_table(table), "words")
        content += f"<details><summary>How each column was read</summary>{columns}</details>"
    return html_section("What was left out, and warnings", "", content)


def _since_previous_run(results: Results) -> list[str]:
    if not results.retraining:
        return []
    sentence, *changes = retraining_lines(results.retraining)
    items = "".join(f"<li>{escape(change)}</li>" for change in changes)
    return [html_section("Against the previous model", sentence, f"<ul>{items}</ul>")]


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
        sections.append(html_section("The weakest classes", note, html_table(weakest)))
    names = manifest.classes
    pairs = [[str(names[true]), str(names[taken]), str(rows)] for true, taken, rows in results.confusions]
    confused = (
        overlap_table(audit) if audit else (["true class", "taken for", f"{part} rows"], pairs[:_WEAKEST_CLASSES])
    )
    if confused[1]:
        note = "These are the commonest mistakes. Two classes that are often taken for each other may be one."
        sections.append(html_section("Most confused classes", note, html_table(confused, "words")))
    if not audit:
        return sections
    note = f"{suspect_count(audit)} These are the most suspect, and ecoc-tune audit lists them all."
    sections.append(html_section("Rows that may be mislabelled", note, html_table(suspect_table(audit), "words")))
    if audit.importance:
        note = "Each column was shuffled among held-out rows. Columns that can stand in for each other all look small."
        sections.append(
            html_section("The columns that matter", note, html_table(importance_table(audit, results.score)))
        )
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
            content = html_table(tables.recipe_table(results))
        sections.append(html_section("Recipes", note, content))
    sections += _mistakes(manifest, results, audit)
    if results.coverage_curve:
        note = (
            "With predict --min-probability P, the model answers only when it is at least that sure, and leaves the "
            "other rows to a person. These figures are from validation rows, so you may choose P by them."
        )
        table = html_table(tables.coverage_table(results.coverage_curve))
        sections.append(
            html_section(
                "Answering only when sure", note, html_chart(charts.accuracy_against_coverage(results)) + table
            )
        )
    if results.verdict:
        note = (
            "These figures are from test rows. The plain ensemble has as many networks as the pick (L), each trained "
            "on all the classes. Where a lead's 95% interval crosses zero, these rows cannot tell the two models "
            "apart. Log-loss and calibration error judge the probabilities, and lower is better for both."
        )
        table = html_table(tables.comparison_table(results))
        sections.append(html_section("Baselines", note, html_chart(charts.lead_over_baselines(results)) + table))
    return sections


def _training_loss(results: Results) -> list[str]:
    if not results.loss_curves:
        return []
    note = (
        "Each line is one of the pick's networks. A loss that still falls steeply at the end suggests more epochs. "
        "Label smoothing and dropout keep it above zero."
    )
    return [html_section("Training loss", note, html_chart(charts.loss_against_epoch(results)))]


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
        "Diversity is how differently the networks answer. A candidate is on the Pareto front if no other has both "
        "a better score and more diversity. The Q statistic is 1 when networks err on the same rows, and 0 when they "
        "err independently, whatever N is. The paper's disagreement mostly reflects N. The row distance is the fewest "
        "networks that tell any two classes apart."
    )
    shared_errors = (
        f"<p>More than half of the pick's networks are wrong together on {percent(best.majority_error)} of validation "
        f"rows. For independent networks that would be {percent(best.majority_error_independent)}, and Hoeffding's "
        f"bound for those is {percent(best.majority_error_hoeffding)}.</p>"
    )
    return [
        html_section(
            "The theory: accuracy against L",
            about_codes,
            html_chart(charts.accuracy_against_learners(results)) + html_table(tables.leader_table(results)),
        ),
        html_section(
            charts.title_of_front(results),
            about_diversity,
            html_chart(charts.score_against_diversity(results))
            + (
                ""
                if results.diversity_measure == "disagreement"
                else html_chart(charts.accuracy_against_disagreement(results))
            )
            + html_table(tables.diversity_table(results))
            + shared_errors,
        ),
        html_section(
            "Base accuracy against N",
            "This is how often a single network predicts the right group.",
            html_chart(charts.base_accuracy_against_n(results)),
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
    return html_section("What it cost", status_line(results), html_table((["", ""], rows)))


def _repeating(manifest: Manifest) -> str:
    space = manifest.given.model_dump(mode="json", exclude_defaults=True)
    content = f"<pre>{escape(manifest.command)}</pre><p>Its search space:</p><pre>{escape(format_yaml(space))}</pre>"
    return html_section("To repeat it", "", content)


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
    return [html_section("Pictures", note, "".join(galleries))] if galleries else []
