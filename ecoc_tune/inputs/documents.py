"""Texts that each lie in a file of their own, named by a column of a table or kept in a folder for each class."""

import dataclasses
import os
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from ecoc_tune.errors import InputError
from ecoc_tune.inputs.columns.column import share
from ecoc_tune.inputs.columns.text import Text
from ecoc_tune.inputs.limits import require_room
from ecoc_tune.inputs.sources.delimited import lines_of
from ecoc_tune.inputs.table import Cells, Source, Table

TEXT_COLUMN = "text"  # of a folder of documents
_SUFFIXES = (".txt", ".text", ".md")
_LONGEST_PATH = 1024


def is_document(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def table_of_documents(files: Sequence[str], origin: str, encoding: str | None) -> Table:
    source = Source(origin, files.__getitem__)
    return Table({TEXT_COLUMN: _texts_of(files, origin, encoding)}, np.arange(len(files)), source)


def document_columns(table: Table, spoken_for: Collection[str]) -> list[str]:
    """Returns the columns of paths to documents. Paths that lead nowhere, beside the texts themselves, are only ids."""
    candidates = [table.cells(name) for name in table.columns if name not in spoken_for]
    found = [cells for cells in candidates if cells.is_text and share(map(_is_path, cells.sample)) >= 0.9]
    lost = [cells for cells in found if not any(os.path.isfile(_file_of(text, cells)) for text in cells.sample)]
    if lost and any(Text.recognises(cells) for cells in candidates if cells not in found):
        found = [cells for cells in found if cells not in lost]
    return [cells.name for cells in found]


def files_named_in(cells: Cells) -> list[str]:
    return [_file_of(text, cells) for text in cells.texts if text]


def with_documents(table: Table, name: str, encoding: str | None) -> Table:
    """Returns the table with each document's text in place of its path. A column of texts stays as it is."""
    cells = table.cells(name)
    if not cells.is_text or share(map(_is_path, cells.sample)) < 0.5:
        return table
    if table.source.is_records:  # a request must never make the server open a file
        raise InputError(f"{cells.quoted(0)} is the name of a file. Give the text itself.")

    files = [_file_of(text, cells) if text else "" for text in cells.texts]
    if lost := [row for row, file in enumerate(files) if file and not os.path.isfile(file)]:
        raise InputError(
            f"{table.source.origin}: the files in column {name!r} do not exist for {cells.row_names(np.array(lost))}, "
            f"such as {files[lost[0]]}. Mend those paths, or list the column in data.drop."
        )
    texts = _texts_of(files, table.source.origin, encoding)
    return dataclasses.replace(table, columns=table.columns | {name: texts})


def _is_path(text: str) -> bool:
    return len(text) <= _LONGEST_PATH and "\n" not in text and is_document(text)


def _file_of(path: str, cells: Cells) -> str:
    return os.path.join(cells.source.folder, path.replace("\\", "/"))


def _texts_of(files: Sequence[str], origin: str, encoding: str | None) -> pa.Array:
    require_room(sum(os.path.getsize(file) for file in files if file), f"The documents of {origin}")
    return pa.array(
        ["".join(lines_of(Path(file), file, encoding)) if file else "" for file in files], pa.large_string()
    )
