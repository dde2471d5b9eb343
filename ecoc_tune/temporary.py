"""What lasts for one `with` block: a temporary folder, or a change to a global setting."""

import logging
import os
import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

_PREFIX = "ecoc-"
_LOCK = ".ecoc-tune-scratch"
_SECONDS_TO_TAKE_A_LOCK = 5


@contextmanager
def log_level(name: str, level: int) -> Iterator[None]:
    logger = logging.getLogger(name)
    before = logger.level
    logger.setLevel(level)
    try:
        yield
    finally:
        logger.setLevel(before)


@contextmanager
def environment(values: Mapping[str, str | None]) -> Iterator[None]:
    """`None` unsets a variable. What a library sets within the block is undone too."""
    before = dict(os.environ)
    try:
        _set(values)
        yield
    finally:
        _set(dict.fromkeys(os.environ) | before)


def _set(values: Mapping[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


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
