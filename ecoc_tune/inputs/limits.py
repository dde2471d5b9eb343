"""How much data a search takes."""

import functools
from contextlib import suppress
from pathlib import Path

import psutil

from ecoc_tune.errors import InputError

# The driver holds the data twice while it copies them into Ray's object store, which gets 30% of memory.
MEMORY_SHARE = 0.25


@functools.cache  # reading it takes longer than predicting a row
def memory_limit(root: Path = Path("/")) -> int:
    """The machine's memory, or less where a control group of this process, of either version, sets a limit."""
    limits = [psutil.virtual_memory().total]
    groups = {Path()}
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            innermost = Path(line.split(":", 2)[-1].lstrip("/"))
            groups |= {innermost, *innermost.parents}
    for group in groups:
        for file in (group / "memory.max", "memory" / group / "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):  # absent, or "max"
                limits.append(int((root / "sys/fs/cgroup" / file).read_text()))
    return min(limits)


def has_room(size: int) -> bool:
    return size <= MEMORY_SHARE * memory_limit()


def require_room(size: int, what: str) -> None:
    if not has_room(size):
        limit = MEMORY_SHARE * memory_limit()
        raise InputError(
            f"{what} would take {size / 1e9:,.1f} GB; the limit is {limit / 1e9:,.1f} GB, a quarter of this "
            "machine's or container's memory. Use fewer rows or a larger machine, or put images in a plain folder."
        )
