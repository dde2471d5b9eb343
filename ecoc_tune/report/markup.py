"""The pieces of HTML that the report, the live page and notebooks share. Each escapes the text that it is given."""

import json
from html import escape

from plotly.offline import get_plotlyjs

from ecoc_tune.report import charts
from ecoc_tune.report.formatting import Table

STYLE = """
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


def whole_page(title: str, body: str) -> str:
    """Returns a page that needs no other file."""
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">'
        f"<title>{escape(title)}</title><style>{STYLE}</style></head>\n<body>{body}\n"
        f"<script>{get_plotlyjs()}</script><script>{_DRAW}</script></body></html>\n"
    )


def html_section(title: str, note: str, content: str) -> str:
    return f"<section><h2>{title}</h2><p>{escape(note)}</p>{content}</section>"


def html_chart(figure: charts.Figure) -> str:
    return f'<div class="chart" data-figure="{escape(json.dumps(figure))}"></div>'


def html_table(table: Table, style: str = "") -> str:
    def row(cells: list[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    header = row(table[0], "th") if any(table[0]) else ""
    body = "".join(row(cells, "td") for cells in table[1])
    return f'<div class="table"><table class="{style}">{header}{body}</table></div>'
