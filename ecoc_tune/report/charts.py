"""The report's charts, as Plotly figures. They hold numbers and our own words, never users' text."""

import math
from typing import Any

import numpy as np
from plotly.colors import sample_colorscale

from ecoc_tune.ensemble.diversity import LARGER_IS_MORE_DIVERSE
from ecoc_tune.report.formatting import score_name
from ecoc_tune.runs.results import Candidate, Results

Figure = dict[str, Any]
_MOST_IN_LEGEND = 12
_INK = "#1f2933"
_PICK = "#d1342f"


def accuracy_against_learners(results: Results) -> Figure:
    assert results.best
    pools = _by_n(results)
    colours = _colours(results)
    highlighted = {results.classes, results.best.n}
    in_legend = set(list(pools)[:: math.ceil(len(pools) / _MOST_IN_LEGEND)]) | highlighted
    traces = []
    for n, rows in pools.items():
        style = {
            "name": f"N={n} (plain)" if n == results.classes else f"N={n}",
            "showlegend": n in in_legend,
            "mode": "lines+markers" if len(results.candidates) < 200 or len(rows) == 1 else "lines",
            "line": {"color": colours[n], "width": 3 if n in highlighted else 1.3},
            "marker": {"size": 4},
        }
        traces.append(_points(rows, "learners", "accuracy") | style)
    return _figure(
        [*traces, _pick(results, "learners")], "learners, L", "validation accuracy", _range_of_the_best(results)
    )


def accuracy_against_disagreement(results: Results) -> Figure:
    """The paper's measure mostly reflects N, so it gets no front."""
    colours = _colours(results)
    marker = {"color": [colours[row.n] for row in results.candidates], "size": 6, "opacity": 0.6}
    candidates = _points(results.candidates, "disagreement", "accuracy") | {"name": "candidates", "marker": marker}
    traces = [candidates, _pick(results, "disagreement")]
    return _figure(traces, "disagreement, the paper's measure", "validation accuracy", _range_of_the_best(results))


def title_of_front(results: Results) -> str:
    name = score_name(results.score)
    return f"{name[0].upper()}{name[1:]} against diversity"


def score_against_diversity(results: Results) -> Figure:
    rows = results.candidates
    score = results.score
    colours = _colours(results)
    front = sorted((row for row in rows if row.pareto), key=lambda row: row.diversity)
    traces = [
        _points(rows, "diversity", score)
        | {"name": "candidates", "marker": {"color": [colours[row.n] for row in rows], "size": 6, "opacity": 0.6}},
        _points(front, "diversity", score)
        | {"name": "Pareto front", "mode": "lines+markers", "line": {"color": _INK, "dash": "dot", "width": 1}}
        | {"marker": {"symbol": "circle-open", "size": 11}},
        _pick(results, "diversity", score),
    ]
    direction = "higher" if LARGER_IS_MORE_DIVERSE[results.diversity_measure] else "lower"
    title = f"{results.diversity_measure.replace('_', ' ').replace('q ', 'Q ')}: {direction} is more diverse"
    figure = _figure(traces, title, f"validation {score_name(score)}", _range_of_the_best(results, score))
    figure["layout"]["yaxis"]["tickformat"] = _number_format(score, ".1%")
    return figure


def base_accuracy_against_n(results: Results) -> Figure:
    longest = [rows[-1] for rows in _by_n(results).values()]
    if results.baseline and longest[-1].n != results.classes:
        longest.append(results.baseline)
    trace = _points(longest, "n", "base_accuracy") | {"mode": "lines+markers", "line": {"color": _INK}}
    figure = _figure([trace | {"showlegend": False}], "meta-classes, N", "mean accuracy of a base learner", None)
    figure["layout"]["xaxis"] |= {
        "type": "log",
        "tickvals": [row.n for row in longest] if len(longest) < 12 else None,
    }
    return figure


def accuracy_against_coverage(results: Results) -> Figure:
    points = [point for point in results.coverage_curve if point.accuracy is not None]
    trace = {
        "x": [point.coverage for point in points],
        "y": [point.accuracy for point in points],
        "customdata": [point.min_probability for point in points],
        "mode": "lines+markers",
        "line": {"color": _PICK},
        "showlegend": False,
        "hovertemplate": "at %{customdata}: %{y:.1%} right, of the %{x:.1%} answered<extra></extra>",
    }
    figure = _figure([trace], "coverage: the share of rows answered", "accuracy of the answered", None)
    figure["layout"]["height"] = 300
    figure["layout"]["xaxis"]["tickformat"] = ".0%"
    return figure


def loss_against_epoch(results: Results) -> Figure:
    traces = [
        {
            "x": curve.epochs,
            "y": curve.losses,
            "mode": "lines" if len(curve.epochs) > 1 else "markers",
            "line": {"color": _INK, "width": 1},
            "opacity": 0.5,
            "showlegend": False,
            "hovertemplate": f"learner {curve.learner}, epoch %{{x}}: %{{y:.4f}}<extra></extra>",
        }
        for curve in results.loss_curves
    ]
    figure = _figure(traces, "epoch", "training loss", None)
    figure["layout"]["height"] = 300
    figure["layout"]["yaxis"]["tickformat"] = ".3~g"
    return figure


def lead_over_baselines(results: Results) -> Figure:
    rows = [row for row in results.baselines[::-1] if not (results.best and row.is_same_as(results.best))]
    scale = 1 if results.score == "log_loss" else 100
    unit = "" if results.score == "log_loss" else "points of "
    trace = {
        "x": [scale * row.difference for row in rows],
        "y": [row.name.replace("_", " ") for row in rows],
        "error_x": {
            "array": [scale * (row.high - row.difference) for row in rows],
            "arrayminus": [scale * (row.difference - row.low) for row in rows],
            "color": _INK,
        },
        "mode": "markers",
        "marker": {"color": _PICK, "size": 10},
        "showlegend": False,
        "hovertemplate": "%{x:+.3g}<extra></extra>",
    }
    figure = _figure([trace], f"the pick's lead in {unit}test {results.score}, with its 95% interval", "", None)
    figure["layout"] |= {"height": 110 + 38 * len(rows), "yaxis": {"automargin": True}}
    figure["layout"]["xaxis"] |= {"zeroline": True, "zerolinecolor": _INK, "rangemode": "tozero"}
    return figure


def _by_n(results: Results) -> dict[int, list[Candidate]]:
    pools: dict[int, list[Candidate]] = {}
    for row in results.candidates:
        pools.setdefault(row.n, []).append(row)
    return pools


def _colours(results: Results) -> dict[int, str]:
    ns = list(_by_n(results))
    shades = sample_colorscale("Viridis", np.linspace(0.1, 0.8, len(ns)).tolist()[::-1])
    return dict(zip(ns, shades, strict=True)) | {results.classes: _INK}


def _points(rows: list[Candidate], x: str, y: str) -> dict[str, Any]:
    value = f"%{{y:{_number_format(y, '.2%')}}}"
    return {
        "x": [getattr(row, x) for row in rows],
        "y": [getattr(row, y) for row in rows],
        "customdata": [[row.n, row.learners] for row in rows],
        "hovertemplate": "N=%{customdata[0]}, L=%{customdata[1]}<br>" + value + "<extra></extra>",
        "mode": "markers",
    }


def _pick(results: Results, x: str, y: str = "accuracy") -> dict[str, Any]:
    assert results.best
    marker = {"symbol": "star", "size": 17, "color": _PICK, "line": {"color": "white", "width": 1}}
    name = "pick" if results.state == "finished" else "leader"
    return _points([results.best], x, y) | {"name": name, "marker": marker}


def _number_format(measure: str, of_a_share: str) -> str:
    return ".3f" if measure == "log_loss" else of_a_share


def _range_of_the_best(results: Results, score: str = "accuracy") -> list[float]:
    """Short codes score far worse than the rest, and would flatten the part that matters."""
    assert results.best
    sign = -1 if score == "log_loss" else 1
    qualities = [sign * getattr(row, score) for row in results.candidates]
    top = max(qualities)
    middle = float(np.median(qualities))
    low = min(max(min(qualities), middle - 4 * (top - middle) - 0.005), sign * getattr(results.best, score))
    margin = 0.06 * (top - low) + 0.001
    return sorted([sign * (low - margin), sign * (top + margin)])


def _figure(traces: list[dict[str, Any]], x_title: str, y_title: str, y_range: list[float] | None) -> Figure:
    axis = {"gridcolor": "#e8ebef", "zeroline": False, "automargin": True}
    layout = {
        "height": 380,
        "margin": {"l": 10, "r": 10, "t": 24, "b": 10},
        "font": {"family": "system-ui, sans-serif", "color": _INK},
        "xaxis": axis | {"title": {"text": x_title}},
        "yaxis": axis | {"title": {"text": y_title, "standoff": 12}, "tickformat": ".1%", "range": y_range},
    }
    return {"data": traces, "layout": layout, "config": {"displayModeBar": False, "responsive": True}}
