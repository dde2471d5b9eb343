"""A table's column of photos: paths relative to the table, or the files' bytes."""

import dataclasses
import os
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image

from ecoc_tune.errors import InputError, some_of
from ecoc_tune.inputs.columns.column import share
from ecoc_tune.inputs.images import NO_PICTURE, ImageBytes, Picture, is_image
from ecoc_tune.inputs.locations import address_within
from ecoc_tune.inputs.numerals import MISSING
from ecoc_tune.inputs.photo_names import photo_named, some_image_names
from ecoc_tune.inputs.table import Cells, Table
from ecoc_tune.inputs.values import as_objects, is_missing, text_of
from ecoc_tune.space.loading import is_remote

_FILES_TRIED = 20
_SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"RIFF", b"II*\0", b"MM\0*", b"BM")


def photo_column(table: Table, named: Mapping[str, str], dropped: Collection[str]) -> str | None:
    """Returns the column that is `named` as an image, or else the one that plainly holds images."""
    found = [name for name, kind in named.items() if kind == "image"]
    if not found:
        candidates = [table.cells(name) for name in table.columns if name not in named and name not in dropped]
        found = [cells.name for cells in candidates if _holds_photos(cells)] or _named_loosely(candidates, table)
    if len(found) > 1:
        raise InputError(
            f"{table.source.origin} has several columns of images: {some_of(found)}. "
            "A model takes one, so list the others in data.drop."
        )
    return found[0] if found else None


def with_pictures(table: Table, name: str) -> Table:
    """Returns the table with that column as pictures. An empty cell is a missing photo."""
    cells = table.cells(name)
    if cells.is_array:
        return table
    values = table.mixed[name].tolist() if name in table.mixed else cells.values.to_pylist()
    pictures = [_picture_of(value, cells, row) for row, value in enumerate(values)]
    is_lost = _are_lost(pictures)
    if 2 * is_lost.sum() > sum(picture != NO_PICTURE for picture in pictures) and _lies_in_a_local_folder(table):
        for row in np.flatnonzero(is_lost):
            pictures[row] = photo_named(_path_in(values[row]), table.source) or pictures[row]
        is_lost = _are_lost(pictures)
    if is_lost.any():
        rows = cells.row_names(np.flatnonzero(is_lost))
        raise InputError(
            f"{table.source.origin}: the images in column {name!r} do not exist for {rows}, "
            f"such as {pictures[is_lost.argmax()]}. Mend those paths, or empty the cells. "
            "To go without the photos, list the column in data.drop."
        )
    mixed = {other: values for other, values in table.mixed.items() if other != name}
    return dataclasses.replace(table, columns=table.columns | {name: as_objects(pictures)}, mixed=mixed)


def names_images(cells: Cells) -> bool:
    return cells.is_text and share(is_image(text) for text in cells.sample if text.lower() not in MISSING) >= 0.9


def _named_loosely(candidates: list[Cells], table: Table) -> list[str]:
    """Returns the column that names photos without their folder or ending, or by paths that lead nowhere."""
    if with_endings := [cells.name for cells in candidates if names_images(cells)]:
        return with_endings
    ids = [cells for cells in candidates if cells.is_text or pa.types.is_integer(cells.values.type)]
    if not ids or not _lies_in_a_local_folder(table) or not (image_names := some_image_names(table.source.folder)):
        return []
    for cells in ids:
        if 2 * cells.different_values <= len(table) or image_names.isdisjoint(cells.distinct[1]):
            continue
        if share(photo_named(text, table.source) for text in cells.sample[:_FILES_TRIED]) < 0.9:
            continue
        if all(map(str.isdecimal, cells.sample)):  # any numbered images would match
            raise InputError(
                f"{table.source.origin}: the numbers in column {cells.name!r} also name images, such as "
                f"{photo_named(cells.sample[0], table.source)}. Set its kind in data.columns to image if those are "
                "the rows' photos, or else to id."
            )
        return [cells.name]
    return []


def _lies_in_a_local_folder(table: Table) -> bool:
    return bool(table.source.folder) and not is_remote(table.source.folder)


def _are_lost(pictures: list[Picture]) -> np.ndarray:
    return np.array([isinstance(file, str) and file != NO_PICTURE and not _exists(file) for file in pictures], bool)


def _path_in(value: Any) -> str:
    return text_of(value.get("path") if isinstance(value, dict) else value)


def _picture_of(value: Any, cells: Cells, row: int) -> Picture:
    if isinstance(value, dict):  # as the datasets library stores an image
        value = value.get("bytes") or value.get("path")
    if isinstance(value, Image.Image | ImageBytes):
        return value
    if isinstance(value, bytes) and value:
        return ImageBytes(value, f"the image in row {cells.rows[row] + 1} of {cells.source.origin}")
    path = "" if is_missing(value) or value == b"" else str(value).strip()
    if path.lower() in MISSING:
        return NO_PICTURE
    if is_remote(path):
        return path
    return address_within(cells.source.folder, path.replace("\\", "/")) if not os.path.isabs(path) else path


def _holds_photos(cells: Cells) -> bool:
    if cells.is_array:
        return cells.holds_pictures
    if cells.name in cells.table.mixed and any(
        isinstance(value, Image.Image) for value in cells.table.mixed[cells.name]
    ):
        return True
    kind = cells.values.type
    if pa.types.is_struct(kind):
        return {field.name for field in kind} == {"bytes", "path"}
    if pa.types.is_binary(kind) or pa.types.is_large_binary(kind):
        contents = filter(None, cells.values.drop_null()[:_FILES_TRIED].to_pylist())
        return share(content.startswith(_SIGNATURES) or content[4:8] == b"ftyp" for content in contents) > 0.5
    if not names_images(cells):
        return False
    return any(_exists(str(_picture_of(text, cells, 0))) for text in cells.sample[:_FILES_TRIED] if is_image(text))


def _exists(file: str) -> bool:
    """A file in object storage is asked for only when it is read."""
    return is_remote(file) or os.path.isfile(file)
