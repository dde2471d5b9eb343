"""`ecoc-tune ui` on a folder, and a run in a notebook. tests/cluster/test_team.py has the page on a cluster."""

import json
import re
import shutil
import signal
import threading
from pathlib import Path

import pytest
from fastapi.testclient import TestClient
from playwright.sync_api import expect

from ecoc_tune.interface import ui
from ecoc_tune.interface.ui import ui_app
from ecoc_tune.runs.folder import RunFolder
from ecoc_tune.runs.listing import FolderRunStore, run_store_in
from ecoc_tune.space.loading import load_space
from tests.cluster.local import free_port
from tests.support import QUICK, answers, blobs, quick_space, start, table, wait_for

ODD_NAME = "<img src=x onerror=alert(1)> 100%?"


@pytest.fixture
def client(finished_run):
    for name in ("plain", ODD_NAME, "broken", "failed"):
        shutil.copytree(finished_run.path, Path("runs", name))
    Path("runs/broken/results.json").write_text("{")
    results = Path("runs/failed/results.json")
    results.write_text(results.read_text().replace('"finished"', '"failed"', 1))
    return TestClient(ui_app(run_store_in("runs")), "http://127.0.0.1:8266")


def test_names_stay_text_and_trouble_is_shown_plainly(client):
    assert "<img" not in client.get("/").text
    assert "<img" not in client.get("/compare", params={"run": ["plain", ODD_NAME]}).text
    assert "Baselines" in client.get("/run/plain").text
    assert "<h1>Failed" in client.get("/run/failed").text
    assert "is damaged" in client.get("/run/broken").text
    assert client.get("/run/%2E%2E").status_code == 404


@pytest.mark.parametrize(
    ("text", "names"),
    [("ann", ["ann-shoes", "hats"]), ("owner:ann", ["hats"]), ("owner:ANN shoes", []), ("state:failed", ["failed"])],
)
def test_the_filter_is_in_the_address_and_matches_whole_beginnings(client, text, names):
    for name, owner in {"ann-shoes": "joanna", "scanner": "joanna", "hats": "ann"}.items():
        manifest = shutil.copytree(Path("runs/plain"), Path("runs", name)) / "manifest.json"
        manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"owner": owner}))
    page = client.get("/", params={"q": text}).text
    assert sorted(re.findall(r'name="run" value="([^"]+)"', page)) == names
    assert f'id="filter" value="{text}"' in page


def test_an_empty_list_gives_a_command():
    assert "ecoc-tune search DATA" in TestClient(ui_app(run_store_in("./runs")), "http://localhost").get("/").text


def test_a_search_that_is_preparing_is_no_error(client):
    with RunFolder(Path("runs/new")).locked():
        Path("runs/new/search.log").write_text("2026-01-01 10:00:00 Preparing the search.\nFeatures: 256 of 900 rows")
        response = client.get("/run/new")
    assert response.status_code == 200
    assert "Features: 256 of 900" in response.text
    assert "Interrupted while it prepared" in client.get("/run/new").text


def test_a_failed_search_shows_its_command_and_its_settings(client):
    page = client.get("/run/failed").text
    assert "<title>failed (failed)" in page
    assert "<pre>ecoc_tune.search(space" in page
    assert "network: mlp" in page


def test_the_comparison_is_that_of_the_command(client, search_here, run_command):
    data = {"train": blobs(), "test": blobs(rows=15, seed=1)}
    search_here(quick_space(seed=1, data={"split_seed": 0}, training=QUICK | {"lr": 0.01}), data=data, out="runs/other")
    compared = json.loads(run_command("compare", "runs/plain", "runs/other", "--json")[1])
    assert list(compared["settings"]) == ["seed"]  # the others are defaults that were written out
    page = client.get("/compare", params={"run": ["plain", "other"]}).text
    assert "{:+.2f} ({:+.2f}, ".format(*(100 * compared["runs"][1][key] for key in ("difference", "low"))) in page

    search_here(quick_space(data={"label": "kind"}), data=table(), out="runs/unlike")
    assert "not of one task" in client.get("/compare", params={"run": ["plain", "unlike"]}).text


def test_a_store_that_hangs_is_named_and_its_late_answer_is_used(client, monkeypatch):
    has_recovered = threading.Event()
    summaries = FolderRunStore.summaries
    monkeypatch.setattr(ui, "_SECONDS_BEFORE_SAYING_SO", 0.05)
    monkeypatch.setattr(FolderRunStore, "summaries", lambda store: has_recovered.wait() and summaries(store))
    for path in ("/", "/", "/run/plain"):
        response = client.get(path)
        assert (response.status_code, "Still waiting for runs" in response.text) == (504, True)
    has_recovered.set()
    wait_for(lambda: "plain" in client.get("/").text)


def test_it_only_reads_and_only_for_this_machine(client):
    assert client.get("/", headers={"Host": "elsewhere.example"}).status_code == 400
    assert client.post("/run/plain").status_code == 405


def test_any_candidate_downloads_as_a_search_space(client):
    download = client.get("/run/plain/best.yaml?n=3&learners=4")
    assert 'filename="plain-n3-l4.yaml"' in download.headers["content-disposition"]
    assert download.text.startswith("# Put the data beside this file")
    Path("best.yaml").write_bytes(download.content)
    grid = load_space("best.yaml").grid
    assert (grid.n, grid.learners) == ([3], [4])
    assert "not scored" in client.get("/run/plain/best.yaml?n=5").text


def test_a_notebook_gets_the_leaderboard_and_a_chart(finished_run):
    shown = finished_run._repr_html_()
    assert "standard error" in shown
    assert "validation accuracy" in shown.partition("<iframe")[2]


@pytest.mark.slow
def test_the_list_filters_compares_and_notices_a_lost_server(client, page):
    port = free_port()
    server = start("ui", "--port", port)
    wait_for(lambda: answers(f"http://127.0.0.1:{port}"))
    page.goto(f"http://127.0.0.1:{port}")
    page.get_by_label("Filter").fill("finished")
    expect(page.locator("tr.run")).to_have_count(2)
    assert page.url.endswith("?q=finished")
    for box in page.locator("tr.run:visible input").all():
        box.check()
    shutil.copytree("runs/plain", "runs/later")
    page.get_by_role("link", name="later").wait_for()
    page.get_by_role("button").click()
    page.locator(".chart .scatterlayer .point").first.wait_for()
    assert page.locator(".chart").count() == 2
    page.go_back()
    expect(page.get_by_label("Filter")).to_have_value("finished")
    expect(page.locator("tr.run")).to_have_count(3)
    page.get_by_role("link", name=ODD_NAME).click()
    with page.expect_download() as download:
        page.get_by_role("link", name="The search space of the pick").click()
    assert download.value.suggested_filename.endswith("-best.yaml")
    server.send_signal(signal.SIGSTOP)  # it hangs, with its connections open
    expect(page.get_by_text("is lost")).to_be_in_viewport(timeout=30_000)
    server.send_signal(signal.SIGCONT)
    expect(page.get_by_text("is lost")).to_have_count(0, timeout=30_000)


@pytest.mark.slow
def test_a_refresh_keeps_the_zoom_the_focus_and_the_selection(client, page):
    results = Path("runs/plain/results.json")
    figures = json.loads(results.read_text()) | {"state": "running"}
    results.write_text(json.dumps(figures))
    RunFolder(Path("runs/plain")).mark_as_copy(of_live_run=True)
    port = free_port()
    start("ui", "--port", port)
    wait_for(lambda: answers(f"http://127.0.0.1:{port}"))
    page.goto(f"http://127.0.0.1:{port}/run/plain")

    chart = page.locator(".chart").first
    box = chart.locator(".nsewdrag").bounding_box()
    page.mouse.move(box["x"] + 40, box["y"] + 40)
    page.mouse.down()
    page.mouse.move(box["x"] + 200, box["y"] + 160, steps=5)
    page.mouse.up()
    zoom = chart.evaluate("chart => [chart.isZoomed, chart.layout.xaxis.range, chart.layout.yaxis.range]")
    link = page.get_by_role("link", name="The search space of the leader")
    link.focus()
    page.evaluate("getSelection().selectAllChildren(document.querySelector('#leaders p'))")

    figures["candidates"][0]["accuracy"] = 0.3
    results.write_text(json.dumps(figures | {"trainings": 777}))
    page.get_by_text("777 learners trained").wait_for()
    assert zoom[0]
    assert chart.evaluate("chart => [chart.isZoomed, chart.layout.xaxis.range, chart.layout.yaxis.range]") == zoom
    assert chart.evaluate("chart => chart.data[0].y[0]") == 0.3
    expect(link).to_be_focused()
    assert page.evaluate("getSelection().toString()") == "These figures are from validation rows."
