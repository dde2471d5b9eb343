"""Copying a run from elsewhere, so that the copy is whole at every moment."""

import json
import re
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor

from ecoc_tune.errors import InputError
from ecoc_tune.files import write_whole
from ecoc_tune.runs.folder import JOURNAL, LOG, MANIFEST, RESULTS, SPLITS, RunFolder

# In the order of writing: nothing speaks of a file that is not there yet.
CHANGING_FILES = (SPLITS, JOURNAL, LOG, RESULTS, MANIFEST)
TRANSFERS_AT_ONCE = 8


def is_write_once(name: str) -> bool:
    return re.fullmatch(r"(bank/[\w-]+|shared)/\w[\w.-]*\.safetensors", name) is not None


def in_safe_order(names: list[str]) -> list[list[str]]:
    """Returns two batches to copy in turn. Outputs come last, because they are what makes a learner count."""
    outputs = [name for name in names if ".outputs." in name]
    others = [name for name in names if ".outputs." not in name]
    return [others, outputs]


def is_another_run(folder: RunFolder, manifest: bytes) -> bool:
    try:
        return folder.exists and folder.manifest().run_id != json.loads(manifest)["run_id"]
    except ValueError:  # one of the two is damaged, and a search will restore it
        return False


def copy_run(
    read: Callable[[str], bytes | None], list_names: Callable[[], Mapping[str, int | None]], folder: RunFolder
) -> bool:
    """Brings over what `folder` lacks, and says whether there was a run. `list_names` may give sizes."""
    snapshots = {name: read(name) for name in reversed(CHANGING_FILES)}
    if (manifest := snapshots[MANIFEST]) is None:
        return False
    if is_another_run(folder, manifest):
        raise InputError(f"{folder.path} holds another run. Choose another --out.")

    def bring(name: str) -> None:
        if (content := read(name)) is not None:  # weights may have been dropped since the listing
            write_whole(folder.path / name, content)

    def is_here(name: str, size: int | None) -> bool:
        return (folder.path / name).exists() and size in (None, (folder.path / name).stat().st_size)

    lacking = [name for name, size in list_names().items() if is_write_once(name) and not is_here(name, size)]
    with ThreadPoolExecutor(TRANSFERS_AT_ONCE) as threads:
        for names in in_safe_order(lacking):
            list(threads.map(bring, names))
    for name in CHANGING_FILES:
        if (content := snapshots[name]) is not None:
            write_whole(folder.path / name, content)
    return True
