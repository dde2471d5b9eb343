"""The report's charts, as Plotly figures. The names of recipes are their only text that users choose."""

import math
from collections.abc import Sequence
from html import escape
from typing import Any

import numpy as np
from plotly.colors import qualitative, sample_colorscale

from ecoc_tune.ensemble.diversity import LARGER_IS_MORE_DIVERSE
from ecoc_tune.report.formatting import measure_name, score_name
from ecoc_tune.runs.answers import pools_of
from ecoc_tune.runs.results import Candidate, Results, ScoredMember

Figure = dict[str, Any]
_MOST_IN_LEGEND = 12
_INK = "#1f2933"
_PICK = "#d1342f"
_GAIN = "#7cc4a4"


def score_map(results: Results) -> Figure:
    """A row for each pool and a column for each L. A cell that was never trained is blank."""
    assert results.best
    score = results.score
    pools = pools_of(results)
    sizes = sorted({row.learners for row in results.candidates})
    by_size = [{row.learners: getattr(row, score) for row in pool} for pool in pools]
    low, high = _range_of_the_best(results, score)
    cells = {
        "type": "heatmap",
        "x": list(map(str, sizes)),
        "y": [_pool_name(pool, results) for pool in pools],
        "z": [[own.get(size) for size in sizes] for own in by_size],
        "zmin": low,
        "zmax": high,
        "colorscale": "Viridis",
        "reversescale": score == "log_loss",
        "xgap": 1,
        "ygap": 1,
        "hoverongaps": False,
        "colorbar": {"title": {"text": score_name(score)}, "tickformat": _number_format(score, ".1%"), "thickness": 12},
        "hovertemplate": f"%{{y}}, L=%{{x}}<br>%{{z:{_number_format(score, '.2%')}}}<extra></extra>",
    }
    picked: Sequence[Candidate | ScoredMember] = results.best.members
    members = {(member.recipe_names, member.n): member.learners for member in picked or [results.best]}
    chosen = [(pool, members[key]) for pool in pools if (key := (pool[0].recipe_names, pool[0].n)) in members]
    stars = _star(results) | {
        "x": [str(learners) for _, learners in chosen],
        "y": [_pool_name(pool, results) for pool, _ in chosen],
        "hoverinfo": "skip",
        "showlegend": True,
    }
    figure = _figure(
        [cells, stars | {"name": "in the mix"} if results.best.is_a_mix else stars], "learners, L", "", None
    )
    figure["layout"]["height"] = min(max(130 + 28 * len(pools), 220), 700)
    figure["layout"]["xaxis"] |= {"type": "category", "showgrid": False}
    figure["layout"]["yaxis"] = {"type": "category", "automargin": True, "showgrid": False}
    return figure


def accuracy_against_learners(results: Results) -> Figure:
    few_points = len(results.candidates) < 200
    traces = [
        trace | {"mode": "lines+markers" if few_points or len(trace["x"]) == 1 else "lines"}
        for trace in _trace_of_each_pool(results, "learners", "accuracy")
    ]
    figure = _figure(
        [*traces, _pick(results, "learners")], "learners, L", "validation accuracy", _range_of_the_best(results)
    )
    figure["layout"]["xaxis"]["tickformat"] = "d"
    if max(row.learners for row in [*results.candidates, results.best] if row) <= 10:
        figure["layout"]["xaxis"]["dtick"] = 1
    return figure


def title_of_front(results: Results) -> str:
    name = score_name(results.score)
    return f"{name[0].upper()}{name[1:]} against {measure_name(results.diversity_measure)}"


def score_against_diversity(results: Results) -> Figure:
    """Whatever the measure, more diverse lies to the right."""
    score = results.score
    front = sorted((row for row in results.candidates if row.pareto), key=lambda row: row.diversity)
    traces = [
        *_trace_of_each_pool(results, "diversity", score),
        _points(front, "diversity", score)
        | {"name": "Pareto front", "mode": "lines+markers", "line": {"color": _INK, "dash": "dot", "width": 1}}
        | {"marker": {"symbol": "circle-open", "size": 11, "color": _INK}},
        _pick(results, "diversity", score),
    ]
    title = f"{measure_name(results.diversity_measure)} (more diverse \u2192)"
    figure = _figure(traces, title, f"validation {score_name(score)}", _range_of_the_best(results, score))
    figure["layout"]["yaxis"]["tickformat"] = _number_format(score, ".1%")
    if not LARGER_IS_MORE_DIVERSE[results.diversity_measure]:
        figure["layout"]["xaxis"]["autorange"] = "reversed"
    return figure


def split_of_the_loss(results: Results) -> Figure:
    """Each bar is an average learner's loss: the part that is left, and the part that diversity removes."""
    assert results.best
    pools = pools_of(results)
    rows = {f"{_pool_name(pool, results)}, L={pool[-1].learners}": pool[-1] for pool in pools}
    if results.best.is_a_mix:
        rows["the mix"] = results.best
    parts = {"combined_loss": ("the ensemble's loss", _INK), "diversity_gain": ("removed by diversity", _GAIN)}
    traces = [
        {
            "type": "bar",
            "orientation": "h",
            "name": name,
            "y": list(rows),
            "x": [getattr(row, figure) for row in rows.values()],
            "marker": {"color": colour},
            "hovertemplate": f"%{{y}}<br>{name}: %{{x:.3f}}<extra></extra>",
        }
        for figure, (name, colour) in parts.items()
    ]
    figure = _figure(traces, "the average learner's validation log-loss", "", None)
    legend = figure["layout"]["legend"] | {"traceorder": "normal"}
    figure["layout"] |= {"barmode": "stack", "height": min(120 + 28 * len(rows), 700), "legend": legend}
    figure["layout"]["yaxis"] = {"type": "category", "automargin": True}
    return figure


def accuracy_against_coverage(results: Results) -> Figure:
    points = [point for point in results.coverage_curve if point.accuracy is not None]
    lows = [point.accuracy or 0 if point.low is None else point.low for point in points]
    trace = {
        "x": [point.coverage for point in points],
        "error_y": {
            "array": [(point.high or point.accuracy or 0) - (point.accuracy or 0) for point in points],
            "arrayminus": [(point.accuracy or 0) - low for point, low in zip(points, lows, strict=True)],
            "color": "#b5bdc7",
            "thickness": 1,
        },
        "y": [point.accuracy for point in points],
        "customdata": [point.min_probability for point in points],
        "mode": "lines+markers",
        "line": {"color": _PICK},
        "showlegend": False,
        "hovertemplate": "at %{customdata}: %{y:.1%} right, of the %{x:.1%} answered<extra></extra>",
    }
    figure = _figure(
        [trace], "coverage: the share of rows answered", "accuracy of the answered", _range_of_shares(lows)
    )
    figure["layout"]["height"] = 300
    figure["layout"]["xaxis"] |= {"tickformat": ".0%", "range": _range_of_shares([point.coverage for point in points])}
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


def _pool_name(pool: list[Candidate], results: Results) -> str:
    n = f"N={pool[0].n} (plain)" if pool[0].n == results.classes else f"N={pool[0].n}"
    return f"{escape(pool[0].name)}, {n}" if results.is_a_race else n  # Plotly reads tags in its text


def _trace_of_each_pool(results: Results, x: str, y: str) -> list[dict[str, Any]]:
    """In a study the colour follows N. Of many pools, the legend names evenly spaced ones."""
    pools = pools_of(results)
    shades = sample_colorscale("Viridis", np.linspace(0.1, 0.8, len(pools)).tolist()[::-1])
    traces = []
    for index, pool in enumerate(pools):
        colour = qualitative.D3[index % len(qualitative.D3)] if results.is_a_race else shades[index]
        is_the_baseline = pool[0].n == results.classes and not results.is_a_race
        style = {
            "name": _pool_name(pool, results),
            "showlegend": is_the_baseline or index % math.ceil(len(pools) / _MOST_IN_LEGEND) == 0,
            "line": {"color": _INK if is_the_baseline else colour, "width": 3 if is_the_baseline else 1.5},
            "marker": {"color": _INK if is_the_baseline else colour, "size": 7 if len(pool) < 10 else 4},
        }
        traces.append(_points(pool, x, y) | style)
    return traces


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
    return _points([results.best], x, y) | _star(results)


def _star(results: Results) -> dict[str, Any]:
    marker = {"symbol": "star", "size": 17, "color": _PICK, "line": {"color": "white", "width": 1}}
    return {"name": "pick" if results.state == "finished" else "leader", "mode": "markers", "marker": marker}


def _range_of_shares(lows: list[float]) -> list[float]:
    """It ends just past 100%, however little the shares differ."""
    low = min([*lows, 0.99])
    margin = 0.04 * (1 - low)
    return [low - margin, 1 + margin]


def _number_format(measure: str, of_a_share: str) -> str:
    return ".3f" if measure == "log_loss" else of_a_share


def _range_of_the_best(results: Results, score: str = "accuracy") -> list[float]:
    """Short codes score far worse than the rest, and would flatten the part that matters."""
    assert results.best
    sign = -1 if score == "log_loss" else 1
    qualities = [sign * getattr(row, score) for row in [*results.candidates, results.best]]
    top = max(qualities)
    middle = float(np.median(qualities))
    low = min(max(min(qualities), middle - 4 * (top - middle) - 0.005), sign * getattr(results.best, score))
    margin = 0.06 * (top - low) + 0.001
    return sorted([sign * (low - margin), sign * min(top + margin, 1 + margin / 4)])


def _figure(traces: list[dict[str, Any]], x_title: str, y_title: str, y_range: list[float] | None) -> Figure:
    axis = {"gridcolor": "#e8ebef", "zeroline": False, "automargin": True}
    layout = {
        "height": 380,
        "margin": {"l": 10, "r": 10, "t": 24, "b": 10},
        "legend": {"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom", "font": {"size": 11}},
        "font": {"family": "system-ui, sans-serif", "color": _INK},
        "xaxis": axis | {"title": {"text": x_title}},
        "yaxis": axis | {"title": {"text": y_title, "standoff": 12}, "tickformat": ".1%", "range": y_range},
    }
    return {"data": traces, "layout": layout, "config": {"displayModeBar": False, "responsive": True}}
