"""The exceptions that ecoc-tune raises on purpose, and helpers to word them."""

import difflib
import errno
from collections.abc import Iterable


class EcocTuneError(Exception):
    """The work could not be done. The command line exits with 1."""


class InputError(EcocTuneError, ValueError):
    """A file, key or argument has to change. The command line exits with 2."""


class OtherRunError(InputError):
    """The run folder is taken by a search that this one cannot continue."""


class UnusableGpuError(EcocTuneError):
    """Training on the CPU instead would waste a GPU that someone pays for."""

    def __str__(self) -> str:
        return (
            f"A trial was given a GPU that it cannot use ({self.args[0]}). Install a build of torch that suits the "
            "GPU and its driver, or set resources.gpus: 0 to train on CPUs."
        )


def nearest_hint(word: str, valid: Iterable[str]) -> str:
    """Returns a sentence that offers the closest valid word, or else lists them."""
    choices = list(valid)
    by_lower_case = {choice.lower(): choice for choice in choices}
    if close := difflib.get_close_matches(word.lower(), by_lower_case, n=1):
        return f"Did you mean {by_lower_case[close[0]]!r}?"
    return f"Choose from {some_of(choices, most=20)}."


def some_of(items: Iterable[object], most: int = 5) -> str:
    """Returns the first few items as text, and how many more there are."""
    names = [repr(item) for item in items]
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def counted(count: int, noun: str) -> str:
    """Returns such as "1 row" or "2,000 rows"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def is_out_of_memory(error: BaseException) -> bool:
    """Each of torch's libraries has words of its own for it."""
    signs = ("out of memory", "allocate memory", "_alloc_failed", "_allocation_failed")
    return isinstance(error, MemoryError) or any(sign in str(error).lower() for sign in signs)


def is_disk_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def first_line(error: BaseException) -> str:
    """Returns another library's exception, cut to fit in one of our messages."""
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0]}" if lines else type(error).__name__


def duration(seconds: float) -> str:
    if seconds < 0.1:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 10:
        return f"{seconds:.1f} s"
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def size(count: float) -> str:
    if count >= 1e9:
        return f"{count / 1e9:,.1f} GB"
    return f"{count / 1e6:,.1f} MB" if count >= 1e6 else f"{count / 1e3:,.1f} kB"
