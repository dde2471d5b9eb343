"""The pieces of HTML that the report, the live page and notebooks share. Each escapes the text that it is given."""

import json
import re
from collections.abc import Iterable
from html import escape
from typing import NamedTuple

from plotly.offline import get_plotlyjs

from ecoc_tune.report import charts
from ecoc_tune.report.formatting import Table

STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1f2933; max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.45rem; line-height: 1.3; margin: .2rem 0 }
h2 { font-size: 1.2rem; margin: 2.4rem 0 .3rem; padding-top: .8rem; border-top: 1px solid #e8ebef }
h3 { font-size: 1rem; margin: 1.4rem 0 .3rem; overflow-wrap: anywhere }
a { color: #1c62b9 }
.contents { display: flex; flex-wrap: wrap; gap: .4rem; margin-top: 1rem; font-size: .85rem }
.contents a { padding: .15rem .6rem; border: 1px solid #d5dae0; border-radius: 1rem; text-decoration: none }
.answer { color: #1f2933 }
header { border-left: 6px solid #8793a1; background: #f5f7f9; padding: 1rem 1.3rem }
header.better { border-color: #23855a }
header.doubtful { border-color: #d9820a }
header.worse { border-color: #d1342f }
p { margin: .3rem 0; color: #52606d }
h1, p, li { overflow-wrap: break-word }
summary { cursor: pointer; color: #52606d }
.table { overflow-x: auto; margin-top: .8rem }
table { border-collapse: collapse; font-size: .9rem; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .7rem; border-bottom: 1px solid #e8ebef; text-align: right; white-space: nowrap }
th:first-child, td:first-child, .words td, .words th { text-align: left }
.words td { white-space: normal }
.words td:last-child { min-width: 18em }
pre { background: #f5f7f9; padding: .8rem; font-size: .85rem; white-space: pre-wrap; overflow-wrap: anywhere }
.gallery { display: flex; flex-wrap: wrap; gap: 12px; }
.gallery figure { margin: 0; width: 150px; font-size: 12px; overflow-wrap: break-word; white-space: pre-line }
.gallery img { width: 150px; height: 150px; object-fit: contain; background: #f5f7f9 }
"""

_DRAW = """
for (const chart of document.querySelectorAll(".chart")) Plotly.newPlot(chart, JSON.parse(chart.dataset.figure));
// A chart has no width while it is folded away.
const resize = event => event.target.querySelectorAll(".chart").forEach(chart => Plotly.Plots.resize(chart));
document.addEventListener("toggle", resize, true);
"""


def whole_page(title: str, body: str) -> str:
    """Returns a page that needs no other file."""
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">'
        f"<title>{escape(title)}</title><style>{STYLE}</style></head>\n<body>{body}\n"
        f"<script>{get_plotlyjs()}</script><script>{_DRAW}</script></body></html>\n"
    )


class Section(NamedTuple):
    title: str
    note: str
    content: str  # HTML

    @property
    def anchor(self) -> str:
        return "-".join(re.findall(r"\w+", self.title.lower()))

    def html(self) -> str:
        note = f"<p>{escape(self.note)}</p>" if self.note else ""
        return f'<section id="{self.anchor}"><h2>{escape(self.title)}</h2>{note}{self.content}</section>'


def html_sections(sections: Iterable[Section]) -> str:
    return "\n".join(section.html() for section in sections)


def html_contents(sections: Iterable[Section]) -> str:
    links = "".join(f'<a href="#{section.anchor}">{escape(section.title)}</a>' for section in sections)
    return f'<nav class="contents" aria-label="Sections">{links}</nav>'


def html_chart(figure: charts.Figure) -> str:
    return f'<div class="chart" data-figure="{escape(json.dumps(figure))}"></div>'


def html_table(table: Table, style: str = "") -> str:
    def row(cells: list[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    header = row(table[0], "th") if any(table[0]) else ""
    body = "".join(row(cells, "td") for cells in table[1])
    return f'<div class="table"><table class="{style}">{header}{body}</table></div>'
