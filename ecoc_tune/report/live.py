"""The views of `ecoc-tune ui`, as HTML. The browser asks for its view again every few seconds."""

from collections.abc import Sequence
from html import escape
from urllib.parse import quote

from ecoc_tune.errors import duration, size
from ecoc_tune.report import charts, tables
from ecoc_tune.report.comparison import differing_settings, settings_table
from ecoc_tune.report.formatting import percent
from ecoc_tune.report.markup import STYLE, html_chart, html_section, html_table, whole_page
from ecoc_tune.report.terminal import leaderboard, status_line
from ecoc_tune.runs.folder import LOG
from ecoc_tune.runs.listing import RunSummary
from ecoc_tune.runs.results import Candidate, Results
from ecoc_tune.runs.snapshot import RunSnapshot

_STYLE = """
nav { display: flex; gap: 1rem; align-items: baseline; margin-bottom: 1rem; color: #52606d }
nav a:first-child { font-weight: 700; color: #1f2933; text-decoration: none }
a { color: #1c62b9 }
input[type=search] { font: inherit; padding: .3rem .6rem; width: 20rem; margin-left: auto }
button { font: inherit; margin-top: 1rem; padding: .3rem .9rem }
progress { width: 100%; height: 1.1rem }
#lost { background: #fde8e7; color: #8a1c18; padding: .6rem 1rem }
.charts { display: grid; grid-template-columns: repeat(auto-fit, minmax(26rem, 1fr)); gap: 0 1.5rem }
.charts section { min-width: 0 }
"""
SCRIPT = """
const main = document.querySelector("main");
const filter = document.querySelector("#filter");
let shown = main.innerHTML;

function applyFilter() {
  const words = filter ? filter.value.toLowerCase().split(/\\s+/) : [];
  for (const row of main.querySelectorAll("tr.run"))
    row.hidden = !words.every(word => row.dataset.words.toLowerCase().includes(word));
}

function draw() {
  for (const chart of main.querySelectorAll(".chart")) Plotly.react(chart, JSON.parse(chart.dataset.figure));
  applyFilter();
}

// Charts and ticks outlive a refresh, so that nothing flickers or is lost under the user's hand.
function replaceWith(fresh) {
  const ticked = [...main.querySelectorAll("input:checked")].map(box => box.value);
  for (const box of fresh.querySelectorAll("input")) box.checked = ticked.includes(box.value);
  const drawn = [...main.querySelectorAll(".chart")];
  const wanted = [...fresh.querySelectorAll(".chart")];
  if (drawn.length !== wanted.length) drawn.forEach(chart => Plotly.purge(chart));
  else wanted.forEach((chart, index) => {
    drawn[index].dataset.figure = chart.dataset.figure;
    chart.replaceWith(drawn[index]);
  });
  main.replaceChildren(...fresh.childNodes);
  draw();
}

async function refresh() {
  try {
    const page = await (await fetch(location.href)).text();
    const fresh = new DOMParser().parseFromString(page, "text/html").querySelector("main");
    if (fresh.innerHTML !== shown) {
      shown = fresh.innerHTML;
      replaceWith(fresh);
    }
    document.querySelector("#lost").hidden = true;
  } catch {
    document.querySelector("#lost").hidden = false;
  }
  setTimeout(refresh, 2000);
}

filter?.addEventListener("input", applyFilter);
draw();
setTimeout(refresh, 2000);
"""


def framed(place: str, view: str, *, has_filter: bool = False) -> str:
    search = '<input type="search" id="filter" placeholder="Filter by name, owner or state" aria-label="Filter">'
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">'
        f"<title>ecoc-tune</title><style>{STYLE}{_STYLE}</style></head>\n<body>"
        f'<nav><a href="/">ecoc-tune</a><span>{escape(place)}</span>{search if has_filter else ""}</nav>'
        '<p id="lost" hidden>The connection to ecoc-tune ui is lost, so this page is out of date. Trying again.</p>'
        f'<main>{view}</main><script src="/plotly.js"></script><script src="/live.js"></script></body></html>\n'
    )


def error_view(message: str) -> str:
    return f'<header class="worse"><h1>This cannot be shown now.</h1><p>{escape(message)}</p></header>'


def list_view(summaries: Sequence[RunSummary]) -> str:
    if not summaries:
        return "<header><h1>There are no runs here yet.</h1><p>A search appears as soon as it starts.</p></header>"
    header, rows = tables.run_table(summaries)
    lines = ["<tr>" + "".join(f"<th>{escape(title)}</th>" for title in header) + "</tr>"]
    for name, *cells in rows:
        tick = f'<input type="checkbox" name="run" value="{escape(name)}" aria-label="Compare {escape(name)}">'
        others = "".join(f"<td>{escape(cell)}</td>" for cell in cells)
        lines.append(
            f'<tr class="run" data-words="{escape(" ".join([name, *cells[:2]]))}">'
            f'<td>{tick} <a href="{_path_of(name)}">{escape(name)}</a></td>{others}</tr>'
        )
    table = f'<div class="table"><table class="words">{"".join(lines)}</table></div>'
    return f'<form action="/compare">{table}<button>Compare the ticked runs</button></form>'


def run_view(name: str, run: RunSnapshot, report: str | None, job_page: str | None) -> str:
    """A finished run has a `report`."""
    facts = [f"<b>{escape(name)}</b>"]
    if run.manifest.owner:
        facts.append(f"of {escape(run.manifest.owner)}")
    if job_page:
        facts.append(f'<a href="{escape(job_page)}" rel="noreferrer">Its job in the Ray dashboard</a>')
    return f"<p>{' &middot; '.join(facts)}</p>{report or _as_it_goes(run)}{_downloads(name, run.results)}"


def leaders_view(results: Results) -> str:
    if not results.best:
        return "<p>No ensemble has been scored yet.</p>"
    against_l = html_section("Accuracy against L", "", html_chart(charts.accuracy_against_learners(results)))
    front = html_section(charts.title_of_front(results), "", html_chart(charts.score_against_diversity(results)))
    leaders = html_section(
        "Leaders", "These figures are from validation rows.", html_table(tables.leader_table(results))
    )
    return f'<div class="charts">{against_l}{front}</div>{leaders}'


def notebook_view(results: Results) -> str:
    """The chart lies in a frame of its own, since notebooks differ in the scripts that they run."""
    board = f"<pre>{escape(leaderboard(results))}</pre>"
    if not results.best:
        return board
    chart = whole_page("Accuracy against L", html_chart(charts.accuracy_against_learners(results)))
    style = "width: 100%; height: 450px; border: 0"
    return f'{board}<iframe sandbox="allow-scripts" style="{style}" srcdoc="{escape(chart)}"></iframe>'


def side_by_side_view(runs: dict[str, RunSnapshot]) -> str:
    if len(runs) < 2:
        return error_view("Tick two or more runs to compare them.")
    figures = [_figures_of(run) for run in runs.values()]
    table = ["", *runs], [[title, *(own.get(title, "") for own in figures)] for title in max(figures, key=len)]
    note = (
        "Each run's figures are from its own held-out rows. "
        "For a paired interval on rows that none of them trained on, use ecoc-tune compare."
    )
    settings = differing_settings(list(runs.values()))
    curves = [
        html_section(escape(name), "", html_chart(charts.accuracy_against_learners(run.results)))
        for name, run in runs.items()
        if run.results.best
    ]
    return (
        html_section("Side by side", note, html_table(table, "words"))
        + html_section(
            "Settings that differ",
            "" if settings else "None.",
            html_table(settings_table(list(runs), settings), "words"),
        )
        + f'<div class="charts">{"".join(curves)}</div>'
    )


def _as_it_goes(run: RunSnapshot) -> str:
    results = run.results
    tone = {"failed": "worse", "interrupted": "doubtful"}.get(results.state, "")
    budget = run.manifest.resolved.budget
    limits = [f"{budget.trainings:,} trainings"] + ([duration(budget.time)] if budget.time else [])
    spent = f"Its budget is {' and '.join(limits)}."
    most = max(results.trainings + results.trainings_left, 1) if results.state == "running" else budget.trainings
    header = (
        f'<header class="{tone}"><h1>{escape(status_line(results))}</h1><p>{spent}</p>'
        f'<progress value="{results.trainings}" max="{most}"></progress></header>'
    )
    if results.state != "running":
        return f"{header}<p>The same search resumes it.</p>{leaders_view(results)}"
    lines = [trial.text() for trial in results.in_training] or [_last_logged(run)]
    items = "".join(f"<li>{escape(line)}</li>" for line in lines)
    return header + leaders_view(results) + html_section("In training", "", f"<ul>{items}</ul>")


def _last_logged(run: RunSnapshot) -> str:
    file = run.folder.path / LOG
    lines = file.read_text(encoding="utf-8", errors="replace").splitlines() if file.exists() else []
    return lines[-1] if lines else "Nothing yet."


def _downloads(name: str, results: Results) -> str:
    if not results.best:
        return ""

    def link(candidate: Candidate, text: object) -> str:
        query = f"n={candidate.n}&amp;learners={candidate.learners}"
        return f'<a href="{_path_of(name)}/best.yaml?{query}" download="best.yaml">{text}</a>'

    by_n: dict[int, list[str]] = {}
    for candidate in results.candidates:
        by_n.setdefault(candidate.n, []).append(link(candidate, candidate.learners))
    lines = [link(results.best, "best.yaml of the pick" if results.state == "finished" else "best.yaml of the leader")]
    lines += [f"N={n}, with L = {' '.join(links)}" for n, links in by_n.items()]
    note = "Each file is a search space that trains that one candidate again."
    return html_section("Download a candidate", note, "".join(f"<p>{line}</p>" for line in lines))


def _figures_of(run: RunSnapshot) -> dict[str, str]:
    results = run.results
    figures = {
        "owner": run.manifest.owner or "",
        "state": results.state,
        "learners trained": f"{results.trainings:,}",
        "training time": duration(results.train_seconds),
    }
    if results.advice:
        figures["advice"] = results.advice.headline.partition(". ")[0].rstrip(".")
    if best := results.best:
        figures["leader"] = f"N={best.n}, L={best.learners}"
        figures["validation accuracy"] = percent(best.accuracy)
        figures["test accuracy"] = percent(best.test_accuracy)
        figures["model size"] = size(best.model_bytes)
    return figures


def _path_of(name: str) -> str:
    return f"/run/{quote(name, safe='', errors='replace')}"
