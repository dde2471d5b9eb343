"""A folder of images or of documents for each class, here or in object storage."""

import os
import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePath

import numpy as np

from ecoc_tune.errors import InputError, some_of
from ecoc_tune.inputs.documents import is_document, table_of_documents
from ecoc_tune.inputs.examples import Examples
from ecoc_tune.inputs.images import is_clutter, is_image, visible_entries, warn_of_other_files
from ecoc_tune.inputs.locations import address_within, remote_files
from ecoc_tune.inputs.table import PART_OF_NAME, Table, parts_of_words
from ecoc_tune.inputs.values import as_objects
from ecoc_tune.notes import note
from ecoc_tune.space.keys import Data

_WORDS_BESIDE_A_PART = {"set", "data", "dataset", "images", "imgs", "split", "seg", "part"}
_FOLD = re.compile(r"(fold|split|part|batch|set|shard|chunk|cv)[ _-]?\w{1,3}|holdout", re.I)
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

    def holds(self, is_wanted: Callable[[str], bool]) -> bool:
        return any(is_wanted(name) for name, _ in self.files_below([]))

    def all_folder_names(self) -> Iterator[str]:
        for name, folder in self.folders.items():
            yield name
            yield from folder.all_folder_names()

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


def parts_of_folder(folder: Folder, spec: Data) -> dict[str, Examples]:
    """A folder that holds no images is read as one of documents."""
    subfolders = dict(sorted(folder.folders.items()))
    if len(subfolders) == 1 and (only := next(iter(subfolders.values()))).folders and not _part_word(*subfolders):
        return parts_of_folder(only, spec)  # the wrapper that unpacking an archive leaves

    is_example = is_document if folder.holds(is_document) and not folder.holds(is_image) else is_image
    words = {name: word for name in subfolders if (word := _part_word(name))}
    parts = {name: parts_of_words(words.values())[word] for name, word in words.items()}
    has_classes = {name for name, subfolder in subfolders.items() if subfolder.folders}
    is_alone = len(parts) == 1 and any(subfolders[name].holds(is_example) for name in subfolders.keys() - parts.keys())
    # Beside other classes, "train" is a vehicle.
    if is_alone or not any(part == "train" and name in has_classes for name, part in parts.items()):
        _refuse_folds(folder)
        filled = {name for name, subfolder in subfolders.items() if subfolder.holds(is_example)}
        if len(filled) > 1 and filled <= parts.keys():
            raise InputError(
                f"{folder.location} has the parts {some_of(sorted(filled))}, but no labels. Put a folder for each "
                "class in them, or a table with each file's name and class, whose column of classes --label names."
            )
        return {"train": _from_class_folders(folder, is_example, spec)}
    if len(set(parts.values())) < len(parts):
        raise InputError(f"{folder.location} has two folders for one part, among {some_of(parts)}. Keep one of them.")

    for name in sorted(subfolders.keys() - (parts.keys() & has_classes)):
        reason = "it has no class folders, so its images have no labels" if name in parts else "it is no part's"
        note(f"{subfolders[name].location} is left out, because {reason}.")
    return {
        part: _from_class_folders(subfolders[name], is_example, spec)
        for name, part in parts.items()
        if name in has_classes
    }


def _part_word(name: str) -> str | None:
    """Returns the word for a part, if a folder's name speaks of nothing else, as `training_set` and `seg_test` do."""
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])|(?=(?:set|data)$)", " ", name).lower())
    of_parts = [word for word in words if word in PART_OF_NAME]
    return of_parts[0] if len(of_parts) == 1 and set(words) - PART_OF_NAME.keys() <= _WORDS_BESIDE_A_PART else None


def _refuse_folds(folder: Folder) -> None:
    """Folders such as `fold1` and `fold2`, with the same subfolders, could be classes or could hold the classes."""
    inner = [frozenset(subfolder.folders) for subfolder in folder.folders.values()]
    shared = frozenset.intersection(*inner) if inner else frozenset()
    if len(shared) > 1 and all(_FOLD.fullmatch(name) or _part_word(name) for name in folder.folders):
        raise InputError(
            f"{folder.location} can be read in two ways: the classes are {some_of(sorted(folder.folders), 4)}, or they "
            f"are {some_of(sorted(shared), 4)}. Put the class folders at the top, or in folders named train and test."
        )


def _from_class_folders(folder: Folder, is_example: Callable[[str], bool], spec: Data) -> Examples:
    kind = "images" if is_example is is_image else "documents"
    left_out: list[str] = []
    others = []
    by_class = {}
    for class_name, class_folder in sorted(folder.folders.items()):
        _require_readable_name(class_name, folder)
        found = list(class_folder.files_below(left_out))
        by_class[class_name] = [location for name, location in found if is_example(name)]
        others += [location for name, location in found if not is_example(name)]

    if unreadable := [file for file in others if file.lower().endswith(_OTHER_IMAGES)]:
        raise InputError(
            f"{len(unreadable):,} images are in a format that cannot be read, such as {unreadable[0]}. "
            "Save them as PNG or JPEG, or move them away."
        )
    if not any(by_class.values()):
        raise InputError(
            f"{folder.location} should hold one folder of images or of .txt files for each class, and holds none."
        )
    warn_of_other_files(others + [folder.location_of(name) for name in folder.files if not is_example(name)])
    if left_out:
        note(f"Left out {len(left_out):,} folders of masks or thumbnails: {some_of(left_out, 3)}.")
    if loose := sorted(filter(is_example, folder.files)):
        note(f"{folder.location}: left out {len(loose):,} {kind} outside the class folders: {some_of(loose, 3)}.")
    if empty := [name for name, files in by_class.items() if not files]:
        note(f"{folder.location}: no {kind} in {some_of(empty)}.")

    names = np.array([unicodedata.normalize("NFC", name) for name in by_class], dtype=object)
    labels = np.repeat(names, [len(files) for files in by_class.values()])
    files = [file for of_class in by_class.values() for file in of_class]
    if is_example is is_image:
        table = Table.bare(as_objects(files), folder.location)
    else:
        table = table_of_documents(files, folder.location, spec.encoding)
    groups = None
    if spec.group_column:
        paths = [
            file[len(folder.location_of(name).partition("?")[0]) + 1 :] for name in by_class for file in by_class[name]
        ]
        groups = as_objects(_groups_in(paths, spec.group_column))
    return Examples(table, labels, folder.location, np.arange(len(labels)), groups, files=as_objects(files))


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
