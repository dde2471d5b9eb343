"""Which files or rows make up each part of a data set. The rules for files are those of Hugging Face's `datasets`."""

import itertools
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from ecoc_tune.errors import InputError, some_of
from ecoc_tune.inputs.documents import is_document
from ecoc_tune.inputs.images import is_clutter, is_image
from ecoc_tune.inputs.photos import names_images
from ecoc_tune.inputs.sources.class_folders import Folder
from ecoc_tune.inputs.sources.tables import is_columnar, is_table, read_pieces
from ecoc_tune.inputs.table import (
    PART_OF_NAME,
    Cells,
    NoSuchColumnError,
    ReadOptions,
    Table,
    part_named_in,
    parts_of_words,
)
from ecoc_tune.inputs.values import folded
from ecoc_tune.notes import note
from ecoc_tune.space.keys import Data

_DESCRIPTIONS = ("config.json", "dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json")
_NAMES_OF_A_SPLIT_COLUMN = ("split", "subset", "partition")


def tables_below(folder: Path) -> list[Path]:
    """Returns the tables at any depth, in the order of their paths. A `.txt` file there is a document, and no table."""

    def files() -> Iterator[Path]:
        for parent, folders, names in os.walk(folder):
            folders[:] = [name for name in folders if not is_clutter(name) and not name.startswith("_")]
            for name in names:
                if is_table(name) and not is_clutter(name) and name not in _DESCRIPTIONS:
                    yield Path(parent, name)

    return sorted(files(), key=str)


def has_labels_in_tables(folder: Folder, tables: list[Path], options: ReadOptions) -> bool:
    """Returns whether the labels are in the folder's tables, and not in the names of its subfolders."""
    if not folder.holds(is_image) and not any(subfolder.holds(is_document) for subfolder in folder.folders.values()):
        return True
    folder_names = {folded(name) for name in folder.all_folder_names()} - PART_OF_NAME.keys()
    for table in tables:
        with suppress(InputError):  # such as a JSON file that is no table
            if has_label(table, options) if options.label else _labels_images(table, folder_names, options):
                return True
    return False


def has_label(table: Path, options: ReadOptions) -> bool:
    label = options.label
    if label is None:
        return True
    try:
        first_piece = itertools.islice(read_pieces(table, str(table), [label], options), 1)
        return any(label in piece.respelled([label]).columns for piece in first_piece)
    except NoSuchColumnError:
        return False


def files_by_part(tables: list[Path], folder: Path, origin: str) -> dict[str, list[Path]]:
    """Returns the tables of each part. Where no names speak of parts, all of them are the training part."""
    words = {table: _innermost_part_word(table.relative_to(folder)) for table in tables}
    part_of_word = parts_of_words(filter(None, words.values()))
    by_part: dict[str, list[Path]] = {}
    for table, word in words.items():
        if word:
            by_part.setdefault(part_of_word[word], []).append(table)
    if "train" not in by_part and len(by_part) < 2:
        by_part = {"train": tables}

    by_part = {part: _pieces_of_one_table(files, part, origin) for part, files in by_part.items()}
    used = {table for files in by_part.values() for table in files}
    if left_out := [table.relative_to(folder).as_posix() for table in tables if table not in used]:
        note(f"{origin}: these tables belong to no part, and are left out: {some_of(left_out)}.")
    return by_part


def tables_by_split_column(table: Table, spec: Data) -> dict[str, Table]:
    """Returns the table's parts, if a column names the part of each row. That column is then no input."""
    cells = _split_column(table, spec)
    if cells is None:
        return {"train": table}
    codes, texts = cells.distinct
    words = [folded(text) for text in texts]
    if unknown := [text for text, word in zip(texts, words, strict=True) if word and word not in PART_OF_NAME]:
        raise InputError(
            f"{table.source.origin}: column {cells.name!r} names each row's part, but also holds {some_of(unknown)}. "
            "Write train, validation or test there, or set data.split to none if it is an ordinary column."
        )
    part_of_word = parts_of_words(filter(None, words)) | {"": "train"}
    parts = np.array([part_of_word[word] for word in words])[codes]
    others = cells.table.without([cells.name]).with_source(split_column=cells.name)
    return {str(part): others[np.flatnonzero(parts == part)] for part in np.unique(parts)}


def _labels_images(table: Path, folder_names: set[str], options: ReadOptions) -> bool:
    """Returns whether the table lists images, and says more of them than the names of their folders do."""
    for piece in itertools.islice(read_pieces(table, str(table), (), options), 1):
        columns = [cells for cells in map(piece.cells, piece.columns) if cells.is_text and cells.sample]
        repeats_the_folders = any(set(map(folded, cells.sample)) <= folder_names for cells in columns)
        return any(map(names_images, columns)) and not repeats_the_folders
    return False


def _split_column(table: Table, spec: Data) -> Cells | None:
    if spec.split == "none":
        return None
    if spec.split:
        table = table.respelled([spec.split])
        # A file that holds one part, such as that of `data.test`, need not have the column.
        return table.cells(spec.split) if spec.split in table.columns else None

    spoken_for = {folded(name) for name in (spec.label, spec.group, *spec.columns, *spec.drop) if name}
    for cells in map(table.cells, table.columns):
        if cells.is_text and folded(cells.name) not in spoken_for:
            words = {folded(text) for text in cells.sample}
            has_training_rows = any(PART_OF_NAME.get(word) == "train" for word in words)
            if has_training_rows and (words <= PART_OF_NAME.keys() or folded(cells.name) in _NAMES_OF_A_SPLIT_COLUMN):
                return cells
    return None


def _innermost_part_word(path: Path) -> str | None:
    return next(filter(None, map(part_named_in, reversed(path.parts))), None)


def _pieces_of_one_table(files: list[Path], part: str, origin: str) -> list[Path]:
    """Returns the files that are numbered pieces of one table. Of unlike ones, it takes that named just as the part."""
    if all(map(is_columnar, files)) or len({re.sub(r"\d+", "", file.name) for file in files}) == 1:
        return files
    named_as_the_part = [file for file in files if PART_OF_NAME.get(file.name.partition(".")[0].lower()) == part]
    if len(named_as_the_part) != 1:
        raise InputError(
            f"{origin} has several tables that could be its {part} part: {some_of(file.name for file in files)}. "
            "Give one of them in place of the folder."
        )
    return named_as_the_part
