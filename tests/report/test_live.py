"""`ecoc-tune ui` on a folder, and a run in a notebook. tests/cluster/test_team.py has the page on a cluster."""

import shutil
from pathlib import Path

import pytest
from fastapi.testclient import TestClient

from ecoc_tune.interface.ui import ui_app
from ecoc_tune.runs.listing import run_store_in
from ecoc_tune.space.loading import load_space
from tests.cluster.local import free_port, kill_family
from tests.support import answers, start, wait_for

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


def test_it_only_reads_and_only_for_this_machine(client):
    assert client.get("/", headers={"Host": "elsewhere.example"}).status_code == 400
    assert client.post("/run/plain").status_code == 405


def test_any_candidate_downloads_as_a_search_space(client):
    Path("best.yaml").write_bytes(client.get("/run/plain/best.yaml?n=3&learners=4").content)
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
    assert page.locator("tr.run:visible").count() == 2
    for box in page.locator("tr.run:visible input").all():
        box.check()
    shutil.copytree("runs/plain", "runs/later")
    page.get_by_role("link", name="later").wait_for()
    page.get_by_role("button").click()
    page.locator(".chart .scatterlayer .point").first.wait_for()
    assert page.locator(".chart").count() == 2
    page.goto(f"http://127.0.0.1:{port}")
    page.get_by_role("link", name=ODD_NAME).click()
    with page.expect_download() as download:
        page.get_by_role("link", name="best.yaml of the pick").click()
    assert download.value.suggested_filename == "best.yaml"
    kill_family(server)
    page.get_by_text("is lost").wait_for()
