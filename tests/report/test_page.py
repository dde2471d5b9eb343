from pathlib import Path

import numpy as np
import pytest

from ecoc_tune.report.page import write_report
from ecoc_tune.runs.results import Results
from tests.support import quick_space, table

NAMES = [
    "<script>window.hacked = 1</script>",
    "<img src=x onerror='window.hacked = 1'>",
    "=1+1",
    "[red]x",
    "a & b",
    "é",
]
SECTIONS = [
    "What was left out",
    "Recipes",
    "The weakest classes",
    "Answering only when sure",
    "Baselines",
    "What it cost",
    "To repeat it",
    "The theory",
]


@pytest.fixture
def run(search_here):
    return search_here(quick_space(data={"label": "kind"}), data=table(names=NAMES))


def test_the_verdict_comes_first_and_labels_are_escaped(run):
    body = run.report("elsewhere/r.html").read_text(encoding="utf-8").split("<body>")[1].split("<script>/**")[0]
    places = [
        body.index(words)
        for words in ["\u201ckind\u201d", "<h1>", "test rows (95% interval", *(f"<h2>{name}" for name in SECTIONS)]
    ]
    assert places == sorted(places)
    assert "<img" not in body
    assert "<script>w" not in body
    assert "&lt;" in body


def test_an_unfinished_run_has_no_verdict(run):
    results = run._results.model_copy(update={"state": "interrupted", "verdict": None, "best": None, "candidates": []})
    assert "No verdict yet" in write_report(run._snapshot.manifest, results, None, Path("r.html")).read_text(
        encoding="utf-8"
    )


@pytest.mark.slow
def test_a_large_report_draws_offline_in_chromium(run, page):
    rng, template = np.random.default_rng(0), run._results.candidates[0].figures()
    candidates = [
        template
        | {"n": n, "learners": size, "accuracy": 0.9 - 1 / size / n + rng.normal(0, 0.002), "diversity": 200 / n}
        for n in range(2, 243, 6)
        for size in range(4, 29)
    ]
    results = Results.model_validate(
        run._results.figures() | {"classes": 242, "candidates": candidates, "best": run.best | candidates[300]}
    )
    requests, errors = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.goto(write_report(run._snapshot.manifest, results, None, Path("r.html").absolute()).as_uri())
    assert page.locator(".chart .scatterlayer .trace").count() >= 41 + 3 + 1 + 1
    legends = [chart.locator(".legend .traces").count() for chart in page.locator(".chart").all()]
    assert 5 < max(legends) <= 15
    assert errors == []
    assert len(requests) == 1
    assert page.evaluate("window.hacked") is None
    assert page.evaluate("document.documentElement.scrollWidth") <= 1280
    assert any(name in page.inner_text("body") for name in NAMES[:2])
