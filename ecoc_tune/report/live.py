"""The views of `ecoc-tune ui`, as HTML. The browser asks for its view again every few seconds."""

import re
import shlex
from collections.abc import Sequence
from html import escape
from typing import NamedTuple
from urllib.parse import quote

from ecoc_tune.errors import duration
from ecoc_tune.report import charts, tables
from ecoc_tune.report.comparison import RunComparison, comparison_table, settings_table
from ecoc_tune.report.markup import STYLE, Section, html_chart, html_sections, html_table, whole_page
from ecoc_tune.report.page import repeating
from ecoc_tune.report.terminal import leaderboard, status_line
from ecoc_tune.runs.folder import LOG
from ecoc_tune.runs.listing import RunSummary
from ecoc_tune.runs.results import Results
from ecoc_tune.runs.snapshot import RunSnapshot

_STYLE = """
body > nav { display: flex; flex-wrap: wrap; gap: .5rem 1rem; align-items: baseline; margin-bottom: 1rem }
body > nav a { font-weight: 700; color: #1f2933; text-decoration: none }
body > nav span { color: #52606d; overflow-wrap: anywhere }
#filter { font: inherit; padding: .3rem .6rem; width: min(20rem, 100%); margin-left: auto; box-sizing: border-box }
button { font: inherit; margin-top: 1rem; padding: .3rem .9rem }
progress { width: 100%; height: 1.1rem }
#banner { position: sticky; top: 0; z-index: 2000; background: #fde8e7; color: #8a1c18; padding: .6rem 1rem }
.charts { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(26rem, 100%), 1fr)); gap: 0 1.5rem }
.charts section { min-width: 0 }
.runs td, .runs th { text-align: left }
.state { padding: .1rem .55rem; border-radius: 1rem; background: #e8ebef }
.state.finished { background: #dcf2e6; color: #14583a }
.state.running { background: #dfecfb; color: #164b8f }
.state.interrupted { background: #fdf0d9; color: #7a4a05 }
.state.failed, .state.damaged { background: #fde8e7; color: #8a1c18 }
"""
_TONES = {"failed": "worse", "interrupted": "doubtful"}
_LOGGED_LINES_SHOWN = 15


class View(NamedTuple):
    title: str  # of the browser's tab
    content: str
    filter_text: str | None = None  # only the list has a filter


def framed(place: str, view: View) -> str:
    search = ""
    if view.filter_text is not None:
        search = (
            f'<input type="search" id="filter" value="{escape(view.filter_text)}" aria-label="Filter" '
            'autocomplete="off" placeholder="Filter, as in: shoes owner:ann">'
        )
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">'
        f"<title>{escape(view.title)} &middot; ecoc-tune</title><style>{STYLE}{_STYLE}</style></head>\n<body>"
        f'<nav><a href="/">ecoc-tune</a><span>{escape(place)}</span>{search}</nav>'
        '<p id="banner" role="alert" hidden></p>'
        f'<main>{view.content}</main><script src="/plotly.js"></script><script src="/live.js"></script></body></html>\n'
    )


def error_view(message: str) -> View:
    return View("Cannot be shown", _header("This cannot be shown now.", message, "worse"))


def waiting_view(place: str, seconds: float) -> View:
    return View(
        "Waiting",
        _header(f"Still waiting for {place}, after {duration(seconds)}.", "This page keeps trying.", "doubtful"),
    )


def list_view(summaries: Sequence[RunSummary], filter_text: str, command: str) -> View:
    """`command` is one that would add a run to this list."""
    matching = [run for run in summaries if all(_matches(run, term) for term in filter_text.casefold().split())]
    if not summaries:
        content = _header("There are no runs here yet.", "A search appears as soon as it starts. To start one:")
        return View("Runs", f"{content}<pre>{escape(command)}</pre>", filter_text)
    if not matching:
        advice = "A word matches the beginning of any word of a name. owner:NAME and state:STATE match exactly."
        return View("Runs", _header("No run matches this filter.", advice), filter_text)

    header, rows = tables.run_table(matching)
    lines = ['<tr id="headings">' + "".join(f"<th>{escape(title)}</th>" for title in header) + "</tr>"]
    for name, owner, state, *others in rows:
        tick = f'<input type="checkbox" name="run" value="{escape(name)}" aria-label="Compare {escape(name)}">'
        cells = [
            f'{tick} <a href="{_path_of(name)}">{escape(name)}</a>',
            escape(owner),
            f'<span class="state {escape(state)}">{escape(state)}</span>',
            *map(escape, others),
        ]
        lines.append(
            f'<tr class="run" id="{_path_of(name)}">' + "".join(f"<td>{cell}</td>" for cell in cells) + "</tr>"
        )
    table = f'<div class="table"><table class="runs">{"".join(lines)}</table></div>'
    return View("Runs", f'<form action="/compare">{table}<button>Compare the ticked runs</button></form>', filter_text)


def early_view(name: str, state: str, log: str) -> View:
    """For a search that has no manifest, because it is preparing its data or ended while it did."""
    if state == "running":
        header = _header("Preparing the data.", f"{name} has no results yet. This page follows it.")
    else:
        header = _header(
            f"{state.capitalize()} while it prepared the data.", f"The end of {name}'s log says why.", _TONES[state]
        )
    last_lines = "\n".join(log.splitlines()[-_LOGGED_LINES_SHOWN:])
    return View(f"{name} ({state})", header + (f"<pre>{escape(last_lines)}</pre>" if last_lines else ""))


def run_view(name: str, run: RunSnapshot, report: str | None, job_page: str | None) -> View:
    """A finished run has a `report`."""
    job = f'<p><a href="{escape(job_page)}" rel="noreferrer">Its job in the Ray dashboard</a></p>' if job_page else ""
    content = (report or _as_it_goes(name, run)) + html_sections(_downloads(name, run.results))
    return View(f"{name} ({run.results.state})", job + content)


def notebook_view(results: Results) -> str:
    """The chart lies in a frame of its own, since notebooks differ in the scripts that they run."""
    board = f"<pre>{escape(leaderboard(results))}</pre>"
    if not results.best:
        return board
    chart = whole_page("Accuracy against L", html_chart(charts.accuracy_against_learners(results)))
    style = "width: 100%; height: 450px; border: 0"
    return f'{board}<iframe sandbox="allow-scripts" style="{style}" srcdoc="{escape(chart)}"></iframe>'


def side_by_side_view(comparison: RunComparison, runs: dict[str, RunSnapshot]) -> View:
    settings = html_table(settings_table(list(runs), comparison.settings), "words") if comparison.settings else ""
    sections = [
        Section("Side by side", comparison.sentence, html_table(comparison_table(comparison))),
        Section("Settings that differ", "" if settings else "None.", settings),
    ]
    curves = [
        Section(name, "", html_chart(charts.accuracy_against_learners(run.results))) for name, run in runs.items()
    ]
    return View(" against ".join(runs), f'{html_sections(sections)}<div class="charts">{html_sections(curves)}</div>')


def _matches(run: RunSummary, term: str) -> bool:
    fields = {"name": run.name, "owner": run.owner or "", "state": run.state}
    field, _, value = term.partition(":")
    if field in fields and ":" in term:
        return not value or fields[field].casefold() == value
    return any(re.search(rf"(?<![^\W_]){re.escape(term)}", text.casefold()) for text in fields.values())


def _header(headline: str, text: str, tone: str = "") -> str:
    return f'<header class="{tone}"><h1>{escape(headline)}</h1><p>{escape(text)}</p></header>'


def _as_it_goes(name: str, run: RunSnapshot) -> str:
    results = run.results
    owner = f" &middot; of {escape(run.manifest.owner)}" if run.manifest.owner else ""
    subject = f"<p><b>{escape(name)}</b>{owner}</p>"
    if results.state != "running":
        return subject + _ending(run) + _leaders(results)

    budget = run.manifest.resolved.budget
    limits = [f"{budget.trainings:,} trainings"] + ([duration(budget.time)] if budget.time else [])
    most = max(results.trainings + results.trainings_left, 1)
    header = (
        f"<header><h1>{escape(status_line(results))}</h1><p>Its budget is {' and '.join(limits)}.</p>"
        f'<progress value="{results.trainings}" max="{most}"></progress></header>'
    )
    lines = [trial.text() for trial in results.in_training] or [_last_logged(run)]
    items = "".join(f"<li>{escape(line)}</li>" for line in lines)
    return subject + header + _leaders(results) + Section("In training", "", f"<ul>{items}</ul>").html()


def _ending(run: RunSnapshot) -> str:
    results = run.results
    command = run.manifest.command
    if command.startswith("ecoc-tune search ") and " --out " not in command:
        command += f" --out {shlex.quote(run.path)}"
    title = "To resume it"
    advice = "Every finished learner is kept."
    if results.state == "failed":
        title = "To try again"
        advice = "Unless the cause has passed, the same command will fail again. Mend it first, with --set if need be."
    return _header(status_line(results), advice, _TONES[results.state]) + repeating(run.manifest, title, command).html()


def _leaders(results: Results) -> str:
    if not results.best:
        return "<p>No ensemble has been scored yet.</p>"
    drawn = [
        Section("Accuracy against L", "", html_chart(charts.accuracy_against_learners(results))),
        Section(charts.title_of_front(results), "", html_chart(charts.score_against_diversity(results))),
    ]
    leaders = Section("Leaders", "These figures are from validation rows.", html_table(tables.leader_table(results)))
    return f'<div class="charts" id="charts">{html_sections(drawn)}</div>{leaders.html()}'


def _last_logged(run: RunSnapshot) -> str:
    file = run.folder.path / LOG
    lines = file.read_text(encoding="utf-8", errors="replace").splitlines() if file.exists() else []
    return lines[-1] if lines else "Nothing yet."


def _downloads(name: str, results: Results) -> list[Section]:
    if not results.best:
        return []
    path = f"{_path_of(name)}/best.yaml"
    lines = [
        f'<a href="{path}" download>The search space of the {"pick" if results.state == "finished" else "leader"}</a>'
    ]
    for n in sorted({candidate.n for candidate in results.candidates}):
        sizes = sorted({candidate.learners for candidate in results.candidates if candidate.n == n})
        links = [f'<a href="{path}?n={n}&amp;learners={size}" download>{size}</a>' for size in sizes]
        lines.append(f"N={n}, with L = {' '.join(links)}")
    note = (
        "Each file is a search space that trains one candidate again: ecoc-tune search FILE. "
        "Put the data beside the file first, under the names that it gives."
    )
    return [Section("Download a candidate", note, "".join(f"<p>{line}</p>" for line in lines))]


def _path_of(name: str) -> str:
    return f"/run/{quote(name, safe='', errors='replace')}"
