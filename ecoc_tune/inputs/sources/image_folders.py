"""A folder of images for each class, here or in object storage, as lists of files and labels."""

import logging
import os
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePath

import numpy as np

from ecoc_tune.errors import InputError, some_of
from ecoc_tune.inputs.examples import Examples
from ecoc_tune.inputs.images import is_clutter, is_image, visible_entries, warn_of_other_files
from ecoc_tune.inputs.locations import address_within, remote_files
from ecoc_tune.inputs.table import PART_OF_NAME, Table
from ecoc_tune.inputs.values import as_objects

log = logging.getLogger(__name__)

_WORDS_BESIDE_A_PART = {"set", "data", "dataset", "images", "imgs", "split", "seg", "part"}
_FOLD = re.compile(r"(fold|split|part|batch|set|shard|chunk|cv)[ _-]?\w{1,3}|dev|eval|holdout", re.I)
_NO_EXAMPLES = re.compile(
    r"[_@]?(masks?|thumbs?|thumbnails?|previews?|labels|annotations?|segmentations?|gt|eadir)", re.I
)
# Images in formats that cannot be read here.
_OTHER_IMAGES = (".jxl", ".dcm", ".nii", ".svg", ".psd", ".exr", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf")


@dataclass
class Folder:
    location: str
    folders: dict[str, "Folder"] = field(default_factory=dict)
    files: list[str] = field(default_factory=list)

    @property
    def holds_images(self) -> bool:
        return any(is_image(name) for name, _ in self.files_below([]))

    def location_of(self, name: str) -> str:
        return address_within(self.location, name)

    def files_below(self, left_out: list[str]) -> Iterator[tuple[str, str]]:
        """Yields each file's name and location, at any depth, in the order of their names.

        Folders of masks or thumbnails are added to `left_out`.
        """
        for name in sorted([*self.folders, *self.files]):
            if name in self.folders and _NO_EXAMPLES.fullmatch(name):
                left_out.append(self.location_of(name))
            elif name in self.folders:
                yield from self.folders[name].files_below(left_out)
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


def parts_of_folder(folder: Folder, group: str | None = None) -> dict[str, Examples]:
    """`group` is `folder`, or a pattern whose first bracket finds an image's group in its name."""
    subfolders = dict(sorted(folder.folders.items()))
    if len(subfolders) == 1 and (only := next(iter(subfolders.values()))).folders and not _part_of(*subfolders):
        return parts_of_folder(only, group)  # the wrapper that unpacking an archive leaves

    parts = {name: part for name in subfolders if (part := _part_of(name))}
    has_classes = {name for name, subfolder in subfolders.items() if subfolder.folders}
    is_alone = len(parts) == 1 and any(subfolders[name].holds_images for name in subfolders.keys() - parts.keys())
    # Beside other classes, "train" is a vehicle.
    if is_alone or not any(part == "train" and name in has_classes for name, part in parts.items()):
        _refuse_folds(folder)
        return {"train": _from_class_folders(folder, group)}
    if len(set(parts.values())) < len(parts):
        raise InputError(f"{folder.location} has two folders for one part, among {some_of(parts)}. Keep one of them.")

    for name in sorted(subfolders.keys() - (parts.keys() & has_classes)):
        reason = "it has no class folders, so its images have no labels" if name in parts else "it is no part's"
        log.warning(f"{subfolders[name].location} is left out, because {reason}.")
    return {part: _from_class_folders(subfolders[name], group) for name, part in parts.items() if name in has_classes}


def _part_of(name: str) -> str | None:
    """Returns the part that a folder's name speaks of, as `training_set` and `seg_test` do."""
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])|(?=(?:set|data)$)", " ", name).lower())
    parts = [PART_OF_NAME[word] for word in words if word in PART_OF_NAME]
    return parts[0] if len(parts) == 1 and set(words) - PART_OF_NAME.keys() <= _WORDS_BESIDE_A_PART else None


def _refuse_folds(folder: Folder) -> None:
    """Folders such as `fold1` and `fold2`, with the same subfolders, could be classes or could hold the classes."""
    inner = [frozenset(subfolder.folders) for subfolder in folder.folders.values()]
    shared = frozenset.intersection(*inner) if inner else frozenset()
    if len(shared) > 1 and all(_FOLD.fullmatch(name) or _part_of(name) for name in folder.folders):
        raise InputError(
            f"{folder.location} can be read in two ways: the classes are {some_of(sorted(folder.folders), 4)}, or they "
            f"are {some_of(sorted(shared), 4)}. Put the class folders at the top, or in folders named train and test."
        )


def _from_class_folders(folder: Folder, group: str | None) -> Examples:
    left_out: list[str] = []
    others = []
    images = {}
    for class_name, class_folder in sorted(folder.folders.items()):
        _require_readable_name(class_name, folder)
        files = list(class_folder.files_below(left_out))
        images[class_name] = [location for name, location in files if is_image(name)]
        others += [location for name, location in files if not is_image(name)]
    if unreadable := [file for file in others if file.lower().endswith(_OTHER_IMAGES)]:
        raise InputError(
            f"{len(unreadable):,} images are in a format that cannot be read, such as {unreadable[0]}. "
            "Save them as PNG or JPEG, or move them away."
        )
    if not any(images.values()):
        raise InputError(f"{folder.location} should hold one folder of images for each class, and holds none.")

    warn_of_other_files(others + [folder.location_of(name) for name in folder.files if not is_image(name)])
    if left_out:
        log.warning(f"Left out {len(left_out):,} folders of masks or thumbnails: {some_of(left_out, 3)}.")
    if loose := sorted(filter(is_image, folder.files)):
        log.warning(
            f"{folder.location}: left out {len(loose):,} images outside the class folders: {some_of(loose, 3)}."
        )
    if empty := [name for name, found in images.items() if not found]:
        log.warning(f"{folder.location}: no images in {some_of(empty)}.")

    names = np.array([unicodedata.normalize("NFC", name) for name in images], dtype=object)
    labels = np.repeat(names, [len(found) for found in images.values()])
    table = Table.bare(as_objects([file for found in images.values() for file in found]), folder.location)
    groups = None
    if group:
        paths = [
            file[len(folder.location_of(name).partition("?")[0]) + 1 :] for name in images for file in images[name]
        ]
        groups = as_objects(_groups_in(paths, group))
    return Examples(table, labels, folder.location, np.arange(len(labels)), groups)


def _groups_in(paths: list[str], group: str) -> list[str]:
    """The `paths` start within their class's folder. One that shows no group gets an empty name."""
    if group == "folder":
        return [PurePath(path).parts[0] if len(PurePath(path).parts) > 1 else "" for path in paths]
    try:
        pattern = re.compile(group)
    except re.error as error:
        raise InputError(f"data.group: {group!r} is no regular expression ({error}).") from None
    if not pattern.groups:
        raise InputError(f"For images, data.group takes `folder`, or a pattern such as '(.*)_\\d+'; got {group!r}.")
    found = [pattern.fullmatch(PurePath(path).stem) or pattern.search(path) for path in paths]
    return [(parts and parts[1]) or "" for parts in found]


def _require_readable_name(name: str, folder: Folder) -> None:
    try:
        name.encode()
    except UnicodeEncodeError:
        raise InputError(
            f"The name of the folder {os.fsencode(name)!r} in {folder.location} is not UTF-8. Rename it."
        ) from None
