import itertools
import json
import logging
import os
import shutil
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import optuna
import pytest
import torch

import ecoc_tune
from ecoc_tune.tasks import search as searching
from ecoc_tune.tasks.request import Preparation
from tests.support import ROOT, banked, blobs, quick_space, wait_for


def test_the_public_names():
    assert all(
        getattr(ecoc_tune, name) for name in ("search", "open_run", "load_model", "Run", "InputError", "EcocTuneError")
    )
    assert ecoc_tune.search.__doc__.startswith("Starts")
    assert not hasattr(ecoc_tune, "serach")


def test_a_run_gives_figures_a_frame_and_a_model(finished_run):
    run = ecoc_tune.open_run(finished_run.path)
    assert run.best.n == run.best["n"]
    assert len(run.candidates) == 4
    assert run.candidates.pareto.any()
    model, x = run.model(), blobs()[0]
    assert model.classes_.tolist() == list(range(6))
    assert model.predict_proba(x).sum(axis=1) == pytest.approx(1)
    assert (model.classes_[model.predict_proba(x).argmax(axis=1)] == model.predict(x)).all()
    assert model.predict(x[:0]).shape == (0,)


def test_without_a_folder_other_data_gets_another(search_here):
    paths = [search_here(quick_space(), data=blobs(seed=seed), out=None).path for seed in (0, 1, 0)]
    assert paths[0] == paths[2] != paths[1]
    assert Path(paths[0]).parent == Path("runs")


def test_a_run_keeps_its_pick_when_the_search_moves_on(search_here, finished_run):
    early, (x, _) = ecoc_tune.open_run(shutil.copytree(finished_run.path, "run")), blobs()
    before = early.model().predict_proba(x)
    space = quick_space(space={"n": [4], "learners": [7], "code": "random"}, combiner="vote")
    assert search_here(space, data={"train": blobs(), "test": blobs(rows=15, seed=1)}).best.n == 4
    assert (early.model().predict_proba(x) == before).all()


def test_data_are_read_once_and_the_callers_settings_stay(search_here):
    (x, y), reads = blobs(), []

    class Rows(torch.utils.data.Dataset):
        def __len__(self):
            return len(x)

        def __getitem__(self, index):
            reads.append(index)
            return x[index], y[index]

    def settings():
        cudnn = torch.backends.cudnn
        return (
            logging.root.manager.disable,
            dict(os.environ),
            list(warnings.filters),
            cudnn.deterministic,
            cudnn.conv.fp32_precision,
        )

    model = search_here(quick_space(), data=(x, y)).model()  # libraries add filters as they are imported
    logging.disable(logging.DEBUG)
    try:
        before = settings()
        search_here(quick_space(), data=Rows(), out=None)
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(model.predict, [x] * 200))
        assert settings() == before
        assert len(reads) == len(x)
    finally:
        logging.disable(logging.NOTSET)


def test_ray_starts_while_slow_data_loads(monkeypatch):
    monkeypatch.setattr("ecoc_tune.tasks.request._QUICK_SECONDS", 0)
    started = threading.Event()
    with ExitStack() as stack:
        assert Preparation(None, stack, SimpleNamespace(start=started.set))._beside_ray(lambda: started.wait(30))


def test_the_study_opens_in_optuna_dashboard(finished_run):
    from optuna_dashboard import wsgi

    journal = optuna.storages.journal.JournalFileBackend(f"{finished_run.path}/optuna.journal")
    application = wsgi(optuna.storages.JournalStorage(journal))
    request = {"REQUEST_METHOD": "GET", "PATH_INFO": "/api/studies/0", "wsgi.errors": None}
    study = json.loads(b"".join(application(request, lambda status, headers, error=None: None)))
    assert {parameter["name"] for parameter in study["trials"][0]["params"]} == {"n", "learners"}


@pytest.mark.slow
def test_in_a_notebook_kernel():
    """Two searches in a row, an interrupt, and a network defined in a cell."""
    from jupyter_client.manager import start_new_kernel

    manager, client = start_new_kernel()

    def cell(code):
        shown = []
        reply = client.execute_interactive(
            code, output_hook=lambda message: shown.append(message["content"]), timeout=300
        )
        return reply["content"].get("ename"), "".join(content.get("text", "") for content in shown)

    try:
        assert cell(
            f"import sys; sys.path.append({str(ROOT)!r})\n"
            "import ecoc_tune, torch\nfrom tests.support import blobs, quick_space\n"
            "class Net(torch.nn.Linear):\n"
            "    def __init__(self, input_shape, n_outputs): super().__init__(input_shape[0], n_outputs)\n"
            "space = quick_space(training={'network': Net, 'epochs': 40}, space={'n': [3], 'learners': [16]})"
        ) == (None, "")
        error, shown = cell("print(ecoc_tune.search(quick_space(), data=blobs()))")
        assert error is None
        assert "Finished" in shown
        assert "Ray dashboard" in shown

        search = "run = ecoc_tune.search(space, data=blobs(), out='run')"
        interrupter = threading.Thread(target=lambda: wait_for(lambda: banked("run")) and manager.interrupt_kernel())
        interrupter.start()
        assert cell(search)[0] == "KeyboardInterrupt"
        assert ecoc_tune.open_run("run").state == "interrupted"
        kept = banked("run")
        time.sleep(1)  # the kernel drops requests that arrive right after an error
        load = "model = ecoc_tune.load_model(run.export('out'), network=Net)"
        error, shown = cell(f"{search}\n{load}\nprint(model.predict(blobs()[0]).shape)")
        assert error is None
        assert "(240,)" in shown
        assert kept.items() < banked("run").items()
    finally:
        client.stop_channels()
        manager.shutdown_kernel()


def test_a_stall_while_saving_does_not_freeze_the_progress(search_here, monkeypatch):
    clock = itertools.count(step=100.0)  # so every snapshot seems to take 100 s
    monkeypatch.setattr(searching, "time", SimpleNamespace(monotonic=lambda: next(clock), time=time.time))
    shown_trainings = set()

    def train(worker, pack):
        shown_trainings.add(ecoc_tune.open_run("run").trainings)
        return worker.train(pack)

    search_here(quick_space(resources={"pack": 1}), data=blobs(), train=train)
    assert len(shown_trainings) > 3


def test_plan_and_evaluate_have_counterparts(finished_run):
    assert "6 classes" in ecoc_tune.plan(quick_space(), data=blobs())
    figures = ecoc_tune.evaluate(finished_run.model(), blobs(rows=15, seed=1))
    assert figures.accuracy == pytest.approx(finished_run.best.test_accuracy)
    assert ecoc_tune.evaluate(finished_run.export("out"), blobs(rows=15, seed=1)).rows == 90
