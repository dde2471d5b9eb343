"""Changing a global setting for one block, so that the caller gets its own back."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager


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
