import base64
import io
import json
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from ecoc_tune.report import charts
from ecoc_tune.report.answers import side_by_side_table, which_n_and_l
from ecoc_tune.report.page import write_report
from ecoc_tune.runs.answers import answers_of
from ecoc_tune.runs.results import Results
from tests.support import quick_space, table, write_pictures

NAMES = [
    "<script>window.hacked = 1</script>",
    "<img src=x onerror='window.hacked = 1'>",
    "=1+1",
    "[red]x",
    "a & b",
    "é",
]
SECTIONS = [
    "Which N and L?",
    "What did diversity buy?",
    "Baselines",
    "What was left out",
    "The weakest classes",
    "Rows that may be mislabelled",
    "Answering only when sure",
    "Recipes",
    "What it cost",
    "To repeat it",
    "Definitions",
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


def test_the_report_has_a_name_a_date_and_a_link_to_each_section(run):
    Path("run/audit").mkdir()
    Path("run/audit/audit.json").write_text('{"format_version": 1, "pi')
    page = run.report().read_text(encoding="utf-8").split("<script>")[0]
    assert re.search(r"<title>run · ecoc-tune report.*<b>run</b> &middot; started \d{4}-\d\d-\d\d", page, re.S)
    assert re.findall(r'href="#([\w-]+)"', page) == re.findall(r'<section id="([\w-]+)"', page)
    assert "ecoc-tune audit RUN" in page


def test_the_answers_are_computed_from_the_candidates(run, run_command):
    answers = json.loads(run_command("show", "run", "--json")[1])["answers"]
    by_point = run.candidates.set_index(["n", "learners"])
    np.testing.assert_allclose(by_point.combined_loss, by_point.mean_learner_loss - by_point.diversity_gain)
    (trade,) = answers["trades"]
    lead = by_point.combined_loss[6, 6] - by_point.combined_loss[3, 6]
    assert trade["won_back"] - trade["given_up"] == pytest.approx(lead)
    assert answers["best_code"]["n"] == 3
    shown = run_command("show", "run")[1]
    assert f"gave up {trade['given_up']:.3f}" in shown
    assert "Q statistic" in shown


def test_a_plain_pick_stands_once_beside_the_best_code(run):
    results = run._results
    plain, code = (next(row for row in results.candidates[::-1] if row.n == n) for n in (6, 3))
    small = code.model_copy(
        update={"learners": 2, "accuracy": plain.accuracy - 1e-4, "model_bytes": plain.model_bytes // 2}
    )
    results = results.model_copy(update={"best": plain, "baseline": plain, "candidates": [small, plain]})
    answers = answers_of(results)
    assert [row[:2] for row in side_by_side_table(results, answers)[1]] == [
        ["pick, plain ensemble", "N=6, L=6"],
        ["best code", "N=3, L=2"],
    ]
    assert "N=3, L=2 is within one standard error, at 50% of the size." in which_n_and_l(results, answers)


def test_no_axis_runs_far_past_a_perfect_score(run):
    results = run._results.model_copy(deep=True)
    for row in [*results.candidates, results.best, *results.coverage_curve]:
        row.accuracy = 1.0
    for point in results.coverage_curve:
        point.coverage = point.low = point.high = 1.0
    for chart in (charts.accuracy_against_learners, charts.score_against_diversity, charts.accuracy_against_coverage):
        assert chart(results)["layout"]["yaxis"]["range"][1] < 1.005


def test_pictures_name_their_files_and_are_made_from_the_originals(search_here, without_ray):
    write_pictures(Path("photos"), rows=12)
    for file in sorted(Path("photos/a").iterdir())[:4]:
        Image.open(file).resize((300, 150)).save(Path("photos/b", f"misfiled-{file.name}"))
        file.unlink()
    training = {"network": "mlp", "options": {"hidden": []}, "epochs": 8}
    data = {"source": "photos", "folds": 3, "image_size": 8, "group": "none"}
    run = search_here(quick_space(data=data, training=training, space={"n": "all", "learners": 1}))
    run.audit()
    figures = re.findall(r'base64,([^"]+)"><figcaption>([^<]+)', run.report().read_text())
    jpeg, caption = next(figure for figure in figures if "misfiled" in figure[1] and "it may be" in figure[1])
    assert re.fullmatch(r"b/misfiled-\d+\.png \(train\)\nlabelled as b, but it may be a", caption)
    assert Image.open(io.BytesIO(base64.b64decode(jpeg))).size == (160, 80)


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
    page.set_viewport_size({"width": 375, "height": 700})
    page.wait_for_function("document.documentElement.scrollWidth <= 375")
    assert any(name in page.inner_text("body") for name in NAMES[:2])
