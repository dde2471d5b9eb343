"""`ecoc-tune ui` on a real cluster and on a real object store, when things go wrong."""

import contextlib
import re
import shutil
from pathlib import Path

import psutil
import pytest
import requests

from tests.cluster.local import Cluster, family_of, free_port
from tests.support import answers, blobs, cli, quick_space, start, wait_for, write_pictures, write_space

pytestmark = pytest.mark.slow


def served(*arguments, env):
    """Starts `ui`, and returns a function that gets one of its pages."""
    port = free_port()
    start("ui", *arguments, "--port", port, env=env)
    wait_for(lambda: answers(f"http://127.0.0.1:{port}"))
    return lambda path: requests.get(f"http://127.0.0.1:{port}{path}", timeout=30)


def answered(get, path):
    return wait_for(lambda: (response := get(path)).status_code != 504 and [response])[0]


@contextlib.contextmanager
def hanging(processes):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.suspend()
    try:
        yield
    finally:
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.resume()


def test_on_a_cluster():
    with Cluster("--num-cpus=2") as cluster:

        def command(*arguments, status=0):
            return cli(*arguments, "--address", cluster.url, env=cluster.env, status=status)

        get = served("--address", cluster.url, env=cluster.env)
        assert "ecoc-tune submit DATA" in answered(get, "/").text

        missing = ["--data-on-cluster", "--set", "data.source=/nowhere/rows.csv", "--label", "kind"]
        command("submit", write_space(Path("space")), "--name", "lost", *missing, "--wait", status=2)
        assert '<span class="state failed">' in answered(get, "/").text
        page = answered(get, "/run/lost").text
        assert "Failed while it prepared the data" in page
        assert "/nowhere/rows.csv" in page

        write_pictures(Path("photos"), rows=20)
        for file in sorted(Path("photos/a").iterdir())[:8]:
            file.rename(Path("photos/b", f"misfiled-{file.name}"))
        keys = [
            "training.network=mlp",
            "training.epochs=5",
            "space.n=all",
            "space.learners=1",
            "data.folds=1",
            "data.test=0.5",
            "data.group=none",
        ]
        command("submit", "photos", "--name", "photos", *(word for key in keys for word in ("--set", key)), "--wait")
        shutil.rmtree("photos")
        command("fetch", "photos", "--out", "fetched")
        cli("report", "fetched")
        for page in (Path("fetched/report.html").read_text(), answered(get, "/run/photos").text):
            captions = re.findall(r'<img alt="" src="data:image/jpeg[^>]+><figcaption>([^<]+)', page)
            assert captions
            assert all(
                re.fullmatch(r"[abc]/(misfiled-)?\d{3}\.png \(train\)\n.*labelled as [abc].*", caption)
                for caption in captions
            )

        with hanging(family_of(cluster.head)):
            assert f"Still waiting for {cluster.url}" in get("/").text
        wait_for(lambda: "photos" in get("/").text)


def test_on_an_object_store(s3_environment, search_here, monkeypatch):
    for name, value in s3_environment.items():
        monkeypatch.setenv(name, value)
    for seed in (0, 1):
        search_here(quick_space(seed=seed), data=blobs(), out=f"s3://bucket/watched/seed-{seed}")
    get = served("s3://bucket/watched", env=s3_environment)
    assert "seed-1" in answered(get, "/").text
    assert "Which N and L?" in answered(get, "/run/seed-0").text
    assert "Each lead is over seed-0" in answered(get, "/compare?run=seed-0&run=seed-1").text

    with hanging([child for child in psutil.Process().children() if child.name() == "weed"]):
        response = get("/")
    assert response.status_code in (503, 504)
    assert "s3://bucket/watched" in response.text.partition("<main>")[2]
    wait_for(lambda: "seed-1" in get("/").text)
