"""Temporary folders that do not pile up, even when their process is killed."""

import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

_PREFIX = "ecoc-"
_LOCK = ".ecoc-tune-scratch"
_SECONDS_TO_TAKE_A_LOCK = 5


@contextmanager
def scratch_folder(within: str | None = None) -> Iterator[Path]:
    """It first removes the folders whose lock nobody holds any more."""
    parent = Path(within or tempfile.gettempdir())
    for lock in list(parent.glob(f"{_PREFIX}*/{_LOCK}")):
        with suppress(OSError):  # in use, someone else's, or just removed
            if time.time() - lock.stat().st_mtime > _SECONDS_TO_TAKE_A_LOCK:
                FileLock(lock).acquire(blocking=False).lock.release()
                shutil.rmtree(lock.parent)
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
    try:
        with FileLock(folder / _LOCK):
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
