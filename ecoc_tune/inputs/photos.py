"""A table's column of photos: paths relative to the table, or the files' bytes."""

import dataclasses
import logging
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
from ecoc_tune.inputs.table import Cells, Table
from ecoc_tune.inputs.values import as_objects, is_missing
from ecoc_tune.space.loading import is_remote

log = logging.getLogger(__name__)

_FILES_TRIED = 20
_SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"RIFF", b"II*\0", b"MM\0*", b"BM")


def photo_column(table: Table, named: Mapping[str, str], dropped: Collection[str]) -> str | None:
    """Returns the column that is `named` as an image, or else the one that plainly holds images."""
    found = [name for name, kind in named.items() if kind == "image"]
    if not found:
        candidates = (name for name in table.columns if name not in named and name not in dropped)
        found = [name for name in candidates if _holds_photos(table.cells(name))]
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
    is_lost = np.array(
        [isinstance(picture, str) and picture != NO_PICTURE and not _exists(picture) for picture in pictures], bool
    )
    if is_lost.any():
        rows = cells.row_names(np.flatnonzero(is_lost))
        raise InputError(
            f"{table.source.origin}: the images in column {name!r} do not exist for {rows}, "
            f"such as {pictures[is_lost.argmax()]}. Mend those paths, or empty the cells."
        )
    mixed = {other: values for other, values in table.mixed.items() if other != name}
    return dataclasses.replace(table, columns=table.columns | {name: as_objects(pictures)}, mixed=mixed)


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
    if not cells.is_text or share(is_image(text) for text in cells.sample if text.lower() not in MISSING) < 0.9:
        return False
    if any(_exists(str(_picture_of(text, cells, 0))) for text in cells.sample[:_FILES_TRIED] if is_image(text)):
        return True
    log.warning(
        f"Column {cells.name!r} names images that are not beside the table, such as {cells.sample[0]!r}, "
        "so none is opened."
    )
    return False


def _exists(file: str) -> bool:
    """A file in object storage is asked for only when it is read."""
    return is_remote(file) or os.path.isfile(file)
