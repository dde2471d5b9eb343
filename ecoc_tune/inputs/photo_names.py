"""Finding the photos that a table names without their folder or their ending, among the files below the table."""

import itertools
import os
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress

from ecoc_tune.errors import InputError, some_of
from ecoc_tune.inputs.images import is_clutter, is_image
from ecoc_tune.inputs.table import PART_OF_NAME, Source, part_named_in

# A table may lie in a home folder, so the first look is a brief one.
_FOLDERS_IN_A_LOOK = 200
_ENTRIES_IN_A_LOOK = 500  # of each folder


def some_image_names(folder: str) -> set[str]:
    """Returns the names of a few of the images below the folder, each with and without its ending."""
    names = [os.path.basename(file) for file in _images_below(folder, _FOLDERS_IN_A_LOOK, _ENTRIES_IN_A_LOOK)]
    return {*names, *map(_without_ending, names)}


def photo_named(name: str, source: Source) -> str | None:
    """Returns the image below the table whose path ends in this name. Of several, that of the table's part counts."""
    if not source.images_by_name:
        by_name = defaultdict(list)
        for file in _images_below(source.folder, None, None):
            by_name[_without_ending(os.path.basename(file))].append(file.replace(os.sep, "/"))
        source.images_by_name.update(by_name or {"": []})

    ending = "/" + name.replace("\\", "/").lstrip("./")
    candidates = source.images_by_name.get(_without_ending(ending.rpartition("/")[2]), [])
    files = [file for file in candidates if file.endswith(ending) or _without_ending(file).endswith(ending)]
    if len(files) > 1 and (own_parts := _parts_in(os.path.basename(source.origin))):
        files = [file for file in files if own_parts & _parts_in(os.path.relpath(file, source.folder))] or files
    if len(files) > 1:
        raise InputError(
            f"{source.origin}: {name!r} could be any of the images {some_of(files, 3)}. "
            "Write each photo's path, relative to the table."
        )
    return files[0] if files else None


def _images_below(folder: str, most_folders: int | None, most_entries: int | None) -> Iterator[str]:
    """Yields the nearest first."""
    waiting = deque([folder])
    for _ in itertools.islice(itertools.count(), most_folders):
        if not waiting:
            return
        with suppress(OSError), os.scandir(waiting.popleft()) as entries:
            for entry in itertools.islice(entries, most_entries):
                if is_clutter(entry.name):
                    continue
                if is_image(entry.name):
                    yield entry.path
                elif entry.is_dir(follow_symlinks=False):
                    waiting.append(entry.path)


def _without_ending(name: str) -> str:
    return os.path.splitext(name)[0] if is_image(name) else name


def _parts_in(path: str) -> set[str]:
    return {PART_OF_NAME[word] for word in map(part_named_in, path.split(os.sep)) if word}
