"""How much data a search takes."""

import psutil

from ecoc_tune.errors import InputError

# The driver holds the data twice while it copies them into Ray's object store, which gets 30% of memory.
MEMORY_SHARE = 0.25


def require_room(size: int, what: str) -> None:
    limit = MEMORY_SHARE * psutil.virtual_memory().total
    if size > limit:
        raise InputError(
            f"{what} would take {size / 1e9:,.1f} GB; the limit is {limit / 1e9:,.1f} GB, a quarter of this "
            "machine's memory. Use fewer rows, a smaller data.image_size or a larger machine."
        )
