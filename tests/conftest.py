import contextlib
import os
import shutil
import sys

# No test may find a real pretrained model, whatever this machine has fetched. The hub's client reads these on import.
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["HF_HUB_CACHE"] = os.devnull
os.environ["OMP_NUM_THREADS"] = "1"  # tests run side by side

import pytest
import torch

from tests.cluster.local import kill_family, s3_server
from tests.in_process import InProcess, search_in_process
from tests.support import STARTED, blobs, quick_space


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ECOC_TUNE_SHARDS", str(tmp_path / "shards"))
    monkeypatch.setattr(sys, "path", list(sys.path))
    torch.set_num_threads(1)
    yield
    while STARTED:
        if (process := STARTED.pop()).poll() is None:
            kill_family(process)


@pytest.fixture(scope="session")
def search_here():
    return search_in_process


@pytest.fixture(scope="session")
def finished_run(tmp_path_factory):
    data = {"train": blobs(), "test": blobs(rows=15, seed=1)}
    return search_in_process(quick_space(), data=data, out=tmp_path_factory.mktemp("finished") / "run")


@pytest.fixture
def without_ray(monkeypatch):
    """Commands and public functions train in this process."""
    monkeypatch.setattr(
        "ecoc_tune.cluster.executor.TuneExecutor", lambda address, job=None: contextlib.nullcontext(InProcess())
    )


@pytest.fixture
def run_command(monkeypatch, capsys):
    """The command line in this process. Returns its exit status, standard output and standard error."""
    from ecoc_tune.cli import main

    monkeypatch.setattr(main.signal, "signal", lambda number, handler: None)

    def run(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["ecoc-tune", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_:
            main.main()
        return exit_.value.code, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def s3_environment(tmp_path_factory):
    if not shutil.which("weed"):
        pytest.skip("the S3 tests need SeaweedFS's `weed` on PATH (conda-forge: seaweedfs)")
    with s3_server(tmp_path_factory.mktemp("s3")) as environment:
        yield environment


@pytest.fixture
def page():
    """A page in real Chromium."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("the browser tests need `chromium` on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])
        yield browser.new_page(viewport={"width": 1280, "height": 900})
        browser.close()
