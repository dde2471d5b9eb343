"""Notes: what users should know about their data or their settings, where that is no error.

A note is logged as a warning. A step that wants its notes as values, or has no use for them, runs in `taking_notes`.
That holds for one thread alone, so requests and searches that run side by side keep their notes apart.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

log = logging.getLogger(__name__)


class _Notebook(NamedTuple):
    notes: list[str]
    is_logged: bool


_notebook: ContextVar[_Notebook | None] = ContextVar("notebook", default=None)


def note(message: str) -> None:
    notebook = _notebook.get()
    if notebook:
        notebook.notes.append(message)
    if notebook is None or notebook.is_logged:
        log.warning(message)


@contextmanager
def taking_notes(*, is_logged: bool) -> Iterator[list[str]]:
    """Yields a list that gets the block's notes. Where such blocks are nested, only the innermost gets them."""
    notebook = _Notebook([], is_logged)
    token = _notebook.set(notebook)
    try:
        yield notebook.notes
    finally:
        _notebook.reset(token)
