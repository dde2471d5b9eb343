"""Containers, Windows, read-only folders and killed processes, as far as Linux can show them."""

import errno
import os
from pathlib import Path

import psutil
import pytest

from ecoc_tune.cluster import head, job_driver
from ecoc_tune.errors import is_out_of_memory
from ecoc_tune.files import write_whole
from ecoc_tune.inputs.limits import memory_limit
from ecoc_tune.temporary import scratch_folder


def refusal(number, path):
    return OSError(number, os.strerror(number), str(path))


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"memory.max": "2000\n"}, 2000),
        ("0::/pods/one", {"pods/one/memory.max": "max\n", "pods/memory.max": "3000\n"}, 3000),
        ("7:memory:/docker/a", {"memory/memory.limit_in_bytes": "4000\n"}, 4000),
        ("0::/", {"memory.max": "max\n"}, psutil.virtual_memory().total),
    ],
)
def test_a_containers_memory_limit_counts(tmp_path, membership, files, expected):
    for name, text in {"proc/self/cgroup": membership, **{f"sys/fs/cgroup/{k}": v for k, v in files.items()}}.items():
        write_whole(tmp_path / name, text.encode())
    assert memory_limit(tmp_path) == expected


def test_a_file_is_replaced_once_its_reader_lets_go(monkeypatch):
    replace, refusals = os.replace, [refusal(errno.EACCES, "results.json")] * 3

    def as_on_windows(*paths):
        if refusals:
            raise refusals.pop()
        replace(*paths)

    monkeypatch.setattr(os, "replace", as_on_windows)
    write_whole(Path("results.json"), b"new")
    assert Path("results.json").read_bytes() == b"new"
    assert not refusals


def test_a_job_that_may_not_link_says_where_its_run_is(monkeypatch, tmp_path, caplog):
    def without_rights(link, *arguments, **keys):
        raise refusal(errno.EPERM, link)

    monkeypatch.setattr(head, "log_folder", lambda: tmp_path)
    monkeypatch.setattr(Path, "home", lambda: tmp_path)
    monkeypatch.setattr(Path, "symlink_to", without_rights)
    job = job_driver.Job(id="job", name="one", owner="owner", command="", ui_command="")
    job_driver.link_by_name(job, Path("runs/one"))
    assert "Copy it from runs/one" in caplog.text


def test_a_read_only_run_folder_is_named(finished_run, run_command, monkeypatch):
    def read_only(new, path):
        raise refusal(errno.EROFS, path)

    monkeypatch.setattr(os, "replace", read_only)
    status, _, err = run_command("report", finished_run.path)
    assert status == 2
    assert "Read-only file system" in err
    assert "--out" in err
    assert "Errno" not in err


def test_scratch_that_a_killed_process_left_is_removed_and_a_live_ones_is_not(tmp_path):
    with scratch_folder(str(tmp_path)) as live:
        (lock,) = live.iterdir()
        write_whole(tmp_path / "ecoc-dead" / lock.name, b"")
        (tmp_path / "ecoc-mine").mkdir()
        for folder in (live, tmp_path / "ecoc-dead"):
            os.utime(folder / lock.name, (0, 0))
        with scratch_folder(str(tmp_path)):
            assert live.exists()
    assert [folder.name for folder in tmp_path.iterdir()] == ["ecoc-mine"]


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", True),
        ("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED", True),
        ("CUDA out of memory. Tried to allocate 2.00 GiB", True),
        ("CUDA error: CUBLAS_STATUS_INVALID_VALUE", False),
    ],
)
def test_each_librarys_words_for_out_of_memory(message, expected):
    assert is_out_of_memory(RuntimeError(message)) is expected
