"""report.html: one file, which opens with no network."""

import base64
import itertools
from collections.abc import Sequence
from html import escape
from pathlib import Path

from ecoc_tune.errors import InputError, duration, size, some_of
from ecoc_tune.ownership import Output
from ecoc_tune.report import charts, tables
from ecoc_tune.report.answer_sections import answer_sections, definitions
from ecoc_tune.report.audit import importance_table, overlap_table, suspect_count, suspect_table
from ecoc_tune.report.formatting import recipe_text
from ecoc_tune.report.markup import Section, html_chart, html_contents, html_sections, html_table, whole_page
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
    manifest: Manifest,
    results: Results,
    audit: Audit | None,
    path: Path,
    pictures: Sequence[ShownImage] = (),
    name: str = "",
) -> Path:
    """`name` is the run's."""
    output = Output(path, rb"<!doctype html>.{0,300}<title>[^<]*ecoc-tune report</title>")
    output.require_replaceable(local_inputs(manifest.given))
    title = f"{name} \u00b7 ecoc-tune report" if name else "ecoc-tune report"
    try:
        output.write(whole_page(title, report_body(manifest, results, audit, pictures, name)).encode(errors="replace"))
    except OSError as error:
        raise InputError(f"Cannot write {path} ({error.strerror}). Name another place with --out.") from None
    return path


def report_body(
    manifest: Manifest, results: Results, audit: Audit | None, pictures: Sequence[ShownImage], name: str
) -> str:
    sections = [
        *_since_previous_run(results),
        *answer_sections(results),
        *_baselines(results),
        _warnings(manifest, results),
        *_mistakes(manifest, results, audit),
        *_pictures(pictures),
        *_answering_when_sure(results),
        *_recipes(results),
        *_training_loss(results),
        _cost(results),
        repeating(manifest, "To repeat it", manifest.command),
        *definitions(results),
    ]
    return _summary(manifest, results, name) + html_contents(sections) + html_sections(sections)


def _summary(manifest: Manifest, results: Results, name: str) -> str:
    data = manifest.given.data
    source = Path(data.source).name if data.source else "data given in Python"
    label = f"\u201c{data.label}\u201d" if data.label else "the class"
    facts = [
        f"<b>{escape(name)}</b>" if name else "",
        f"of {escape(manifest.owner)}" if manifest.owner else "",
        f"started {escape(manifest.started[:16].replace('T', ' '))} UTC" if manifest.started else "",
        f"predicts {escape(label)} in {escape(source)}: one of {results.classes:,} classes",
    ]
    subject = f"<p>{' &middot; '.join(filter(None, facts))}</p>"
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


def _warnings(manifest: Manifest, results: Results) -> Section:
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
    return Section("What was left out, and warnings", "", content)


def _since_previous_run(results: Results) -> list[Section]:
    if not results.retraining:
        return []
    sentence, *changes = retraining_lines(results.retraining)
    items = "".join(f"<li>{escape(change)}</li>" for change in changes)
    return [Section("Against the previous model", sentence, f"<ul>{items}</ul>")]


def _mistakes(manifest: Manifest, results: Results, audit: Audit | None) -> list[Section]:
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
        sections.append(Section("The weakest classes", note, html_table(weakest)))
    names = manifest.classes
    pairs = [[str(names[true]), str(names[taken]), str(rows)] for true, taken, rows in results.confusions]
    confused = (
        overlap_table(audit) if audit else (["true class", "taken for", f"{part} rows"], pairs[:_WEAKEST_CLASSES])
    )
    if confused[1]:
        note = "These are the commonest mistakes. Two classes that are often taken for each other may be one."
        sections.append(Section("Most confused classes", note, html_table(confused, "words")))
    if not audit:
        note = "This run has no audit. One finds the rows whose labels are probably wrong, and the columns that matter."
        command = "<pre>ecoc-tune audit RUN --out suspects.csv</pre>"
        return (
            [*sections, Section("Rows that may be mislabelled", note, command)]
            if results.state == "finished"
            else sections
        )
    note = f"{suspect_count(audit)} These are the most suspect, and ecoc-tune audit lists them all."
    sections.append(Section("Rows that may be mislabelled", note, html_table(suspect_table(audit), "words")))
    if audit.importance:
        note = "Each column was shuffled among held-out rows. Columns that can stand in for each other all look small."
        sections.append(Section("The columns that matter", note, html_table(importance_table(audit, results.score))))
    return sections


def _recipes(results: Results) -> list[Section]:
    if not results.best or not results.best.recipe or results.is_a_race:  # a race's are among its answers
        return []
    note = f"A recipe is a network and its hyperparameters. The pick's is: {recipe_text(results.best.recipe)}."
    if not results.recipes:
        return [Section("Recipes", note, "")]
    note += (
        " Each recipe was judged by one network, on validation rows. "
        "Scores within about two standard errors of each other may differ only by chance."
    )
    return [Section("Recipes", note, html_table(tables.recipe_table(results)))]


def _answering_when_sure(results: Results) -> list[Section]:
    if not results.coverage_curve:
        return []
    note = (
        "A model may answer only when it is sure enough, and leave the other rows to a person. These figures are from "
        "validation rows, and the truth may lie anywhere in their intervals. For a threshold with a guarantee, "
        "use export --precision."
    )
    table = html_table(tables.coverage_table(results.coverage_curve))
    return [Section("Answering only when sure", note, html_chart(charts.accuracy_against_coverage(results)) + table)]


def _baselines(results: Results) -> list[Section]:
    if not results.verdict:
        return []
    note = (
        "These figures are from test rows. Each learner of the plain ensemble is trained on all the classes. "
        "Where a lead's 95% interval crosses zero, these rows cannot tell the two models apart. "
        "Log-loss and calibration error judge the probabilities, and lower is better for both."
    )
    has_a_rival = any(not row.is_same_as(results.best) for row in results.baselines if results.best)
    chart = html_chart(charts.lead_over_baselines(results)) if has_a_rival else ""
    return [Section("Baselines", note, chart + html_table(tables.comparison_table(results)))]


def _training_loss(results: Results) -> list[Section]:
    if not results.loss_curves:
        return []
    note = (
        "Each line is one of the pick's networks. A loss that still falls steeply at the end suggests more epochs. "
        "Label smoothing and dropout keep it above zero."
    )
    return [Section("Training loss", note, html_chart(charts.loss_against_epoch(results)))]


def _cost(results: Results) -> Section:
    rows = [
        ["learners trained", f"{results.trainings:,}"],
        ["their training time, added up", duration(results.train_seconds)],
        ["time on the clock", duration(results.seconds)],
    ]
    if best := results.best:
        rows.append(["training the pick alone", duration(best.train_seconds)])
        rows.append(["the pick's model folder", size(best.model_bytes)])
    return Section("What it cost", status_line(results), html_table((["", ""], rows)))


def repeating(manifest: Manifest, title: str, command: str) -> Section:
    space = manifest.given.model_dump(mode="json", exclude_defaults=True)
    return Section(
        title, "", f"<pre>{escape(command)}</pre><p>Its search space:</p><pre>{escape(format_yaml(space))}</pre>"
    )


def _pictures(pictures: Sequence[ShownImage]) -> list[Section]:
    galleries = []
    for topic, images in itertools.groupby(pictures, lambda image: image.topic):
        figures = "".join(
            f'<figure><img alt="" src="data:image/jpeg;base64,{base64.b64encode(image.jpeg).decode()}">'
            f"<figcaption>{escape(image.caption)}</figcaption></figure>"
            for image in images
        )
        galleries.append(f'<h3>{escape(topic)}</h3><div class="gallery">{figures}</div>')
    note = "This report holds small copies of your images, so share it only as you would share them."
    return [Section("Pictures", note, "".join(galleries))] if galleries else []
