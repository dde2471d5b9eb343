"""A folder of images for each class, here or in object storage, as lists of files and labels."""

import logging
import os
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ecoc_tune.errors import InputError, some_of
from ecoc_tune.inputs.examples import PART_OF_NAME, Examples
from ecoc_tune.inputs.images import is_clutter, is_image, visible_entries, warn_of_other_files
from ecoc_tune.inputs.locations import address_within, remote_files
from ecoc_tune.inputs.table import Table
from ecoc_tune.inputs.values import as_objects

log = logging.getLogger(__name__)


@dataclass
class Folder:
    location: str
    folders: dict[str, "Folder"] = field(default_factory=dict)
    files: list[str] = field(default_factory=list)

    def location_of(self, name: str) -> str:
        return address_within(self.location, name)

    def files_below(self) -> Iterator[tuple[str, str]]:
        """Yields each file's name and location, at any depth, in the order of their names."""
        for name in sorted([*self.folders, *self.files]):
            if name in self.folders:
                yield from self.folders[name].files_below()
            else:
                yield name, self.location_of(name)


def local_folder(path: str | Path) -> Folder:
    folder = Folder(os.fspath(path))
    for entry in visible_entries(path):
        if entry.is_dir():
            folder.folders[entry.name] = local_folder(entry.path)
        else:  # also a broken link, which will be named as unreadable
            folder.files.append(entry.name)
    return folder


def remote_image_folder(address: str) -> Folder | None:
    """Returns None if the address is a file, or a folder that holds no images."""
    root = Folder(address)
    has_images = False
    for path in remote_files(address):
        *parents, name = path.split("/")
        if any(map(is_clutter, [*parents, name])):
            continue
        folder = root
        for parent in parents:
            if parent not in folder.folders:
                folder.folders[parent] = Folder(folder.location_of(parent))
            folder = folder.folders[parent]
        folder.files.append(name)
        has_images = has_images or is_image(name)
    return root if has_images else None


def parts_of_folder(folder: Folder) -> dict[str, Examples]:
    parts = {PART_OF_NAME.get(name.lower()): subfolder for name, subfolder in sorted(folder.folders.items())}
    # Beside other classes, "train" is a vehicle.
    if "train" in parts and (None not in parts or parts["train"].folders):
        return {part: _from_class_folders(subfolder) for part, subfolder in parts.items() if part}
    if len(folder.folders) == 1 and (only := next(iter(folder.folders.values()))).folders:
        return parts_of_folder(only)  # the wrapper that unpacking an archive leaves
    return {"train": _from_class_folders(folder)}


def _from_class_folders(folder: Folder) -> Examples:
    files: list[str] = []
    others = []
    counts = {}
    for class_name, class_folder in sorted(folder.folders.items()):
        before = len(files)
        for name, location in class_folder.files_below():
            if is_image(name):
                files.append(location)
            else:
                others.append(location)
        counts[class_name] = len(files) - before
    warn_of_other_files(others)
    if not files:
        raise InputError(f"{folder.location} should hold one folder of images for each class, and holds none.")
    if loose := sorted(filter(is_image, folder.files)):
        log.warning(
            f"{folder.location}: left out {len(loose):,} images outside the class folders: {some_of(loose, 3)}."
        )
    if empty := [name for name, count in counts.items() if count == 0]:
        log.warning(f"{folder.location}: no images in {some_of(empty)}.")
    names = np.array([unicodedata.normalize("NFC", name) for name in counts], dtype=object)
    labels = np.repeat(names, list(counts.values()))
    return Examples(Table.bare(as_objects(files), folder.location), labels, folder.location, np.arange(len(labels)))
